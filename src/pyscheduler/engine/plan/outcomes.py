"""The two ends of an attempt: success, and the one rollback path."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from time import perf_counter

from pyscheduler.cache import Cache
from pyscheduler.engine.plan.attempt import Attempt, Failure
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state import history
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.engine.state.room import Room
from pyscheduler.framework import Clock, Gang, GangOutcome, Pod
from pyscheduler.framework.backend import PendingStatus, PodEvent, Reporter
from pyscheduler.queue import QueuedPod, SchedulingQueue, Tier
from pyscheduler.telemetry.logs import get_logger, verbose
from pyscheduler.telemetry.metrics import Metrics

log = get_logger()

_NO_REJECTORS = frozenset[str]()
_IMMEDIATE_BIND_RETRIES = 3


@dataclass
class Outcomes:
    cache: Cache
    queue: SchedulingQueue
    room: Room
    gangs: Gangs
    history: history.History
    profiles: Mapping[str, Profile]
    reporter: Reporter
    clock: Clock
    metrics: Metrics

    def succeed(self, queued: QueuedPod, attempt: Attempt) -> None:
        pod = attempt.pod
        self._record(queued, attempt, "scheduled", _NO_REJECTORS, "")
        self.metrics.pod_attempts.observe(queued.attempts)
        if queued.was_flushed:
            self.metrics.scheduled_after_flush.inc()
        if queued.first_active is not None:
            attempts = str(queued.attempts) if queued.attempts < 15 else "15+"
            waited = self.clock.monotonic() - queued.first_active
            self.metrics.pod_duration[attempts].observe(waited)
        note = f"Successfully assigned {pod.key} to {attempt.node_name}"
        self.reporter.record_event(
            PodEvent(pod, attempt.profile.name, "Normal", "Scheduled", "Binding", note)
        )
        if verbose(2):
            log.info("Successfully bound pod to node", pod=pod.key, node=attempt.node_name)

    async def fail(self, queued: QueuedPod, attempt: Attempt, failure: Failure) -> None:
        """Undo what the attempt holds, and give the pod back to the queue.

        It runs from the inbox, behind the events that arrived during the attempt.
        """
        queue, pod = self.queue, queued.pod
        was_binding = queued.tier is Tier.BINDING and not failure.is_preemption
        if attempt.node_name:
            await attempt.unreserve()
            self.room.forget(attempt.pod, seen_by_others=attempt.seen_by_others)
        if attempt.is_shown and failure.nomination == "":  # whether or not it is reported
            self.room.show_assumed(pod.uid, "")
        if attempt.profile.name not in self.profiles and queue.holds(queued):
            queue.delete(pod.uid)  # a reload has removed its profile
        if not queue.holds(queued):  # or it has been deleted, or bound by someone else
            self.report(queued, attempt, failure)
            return
        nominated = self.cache.nominated_node(pod.uid)
        if failure.nomination is None and nominated and not self.cache.node_table.get(nominated):
            failure = replace(failure, nomination="")
        if failure.nomination is not None:
            self.room.held_for.discard(pod.uid)
            self.room.nominate(pod, failure.nomination)
        self.report(queued, attempt, failure)
        if attempt.profile.report_gang and failure.reported:
            self._report_for_gang_of(pod, attempt.profile, failure)
        may_hurry = was_binding and queued.attempts_to_bind <= _IMMEDIATE_BIND_RETRIES
        if may_hurry:
            self.room.hold_again(pod, attempt.node_name)
        if may_hurry and attempt.profile.places_gangs and self.gangs.short_gang_of(pod):
            # Its siblings are being bound, so no other pod may take its room meanwhile.
            queue.activate([pod.uid], first=True)
        is_in_line = attempt.profile.keeps_in_line(pod, failure.rejectors)
        queue.requeue(queued, failure.rejectors, failure.pending_rejectors, is_in_line=is_in_line)

    def report(self, queued: QueuedPod, attempt: Attempt, failure: Failure) -> None:
        """Say why the pod waits: in its history, an event and its condition."""
        pod, message = queued.pod, failure.message
        result = "error" if failure.is_error else "unschedulable"
        self._record(queued, attempt, result, failure.rejectors, message[: history.MAX_MESSAGE])
        if not self.queue.holds(queued):
            return
        if failure.is_error:
            log.error("Error scheduling pod; retrying", pod=pod.key, err=message)
        elif verbose(2):
            log.info("Unable to schedule pod; waiting", pod=pod.key, err=message)
        if failure.reported:
            self.warn(pod, attempt.profile.name, message)
            reason = "SchedulerError" if failure.is_error else failure.condition_reason
            self.reporter.report_status(PendingStatus(pod, reason, message, failure.nomination))

    def report_gang(self, profile: Profile, pod: Pod, gang: Gang, outcome: GangOutcome) -> None:
        for hook in profile.report_gang:
            if status := hook.call(gang, outcome):
                hook.log_error(pod, status)

    def report_started_gangs(self) -> None:
        """For the leader. It goes by what is bound, so a failover loses nothing."""
        candidates = self.gangs.may_have_started
        while candidates:
            members, _ = candidates.popitem()
            if not members.placed:
                continue
            pod = next(iter(members.placed.values()))
            profile, gang = self.profiles.get(pod.spec.scheduler_name), self.gangs.read(pod)
            if profile and gang and members.has_started(gang):
                self.report_gang(profile, pod, gang, GangOutcome("scheduled"))

    def _report_for_gang_of(self, pod: Pod, profile: Profile, failure: Failure) -> None:
        """A member has failed on its own: in binding, or since its gang needs only one."""
        members = self.gangs.by_member.get(pod.uid)
        if members and (gang := self.gangs.read(pod)) and members.is_short(gang):
            outcome = GangOutcome("error" if failure.is_error else "unschedulable", failure.message)
            self.report_gang(profile, pod, gang, outcome)

    def warn(self, pod: Pod, profile: str, note: str) -> None:
        event = PodEvent(pod, profile, "Warning", "FailedScheduling", "Scheduling", note)
        self.reporter.record_event(event)

    def _record(
        self,
        queued: QueuedPod,
        attempt: Attempt,
        result: str,
        rejectors: frozenset[str],
        message: str,
    ) -> None:
        entry = history.Entry(
            queued.attempts,
            self.clock.monotonic(),
            (queued.gang or queued).last_event,
            result,
            attempt.node_name,
            attempt.feasible_nodes,
            attempt.scores,
            rejectors,
            message,
        )
        self.history.add(attempt.pod, entry)
        labels = result, attempt.profile.name
        self.metrics.attempts[labels].inc()
        self.metrics.attempt_duration[labels].observe(perf_counter() - attempt.started)
