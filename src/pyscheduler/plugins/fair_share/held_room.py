"""Which of the room that is kept for others a workload has to leave free.

Within a queue, priority decides. Between queues, who is owed more does. Room with a promised start
may be used all the same by a job that will have ended by then, or that will fit beside its holder.
"""

from functools import cache, partial

import numpy as np

from pyscheduler.framework import Handle, HeldRoom, Mask, Pod
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.jobs import Job
from pyscheduler.plugins.fair_share.promises import Promises
from pyscheduler.plugins.fair_share.tree import Queue


class Trespass:
    """For one workload in one attempt. `ask` is None if it is in no queue."""

    def __init__(
        self, handle: Handle, accounts: Accounts, promises: Promises, ask: Ask | None
    ) -> None:
        self._handle, self._accounts, self._promises, self._ask = handle, accounts, promises, ask
        self._is_let_in = cache(promises.lets_in)
        self._is_owed: dict[tuple[Job, bool], bool] = {}
        self._fit_beside: dict[object, bool] = {}

    def kept_from(self, pod: Pod, held: HeldRoom) -> Mask:
        each_held = zip(held.pods, held.nominated.tolist(), held.kept.tolist(), strict=True)
        is_kept = partial(
            self.is_kept_from, pod, is_search=held.is_search, is_for_later=held.is_for_later
        )
        return np.array(
            [is_kept(holder, is_nominated=n, by_priority=k) for holder, n, k in each_held], bool
        )

    def is_kept_from(
        self,
        pod: Pod,
        holder: Pod,
        *,
        is_nominated: bool,
        by_priority: bool,
        is_search: bool = False,
        is_for_later: bool = False,
    ) -> bool:
        ask, charge = self._ask, self._accounts.charges.get(holder.uid)
        queue = self._accounts.queue_of(charge)
        if charge is None or queue is None:
            return by_priority
        is_own = ask is not None and queue is ask.queue
        if is_nominated:
            return by_priority or not is_own
        if ask is None or charge.job is None:
            return by_priority
        if not (by_priority if is_own else self._is_owed_more(queue, charge.job, ask, is_search)):
            return False
        start = self._handle.promised_start(holder)
        if start is None:
            return True
        if is_own and ask.job and ask.job.order < charge.job.order:
            return False
        if is_for_later:
            return True
        return not (
            self._is_let_in(charge.job, start, ask.runtime) or self._fits_beside(pod, holder, start)
        )

    def _is_owed_more(self, queue: Queue, job: Job, ask: Ask, is_search: bool) -> bool:
        if (job, is_search) not in self._is_owed:
            holder = Ask.of(queue, [*job.waiting.values()]).if_its_queue_used(job.use_ahead)
            own, theirs = ask.standing_against(queue), holder.standing_against(ask.queue)
            # Or two queues that are owed room would each keep the other from reclaiming it.
            self._is_owed[job, is_search] = theirs >= own and not (own and is_search)
        return self._is_owed[job, is_search]

    def _fits_beside(self, pod: Pod, holder: Pod, start: float) -> bool:
        node = self._handle.node(holder.spec.node_name)
        if node is None:
            return False
        key = node, node.requested("pods"), start, *pod.requests.items()
        if key not in self._fit_beside:
            needs = [*pod.requests.items(), ("pods", 1)]
            fits = all(node.requested(name) + a <= node.allocatable(name) for name, a in needs)
            if fits := fits and _takes_only_amounts(pod) and _takes_only_amounts(holder):
                spare = self._promises.spare_on(node, start)
                fits = all(amount <= spare[name] for name, amount in needs)
            self._fit_beside[key] = fits
        return self._fit_beside[key]


def _takes_only_amounts(pod: Pod) -> bool:
    """Otherwise sums cannot tell whether it will stand in another pod's way."""
    spec = pod.spec
    has_ports = any(port.host_port for each in spec.containers for port in each.ports)
    return not (has_ports or spec.resource_claims or spec.affinity.pod_anti_affinity.required)
