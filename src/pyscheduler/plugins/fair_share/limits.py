"""The amounts that a workload may not pass, wherever it runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from pyscheduler.framework import Excess, Holding, Pod
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts, covered, devices_or_all, is_device
from pyscheduler.plugins.fair_share.jobs import Charge
from pyscheduler.plugins.fair_share.tree import Queue
from pyscheduler.plugins.fair_share.wording import figure
from pyscheduler.plugins.wording import OVER_QUOTA


@dataclass
class _PodsUnder:
    """They are listed only if victims are looked for."""

    queue: Queue

    def __iter__(self) -> Iterator[Pod]:
        return (each.pod for queue in self.queue.subtree() for each in queue.running.values())


def excesses(
    accounts: Accounts, queue: Queue, members: Sequence[Charge], asked: Amounts, placed: Amounts
) -> Iterator[Excess]:
    """`placed` is the part of `asked` that the sums include already."""
    moving = accounts.in_transit(but_for=members[0].pod)
    for each in queue.path:
        in_transit = _sum_under(each, moving, accounts) if moving else {}
        for name, limit in each.spec.limit.items():
            kept = in_transit.get(name, 0)
            at_most = each.use.get(name, 0) + each.leaving.get(name, 0) + kept
            if name not in asked or at_most + asked[name] <= limit:
                continue
            # Nominees take the place of the pods that are leaving.
            coming = each.nominated[name] - _nominated(members)[name]
            used = each.staying(name) + max(coming, each.leaving[name]) + kept - placed[name]
            if used + asked[name] > limit:
                figures = _figures(name, asked[name], used, limit)
                yield Excess(
                    f'queue "{each.name}" would pass its limit of {figures}',
                    name,
                    used + asked[name] - limit,
                    _PodsUnder(each),
                    OVER_QUOTA,
                    partial(_held_by, accounts, name),
                )
    if members[0].is_non_preemptible:
        has_company = accounts.is_in_a_running_gang(members[0])
        counted = Amounts.sum_of((_nominated(members), placed))
        yield from _beyond_guarantee(queue, asked, counted, has_company)


def _sum_under(queue: Queue, charges: Sequence[Charge], accounts: Accounts) -> Mapping[str, float]:
    homes = ((each, accounts.queue_of(each)) for each in charges)
    return Amounts.sum_of(each.size.amounts for each, home in homes if home and queue in home.path)


def _nominated(members: Sequence[Charge]) -> Amounts:
    return Amounts.sum_of(
        each.size.amounts for each in members if each.holding is Holding.NOMINATED
    )


def _beyond_guarantee(
    queue: Queue, asked: Amounts, counted: Amounts, has_company: bool
) -> Iterator[Excess]:
    subject = f'a pod that is not preemptible must fit within the guarantee of queue "{queue.name}"'
    named = covered(queue.guaranteed, asked)
    # A launcher is covered by the guarantee that its gang started under.
    if not named and (not has_company or any(map(is_device, asked))):
        lacking = " or ".join(devices_or_all(asked.keys() - {"pods"} or asked))
        yield Excess(f"{subject}, which has no {lacking}", "pods", 1, (), OVER_QUOTA)
    for name in named:
        used, allowed = queue.non_preemptible[name] - counted[name], queue.guaranteed[name]
        if used + asked[name] > allowed:
            message = f"{subject}, for {_figures(name, asked[name], used, allowed)}"
            yield Excess(message, "pods", 1, (), OVER_QUOTA)


def _figures(name: str, asked: float, used: float, allowed: float) -> str:
    texts = (figure(name, each) for each in (asked, used, allowed))
    return "{}: {} asked, {} used, {} allowed".format(name, *texts)


def _held_by(accounts: Accounts, name: str, pod: Pod) -> float:
    charge = accounts.charges.get(pod.uid)
    return charge.size.amounts[name] if charge else 0
