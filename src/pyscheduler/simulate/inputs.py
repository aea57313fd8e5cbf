"""Sorts out the objects that a simulation starts from."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from pyscheduler.framework import Resource
from pyscheduler.simulate import kinds
from pyscheduler.simulate.defaults import node_with_defaults
from pyscheduler.simulate.memory_cluster import Manifest
from pyscheduler.simulate.pods import key_of
from pyscheduler.simulate.workloads import is_workload


@dataclass(frozen=True)
class Inputs:
    objects: list[Manifest]
    """All but the pods."""
    pods: list[Manifest]
    """Oldest first, and then those that are yet to be created."""
    notes: list[str]
    leaving: list[Manifest]
    """The pods that have finished or are terminating."""

    @classmethod
    def of(cls, manifests: Iterable[Manifest], resources: Iterable[Resource[Any]]) -> Self:
        """As with `kubectl apply`, an object replaces an earlier one of its name."""
        read = kinds.by_type(resources)
        names = {kind for _, kind in read}
        latest: dict[tuple[str, ...], Manifest] = {}
        skipped, notes = Counter[str](), []
        for manifest in manifests:
            if kinds.type_of(manifest) not in read:
                api_version, kind = kinds.type_of(manifest)
                skipped[f"{kind} of {api_version}" if kind in names else kind] += 1
                continue
            identity = *kinds.type_of(manifest), *key_of(manifest)
            if is_workload(manifest) and _replaces(manifest, latest.get(identity)):
                notes.append(
                    f"{manifest['kind']} {'/'.join(key_of(manifest))} is given twice. The last one "
                    "makes the pods that are missing; those that exist stay as they are."
                )
            latest[identity] = manifest
        if skipped:
            listing = ", ".join(f"{kind} ({number})" for kind, number in sorted(skipped.items()))
            notes.append(f"Skipped kinds that nothing here reads: {listing}.")

        objects, pods, leaving, uids = [], [], [], set[str]()
        for manifest in latest.values():
            metadata = manifest["metadata"]
            if uid := metadata.get("uid"):
                if uid in uids:  # someone has copied an object and changed only its name
                    uid = f"{uid}-{len(uids)}"
                    manifest = manifest | {"metadata": metadata | {"uid": uid}}
                uids.add(uid)
            if manifest["kind"] == "Node":
                objects.append(node_with_defaults(manifest))
            elif manifest["kind"] != "Pod":
                objects.append(manifest)
            elif _stays(manifest):
                pods.append(manifest)
            else:
                leaving.append(manifest)
        pods.sort(key=lambda pod: pod["metadata"].get("creationTimestamp", "later"))
        return cls(objects, pods, notes + _doubts(objects, pods), leaving)


def _replaces(workload: Manifest, earlier: Manifest | None) -> bool:
    """A dump or a watch may show one workload several times, which is no news."""
    if earlier is None:
        return False
    return not kinds.uid_of(workload) or workload["spec"] != earlier["spec"]


def _stays(pod: Manifest) -> bool:
    finished = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not (finished or pod["metadata"].get("deletionTimestamp"))


def _doubts(objects: list[Manifest], pods: list[Manifest]) -> list[str]:
    nodes = {each["metadata"]["name"]: each for each in objects if each["kind"] == "Node"}
    if not nodes:
        return ["The input has no nodes. Add a snapshot with another -f, or use --from-cluster."]
    doubts = []
    if closed := [
        name
        for name, n in nodes.items()
        if "pods" not in n.get("status", {}).get("allocatable", ())
    ]:
        doubts.append(
            f"{len(closed)} node(s), such as {closed[0]}, take no pod, "
            "as their status states no number of pods."
        )
    homes = (pod["spec"].get("nodeName") for pod in pods)
    if absent := [name for name in homes if name and name not in nodes]:
        doubts.append(
            f"{len(absent)} pod(s) are on nodes that the input lacks, such as {absent[0]}."
        )
    return doubts
