"""Wires the engine's parts together, each with only what it needs, and is their one facade."""

import asyncio
import math
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pyscheduler.cache import Cache
from pyscheduler.cache import check as cache_check
from pyscheduler.config import Configuration
from pyscheduler.engine.actions.allocate import Allocation
from pyscheduler.engine.actions.defragment import Defragment
from pyscheduler.engine.actions.diagnose import Diagnosis
from pyscheduler.engine.actions.gang_cycle import GangCycle
from pyscheduler.engine.actions.gang_reports import GangReports
from pyscheduler.engine.actions.move_trial import MoveTrial, waiting_job
from pyscheduler.engine.actions.preempt import Preemption
from pyscheduler.engine.actions.preempt_pod import PodPreemption
from pyscheduler.engine.actions.release import Release
from pyscheduler.engine.extenders import Extenders, Monitor
from pyscheduler.engine.loop.decision_log import log_decision
from pyscheduler.engine.loop.generations import Generation, Generations
from pyscheduler.engine.loop.handle import PluginHandle
from pyscheduler.engine.loop.main_loop import MainLoop
from pyscheduler.engine.loop.new_supplies import NewSupplies
from pyscheduler.engine.plan.binding import Bindings
from pyscheduler.engine.plan.evictor import Evictor
from pyscheduler.engine.plan.min_resources import MinResources
from pyscheduler.engine.plan.movable import Movable
from pyscheduler.engine.plan.outcomes import Outcomes
from pyscheduler.engine.plan.plan import Planner
from pyscheduler.engine.plan.restraint import Restraint
from pyscheduler.engine.profile.algorithm import Observer
from pyscheduler.engine.profile.policies import Policies
from pyscheduler.engine.profile.profile import MovePolicy, Profile
from pyscheduler.engine.state.backend import Backend
from pyscheduler.engine.state.changes import Changes
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.engine.state.history import History
from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.engine.state.moves import Moves
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.engine.state.reservations import Reservations
from pyscheduler.engine.state.room import Room
from pyscheduler.engine.state.watches import Watches
from pyscheduler.framework import NODES, PODS, Behaviour, Plugin, Pod, Workload
from pyscheduler.model.succeeded import SUCCEEDED_PODS
from pyscheduler.queue import PlanningBudget, SchedulingQueue, Tier, Timing
from pyscheduler.telemetry.logs import verbose
from pyscheduler.telemetry.metrics import Metrics

T = TypeVar("T")


class Scheduler:
    """Create it on the event loop that will `run` it. Raises `PluginSetupError`."""

    def __init__(
        self,
        configuration: Configuration,
        plugins: Iterable[type[Plugin]],
        backend: Backend,
        metrics: Metrics,
        max_parked: float = Timing.max_parked,
    ) -> None:
        clock, reporter, version = backend.clock, backend.reporter, configuration.kubernetes_version
        self._clock = clock
        self._scheduling = self._is_leading = False
        self.synced = asyncio.Event()
        self.observers: list[Observer] = [log_decision] if verbose(4) else []
        self.profiles: dict[str, Profile] = {}
        profiles, observers = self.profiles, self.observers

        self.cache = cache = Cache()
        self.pending = pending = PendingPods()
        self._inbox = inbox = Inbox()
        self._gangs = gangs = Gangs()
        self._reservations = reservations = Reservations(cache.journal)
        self.queue = queue = SchedulingQueue(
            clock, metrics, Timing(max_parked=max_parked), gangs.short_gang_of, version
        )
        self.history = history = History(clock, queue)
        self._room = room = Room(
            cache, queue, gangs, pending, inbox, reservations, reporter, metrics
        )
        supplies = NewSupplies(profiles, pending, queue, inbox)
        self._changes = Changes(
            cache,
            queue,
            room,
            gangs,
            pending,
            reservations,
            history,
            reporter,
            profiles,
            supplies.check_soon,
        )
        self.watches = watches = Watches(
            backend.source, inbox, self._changes.apply, configuration.kubernetes_version
        )
        self._monitor = Monitor(clock, metrics)

        restraint = Restraint(queue, inbox, clock)
        outcomes = Outcomes(cache, queue, room, gangs, history, profiles, reporter, clock, metrics)
        nominates = version.has(Behaviour.NOMINATE_WHILE_BINDING)
        self._bindings = Bindings(
            pending, queue, room, inbox, outcomes, restraint, clock, metrics, nominates
        )
        self._evictor = evictor = Evictor(
            cache, queue, pending, inbox, restraint, backend, metrics, version
        )
        self._min_resources = min_resources = MinResources(cache, room, gangs, clock)
        planner = Planner(
            cache, room, reservations, evictor, profiles, observers, clock, metrics, self._beat
        )

        self._moves = moves = Moves(cache, room, queue, clock, metrics)
        self._defragment = defragment = Defragment(
            planner,
            moves,
            partial(self._movable, schedulers=profiles),
            restraint,
            min_resources,
            queue,
            reporter,
            PlanningBudget(clock),
        )
        allocation = Allocation(pending, min_resources, planner, defragment, observers, metrics)
        self._preemption = preemption = Preemption(
            cache, gangs, evictor, restraint, min_resources, metrics
        )
        release, reports = Release(cache, gangs, evictor), GangReports(outcomes, observers, clock)
        gang_cycle = GangCycle(
            queue,
            gangs,
            room,
            planner,
            allocation,
            defragment,
            preemption,
            release,
            reports,
            clock,
            metrics,
        )
        self._loop = MainLoop(
            cache,
            queue,
            inbox,
            profiles,
            allocation,
            gang_cycle,
            self._bindings,
            outcomes,
            reporter,
            clock,
            self._is_ready,
            self._each_second,
            heartbeat=clock.monotonic(),
        )

        node_watch, self._pod_watch = watches.acquire(NODES), watches.acquire(PODS)
        self._pod_watch.listeners += evictor.pod_changed, moves.pod_changed, defragment.pod_changed
        self._new_diagnosis = partial(
            Diagnosis,
            planner=planner,
            allocation=allocation,
            gang_cycle=gang_cycle,
            gangs=gangs,
            pending=pending,
            node_watch=node_watch,
        )
        new_handle = partial(
            PluginHandle,
            kubernetes_version=version,
            backend=backend,
            metrics=metrics,
            cache=cache,
            queue=queue,
            inbox=inbox,
            watches=watches,
            pending=pending,
            room=room,
            gangs=gangs,
            reservations=reservations,
            planner=planner,
            evictor=evictor,
            moves=moves,
            preemption=PodPreemption(preemption, planner, version),
        )
        new_profile = partial(
            Profile, cache=cache, room=room, watches=watches, metrics=metrics, random=backend.random
        )
        new_extenders = partial(Extenders, backend, self._monitor)
        self._generations = Generations(
            new_handle, new_extenders, new_profile, self._install, watches, inbox, clock
        )
        self._generations.install(self._generations.build(configuration, plugins))
        self._export_gauges(metrics)

    @property
    def last_sign_of_life(self) -> float:
        """When the loop or a long plan last went round, or a cycle waited for an extender."""
        return max(self._loop.heartbeat, self._monitor.heartbeat)

    def extender_status(self) -> list[dict[str, Any]]:
        # All profiles have the same extenders, and share their health.
        return next(iter(self.profiles.values())).extenders.status()

    def pod_record(self, namespace: str, name: str) -> dict[str, Any] | None:
        return self.history.of_pod(f"{namespace}/{name}", self._pod_watch.objects)

    def moving_to(self, uid: str) -> str | None:
        """If that pod is being moved, the node that is held for its replacement."""
        return self._moves.destination_of(uid)

    async def diagnose(self, uid: str, ask: Callable[[Diagnosis], Coroutine[Any, Any, T]]) -> T:
        """Put questions about a pod, in a cycle of their own."""

        def question() -> Coroutine[Any, Any, T]:
            pod = self.pending.get(uid) or next(iter(self.cache.pods([uid])))
            return ask(self._new_diagnosis(pod, self._profile_for(pod)))

        return await self._in_a_cycle(question)

    async def try_moves(
        self, job: Sequence[Pod], ask: Callable[[MoveTrial], Coroutine[Any, Any, T]]
    ) -> T:
        """Move any scheduler's pods, for those pending pods or for none, and take it all back."""

        async def question() -> T:
            profile = self._profile_for(next(iter(job), None))
            assert profile.move_policy is not None
            wanted = waiting_job(job, profile, self._gangs) if job else None
            own = wanted.promised if wanted else ()
            with self._defragment.planner.open(profile, rehearsal=True, withdraw=own) as plan:
                movable = self._movable(
                    wanted.workload if wanted else None, profile.move_policy, None
                )
                return await ask(MoveTrial(plan, movable, wanted, self._min_resources))

        return await self._in_a_cycle(question)

    def start_scheduling(self) -> None:
        """Until now the loop has only kept the cache and the queue warm, as a standby does."""
        self._inbox.put(setattr, self, "_is_leading", True)

    def stop_polling(self) -> None:
        """For a replay, where no event is ever lost: do nothing just because time has passed.

        So idle time costs nothing. What has a deadline of its own still happens on time.
        """
        self.queue.timing = replace(self.queue.timing, max_parked=math.inf)
        self._loop.gang_cycle.poll_period = self._defragment.poll_period = math.inf
        self._loop.next_timer = self._next_timer

    def retry(self, uids: Iterable[str]) -> None:
        self._inbox.put(self.queue.activate, list(uids))

    async def reload(
        self,
        configuration: Configuration,
        plugins: Iterable[type[Plugin]],
        on_old_closed: Callable[[], None] = lambda: None,
        is_superseded: Callable[[], bool] = lambda: False,
    ) -> None:
        """Swap the profiles between two cycles, one reload at a time.

        On `PluginSetupError` nothing has changed. The old plugins end, and `on_old_closed` is
        called, once the pods that they have in flight are done. The wait for new watches ends
        early, as a failure, if `is_superseded()`.
        """
        await self._generations.replace(configuration, plugins, on_old_closed, is_superseded)

    def stop(self) -> None:
        """Start no more cycles. `run` returns once what is in flight is finished or undone."""
        self._loop.stopping = True
        self._evictor.stop()
        self._inbox.put(self._call_off_bindings)

    async def run(self) -> None:
        try:
            await self._loop.run()
            await self._evictor.finish()
        finally:
            self._close()

    def check(self) -> None:
        """Verify the cache and the queue against what they were told. For tests."""
        cache, queue = self.cache, self.queue
        cache_check.check(cache)
        queue.check()
        held = {q.pod.uid for q in queue if q.tier in (Tier.IN_FLIGHT, Tier.BINDING)}
        assert cache.assumed <= held, f"leaked: {cache.assumed - held}"
        holders, owners = cache.pod_table.slot_of.keys(), self._reservations.by_owner
        assert sum(uid in owners for uid in holders) == len(owners), "a reservation has leaked"
        assert self._room.held_for <= holders, "room is held for a pod that has none"
        for pod in self.pending.values():
            if pod.spec.scheduler_name in self.profiles and not pod.terminating:
                assert queue.get(pod.uid), f"lost: {pod}"

    async def _in_a_cycle(self, question: Callable[[], Coroutine[Any, Any, T]]) -> T:
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def cycle() -> None:
            self._changes.find_overdue(self._clock.now())
            self._min_resources.resume()
            self.cache.journal.begin_cycle()
            try:
                answer.set_result(await question())
            except Exception as error:
                answer.set_exception(error)
            self.cache.journal.end_cycle()

        self._inbox.put(cycle)
        return await answer

    def _profile_for(self, pod: Pod | None) -> Profile:
        """Its own, or else the first."""
        first = next(iter(self.profiles.values()))
        return self.profiles.get(pod.spec.scheduler_name, first) if pod else first

    def _install(self, generation: Generation) -> None:
        configuration, queue = generation.configuration, self.queue
        self.profiles.clear()
        self.profiles.update(generation.profiles)
        self._policies = policies = Policies(self.profiles)
        self._room.rules, self._room.listeners = policies.room_rules, policies.room_listeners
        self._preemption.guards, self._preemption.vetoes = policies.guards, policies.vetoes
        self._regroup()
        queue.timing = replace(
            queue.timing,
            initial_backoff=configuration.pod_initial_backoff_seconds,
            max_backoff=configuration.pod_max_backoff_seconds,
        )
        queue.change_policies(self.profiles, policies.turns)
        for pod in self.pending.values():
            policy = self.profiles.get(pod.spec.scheduler_name)
            if policy and not (pod.terminating or queue.get(pod.uid)):
                queue.add(pod, policy)
        if self._scheduling:
            self._generations.assign_leader_work()

    def _movable(
        self, workload: Workload | None, policy: MovePolicy, schedulers: Collection[str] | None
    ) -> Movable:
        parts = self.cache, self._gangs, self._evictor, self._moves
        return Movable(workload, schedulers, self._policies, policy.budgets, *parts)

    def _regroup(self) -> None:
        succeeded = self.watches.objects(SUCCEEDED_PODS).values()
        self._gangs.regroup(self._policies.read_gang, self._pod_watch.objects.values(), succeeded)
        for pod in self.cache.pods(self.cache.assumed):
            self._gangs.set_assumed(pod, True)
        self._changes.follow_gangs()

    def _is_ready(self) -> bool:
        if not self.synced.is_set() and not self.watches.unsynced:
            self._regroup()  # pods may have been listed before their gangs
            self.synced.set()
        if self._is_leading and self.synced.is_set() and not self._scheduling:
            self._scheduling = True
            self.queue.refile()
            self._changes.find_overdue(self._clock.now())
            self._min_resources.resume()
            self._generations.assign_leader_work()
        return self._scheduling

    def _each_second(self) -> None:
        self._changes.find_overdue(self._clock.now())
        self._changes.reread_gangs()
        self._min_resources.update()
        self._moves.expire()
        self._defragment.wake()
        self.queue.flush()
        running = self._bindings.running.values()
        self._generations.close_idle(lambda: {attempt.profile for _, attempt in running})

    def _next_timer(self) -> float:
        if self._min_resources.keeps_any or self._moves or self._defragment.has_news:
            return 0
        overdue, clock = self._changes.next_overdue, self._clock
        until_overdue = (overdue - clock.now()).total_seconds() if overdue else math.inf
        return min(self.queue.next_flush, clock.monotonic() + until_overdue)

    def _beat(self) -> None:
        self._loop.heartbeat = self._clock.monotonic()

    def _call_off_bindings(self) -> None:
        for task in self.pending.preparing.values():
            task.cancel()

    def _close(self) -> None:
        for task in self._bindings.running:
            task.cancel()
        for waiting in self.pending.waiting.values():
            waiting.stop_timers()
        self._evictor.close()
        self._generations.close()
        self.watches.release(NODES)
        self.watches.release(PODS)

    def _export_gauges(self, metrics: Metrics) -> None:
        cache, gauge = self.cache, metrics.read_on_scrape
        gauge("pending_pods", "Pending pods, by queue.", "queue", self.queue.sizes)
        gauge(
            "queued_entities",
            "Lone pods and gangs, by queue.",
            ("queue", "type"),
            self.queue.entity_counts,
        )
        gauge(
            "inflight_events",
            "Events kept for the pods that are being tried.",
            "event",
            self.queue.in_flight.event_counts,
        )
        gauge(
            "cache_size",
            "Nodes, pods and assumed pods in the cache.",
            "type",
            lambda: {
                "nodes": len(cache.nodes),
                "pods": len(cache.pod_table.homes),
                "assumed_pods": len(cache.assumed),
            },
        )
        gauge(
            "goroutines",
            "Binding cycles that are running.",
            "operation",
            lambda: {"binding": len(self._bindings.running)},
        )
