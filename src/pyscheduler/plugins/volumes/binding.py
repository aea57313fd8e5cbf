from collections.abc import Iterator

import numpy as np

from pyscheduler.framework import (
    NODES,
    PODS,
    Action,
    ApiError,
    ArgsError,
    ClusterEvent,
    CycleState,
    Finding,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Rejections,
    Selector,
    Status,
)
from pyscheduler.framework.storage import (
    CSI_DRIVERS,
    CSI_STORAGE_CAPACITIES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    CSIDriver,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from pyscheduler.plugins.node_resources.strategies import ShapePoint
from pyscheduler.plugins.volumes.binder import Binder, BindingFailed
from pyscheduler.plugins.volumes.claims import (
    Storage,
    claim_not_found,
    claims_of,
    name_in,
    ownership_problem,
)
from pyscheduler.plugins.volumes.matching import Matcher, could_serve, is_free
from pyscheduler.plugins.volumes.reservations import Reservations

_UNBOUND_IMMEDIATE = Status.unresolvable("pod has unbound immediate PersistentVolumeClaims")


class VolumeBinding(Plugin):
    """Finds or provisions a volume for each of a pod's claims, within reach of its node."""

    class Args(PluginArgs):
        bind_timeout_seconds: int = 600
        shape: tuple[ShapePoint, ...] = ()

        def __post_init__(self) -> None:
            if self.bind_timeout_seconds < 0:
                raise ArgsError("bindTimeoutSeconds", "must not be negative")

    args: Args
    idle_points = ("preScore", "score")

    def __init__(self) -> None:
        self.timeout += self.args.bind_timeout_seconds  # the usual limit is left for the writes
        self._storage = Storage(self.handle)
        self._reservations = Reservations(self.handle)
        self._matcher = Matcher(self.handle, self._storage, self._reservations)
        self._binder = Binder(self.handle, self._storage)
        self._errors = self.handle.metrics.counter(
            "scheduler_volume_scheduling_stage_error_total",
            "Failures to reserve (assume) or to bind a pod's volumes.",
            ["operation"],
        )
        if self.args.shape:
            self.handle.log.warning("shape has no effect: nodes are not scored by their storage")

    def events(self) -> list[ClusterEvent]:
        changed, storage = Action.ADD | Action.UPDATE, self._storage
        return [
            ClusterEvent(NODES, Action.ADD | Action.UPDATE_NODE_LABEL),
            ClusterEvent(PERSISTENT_VOLUME_CLAIMS, changed, concerns=claims_of),
            ClusterEvent(PERSISTENT_VOLUMES, changed, concerns=storage.volume_names),
            ClusterEvent(PERSISTENT_VOLUMES, Action.ALL, self._volume_helps, self._all_if_waiting),
            ClusterEvent(STORAGE_CLASSES, changed, _class_helps, storage.class_names),
            ClusterEvent(CSI_STORAGE_CAPACITIES, changed, self._made_room, self._all_if_waiting),
            ClusterEvent(
                CSI_DRIVERS, Action.UPDATE | Action.DELETE, _stopped_tracking, self._provisioners
            ),
            ClusterEvent(PODS, Action.DELETE, _may_have_reserved, self._all_if_waiting),
        ]

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        if not claims_of(pod):
            return Status.skip()
        claims = self._usable_claims(pod)
        return claims if isinstance(claims, Status) else None

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections | Status:
        claims = self._usable_claims(pod)
        if isinstance(claims, Status):
            return claims
        return self._matcher.match(claims, nodes).rejections

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        alone = self.handle.nodes.subset(np.array([node.row]))
        for claim in self._storage.existing_claims(pod):
            subject = f"claim {claim.name} of class {claim.class_name or '(none)'}"
            if claim.is_bound:
                subject = f"claim {claim.name}, bound to {claim.spec.volume_name}"
            elif not self._storage.awaits_scheduler(claim):
                yield Finding(f"{subject} is unbound, and does not wait for a node to be chosen")
                continue
            for rejected, status in self._matcher.match([claim], alone).rejections:
                if np.any(rejected):
                    yield Finding(f"{subject}: {status.message.removeprefix('node(s) ')}")

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        if not claims_of(pod):
            return None
        claims = self._usable_claims(pod)
        if isinstance(claims, Status):
            return claims
        if all(claim.is_bound for claim in claims):
            return None
        nodes = self.handle.nodes
        match = self._matcher.match(claims, nodes.subset(nodes.named([node_name])))
        for rejected, status in match.rejections:
            if np.any(rejected):
                self._errors.labels("assume").inc()
                return status
        state[self] = bindings = self._matcher.bindings(match, 0)
        self._reservations.hold(pod, node_name, bindings)
        return None

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        self._reservations.release(pod)

    def pre_bind_pre_flight(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        return None if self in state else Status.skip()

    async def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        try:
            await self._binder.bind(state[self], node_name, self.args.bind_timeout_seconds)
        except ApiError:
            self._errors.labels("bind").inc()
            raise
        except BindingFailed as failure:
            self._errors.labels("bind").inc()
            return Status.error(f"binding volumes: {failure}")
        return None

    def _usable_claims(self, pod: Pod) -> list[PersistentVolumeClaim] | Status:
        """The pod's claims, if each is either bound or waiting for a node to be chosen."""
        claims = []
        for key, is_ephemeral in claims_of(pod).items():
            claim = self._storage.claims.get(key)
            if claim is None:
                return Status.unresolvable(_why_missing(key, is_ephemeral))
            problem = _problem(claim) or (ownership_problem(claim, pod) if is_ephemeral else None)
            if problem:
                return Status.unresolvable(problem)
            claims.append(claim)
        if all(claim.is_bound or self._storage.awaits_scheduler(claim) for claim in claims):
            return claims
        return _UNBOUND_IMMEDIATE

    # Hints.

    def _waiting_claims(self, pod: Pod) -> list[PersistentVolumeClaim]:
        return list(filter(self._storage.awaits_scheduler, self._storage.existing_claims(pod)))

    def _all_if_waiting(self, pod: Pod) -> list[Selector]:
        return [Selector.EVERYTHING] if self._waiting_claims(pod) else []

    def _provisioners(self, pod: Pod) -> list[str]:
        classes = self._storage.classes
        return [classes[claim.class_name].provisioner for claim in self._waiting_claims(pod)]

    def _volume_helps(
        self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None
    ) -> bool:
        # While a volume is set aside for a claim, the claim can take no other.
        return any(
            any(volume.is_meant_for(claim) for volume in (old, new) if volume)
            or (new is not None and is_free(new) and could_serve(new, claim))
            for claim in self._waiting_claims(pod)
        )

    def _made_room(self, pod: Pod, old: CSIStorageCapacity | None, new: CSIStorageCapacity) -> bool:
        def suffices(capacity: CSIStorageCapacity, claim: PersistentVolumeClaim) -> bool:
            largest = capacity.largest_volume
            return (
                capacity.storage_class_name == claim.class_name
                and largest is not None
                and largest >= (claim.size or 0)
            )

        return any(
            suffices(new, claim)
            and not (old and suffices(old, claim) and old.node_topology == new.node_topology)
            for claim in self._waiting_claims(pod)
        )


def _why_missing(key: str, is_ephemeral: bool) -> str:
    if not is_ephemeral:
        return claim_not_found(key)
    return (
        "waiting for ephemeral volume controller to create the persistentvolumeclaim "
        f'"{name_in(key)}"'
    )


def _problem(claim: PersistentVolumeClaim) -> str | None:
    if claim.status.phase == "Lost":
        return (
            f'persistentvolumeclaim "{claim.name}" bound to non-existent persistentvolume '
            f'"{claim.spec.volume_name}"'
        )
    if claim.metadata.deletion_timestamp is not None:
        return f'persistentvolumeclaim "{claim.name}" is being deleted'
    return None


def _class_helps(pod: Pod, old: StorageClass | None, new: StorageClass) -> bool:
    return old is None or old.allowed_topologies != new.allowed_topologies


def _stopped_tracking(pod: Pod, old: CSIDriver, new: CSIDriver | None) -> bool:
    return old.spec.storage_capacity and not (new and new.spec.storage_capacity)


def _may_have_reserved(pod: Pod, deleted: Pod, _new: None) -> bool:
    """Only a pod that has not been bound can hold a reservation."""
    scheduled = deleted.status.condition("PodScheduled")
    return bool(claims_of(deleted)) and not (scheduled and scheduled.status == "True")
