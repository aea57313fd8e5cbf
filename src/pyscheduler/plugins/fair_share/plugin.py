import math
from collections.abc import Iterator, Sequence
from functools import partial
from weakref import WeakKeyDictionary

from pyscheduler.framework import (
    BINDING_ANNOTATIONS,
    ArgsError,
    ClusterEvent,
    Code,
    CycleState,
    Duration,
    Excess,
    Finding,
    Guarantees,
    HeldRoom,
    Holding,
    Ints,
    Mask,
    NodeInfo,
    Nodes,
    Outlook,
    Pod,
    Pods,
    PostFilterResult,
    ProfileRules,
    Rejections,
    Status,
    Turns,
    Verdicts,
    Workload,
)
from pyscheduler.plugins.default_preemption import DefaultPreemption, is_system_critical
from pyscheduler.plugins.fair_share import hints, messages, reporting
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.admission import Admission, Fences
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.dequeue import Overtaking
from pyscheduler.plugins.fair_share.floors import Round
from pyscheduler.plugins.fair_share.held_room import Trespass
from pyscheduler.plugins.fair_share.history import RECORDS_PER_HALF_LIFE, History
from pyscheduler.plugins.fair_share.jobs import Order
from pyscheduler.plugins.fair_share.metrics import QueueMetrics
from pyscheduler.plugins.fair_share.naming import NON_PREEMPTIBLE
from pyscheduler.plugins.fair_share.objects import CHARGED_AS, CHARGED_TO, QUEUES
from pyscheduler.plugins.fair_share.promises import Promises
from pyscheduler.plugins.fair_share.pulse import Pulse
from pyscheduler.plugins.fair_share.reclaim import Reclaim
from pyscheduler.plugins.fair_share.renewals import Renewals
from pyscheduler.plugins.fair_share.report import QueueReport
from pyscheduler.plugins.fair_share.retries import Retries
from pyscheduler.plugins.fair_share.run_times import is_misstated
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.sleepers import Sleepers
from pyscheduler.plugins.fair_share.status import StatusWriter
from pyscheduler.plugins.fair_share.turns import TurnOrder
from pyscheduler.plugins.fair_share.wording import start_words

_PUBLISH_PERIOD, _QUEUES_REPORTED_PER_SECOND = 2.0, 100


class FairShare(DefaultPreemption):
    """Shares the cluster among a tree of Queues, and takes back what is held beyond a share.

    It takes the place of DefaultPreemption, and has its args too.
    """

    class Args(DefaultPreemption.Args):
        respect_disruption_budgets: bool = True
        usage_half_life: Duration | None = None
        evict_overruns_after: Duration | None = None

        def __post_init__(self) -> None:
            super().__post_init__()
            if self.usage_half_life is not None and self.usage_half_life < 1:
                raise ArgsError("usageHalfLife", "must be at least 1 second")
            if self.evict_overruns_after is not None and self.evict_overruns_after < 1:
                raise ArgsError("evictOverrunsAfter", "must be at least 1 second")

    args: Args
    profile_rules = ProfileRules(
        replaces=(DefaultPreemption.name,),
        conflicts_with={
            "CapacityScheduling": "each would take back room that the other has given out"
        },
    )

    def __init__(self) -> None:
        super().__init__()
        handle, half_life = self.handle, self.args.usage_half_life
        self.eviction_rules = self.eviction_rules._replace(rounds=len(Round), for_devices=True)
        self._history = (
            History(handle.clock, half_life, handle.watch(QUEUES)) if half_life else None
        )
        self._accounts = accounts = Accounts(handle)
        self._shares = shares = Shares(handle, accounts, self._history)
        self._turns = TurnOrder(accounts, shares)
        self._overtaking = overtaking = Overtaking(handle, accounts)
        self._promises = promises = Promises(
            handle, accounts, overtaking, self.args.evict_overruns_after
        )
        self._admission = Admission(accounts, shares, overtaking, promises)
        self._sleepers = sleepers = Sleepers(handle, accounts, self._turns, promises)
        self._renewals = renewals = Renewals(handle, accounts, overtaking, promises)
        self._pulse = pulse = Pulse()
        self._retries = Retries(handle, accounts, shares, overtaking, renewals, sleepers, pulse)
        self._messages = messages.Messages(handle.clock)
        self._metrics = QueueMetrics(handle)
        self._status = StatusWriter(handle, self._history)
        self._searches = WeakKeyDictionary[Workload, Reclaim]()
        self._trespasses = WeakKeyDictionary[Workload, Trespass]()
        self._young_until = math.inf
        """When a victim that this attempt has had to spare is old enough."""
        handle.spawn(self._keep_reviewing())
        handle.spawn_on_leader(self._publish)

    def events(self) -> list[ClusterEvent]:
        return hints.events(self._accounts)

    def report(self) -> list[QueueReport]:
        """Where each queue stands, with its jobs. Parents come before their children."""
        self._shares.refresh(at_once=True)
        reports = []
        for queue in reporting.shown(self._accounts.tree):
            reports.append(reporting.report_of(queue))
            reports[-1].jobs = reporting.jobs_of(queue, self._promises.start_of)
        return reports

    def first_in_need(self) -> dict[str, list[Pod]]:
        """By queue and in order, a pod of each job that may ask to be promised a start."""
        self._accounts.sync()
        queues, first = self._accounts.tree if self._accounts.timed else (), self._overtaking
        return {q.name: [job.first.pod for job in first.first_in_need(q)] for q in queues if q.line}

    def stop_polling(self) -> None:
        """For a replay, where idle time must cost nothing, and no one reads status or messages."""
        self._pulse.is_steady = False

    # Turns.

    def queue_name_of(self, pod: Pod) -> str:
        if pod.spec.scheduler_name not in self.handle.enabled_in:
            return ""
        name, refusal = self._accounts.membership.of_pending(pod)
        return "" if refusal else name

    def order_in_queue(self, pod: Pod) -> Order:
        return self._accounts.membership.order_of(pod)

    def next_turn(self, turns: Turns) -> str | None:
        return self._turns.next_of(turns)

    # Admission.

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        if state.workload is None:  # else its plan checks it as a whole
            for excess in self._admission.objections_to_pod(pod):
                # Only a limit can be made up for by evictions.
                code = Code.UNSCHEDULABLE if excess.held_by else Code.UNSCHEDULABLE_AND_UNRESOLVABLE
                return Status(code, (excess.message,), condition_reason=excess.condition_reason)
        if fences := self._admission.fences(pod):
            state[self] = fences
            return None
        return Status.skip()

    def exceeded_limits(self, workload: Workload) -> Iterator[Excess]:
        return self._admission.objections_to_plan(workload)

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        # A profile may have disabled this plugin's PreFilter alone.
        fences: Fences | None = state.get(self) or self._admission.fences(pod)
        return fences.rejections(nodes) if fences else []

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        if fences := state.get(self):
            yield from fences.findings(node)

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        return None if self in state and state[self].lent else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        fences: Fences | None = state.get(self)
        return fences.scores(nodes) if fences and fences.lent else 0

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        charge = self._accounts.charge_of(pod)
        if charge is None or not charge.queue_name:
            return None
        if pod.spec.resource_claims and state.workload is None:
            for excess in self._admission.once_allocated(charge):
                return Status.unschedulable(excess.message)
        stamps = state.setdefault(BINDING_ANNOTATIONS, {})
        stamps[CHARGED_TO] = charge.queue_name
        if charge.is_non_preemptible or CHARGED_AS in pod.annotations:
            stamps[CHARGED_AS] = NON_PREEMPTIBLE if charge.is_non_preemptible else "preemptible"
        return None

    # Victims.

    async def post_filter(
        self, state: CycleState, pod: Pod, verdicts: Verdicts
    ) -> PostFilterResult | Status:
        early = verdicts.pre_filter_status
        is_ours = early and any(each.plugin == self.name for each in verdicts.blamed)
        if early and is_ours and early.code is Code.UNSCHEDULABLE_AND_UNRESOLVABLE:
            return PostFilterResult("", Status.unschedulable())  # it may keep no room
        return await super().post_filter(state, pod, verdicts)

    def evictable_pods(self, workload: Workload, pods: Pods) -> Mask | None:  # type: ignore[override]
        search, round_ = self._search(workload), Round(workload.round)
        if is_system_critical(workload):
            return pods.priority < workload.pod.priority
        is_for_overrunners = search.overrunners and round_ is Round.DOWN_TO_SHARE
        if not (round_ is Round.LOWER_PRIORITY or is_for_overrunners or search.is_worth(round_)):
            return None
        allowed = search.evictable(workload.pod, pods, round_)
        self._young_until = min(self._young_until, search.retry_at)
        return allowed

    def protected_pods(self, workload: Workload, pods: Pods) -> Guarantees | None:
        if is_system_critical(workload):
            return None
        return self._search(workload).protected(pods, _round_of(workload))

    def may_evict_together(self, workload: Workload, victims: Sequence[Pod]) -> bool:
        if is_system_critical(workload):
            return True
        return self._search(workload).allows(victims, _round_of(workload))

    def describe_eviction(self, workload: Workload, victim: Pod) -> str | None:
        """It is asked only as evictions begin, so this is also where they are counted."""
        self._young_until = math.inf
        search, charge = self._search(workload), self._accounts.charge_of(victim)
        ask, queue = search.ask, self._accounts.queue_of(charge)
        if ask is None:
            return None
        if charge and charge in search.overrunners:
            return messages.overran(ask, workload.pod, charge)
        if charge is None or queue is None or queue is ask.queue or is_system_critical(workload):
            return messages.preempted(ask, workload.pod)
        if charge.holding is Holding.PLACED:
            self._metrics.reclaimed.labels(queue.name).inc()
        return messages.reclaimed(ask, workload.pod, queue, charge)

    def objection_to_move(
        self, workload: Workload | None, pod: Pod, others: Sequence[Pod]
    ) -> str | None:
        """A queue's `minRuntime` holds for the pods of other schedulers too."""
        charge = self._accounts.charge_of(pod)
        queue, is_non_preemptible = self._accounts.membership.of_bound(pod)
        if is_non_preemptible:
            return "it is not preemptible"
        now, stated = (
            self.handle.clock.now(),
            pod.status.start_time or pod.metadata.creation_timestamp,
        )
        started = (charge and charge.started) or (stated or now).timestamp()
        if queue.min_runtime and now.timestamp() < started + queue.min_runtime:
            return "it has not run for its queue's minRuntime"
        # A replacement passes the line only for as long as this leader knows of its move.
        asker = self._accounts.charge_of(workload.pod) if workload else None
        if charge and self._overtaking.would_block_a_newcomer(queue, asker.job if asker else None):
            return "its replacement could wait behind other jobs in a Strict queue"
        return None

    def _search(self, workload: Workload) -> Reclaim:
        accounts = self._accounts
        accounts.sync()
        if workload not in self._searches:
            ask = self._ask(workload.members or [workload.pod])
            if workload.gang and ask and ask.job and ask.job.waiting:
                ask.runtime = ask.job.longest_runtime()  # since any member may be placed
            overrunners = self._promises.overrunners(ask) if ask else ()
            self._searches[workload] = Reclaim(
                self.handle, accounts, self._shares, ask, overrunners
            )
        return self._searches[workload]

    def _ask(self, pods: Sequence[Pod]) -> Ask | None:
        members = self._accounts.charges_of(pods)
        if not members or (queue := self._accounts.queue_of(members[0])) is None:
            return None
        ask = Ask.of(queue, members)
        is_news = any(ask.use[queue][n] + a > queue.known_demand[n] for n, a in ask.amounts.items())
        self._shares.refresh(at_once=is_news)
        return ask

    # While it waits.

    def awaited_pods(self, workload: Workload) -> list[Pod] | None:
        ask = self._search(workload).ask
        return self._overtaking.awaited(ask, workload.pod) if ask else []

    def expected_ends(self, workload: Workload) -> Outlook | None:
        search = self._search(workload)
        if not (search.ask and self._promises.is_in_turn(search.ask)):
            return None
        self._renewals.note_planning()
        return self._promises.outlook(workload.pod, search.likely_victims(workload.pod))

    def room_kept_from(self, workload: Workload, held: HeldRoom) -> Mask:
        if is_system_critical(workload):
            return held.kept
        ask = self._search(workload).ask
        if workload not in self._trespasses:
            self._trespasses[workload] = Trespass(self.handle, self._accounts, self._promises, ask)
        return self._trespasses[workload].kept_from(workload.pod, held)

    def describe_wait(self, pod: Pod) -> str | None:
        """It ends every attempt that fails, so this is also where the retries are armed."""
        ask, young_until, self._young_until = self._ask([pod]), self._young_until, math.inf
        if ask is None or ask.job is None or not ask.job.waiting:
            return None
        self._retries.note_failure(ask.queue, ask.job, young_until)
        start = self._promises.start_of(ask.job)
        sentences = (
            young_until < math.inf and messages.TOO_YOUNG,
            is_misstated(pod) and messages.MISSTATED,
            start and start_words(start),
            self._messages.for_job(ask.queue, ask.job),
        )
        return " ".join(each for each in sentences if each)

    def keeps_in_line(self, pod: Pod, rejected_by: frozenset[str]) -> bool:
        charge = self._accounts.charge_of(pod)
        queue, job = self._accounts.queue_of(charge), charge and charge.job
        self._retries.look_soon()
        return bool(queue and job and job.waiting and self._sleepers.keeps(queue, job, rejected_by))

    def room_freed(self, pod: Pod) -> None:
        self._retries.room_freed(pod)

    # In the background.

    async def _keep_reviewing(self) -> None:
        async for beat in self._pulse:
            self.handle.submit(partial(self._review, beat))

    def _review(self, beat: int) -> None:
        if not self.handle.enabled_in:
            return
        history, is_steady = self._history, self._pulse.is_steady
        self._accounts.sync()  # on a standby too, so that it is ready to lead
        changes = self._accounts.demand_version, self._accounts.starts
        if history and (beat % history.period == 0 if is_steady else history.is_due(changes)):
            self._shares.record_use()
        rest = self._retries.review()
        if history and any(queue.line for queue in self._accounts.tree.queues.values()):
            rest = min(rest, history.half_life / RECORDS_PER_HALF_LIFE)  # as shares drift
        self._pulse.beat_after(rest)
        if is_steady and beat % messages.PERIOD == 0:
            self._retries.wake(self._messages.to_correct(self._accounts.tree))

    async def _publish(self) -> None:
        moved, version = self._accounts.follow(), -1

        def take_stock() -> None:
            nonlocal version
            self._shares.refresh()
            if moved or self._history or version != self._shares.version:
                moved.clear()
                version = self._shares.version
                queues = reporting.shown(self._accounts.tree)
                reports = {queue.name: reporting.report_of(queue) for queue in queues}
                self._metrics.update(reports)
                self._status.update(reports)

        with self._metrics.exported():
            while self._pulse.is_steady:
                self.handle.submit(take_stock)
                at_least = len(self._accounts.tree.queues) / _QUEUES_REPORTED_PER_SECOND
                await self._status.write_for(max(_PUBLISH_PERIOD, at_least))


def _round_of(workload: Workload) -> Round:
    """Clamped, since another plugin's search may have more rounds."""
    return Round(min(workload.round, max(Round)))
