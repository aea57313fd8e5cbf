"""Why a workload or a PodGroup has no pods."""

from collections.abc import Sequence

from pyscheduler.offline.explain.named import Subject
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import key_of

SUSPENDED = "It is suspended, as is a job that Kueue has not admitted."

_VOLCANO_GROUP = "scheduling.volcano.sh/v1beta1", "PodGroup"
_ENDS = {
    **dict.fromkeys(("Complete", "Completed", "Succeeded", "Finished"), "It has finished."),
    "Failed": "It has failed.",
    "Aborted": "It was aborted.",
    "Terminated": "It was terminated.",
}


def why_no_pods(subject: Subject, objects: Sequence[Manifest]) -> str:
    own = [each for each in objects if subject.is_itself(each)]
    groups = [
        each
        for each in objects
        if (each["apiVersion"], each["kind"]) == _VOLCANO_GROUP
        and (subject.is_itself(each) or subject.controls(each))
    ]
    reasons = (*map(_why_idle, own), *map(_why_not_admitted, groups))
    if reason := next(filter(None, reasons), None):
        return reason
    if subject.kind == "PodGroup":
        return "No pending or running pod names it."
    return "Its controller has made none, or they have ended. Its events may say why."


def _why_idle(manifest: Manifest) -> str:
    if manifest["metadata"].get("deletionTimestamp"):
        return "It is being deleted."
    match manifest:
        case {"status": {"state": {"phase": str(phase)}} | {"phase": str(phase)}} if phase in _ENDS:
            return _ENDS[phase]
        case {"status": {"conditions": list(conditions)}}:
            for condition in conditions:
                match condition:
                    case {"type": str(end), "status": "True"} if end in _ENDS:
                        return f"{_ENDS[end]} {condition.get('message') or ''}".strip()
    match manifest.get("spec"):
        case {"suspend": True} | {"runPolicy": {"suspend": True}}:
            return SUSPENDED
        case {"replicas": 0} | {"parallelism": 0}:
            return "It is scaled to 0."
    return ""


def _why_not_admitted(group: Manifest) -> str:
    match group:
        case {"status": {"phase": str(phase)}} if phase not in ("", "Pending"):
            return ""
    return (
        f'The PodGroup "{key_of(group)[1]}" is not Inqueue, and until it is Volcano\'s controller '
        "makes no pods. Coscheduling writes that phase if its arg writeVolcanoPhases is set."
    )
