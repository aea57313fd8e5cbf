"""The nodes on which evictions would make room for a pod, each with its cost."""

import math
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from pyscheduler.engine.extenders import preempt
from pyscheduler.engine.plan.dry_run import NO_VICTIMS, DryRun, VictimsByNode
from pyscheduler.engine.plan.victims import Victims
from pyscheduler.framework import (
    Ints,
    Nodes,
    Pod,
    Pods,
    PostFilterResult,
    PreemptionCandidate,
    Status,
    Verdicts,
    no_nodes_message,
)

_NOT_HELPFUL = "Preemption is not helpful for scheduling"
_OVER_BUDGET = "Preemption would violate a PodDisruptionBudget"
_UNBREAKABLE = "Preemption would break a gang that may not be evicted whole"
_VETOED = "Preemption would take more than a team may lose"


class Candidate(NamedTuple):
    cost: tuple[float, ...]
    """Budgets' violations, then the highest priority among the victims, and so on."""
    node_name: str
    victims: Callable[[], Sequence[Pod]]
    """Those on that node. Most candidates are never asked."""
    broken: Sequence[Sequence[Pod]] = ()
    """The gangs that go whole with them."""

    @property
    def harm(self) -> tuple[float, ...]:
        """The start of its cost. The rest only breaks ties."""
        return self.cost[:3]

    def everyone(self) -> list[Pod]:
        members = (pod for gang in self.broken for pod in gang)
        return list({pod.uid: pod for pod in (*self.victims(), *members)}.values())

    def described(self) -> PreemptionCandidate:
        return PreemptionCandidate(self.node_name, self.victims(), int(self.cost[0]))


async def find_candidates(
    dry_run: DryRun, verdicts: Verdicts, already_chosen: Sequence[Pod] = ()
) -> list[Candidate] | PostFilterResult:
    """Some, or why there is none. `already_chosen` are the plan's victims so far."""
    victims, profile = dry_run.victims, dry_run.profile
    candidates = await _search(dry_run, verdicts, already_chosen)
    if not candidates:
        message = no_nodes_message(len(verdicts.nodes), dry_run.reasons)
        status = Status.unschedulable(f"preemption: {message}")
        return PostFilterResult("", status, frozenset(dry_run.rejectors))
    offered = map(Candidate.described, candidates)
    reviewed = await preempt.review(profile.extenders, profile.cache, dry_run.pod, offered)
    if not isinstance(reviewed, list):
        return reviewed or candidates
    costed = filter(None, (_costed(victims, *each) for each in reviewed))
    unbreakable = PostFilterResult("", Status.unschedulable(f"preemption: {_UNBREAKABLE}"))
    return [each for each in costed if not victims.are_vetoed(each.everyone())] or unbreakable


def overdraws_a_budget(victims: Victims, pods: Sequence[Pod], chosen: Sequence[Pod]) -> bool:
    """Where budgets must be respected. The evictions that are under way have spent them too."""
    if not victims.policy.rules.respect_disruption_budgets:
        return False
    leaving = {**victims.evictor.under_way, **{pod.uid: pod for pod in chosen}}
    new = [pod for pod in pods if pod.uid not in leaving]
    return victims.violations(new, list(leaving.values())) > 0


def with_their_gangs(
    victims: Victims, pods: Sequence[Pod], chosen: Sequence[Pod]
) -> tuple[list[Pod], list[list[Pod]]] | None:
    """All who must go if these do, and the gangs among them. None if that is not allowed."""
    broken = victims.broken_by(pods)
    if broken is None:
        return None
    everyone = list({pod.uid: pod for pod in chain(pods, *broken)}.values())
    is_refused = overdraws_a_budget(victims, everyone, chosen) or victims.are_vetoed(everyone)
    return None if is_refused else (everyone, broken)


def cost_of_all(
    victims: Victims, chosen: Sequence[Pod], broken: Sequence[Sequence[Pod]]
) -> tuple[float, ...]:
    """Of a whole plan, which has been rolled back. Start times are left out, so plans may tie."""
    harmed = len(broken) + victims.count_left_short(chosen)
    return _cost(victims, chosen, victims.violations(chosen), harmed)[:-1]


async def _search(
    dry_run: DryRun, verdicts: Verdicts, already_chosen: Sequence[Pod]
) -> list[Candidate]:
    """From a random node on, until there are enough and one of them breaks no budget or gang."""
    nodes, rules = verdicts.nodes, dry_run.victims.policy.rules
    evictable = dry_run.victims.evictable(nodes)
    node_of = nodes.positions(evictable)
    has_victims = np.zeros(len(nodes), bool)
    has_victims[node_of] = True
    (occupied,) = (verdicts.resolvable & has_victims).nonzero()
    resolvable_count = int(np.count_nonzero(verdicts.resolvable))
    dry_run.reasons[_NOT_HELPFUL] = len(nodes) - resolvable_count
    dry_run.reasons[NO_VICTIMS] = resolvable_count - len(occupied)
    if not len(occupied):
        return []

    share = resolvable_count * rules.min_candidate_nodes_percentage // 100
    wanted = max(share, rules.min_candidate_nodes_absolute, 1)
    in_turn = np.roll(occupied, -dry_run.profile.random.randrange(len(occupied)))
    if len(in_turn) > wanted and len(being_freed := node_of[evictable.leaving]):
        # The sample must not miss room that is being freed already.
        (first,) = np.isin(in_turn, being_freed).nonzero()
        first = first[: max(wanted // 2, 1)]
        in_turn = np.concatenate((in_turn[first], np.delete(in_turn, first)))
    candidates: list[Candidate] = []
    found_a_harmless_one = False
    async for batch in _hopeful_batches(dry_run, nodes.subset(in_turn), evictable, wanted):
        by_node = await dry_run.victims_on(batch, evictable)
        for candidate in _candidates(dry_run, by_node, already_chosen):
            candidates.append(candidate)
            found_a_harmless_one |= not (candidate.cost[0] or candidate.broken)
            if found_a_harmless_one and len(candidates) >= wanted:
                return candidates
    return candidates


def _candidates(
    dry_run: DryRun, by_node: VictimsByNode, already_chosen: Sequence[Pod]
) -> Iterator[Candidate]:
    victims = dry_run.victims
    if victims.policy.rules.respect_disruption_budgets:
        by_node = _within_budgets(by_node, dry_run, already_chosen)
    nodes, as_upstream = list(by_node.nodes), victims.as_upstream
    for cost, position in by_node.costs():
        name, pods = nodes[position].name, partial(by_node.at, position)
        if as_upstream:
            yield Candidate(cost, name, pods)
        elif (candidate := _costed(victims, name, pods(), int(cost[0]))) is None:
            dry_run.reasons[_UNBREAKABLE] += 1
        elif candidate.broken and overdraws_a_budget(victims, candidate.everyone(), already_chosen):
            dry_run.reasons[_OVER_BUDGET] += 1
            dry_run.rejectors.add(victims.policy.plugin)
        elif victims.vetoes and victims.are_vetoed(candidate.everyone()):
            dry_run.reasons[_VETOED] += 1
        else:
            yield candidate


def _costed(victims: Victims, node: str, pods: Sequence[Pod], violations: int) -> Candidate | None:
    """Upstream's criteria, with gangs counted whole, and pods that are leaving anyway as free."""
    broken = victims.broken_by(pods)
    if broken is None:
        return None
    candidate = Candidate((), node, lambda: pods, broken)
    everyone = candidate.everyone()
    if broken:
        violations = victims.violations(everyone)
    harmed = len(broken) + victims.count_left_short(pods)
    return candidate._replace(cost=_cost(victims, everyone, violations, harmed))


def _cost(victims: Victims, pods: Sequence[Pod], violations: int, harmed: int) -> tuple[float, ...]:
    lost = victims.cache.pods(pod.uid for pod in pods)
    if not victims.as_upstream:
        lost = lost.subset(~lost.leaving)
    priority = lost.priority.tolist()
    top = max(priority, default=-math.inf)
    started = min(lost.start_time[lost.priority == top].tolist(), default=math.inf)
    total = sum(priority) + 2**31 * len(priority)
    return violations if priority else 0, top, harmed, total, len(priority), -started


def _within_budgets(
    by_node: VictimsByNode, dry_run: DryRun, already_chosen: Sequence[Pod]
) -> VictimsByNode:
    """Only the real victims spend here, and so do the evictions that are under way."""
    victims = dry_run.victims
    leaving = (*victims.evictor.under_way.values(), *already_chosen)
    violating = victims.policy.budgets.violations(by_node.pods, by_node.node_of, leaving)
    over_budget = by_node.per_node(violating) > 0
    if over_budget.any():
        dry_run.reasons[_OVER_BUDGET] += int(over_budget.sum())
        dry_run.rejectors.add(victims.policy.plugin)
    return VictimsByNode(by_node.nodes, by_node.pods, by_node.node_of, violating).on(~over_budget)


async def _hopeful_batches(
    dry_run: DryRun, nodes: Nodes, evictable: Pods, size: int
) -> AsyncIterator[Nodes]:
    """The nodes where evicting could help, in order. Most searches need only the first batch."""
    hopeful: Ints = np.zeros(0, np.int64)
    examined = 0
    while examined < len(nodes) or len(hopeful):
        while examined < len(nodes) and len(hopeful) < size:
            more = np.arange(examined, min(4 * max(size, examined), len(nodes)))
            passed = await dry_run.hopeful(nodes.subset(more), evictable)
            hopeful, examined = np.concatenate((hopeful, more[passed])), examined + len(more)
        if len(hopeful):
            yield nodes.subset(hopeful[:size])
        hopeful, size = hopeful[size:], 2 * size
