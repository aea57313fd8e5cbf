"""The binding cycle: from a held node to a Binding. Many run at once, beside the main loop."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter

from pyscheduler.engine.plan.attempt import Attempt, Failure
from pyscheduler.engine.plan.extender_bind import bind_through
from pyscheduler.engine.plan.outcomes import Outcomes
from pyscheduler.engine.plan.restraint import Restraint
from pyscheduler.engine.profile.hooks import Hook, plugin_error
from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.engine.state.room import Room
from pyscheduler.engine.state.waiting import WaitingPod
from pyscheduler.framework import Clock, Code
from pyscheduler.queue import QueuedPod, SchedulingQueue
from pyscheduler.telemetry.metrics import Metrics

_CALLED_OFF = Failure("the binding was called off", reported=False)
_HANDED_OVER = replace(_CALLED_OFF, nomination=None)
"""When the scheduler stops. The next leader goes on with the node that is shown."""

_Task = asyncio.Task[Failure | None]


@dataclass
class Bindings:
    pending: PendingPods
    queue: SchedulingQueue
    room: Room
    inbox: Inbox
    outcomes: Outcomes
    restraint: Restraint
    clock: Clock
    metrics: Metrics
    nominates: bool
    """Whether a pod that has to wait on its node shows it as `nominatedNodeName`."""
    running: dict[_Task, tuple[QueuedPod, Attempt]] = field(default_factory=dict)

    def start(self, queued: QueuedPod, attempt: Attempt) -> None:
        attempt.seen_by_others = True
        waiting = self.pending.waiting.get(attempt.pod.uid)
        if waiting is None:
            self.queue.start_binding(queued)
        task = asyncio.create_task(self._binding_cycle(queued, attempt, waiting))
        self.running[task] = queued, attempt
        self.pending.preparing[attempt.pod.uid] = task
        # A callback, since a task that is cancelled before it starts runs none of its own code.
        task.add_done_callback(self._ended)

    def _ended(self, task: _Task) -> None:
        queued, attempt = self.running.pop(task)
        if task.cancelled() or task.exception() or task.result():
            self.inbox.put(self._roll_back, queued, attempt, task)

    async def _roll_back(self, queued: QueuedPod, attempt: Attempt, task: _Task) -> None:
        self.pending.preparing.pop(attempt.pod.uid, None)
        self.pending.stop_waiting(attempt.pod.uid)
        failure = None if task.cancelled() else task.result()
        if plugin := self.pending.preempted_by.pop(attempt.pod.uid, None):
            failure = Failure(f"preempted by {plugin}", is_preemption=True)
        failure = failure or (_CALLED_OFF if queued.pod.terminating else _HANDED_OVER)
        await self.outcomes.fail(queued, attempt, failure)

    async def _binding_cycle(
        self, queued: QueuedPod, attempt: Attempt, waiting: WaitingPod | None
    ) -> Failure | None:
        profile = attempt.profile
        hooks = await _pre_flight(attempt)
        if isinstance(hooks, Failure):
            return hooks
        if self.nominates and (hooks or (waiting and not waiting.outcome.done())):
            attempt.is_shown = True
            self.room.show_assumed(attempt.pod.uid, attempt.node_name)
        if waiting and (failure := await self._wait_on_permit(queued, attempt, waiting)):
            return failure
        if failure := await _pre_bind(attempt, hooks):
            return failure
        # From here the Binding may commit at any moment, so nothing may call it off.
        if not self.pending.preparing.pop(attempt.pod.uid, None):
            return _CALLED_OFF  # and a hook has swallowed the cancellation
        if extender := profile.extenders and profile.extenders.binder_of(attempt.pod):
            warn = partial(self.outcomes.warn, queued.pod, profile.name)
            failure = await bind_through(extender, attempt, _bind, self.clock, warn)
        else:
            failure = await _bind(attempt)
        if failure:
            self.restraint.count_failed_binding(queued)
            return failure
        self.outcomes.succeed(queued, attempt)
        started = perf_counter()
        for hook in profile.post_bind:
            await hook.notify(attempt.state, attempt.pod, attempt.node_name)
        profile.observe("PostBind", Code.SUCCESS, started)
        return None

    async def _wait_on_permit(
        self, queued: QueuedPod, attempt: Attempt, waiting: WaitingPod
    ) -> Failure | None:
        started = self.clock.monotonic()
        rejection = await waiting.outcome
        self.pending.stop_waiting(attempt.pod.uid)
        result = Code.UNSCHEDULABLE if rejection else Code.SUCCESS
        self.metrics.permit_wait[result].observe(self.clock.monotonic() - started)
        if rejection:
            if rejection[0] not in attempt.profile.spec.plugins["permit"]:
                # It lost its node, as to a preemptor. Only the filters can say what it waits for.
                queued.activated = True
            return Failure.after_assume("Permit", *rejection, parks=True)
        self.inbox.put(self.queue.start_binding, queued)
        return None


async def _pre_flight(attempt: Attempt) -> list[Hook[None]] | Failure:
    """The PreBind hooks that have work to do."""
    profile, skipped, started = attempt.profile, set(), perf_counter()
    for hook in profile.pre_flight:
        if status := await hook.run(attempt.state, attempt.pod, attempt.node_name):
            if status.code is not Code.SKIP:
                profile.observe("PreBindPreFlight", Code.ERROR, started)
                error = plugin_error("PreBindPreFlight", hook.plugin, status)
                return Failure(str(error), is_error=True)
            skipped.add(hook.plugin)
    hooks = [hook for hook in profile.pre_bind if hook.plugin not in skipped]
    profile.observe("PreBindPreFlight", Code.SUCCESS if hooks else Code.SKIP, started)
    return hooks


async def _pre_bind(attempt: Attempt, hooks: list[Hook[None]]) -> Failure | None:
    started = perf_counter()
    for hook in hooks:
        if status := await hook.run(attempt.state, attempt.pod, attempt.node_name):
            attempt.profile.observe("PreBind", status.code, started)
            return Failure.after_assume("PreBind", hook.plugin, status, parks=False)
    attempt.profile.observe("PreBind", Code.SUCCESS, started)
    return None


async def _bind(attempt: Attempt) -> Failure | None:
    started = perf_counter()
    for hook in attempt.profile.bind:
        status = await hook.run(attempt.state, attempt.pod, attempt.node_name)
        if status is None:
            attempt.profile.observe("Bind", Code.SUCCESS, started)
            return None
        if status.code is not Code.SKIP:
            attempt.profile.observe("Bind", status.code, started)
            return Failure.after_assume("Bind", hook.plugin, status, parks=False)
    attempt.profile.observe("Bind", Code.SKIP, started)
    return Failure("every Bind plugin skipped the pod", is_error=True, reported=False)
