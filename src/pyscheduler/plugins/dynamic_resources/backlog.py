"""Work that is too long for a cycle. It is done between cycles, and then its pods are retried."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakSet

from pyscheduler.framework import PODS, Handle, Mask, Nodes, Pod
from pyscheduler.plugins.dynamic_resources.budget import Budget
from pyscheduler.plugins.dynamic_resources.demand import Demand, Refusal

# In seconds. A cycle may always use a little, and beyond that draws on an allowance for all pods.
_PER_CYCLE = 0.005
_ALLOWANCE = 0.1
_ALLOWANCE_PER_SECOND = 0.1
_PER_MEMBER = 0.1
_TURN = 0.01
_REST_PER_SECOND_OF_WORK = 2
# A namespace's jobs each get a short trial. Then they are finished one by one, within reason.
_TRIAL = 0.05
_LONGEST_RUN = 30.0
# On a busy cluster a search may never be finished for all nodes at once.
_RETRY_PERIOD = 1.0


@dataclass
class _Job:
    pods: dict[str, Pod] = field(default_factory=dict)
    worked: float = 0.0

    @property
    def rank(self) -> tuple[bool, float]:
        return self.worked >= _TRIAL, self.worked // _LONGEST_RUN


class Backlog:
    """Namespaces take turns."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._allowance = _ALLOWANCE
        self._refilled_at = handle.clock.monotonic()
        self._jobs: dict[str, dict[Demand, _Job]] = {}
        self._kept: dict[str, Demand] = {}
        """By pod, until it is bound or gone, so that costly results outlast the caches."""
        self._of_gangs = WeakSet[Demand]()
        self._caught_up = WeakSet[Demand]()
        """Those whose job has been finished, and that have not run out of time since."""
        self._is_running = False
        handle.watch(PODS, self._pod_changed)

    def refusals(
        self, pod: Pod, demand: Demand, nodes: Nodes, in_plan: bool
    ) -> list[tuple[Mask, Refusal]]:
        """Nodes for which there is no answer in time are refused, and the work goes on later."""
        if in_plan:
            self._of_gangs.add(demand)
        if demand in self._of_gangs and demand in self._caught_up:
            # No job can prepare a member for the devices as the earlier members leave them.
            budget = Budget(self._handle.clock, _PER_MEMBER)
            refusals = demand.refusals(nodes, budget)
        else:
            budget, refusals = self._within_allowance(demand, nodes)
        if budget.ran_out and self._handle.pending_pod(pod.uid):
            self._add(pod, demand)
        return refusals

    def _within_allowance(
        self, demand: Demand, nodes: Nodes
    ) -> tuple[Budget, list[tuple[Mask, Refusal]]]:
        clock = self._handle.clock
        earned = (clock.monotonic() - self._refilled_at) * _ALLOWANCE_PER_SECOND
        spare = min(self._allowance + earned, _ALLOWANCE)
        budget = Budget(clock, _PER_CYCLE + max(spare, 0), allows_slow_steps=spare > _ALLOWANCE / 2)
        refusals = demand.refusals(nodes, budget)
        self._allowance = spare - max(budget.used - _PER_CYCLE, 0)
        self._refilled_at = clock.monotonic()
        return budget, refusals

    def _add(self, pod: Pod, demand: Demand) -> None:
        self._caught_up.discard(demand)
        if self._kept.get(pod.uid) is not demand:
            self._forget(pod)
        self._kept[pod.uid] = demand
        self._jobs.setdefault(pod.namespace, {}).setdefault(demand, _Job()).pods[pod.uid] = pod
        if not self._is_running:
            self._is_running = True
            self._handle.spawn(self._run())

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._kept and old and (new is None or new.spec.node_name):
            self._forget(old)

    def _forget(self, pod: Pod) -> None:
        demand = self._kept.pop(pod.uid, None)
        if demand and (job := self._jobs.get(pod.namespace, {}).get(demand)):
            job.pods.pop(pod.uid, None)
            if not job.pods:
                self._drop(pod.namespace, demand)

    def _drop(self, namespace: str, demand: Demand) -> None:
        del self._jobs[namespace][demand]
        if not self._jobs[namespace]:
            del self._jobs[namespace]

    async def _run(self) -> None:
        while self._jobs:
            took: asyncio.Future[float] = asyncio.get_running_loop().create_future()
            self._handle.submit(partial(self._take_turn, took))
            await asyncio.sleep(await took * _REST_PER_SECOND_OF_WORK)
        self._is_running = False

    def _take_turn(self, took: asyncio.Future[float]) -> None:
        started = self._handle.clock.monotonic()
        try:
            if self._jobs:
                self._work_for(next(iter(self._jobs)))
        finally:
            if not took.cancelled():
                took.set_result(self._handle.clock.monotonic() - started)

    def _work_for(self, namespace: str) -> None:
        jobs = self._jobs[namespace] = self._jobs.pop(namespace)  # which puts it last
        demand, job = min(jobs.items(), key=lambda each: each[1].rank)
        budget, before = Budget(self._handle.clock, _TURN), job.worked
        try:
            demand.refusals(self._handle.nodes, budget)
        finally:  # after an exception too, which the pod's own cycle then reports
            job.worked += budget.used
            if not budget.ran_out:
                self._drop(namespace, demand)
                self._caught_up.add(demand)
            is_due = demand.is_searching and job.worked // _RETRY_PERIOD > before // _RETRY_PERIOD
            if is_due or not budget.ran_out:
                self._handle.activate(job.pods.values())
