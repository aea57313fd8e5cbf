"""One attempt to schedule one pod, and its two ends: success, and the one rollback path."""

from dataclasses import dataclass, field
from time import perf_counter
from typing import Self

from pyscheduler.engine.profile.hooks import plugin_error
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state import history
from pyscheduler.framework import Code, CycleState, Pod, Status, no_nodes_message
from pyscheduler.framework.backend import PendingStatus, PodEvent
from pyscheduler.queue import QueuedPod
from pyscheduler.telemetry.logs import get_logger, verbose

log = get_logger()

_NO_REJECTORS = frozenset[str]()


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
    queued: QueuedPod
    pod: Pod
    """As it was when the attempt began."""
    profile: Profile
    state: CycleState = field(default_factory=CycleState)
    started: float = field(default_factory=perf_counter)
    node_name: str = ""
    """Set once the pod is assumed."""
    seen_by_others: bool = False
    """Whether other pods' cycles may have run while it held that node, or was nominated."""
    feasible_nodes: int = 0
    scores: dict[str, int] | None = None
    """Those of the chosen node, by plugin."""

    def succeed(self) -> None:
        runtime, queued, pod = self.profile.runtime, self.queued, self.pod
        self._record("scheduled", _NO_REJECTORS, "")
        runtime.metrics.pod_attempts.observe(queued.attempts)
        if queued.first_active is not None:
            attempts = str(queued.attempts) if queued.attempts < 15 else "15+"
            waited = runtime.backend.clock.monotonic() - queued.first_active
            runtime.metrics.pod_duration[attempts].observe(waited)
        note = f"Successfully assigned {pod.key} to {self.node_name}"
        runtime.backend.reporter.record_event(
            PodEvent(pod, self.profile.name, "Normal", "Scheduled", "Binding", note)
        )
        if verbose(2):
            log.info("Successfully bound pod to node", pod=pod.key, node=self.node_name)

    async def fail(self, failure: Failure) -> None:
        """Undo what the attempt holds, and give the pod back to the queue.

        It runs from the inbox, behind the events that arrived during the attempt.
        """
        runtime = self.profile.runtime
        result = "error" if failure.is_error else "unschedulable"
        self._record(result, failure.rejectors, failure.message[: history.MAX_MESSAGE])
        if self.node_name:
            started = perf_counter()
            for hook in self.profile.unreserve:
                await hook.notify(self.state, self.pod, self.node_name)
            self.profile.observe("Unreserve", Code.SUCCESS, started)
            runtime.forget(self.pod, seen_by_others=self.seen_by_others)
        if not runtime.queue.holds(self.queued):
            return  # it has been deleted, or bound by someone else
        if self.profile.name not in runtime.profiles:
            runtime.queue.delete(self.pod.uid)  # a reload has removed its profile
            return
        if failure.nomination is not None:
            runtime.nominate(self.queued.pod, failure.nomination)
        runtime.queue.requeue(self.queued, failure.rejectors, failure.pending_rejectors)
        if failure.is_error:
            log.error("Error scheduling pod; retrying", pod=self.pod.key, err=failure.message)
        elif verbose(2):
            log.info("Unable to schedule pod; waiting", pod=self.pod.key, err=failure.message)
        if failure.reported:
            self.warn(failure.message)
            reason = "SchedulerError" if failure.is_error else "Unschedulable"
            runtime.backend.reporter.report_status(
                PendingStatus(self.queued.pod, reason, failure.message, failure.nomination)
            )

    def warn(self, note: str) -> None:
        self.profile.runtime.backend.reporter.record_event(
            PodEvent(
                self.queued.pod,
                self.profile.name,
                "Warning",
                "FailedScheduling",
                "Scheduling",
                note,
            )
        )

    def _record(self, result: str, rejectors: frozenset[str], message: str) -> None:
        runtime = self.profile.runtime
        entry = history.Entry(
            self.queued.attempts,
            runtime.backend.clock.monotonic(),
            self.queued.last_event,
            result,
            self.node_name,
            self.feasible_nodes,
            self.scores,
            rejectors,
            message,
        )
        runtime.history.add(self.pod, entry)
        metrics, labels = runtime.metrics, (result, self.profile.name)
        metrics.attempts[labels].inc()
        metrics.attempt_duration[labels].observe(perf_counter() - self.started)
