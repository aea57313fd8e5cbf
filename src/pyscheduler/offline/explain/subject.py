"""Finds the pod to explain, and says why its scheduler may answer otherwise."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

from pyscheduler.config import Configuration
from pyscheduler.framework import Pod, Resource
from pyscheduler.offline.explain.report import Report
from pyscheduler.offline.manifests import skipped
from pyscheduler.offline.manifests.queue_labels import QueueLabels
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.defaults import PodDefaults, Refused
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import from_template, key_of
from pyscheduler.offline.world.queues import sharing_profiles
from pyscheduler.offline.world.workloads import is_workload, spec_of
from pyscheduler.plugins.fair_share.wording import ordinal, place_in

# Their pods are nothing but their template, unlike a StatefulSet's or a DaemonSet's.
_TEMPLATE_KINDS = (
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("v1", "ReplicationController"),
    ("batch/v1", "Job"),
    ("batch/v1", "CronJob"),
)

_WITHOUT = {
    "a pod's volumes may be reported as missing, and their limits overlooked": (
        "PersistentVolume",
        "PersistentVolumeClaim",
        "StorageClass",
        "CSINode",
        "CSIDriver",
        "CSIStorageCapacity",
        "VolumeAttachment",
    ),
    "a pod's resource claims may be reported as missing or unmet": (
        "DeviceClass",
        "ResourceSlice",
        "ResourceClaim",
        "ResourceClaimTemplate",
    ),
    "tainted devices may be taken for usable": ("DeviceTaintRule",),
    "a pod's queue may be reported as missing": ("Queue",),
    "affinity terms cannot select namespaces by label": ("Namespace",),
    "preemption may choose other victims": ("PodDisruptionBudget",),
    "default spreading is left out": (
        "Service",
        "ReplicaSet",
        "StatefulSet",
        "ReplicationController",
    ),
    "the new pod may lack defaults that it would get": (
        "PriorityClass",
        "LimitRange",
        "RuntimeClass",
    ),
}
_MEANING = {kind: meaning for meaning, kinds in _WITHOUT.items() for kind in kinds}


class NoSuchPod(Exception):
    pass


def existing_pod(
    objects: Iterable[Manifest], namespace: str, name: str, qualified: bool
) -> Manifest:
    """`qualified` is whether the user wrote NAMESPACE/NAME, which a suggestion then does too."""
    pods = {
        key_of(each): each
        for each in objects
        if each["kind"] == "Pod" and not kinds.has_succeeded(each)
    }
    if (namespace, name) in pods:
        return pods[namespace, name]
    message = f'there is no pod "{name}" in namespace "{namespace}", or it has finished'
    if elsewhere := [where for where, other in pods if other == name]:
        meant = f'"{elsewhere[0]}/{name}"' if qualified else f"-n {elsewhere[0]}"
        message += f"; did you mean {meant}?"
    elif close := difflib.get_close_matches(name, [n for at, n in pods if at == namespace], 1):
        meant = f"{namespace}/{close[0]}" if qualified else close[0]
        message += f'; did you mean "{meant}"?'
    raise NoSuchPod(message)


def one_among(manifests: Iterable[Manifest], namespace: str | None, name: str | None) -> Manifest:
    """The file's one pod or workload, or the one of that name."""
    subjects = [each for each in manifests if _is_explicable(each)]
    chosen = [
        each
        for each in subjects
        if namespace in (None, key_of(each)[0]) and name in (None, key_of(each)[1])
    ]
    chosen = list(filter(pod_of, chosen)) or chosen  # an operator's job yields to a lone pod
    if len(chosen) == 1:
        return chosen[0]
    if not subjects:
        raise NoSuchPod(
            "the file has no Pod, Deployment, ReplicaSet, StatefulSet, Job, CronJob or job of an "
            "operator that is known here; for other workloads use simulate --from-cluster"
        )
    names = ", ".join("/".join(key_of(each)) for each in subjects[:10])
    raise NoSuchPod(f"name exactly one of the file's pods as POD, or a gang as KIND/NAME: {names}")


def pod_of(manifest: Manifest) -> Manifest | None:
    """The one pod that can stand for it."""
    if kinds.type_of(manifest) in _TEMPLATE_KINDS:
        return from_template("v1", "Pod", spec_of(manifest)["template"], *key_of(manifest))
    return manifest if kinds.type_of(manifest) == ("v1", "Pod") else None


def _is_explicable(manifest: Manifest) -> bool:
    is_pod = kinds.type_of(manifest) == ("v1", "Pod")
    return is_pod or (is_workload(manifest) and manifest["kind"] != "DaemonSet")


def passed_over_notes(manifests: Iterable[Manifest]) -> list[str]:
    others = [each for each in manifests if _is_explicable(each) and not pod_of(each)]
    names = [f"{each['kind']} {kinds.name_of(each)}" for each in others]
    return skipped.note("To explain another of the file's workloads, name it", names)


def as_created(pod: Manifest, objects: Iterable[Manifest]) -> Manifest:
    try:
        return PodDefaults(objects).apply(pod | {"status": {}})
    except Refused as refusal:
        raise NoSuchPod(f"the API server would refuse the pod: {refusal}") from None


def disagreement_notes(pod: Manifest, report: Report, *, has_config: bool) -> list[str]:
    """For a pod that its scheduler has turned down, although the report finds it a place."""
    status = pod.get("status", {})
    # A preemptor is rightly marked unschedulable while its victims leave.
    would_preempt = report.result == "preempts" and not status.get("nominatedNodeName")
    if report.gate or not (report.result in ("fits", "waits") or would_preempt):
        return []
    why = (
        "The cluster may have changed since, or that scheduler's configuration is not this one."
        if has_config
        else "This report used the default plugins. If that scheduler has others, pass its "
        "--config and --plugin-dir; otherwise the cluster may have changed since."
    )
    return [
        f"The pod's scheduler did not place it, and its PodScheduled condition says "
        f'{each.get("reason") or "False"}: "{each.get("message", "")}". {why}'
        for each in status.get("conditions", ())
        if (each["type"], each.get("status")) == ("PodScheduled", "False")
    ]


def queue_notes(
    pod: Manifest, objects: Iterable[Manifest], profile: str, configuration: Configuration
) -> list[str]:
    """For a pending pod that has a queue, if the report knows nothing of queues."""
    told = place_in(kinds.scheduled_condition(pod).get("message", ""))
    queue = told[1] if told else QueueLabels(objects).queue_of(Pod.from_dict(pod))
    if not queue or pod["spec"].get("nodeName") or profile in sharing_profiles(configuration):
        return []
    where = f", in which the pod was last {ordinal(told[0])}" if told else ""
    return [
        f'The profile "{profile}" does not enable FairShare, so it ignores the queue "{queue}"'
        f"{where}. If the pod's scheduler enables it, pass its --config."
    ]


def unread_notes(forbidden: Sequence[Resource[Any]]) -> list[str]:
    by_meaning: dict[str, list[str]] = {}
    for resource in forbidden:
        meaning = _MEANING.get(resource.kind, "the plugins that read them see none")
        by_meaning.setdefault(meaning, []).append(resource.plural)
    return [
        f"You may not list {', '.join(dict.fromkeys(plurals))}, so {meaning}."
        for meaning, plurals in by_meaning.items()
    ]
