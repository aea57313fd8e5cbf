"""The queue that a pod names, and notes on queue labels that have no effect."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec

from pyscheduler.framework import ApiObject, Pod
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operators import VOLCANO_JOB, kind_of
from pyscheduler.offline.world.pods import controller_of, from_template, key_of
from pyscheduler.offline.world.templates import pod_templates
from pyscheduler.offline.world.workloads import Owner, as_owner, is_workload, named_owners
from pyscheduler.plugins.coscheduling.groups import POD_GROUPS, GroupRef, group_of
from pyscheduler.plugins.fair_share.naming import named_queue
from pyscheduler.plugins.fair_share.objects import CHARGED_TO

_GROUP_TYPES = kinds.by_type(POD_GROUPS)
_STRAY = "These pods name a queue but count in none, as their scheduler lacks FairShare"
_MISPLACED = "The queue's label has no effect on these, since it belongs on their pod template"


class QueueLabels:
    """Knows the queues that the namespaces and PodGroups among some objects name."""

    def __init__(self, objects: Iterable[Manifest]) -> None:
        self._of_namespaces: dict[str, str] = {}
        self._of_groups: dict[GroupRef | None, str] = {}
        self._of_group_owners: dict[Owner, str] = {}
        for each in objects:
            if each["kind"] == "Namespace":
                self._of_namespaces[kinds.name_of(each)] = _named_by(each)
            elif readers := _GROUP_TYPES.get(kinds.type_of(each)):
                group = readers[0].decode(msgspec.json.encode(each))
                self._of_groups[GroupRef(readers[0].group, group.key)] = named_queue(group)
                if owner := controller_of(each):
                    identity = kind_of(owner), group.namespace, owner.get("name", "")
                    self._of_group_owners[identity] = named_queue(group)

    def queue_of(self, pod: Pod) -> str:
        """Empty if neither it, nor its PodGroup, nor its namespace names one."""
        return (
            named_queue(pod)
            or self._of_groups.get(group_of(pod))
            or self._of_namespaces.get(pod.namespace, "")
        )

    def stray_notes(self, pods: Iterable[Pod], sharing: Collection[str]) -> list[str]:
        """`sharing` are the profiles that enable FairShare."""
        others = (pod for pod in pods if pod.spec.scheduler_name not in sharing)
        strays = {pod.key for pod in others if self.queue_of(pod) and not charged_queue(pod)}
        return note(_STRAY, sorted(strays))

    def misplaced_notes(self, manifests: Iterable[Manifest]) -> list[str]:
        """Kueue and KAI read the label from a Job itself, so their users put it there."""
        # One with a controller may have a copy of that one's labels.
        own = (each for each in manifests if is_workload(each) and not controller_of(each))
        return note(_MISPLACED, named_owners(map(as_owner, filter(self._is_misplaced, own))))

    def _is_misplaced(self, workload: Manifest) -> bool:
        if kind_of(workload) == VOLCANO_JOB:  # its PodGroup gets its labels
            return False
        stated = set(map(_named_by, [workload, *_job_templates(workload)])) - {""}
        if not stated or self._of_group_owners.get(as_owner(workload)) in stated:
            return False
        return any(self.queue_of(pod) not in stated for pod in sample_pods(workload))


def charged_queue(pod: Pod) -> str:
    """The one that its Binding has recorded. A pending pod's annotation is only a copy."""
    return pod.annotations.get(CHARGED_TO, "") if pod.spec.node_name else ""


def sample_pods(manifest: Manifest) -> Iterator[Pod]:
    """One for each template of a workload, under the workload's name. A pod is its own."""
    for _, template in pod_templates(manifest):
        yield Pod.from_dict(from_template("v1", "Pod", template, *key_of(manifest)))


def _job_templates(workload: Manifest) -> Sequence[Manifest]:
    match kind_of(workload):
        case "CronJob":
            return [workload["spec"]["jobTemplate"]]
        case "JobSet":
            return [each["template"] for each in workload["spec"].get("replicatedJobs", ())]
    return []


def _named_by(manifest: Manifest) -> str:
    stated = manifest.get("metadata", {})
    marks = {key: stated.get(key, {}) for key in ("labels", "annotations")}
    return named_queue(msgspec.convert({"metadata": marks}, ApiObject))
