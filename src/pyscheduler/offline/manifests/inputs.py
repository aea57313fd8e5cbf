"""Sorts out the objects that a simulation starts from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pyscheduler.framework import Resource
from pyscheduler.model.versions import is_version, release_of
from pyscheduler.offline.manifests import skipped
from pyscheduler.offline.manifests.skipped import SkippedWorkload
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.defaults import PodDefaults, node_with_defaults
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operators import is_operated, kind_of, owner_uids
from pyscheduler.offline.world.pods import key_of
from pyscheduler.offline.world.queues import is_queue
from pyscheduler.offline.world.workloads import Owner, as_owner, is_idle, is_workload


@dataclass(frozen=True)
class Inputs:
    objects: list[Manifest]
    """All but the pods."""
    pods: list[Manifest]
    """Oldest first, and then those that are yet to be created."""
    notes: list[str]
    leaving: list[Manifest]
    """The pods that have finished or are terminating."""
    skipped_workloads: list[SkippedWorkload]

    @classmethod
    def of(
        cls,
        manifests: Sequence[Manifest],
        resources: Iterable[Resource[Any]],
        namespace: str = "default",
    ) -> Self:
        """As with `kubectl apply`, an object replaces an earlier one of its name."""
        read = kinds.by_type(resources)
        latest: dict[tuple[str, ...], Manifest] = {}
        notes = []
        for manifest in manifests:
            if kinds.type_of(manifest) not in read:
                continue
            identity = *kinds.type_of(manifest), *key_of(manifest)
            if is_workload(manifest) and _replaces(manifest, latest.get(identity)):
                notes.append(
                    f"{kind_of(manifest)} {'/'.join(key_of(manifest))} is given twice. The last "
                    "one makes the pods that are missing; those that exist stay as they are."
                )
            if is_queue(manifest) and identity in latest:
                manifest = _applied_over(manifest, latest[identity])
            latest[identity] = manifest
        left_out = skipped.workloads(manifests, namespace)
        notes += skipped.kind_notes(manifests, read)
        notes += skipped.note(
            "The pods of these workloads are not simulated",
            [f"{each.kind} {each.namespace}/{each.name}" for each in left_out],
        )
        notes += _idle_notes(list(filter(is_workload, latest.values())))

        objects, pods, leaving, uids = [], [], [], set[str]()
        for manifest in _with_known_uids(list(latest.values())):
            metadata = manifest["metadata"]
            if uid := metadata.get("uid"):
                if uid in uids:  # someone has copied an object and changed only its name
                    uid = f"{uid}-{len(uids)}"
                    manifest = manifest | {"metadata": metadata | {"uid": uid}}
                uids.add(uid)
            if manifest["kind"] == "Node":
                objects.append(node_with_defaults(manifest))
            elif _has_its_runs(manifest):
                objects.append(manifest | {"spec": manifest["spec"] | {"suspend": True}})
            elif manifest["kind"] != "Pod":
                objects.append(manifest)
            elif _stays(manifest):
                pods.append(manifest)
            else:
                leaving.append(manifest)
        objects = list(map(PodDefaults(objects).with_priority, objects))
        pods.sort(key=lambda pod: pod["metadata"].get("creationTimestamp", "later"))
        return cls(objects, pods, notes + _doubts(objects, pods), leaving, left_out)


def newest_kubelet_version(manifests: Iterable[Manifest]) -> str | None:
    """The nearest that files come to the API server's version. What is unreadable is ignored."""
    stated = []
    for manifest in manifests:
        match manifest:
            case {"kind": "Node", "status": {"nodeInfo": {"kubeletVersion": str(version)}}}:
                stated.append(version)
    return max(filter(is_version, stated), key=release_of, default=None)


def _replaces(workload: Manifest, earlier: Manifest | None) -> bool:
    """A dump or a watch may show one workload several times, which is no news."""
    if earlier is None:
        return False
    return not kinds.uid_of(workload) or workload["spec"] != earlier["spec"]


def _applied_over(queue: Manifest, earlier: Manifest) -> Manifest:
    """A changed Queue keeps its age and its past use, on both of which its share depends."""
    age = {k: v for k, v in earlier["metadata"].items() if k == "creationTimestamp"}
    return {"status": earlier.get("status", {})} | queue | {"metadata": age | queue["metadata"]}


def _with_known_uids(manifests: list[Manifest]) -> Iterator[Manifest]:
    """A job that is applied again keeps its UID, by which its gang and its PodGroup are found."""
    known: dict[Owner, str] = {}
    for each in manifests:
        if each["kind"] != "Pod" or _stays(each):
            known |= owner_uids(each)
    for each in manifests:
        is_job = is_operated(each) or kinds.type_of(each) == ("batch/v1", "Job")
        uid = is_job and not kinds.uid_of(each) and known.get(as_owner(each))
        yield each | {"metadata": each["metadata"] | {"uid": uid}} if uid else each


def _has_its_runs(manifest: Manifest) -> bool:
    """A CronJob from a cluster comes with the Jobs that are running, and starts no other."""
    return kinds.type_of(manifest) == ("batch/v1", "CronJob") and bool(kinds.uid_of(manifest))


def _idle_notes(workloads: Sequence[Manifest]) -> list[str]:
    def names(chosen: Iterable[Manifest]) -> list[str]:
        return [f"{kind_of(each)} {'/'.join(key_of(each))}" for each in chosen]

    new = (each for each in workloads if not kinds.uid_of(each))
    return [
        *skipped.note("Suspended or scaled to zero, so with no pods", names(filter(is_idle, new))),
        *skipped.note(
            "From a cluster, so not run again (--fit tries a run's pods)",
            names(filter(_has_its_runs, workloads)),
        ),
    ]


def _stays(pod: Manifest) -> bool:
    finished = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not (finished or pod["metadata"].get("deletionTimestamp"))


def _doubts(objects: list[Manifest], pods: list[Manifest]) -> list[str]:
    nodes = {each["metadata"]["name"]: each for each in objects if each["kind"] == "Node"}
    if not nodes:
        return ["The input has no nodes. Add a snapshot with another -f, or use --from-cluster."]
    closed = [
        name
        for name, node in nodes.items()
        if "pods" not in node.get("status", {}).get("allocatable", ())
    ]
    homes = dict.fromkeys(pod["spec"].get("nodeName") for pod in pods)
    absent = [name for name in homes if name and name not in nodes]
    return [
        *skipped.note("A node takes no pod if its status states no number of pods", closed),
        *skipped.note("Some pods are on nodes that the input lacks", absent),
    ]
