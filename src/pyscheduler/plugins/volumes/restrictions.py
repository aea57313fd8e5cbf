from collections.abc import Hashable, Iterator

import numpy as np

from pyscheduler.framework import (
    NODES,
    PODS,
    Action,
    ClusterEvent,
    CycleState,
    Finding,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejections,
    Reuse,
    Selector,
    Sieve,
    Status,
)
from pyscheduler.framework.storage import PERSISTENT_VOLUME_CLAIMS
from pyscheduler.plugins.volumes.claims import claim_not_found, named_claims_of
from pyscheduler.plugins.wording import pod_names, removal

_DISK_IN_USE = Status.unschedulable("node(s) had no available disk")
_CLAIM_IN_USE = Status.unschedulable(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)

_DiskUse = tuple[tuple[str | None, ...], bool]
"""A disk's identity, and whether the pod must have it to itself."""


class VolumeRestrictions(Plugin):
    """Keeps pods from sharing a disk or a claim that cannot be shared."""

    def __init__(self) -> None:
        self._claims = self.handle.watch(PERSISTENT_VOLUME_CLAIMS)
        self._users = self.handle.index_pods(_index_keys)

    def events(self) -> list[ClusterEvent]:
        return [
            ClusterEvent(PODS, Action.DELETE, self._was_a_rival, self._possible_rivals),
            ClusterEvent(
                PODS, Action.DELETE, _used_its_disk, sieve=Sieve(_has_disks, _both_have_disks)
            ),
            ClusterEvent(
                PERSISTENT_VOLUME_CLAIMS, Action.ADD | Action.DELETE, concerns=named_claims_of
            ),
            # The pods of a node that is gone no longer count as a claim's users.
            ClusterEvent(
                NODES,
                Action.ADD | Action.DELETE | Action.UPDATE_NODE_TAINT,
                concerns=self._all_once_claims_exist,
            ),
        ]

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        claims = named_claims_of(pod)
        for key in claims:
            if key not in self._claims:
                return Status.unresolvable(claim_not_found(key))
        if _disks(pod) or (claims and any(map(self._user_count, self._exclusive_claims(pod)))):
            return None
        return Status.skip()

    def reuse_for_replicas(self, pod: Pod) -> Reuse | None:
        return None if named_claims_of(pod) or _disks(pod) else Reuse()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        clash = np.zeros(len(nodes), bool)
        for use in _clashing_uses(pod):
            if users := self._users[use]:
                clash |= nodes.count(users) > 0
        yield clash, _DISK_IN_USE

        # As upstream, a claim that is in use counts once, however many pods have come to share it.
        conflicts = np.zeros(len(nodes), np.int64)
        for key in self._exclusive_claims(pod):
            change = nodes.change_in(self._users[key])
            conflicts += min(self._user_count(key), 1) + (0 if change is None else change)
        yield (conflicts > 0) & ~clash, _CLAIM_IN_USE

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        clashing = set(_clashing_uses(pod))
        if users := [other for other in node.pods if not clashing.isdisjoint(_disks(other))]:
            yield Finding(f"one of its disks is in use by {pod_names(users)}", removal(users))
        for key in self._exclusive_claims(pod):
            if users := list(self._users[key]):
                text = f"the ReadWriteOncePod claim {key} is in use by {pod_names(users)}"
                yield Finding(text, removal(users))

    def _exclusive_claims(self, pod: Pod) -> list[str]:
        return [
            key
            for key in named_claims_of(pod)
            if key in self._claims and "ReadWriteOncePod" in self._claims[key].spec.access_modes
        ]

    def _user_count(self, claim: str) -> int:
        users = self._users[claim]
        return int(self.handle.nodes.count(users).sum()) if users else 0

    def _possible_rivals(self, pod: Pod) -> list[Selector]:
        if self._exclusive_claims(pod):
            return [Selector.EVERYTHING.in_namespaces([pod.namespace])]
        return []

    def _was_a_rival(self, pod: Pod, deleted: Pod, _new: None) -> bool:
        return not set(self._exclusive_claims(pod)).isdisjoint(named_claims_of(deleted))

    def _all_once_claims_exist(self, pod: Pod) -> list[Selector]:
        exist = all(key in self._claims for key in named_claims_of(pod))
        return [Selector.EVERYTHING] if exist else []


def _used_its_disk(pod: Pod, deleted: Pod, _new: None) -> bool:
    return not set(_clashing_uses(pod)).isdisjoint(_disks(deleted))


def _has_disks(pod: Pod) -> bool:
    return bool(_disks(pod))


def _both_have_disks(pod: Pod, deleted: Pod, _new: None) -> bool:
    return _has_disks(pod) and _has_disks(deleted)


def _disks(pod: Pod) -> list[_DiskUse]:
    uses: list[_DiskUse] = []
    for volume in pod.spec.volumes:
        if disk := volume.aws_elastic_block_store:
            uses.append((("ebs", disk.get("volumeID")), True))
        elif disk := volume.gce_persistent_disk:
            uses.append((("gce", disk.get("pdName")), not disk.get("readOnly")))
        elif disk := volume.iscsi:
            uses.append((("iscsi", disk.get("iqn")), not disk.get("readOnly")))
        elif disk := volume.rbd:
            # One monitor in common is enough to make it the same Ceph cluster.
            for monitor in disk.get("monitors") or ():
                image = ("rbd", monitor, disk.get("pool", "rbd"), disk.get("image"))
                uses.append((image, not disk.get("readOnly")))
    return uses


def _clashing_uses(pod: Pod) -> list[_DiskUse]:
    uses = _disks(pod)
    return [(disk, True) for disk, _ in uses] + [(disk, False) for disk, alone in uses if alone]


def _index_keys(pod: Pod) -> list[Hashable]:
    return [*named_claims_of(pod), *_disks(pod)] if pod.spec.volumes else []
