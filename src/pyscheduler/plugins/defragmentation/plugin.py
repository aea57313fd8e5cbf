from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from pyscheduler.framework import (
    MOVED_FROM,
    ArgsError,
    ClusterEvent,
    Duration,
    MoveRules,
    Plugin,
    PluginArgs,
    Pod,
    Workload,
)
from pyscheduler.framework.storage import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES
from pyscheduler.plugins.coscheduling.groups import group_of
from pyscheduler.plugins.coscheduling.minimum import GANG_SIZE
from pyscheduler.plugins.default_preemption import is_system_critical
from pyscheduler.plugins.defragmentation.jobs import JOBS
from pyscheduler.plugins.defragmentation.marks import mark_on_node, mark_on_pod
from pyscheduler.plugins.fair_share.naming import is_marked_non_preemptible

_REPLACING = ("ReplicaSet", "ReplicationController", "StatefulSet", "Job")
_MIRROR = "kubernetes.io/config.mirror"


class Defragmentation(Plugin):
    """Has a few pods moved when that lets a waiting job start, and says which must stay."""

    class Args(PluginArgs):
        max_moves_at_once: Annotated[int, Meta(ge=1)] = 10
        max_moves_per_hour: Annotated[int, Meta(ge=1)] = 60
        dry_run: bool = False
        hold_for: Duration = Duration(120)
        move_again_after: Duration = Duration(3600)
        other_controllers: tuple[str, ...] = ()

        def __post_init__(self) -> None:
            if self.hold_for < 1:
                raise ArgsError("holdFor", "must be at least 1 second")
            if self.move_again_after < 0:
                raise ArgsError("moveAgainAfter", "must be zero or positive")

    args: Args

    def __init__(self) -> None:
        args = self.args
        self.move_rules = MoveRules(
            args.max_moves_at_once, args.max_moves_per_hour, args.hold_for, args.dry_run
        )
        self._jobs = self.handle.watch(JOBS)
        self._claims = self.handle.watch(PERSISTENT_VOLUME_CLAIMS)
        self._volumes = self.handle.watch(PERSISTENT_VOLUMES)

    def events(self) -> list[ClusterEvent]:
        return []

    def objection_to_move(
        self, workload: Workload | None, pod: Pod, others: Sequence[Pod]
    ) -> str | None:
        if objection := self._would_not_return(pod, others):
            return objection
        if is_system_critical(Workload.of(pod)):
            return "it is critical to the system"
        if self._has_local_storage(pod):
            return "it has local storage"
        if is_marked_non_preemptible(pod):
            return "it is not preemptible"
        if (group_of(pod) or GANG_SIZE in pod.annotations) and not self.handle.gang_of(pod):
            return "it is in a gang that no profile reads"
        node = self.handle.node(pod.spec.node_name)
        began = pod.status.start_time or pod.metadata.creation_timestamp
        age = (self.handle.clock.now() - began).total_seconds() if began else 0
        if mark := mark_on_pod(pod.annotations, age):
            return f"it has the annotation {mark}"
        if node and (mark := mark_on_node(node.annotations)):
            return f"its node has the annotation {mark}"
        if MOVED_FROM in pod.annotations and age < self.args.move_again_after:
            return "it has been moved lately"
        return None

    def _would_not_return(self, pod: Pod, others: Sequence[Pod]) -> str | None:
        owner = pod.metadata.controller
        if _MIRROR in pod.annotations or (owner and owner.kind == "Node"):
            return "it is a static pod"
        if owner is None:
            return "it has no controller"
        if owner.kind == "DaemonSet":
            return "it belongs to a DaemonSet"
        if owner.kind not in (*_REPLACING, *self.args.other_controllers):
            return f"its controller, a {owner.kind}, is not known to replace it"
        job = self._jobs.get(f"{pod.namespace}/{owner.name}") if owner.kind == "Job" else None
        if job is None:
            return None
        evictions = 1 + sum(each.metadata.controller == owner for each in others)
        return job.objection(pod, evictions, self.args.hold_for)

    def _has_local_storage(self, pod: Pod) -> bool:
        """As cluster-autoscaler does, this overlooks memory, which most training pods mount."""
        return any(
            each.host_path
            or each.ephemeral
            or (each.empty_dir and each.empty_dir.medium != "Memory")
            or (
                each.persistent_volume_claim
                and self._is_on_a_node(f"{pod.namespace}/{each.persistent_volume_claim.claim_name}")
            )
            for each in pod.spec.volumes
        )

    def _is_on_a_node(self, claim_key: str) -> bool:
        claim = self._claims.get(claim_key)
        volume = self._volumes.get(claim.spec.volume_name) if claim else None
        return bool(volume and (volume.spec.host_path or volume.spec.local))
