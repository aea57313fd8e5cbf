from collections.abc import Iterator

import numpy as np

from pyscheduler.framework import (
    ApiError,
    ArgsError,
    Behaviour,
    ClusterEvent,
    CycleState,
    Finding,
    Ints,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Rejections,
    Reuse,
    Status,
)
from pyscheduler.framework.storage import (
    PersistentVolumeClaim,
)
from pyscheduler.plugins.shape import ShapePoint
from pyscheduler.plugins.volumes import scoring
from pyscheduler.plugins.volumes.binder import Binder, BindingFailed
from pyscheduler.plugins.volumes.binding_hints import Hints
from pyscheduler.plugins.volumes.claims import (
    Storage,
    claim_not_found,
    claims_of,
    name_in,
    ownership_problem,
)
from pyscheduler.plugins.volumes.matching import Matcher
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
        version = self.handle.kubernetes_version
        self._is_scoring = version.has(Behaviour.SCORE_STORAGE_CAPACITY)
        # Any order is accepted, since files that have one loaded while the shape had no effect.
        points = sorted(self.args.shape, key=lambda point: point.utilization)
        self._shape = tuple(points) or scoring.MOST_FREE_FIRST
        if self.args.shape and not self._is_scoring:
            self.handle.log.warning(
                f"shape has no effect: Kubernetes {version} does not score nodes by their storage"
            )

    def events(self) -> list[ClusterEvent]:
        return Hints(self._storage, self._usable_claims).events()

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        if not claims_of(pod):
            return Status.skip()
        claims = self._usable_claims(pod)
        return claims if isinstance(claims, Status) else None

    def reuse_for_replicas(self, pod: Pod) -> Reuse | None:
        return None if claims_of(pod) else Reuse()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections | Status:
        claims = self._usable_claims(pod)
        if isinstance(claims, Status):
            return claims
        return self._matcher.match(claims, nodes, _is_in_gang(state)).rejections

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

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        return None if self._scored_claims(pod) else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        if not (claims := self._scored_claims(pod)):
            return 0
        match = self._matcher.match(claims, nodes, _is_in_gang(state))
        return scoring.score(self._matcher.backings(match), self._shape)

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        if not claims_of(pod):
            return None
        claims = self._usable_claims(pod)
        if isinstance(claims, Status):
            return claims
        if all(claim.is_bound for claim in claims):
            return None
        nodes = self.handle.nodes
        match = self._matcher.match(
            claims, nodes.subset(nodes.named([node_name])), _is_in_gang(state)
        )
        for rejected, status in match.rejections:
            if np.any(rejected):
                self._errors.labels("assume").inc()
                return status
        state[self] = bindings = self._matcher.bindings(match, 0)
        self._reservations.hold(pod, node_name, bindings)
        return None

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

    def _scored_claims(self, pod: Pod) -> list[PersistentVolumeClaim]:
        if not (self._is_scoring and pod.spec.volumes):
            return []
        return list(filter(self._storage.awaits_scheduler, self._storage.existing_claims(pod)))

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


def _is_in_gang(state: CycleState) -> bool:
    return state.workload is not None and state.workload.gang is not None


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
