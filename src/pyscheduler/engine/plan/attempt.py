"""One attempt to schedule one pod, and its way through Reserve and Permit."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Self

from pyscheduler.engine.profile.algorithm import Choice
from pyscheduler.engine.profile.hooks import Hook, plugin_error
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import Code, CycleState, Pod, Status, no_nodes_message


@dataclass(frozen=True)
class Failure:
    message: str
    is_error: bool = False
    rejectors: frozenset[str] = frozenset()
    """With none, the pod waits out its backoff instead of waiting for an event."""
    pending_rejectors: frozenset[str] = frozenset()
    nomination: str | None = ""
    """None keeps the nomination, and the empty string clears it."""
    reported: bool = True
    """Whether the pod gets an event and a condition."""
    condition_reason: str = "Unschedulable"
    is_preemption: bool = False
    """Its node was taken for another pod."""

    @classmethod
    def after_assume(cls, point: str, plugin: str, status: Status, *, parks: bool) -> Self:
        """For a status other than success from Reserve or a later point."""
        if not status.is_rejection:
            return cls(str(plugin_error(point, plugin, status)), is_error=True)
        if not parks:
            return cls(status.message)
        return cls(
            no_nodes_message(1, dict.fromkeys(status.reasons, 1)),
            rejectors=frozenset([plugin]),
            pending_rejectors=frozenset([plugin] if status.code is Code.PENDING else []),
        )


@dataclass(slots=True)
class Attempt:
    pod: Pod
    """As it was when the attempt began."""
    profile: Profile
    state: CycleState = field(default_factory=CycleState)
    started: float = field(default_factory=perf_counter)
    node_name: str = ""
    """Set once the pod is assumed."""
    seen_by_others: bool = False
    """Whether other pods' cycles may have run while it held that node, or was nominated."""
    is_shown: bool = False
    """Whether that node was written to the pod's `nominatedNodeName`."""
    feasible_nodes: int = 0
    scores: dict[str, int] | None = None
    """Those of the chosen node, by plugin."""

    def take(self, choice: Choice) -> None:
        self.node_name, self.feasible_nodes = choice.node_name, 1
        if scores := choice.scores:
            self.scores, self.feasible_nodes = scores.at(choice.position), len(scores.nodes)

    async def reserve(self, hooks: Iterable[Hook[None]]) -> tuple[str, Status] | None:
        """Returns the plugin that refused, with its status."""
        started = perf_counter()
        for hook in hooks:
            if status := await hook.run(self.state, self.pod, self.node_name):
                self.profile.observe("Reserve", status.code, started)
                return hook.plugin, status
        self.profile.observe("Reserve", Code.SUCCESS, started)
        return None

    async def unreserve(self) -> None:
        started = perf_counter()
        for hook in self.profile.unreserve:
            await hook.notify(self.state, self.pod, self.node_name)
        self.profile.observe("Unreserve", Code.SUCCESS, started)

    async def permit(self) -> dict[str, float] | Failure:
        """For how long each plugin makes it wait."""
        timeouts = {}
        started = perf_counter()
        for hook in self.profile.permit:
            if status := await hook.run(self.state, self.pod, self.node_name):
                if status.code is not Code.WAIT:
                    self.profile.observe("Permit", status.code, started)
                    return Failure.after_assume("Permit", hook.plugin, status, parks=True)
                timeouts[hook.plugin] = status.timeout
        self.profile.observe("Permit", Code.WAIT if timeouts else Code.SUCCESS, started)
        return timeouts
