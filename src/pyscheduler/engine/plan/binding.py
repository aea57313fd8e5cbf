"""The binding cycle: from a held node to a Binding. Many run at once, beside the main loop."""

import asyncio
from time import perf_counter

from pyscheduler.engine.extenders.bind import bind_through
from pyscheduler.engine.plan.attempt import Attempt, Failure
from pyscheduler.engine.profile.hooks import plugin_error
from pyscheduler.framework import Code

_CALLED_OFF = Failure("the binding was called off", reported=False)


class Bindings:
    def __init__(self) -> None:
        self.running: dict[asyncio.Task[Failure | None], Attempt] = {}

    def start(self, attempt: Attempt) -> None:
        runtime = attempt.profile.runtime
        attempt.seen_by_others = True
        if attempt.pod.uid not in runtime.waiting:
            runtime.queue.start_binding(attempt.queued)
        task = asyncio.create_task(_binding_cycle(attempt))
        self.running[task] = attempt
        runtime.preparing[attempt.pod.uid] = task
        # A callback, since a task that is cancelled before it starts runs none of its own code.
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[Failure | None]) -> None:
        attempt = self.running.pop(task)
        runtime = attempt.profile.runtime
        if task.cancelled() or task.exception() or task.result():
            runtime.inbox.put(_roll_back, attempt, task)


async def _roll_back(attempt: Attempt, task: asyncio.Task[Failure | None]) -> None:
    runtime = attempt.profile.runtime
    runtime.preparing.pop(attempt.pod.uid, None)
    runtime.stop_waiting(attempt.pod.uid)
    await attempt.fail((not task.cancelled() and task.result()) or _CALLED_OFF)


async def _binding_cycle(attempt: Attempt) -> Failure | None:
    profile = attempt.profile
    skipped = await _pre_flight(attempt)
    if isinstance(skipped, Failure):
        return skipped
    if failure := await _wait_on_permit(attempt) or await _pre_bind(attempt, skipped):
        return failure
    # From here the Binding may commit at any moment, so nothing may call it off.
    profile.runtime.preparing.pop(attempt.pod.uid, None)
    extender = profile.extenders and profile.extenders.binder_of(attempt.pod)
    if failure := await (bind_through(extender, attempt, _bind) if extender else _bind(attempt)):
        return failure
    attempt.succeed()
    started = perf_counter()
    for hook in profile.post_bind:
        await hook.notify(attempt.state, attempt.pod, attempt.node_name)
    profile.observe("PostBind", Code.SUCCESS, started)
    return None


async def _pre_flight(attempt: Attempt) -> set[str] | Failure:
    """The plugins whose PreBind is to be left out."""
    skipped = set()
    for hook in attempt.profile.pre_flight:
        if status := await hook.run(attempt.state, attempt.pod, attempt.node_name):
            if status.code is not Code.SKIP:
                error = plugin_error("PreBindPreFlight", hook.plugin, status)
                return Failure(str(error), is_error=True)
            skipped.add(hook.plugin)
    return skipped


async def _wait_on_permit(attempt: Attempt) -> Failure | None:
    runtime = attempt.profile.runtime
    waiting = runtime.waiting.get(attempt.pod.uid)
    if waiting is None:
        return None
    started = runtime.backend.clock.monotonic()
    rejection = await waiting.outcome
    runtime.stop_waiting(attempt.pod.uid)
    result = Code.UNSCHEDULABLE if rejection else Code.SUCCESS
    runtime.metrics.permit_wait[result].observe(runtime.backend.clock.monotonic() - started)
    if rejection:
        if rejection[0] not in attempt.profile.spec.plugins["permit"]:
            # It lost its node, as to a preemptor, and only the filters can say what it waits for.
            attempt.queued.activated = True
        return Failure.after_assume("Permit", *rejection, parks=True)
    runtime.inbox.put(runtime.queue.start_binding, attempt.queued)
    return None


async def _pre_bind(attempt: Attempt, skipped: set[str]) -> Failure | None:
    started = perf_counter()
    for hook in attempt.profile.pre_bind:
        if hook.plugin in skipped:
            continue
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
