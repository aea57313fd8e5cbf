"""Divides resources among siblings: guarantees first, and the rest by weight and dominant resource.

Pods need their resources together, so demand is kept in bundles, one for each set of resources
that pods ask for. A bundle is met in proportion, and stops growing when one of those runs out.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyscheduler.plugins.fair_share.amounts import Amounts, covered, dominant, is_device

Bundles = dict[frozenset[str], Amounts]

_TOLERANCE = 1 + 1e-9


class Claim(NamedTuple):
    demand: Bundles
    guaranteed: Amounts
    weight: float


def divide(
    available: Amounts, whole: Amounts, claims: Sequence[Claim]
) -> tuple[list[Amounts], frozenset[str]]:
    """Each claim's share, and the resources that ran out. Those not in `available` never do.

    `whole` is what a dominant resource is measured against.
    """
    wanted = [Amounts.sum_of(each.demand.values()) for each in claims]
    total = Amounts.sum_of(wanted)
    if all(total[name] <= amount * _TOLERANCE for name, amount in available.items()):
        return wanted, frozenset()

    left = Amounts(available)
    # If the guarantees cannot all be met, each is met to the same degree.
    owed, _ = _pour(left, [_guaranteed_part(each) for each in claims], lambda _, __: 1)
    rest = [
        {names: bundle.beyond(got.get(names, Amounts())) for names, bundle in claim.demand.items()}
        for claim, got in zip(claims, owed, strict=True)
    ]
    extra, bottlenecks = _pour(left, rest, lambda i, want: dominant(want, whole) / claims[i].weight)
    shares = [Amounts.sum_of([*a.values(), *b.values()]) for a, b in zip(owed, extra, strict=True)]
    return shares, bottlenecks


def capped(demand: Bundles, limit: Amounts) -> Bundles:
    """With the bundles that a limit stops scaled down to it."""
    for name in sorted(limit, key=is_device, reverse=True):
        wanted = sum(bundle[name] for bundle in demand.values())
        if wanted > limit[name]:
            part = limit[name] / wanted
            demand = {k: each.scaled(part) if name in k else each for k, each in demand.items()}
    return demand


def _guaranteed_part(claim: Claim) -> Bundles:
    """A guarantee of GPUs brings with it the CPU and memory that their pods need."""
    left, part = Amounts(claim.guaranteed), Bundles()
    for names in sorted(claim.demand, key=lambda k: (not any(map(is_device, k)), sorted(k))):
        bundle = claim.demand[names]
        if named := covered(claim.guaranteed, bundle):
            part[names] = bundle.scaled(min(1, *(max(left[n], 0) / bundle[n] for n in named)))
            left.add(part[names], -1)
    return part


def _pour(
    left: Amounts, wants: list[Bundles], time_to_fill: Callable[[int, Amounts], float]
) -> tuple[list[Bundles], frozenset[str]]:
    """Fill all wants at once, each at its own steady rate, and take that out of `left`."""
    given = [{names: Amounts() for names in each} for each in wants]
    exhausted = frozenset[str]()
    unmet = dict(enumerate(wants))
    while totals := {i: t for i, want in unmet.items() if (t := Amounts.sum_of(want.values()))}:
        times = {i: time_to_fill(i, total) for i, total in totals.items()}
        quickest_first = sorted(totals, key=times.__getitem__)
        ends = {
            name: _runs_out(amount, [(times[i], totals[i][name]) for i in quickest_first])
            for name, amount in left.items()
        }
        now = min(ends.values(), default=math.inf)
        exhausted |= {name for name, end in ends.items() if end <= now * _TOLERANCE < math.inf}
        earlier, unmet = unmet, {}
        for i, total in totals.items():
            part = 1 if times[i] <= now else now / times[i]
            for names, bundle in earlier[i].items():
                given[i][names].add(bundle, part)
                if part < 1 and exhausted.isdisjoint(names):
                    unmet.setdefault(i, {})[names] = bundle.scaled(1 - part)
            for name in left.keys() & total.keys():
                left[name] = max(left[name] - total[name] * part, 0)
    return given, exhausted


def _runs_out(amount: float, takers: Sequence[tuple[float, float]]) -> float:
    """When, if each taker draws so much over such a time. They are sorted by that time."""
    takers = [(time, wanted) for time, wanted in takers if wanted > 0]
    if sum(wanted for _, wanted in takers) <= amount * _TOLERANCE:
        return math.inf
    rates = [0.0]
    for time, wanted in reversed(takers):
        rates.append(rates[-1] + wanted / time)
    for (time, wanted), rate in zip(takers, reversed(rates), strict=False):
        if amount <= rate * time:
            return max(amount, 0) / rate
        amount -= wanted
    return takers[-1][0]
