"""Works out which finished pods ran as one job."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyscheduler.framework import Pod
from pyscheduler.offline.replay.traces.runs import PodRun
from pyscheduler.plugins.coscheduling.groups import group_of
from pyscheduler.plugins.coscheduling.membership import membership_of
from pyscheduler.plugins.coscheduling.minimum import GANG_SIZE


class Family(NamedTuple):
    """Pods that may be a gang."""

    key: str
    is_stated_gang: bool


class Attempt(NamedTuple):
    """One job."""

    runs: Sequence[PodRun]
    """In the order of their creation."""
    members: Sequence[PodRun]
    """Without those whose place a later pod took."""


def family_of(pod: Pod) -> Family | None:
    if group := group_of(pod):
        return Family(str(group), True)
    owner = pod.metadata.controller
    if owner and GANG_SIZE in pod.annotations:
        return Family(membership_of(pod).key, True)
    if owner and owner.kind == "Job":
        return Family(f"{pod.namespace}/{owner.name} {owner.uid}", False)
    return None


def attempts_of(family: Family, runs: Sequence[PodRun]) -> list[Attempt]:
    runs = sorted(runs, key=lambda run: run.created)
    if not family.is_stated_gang:
        last = _not_replaced(runs, only_failed=True)
        if len(last) > 1 and max(run.start for run in last) >= min(run.end for run in last):
            return [Attempt([run], [run]) for run in runs]
    return [Attempt(wave, _not_replaced(wave, only_failed=False)) for wave in _waves(runs)]


def _free_from(run: PodRun) -> float:
    """Times are in whole seconds, and pods that were made in the same one are siblings."""
    return max(run.end, run.created + 1)


def _waves(runs: Sequence[PodRun]) -> Iterator[list[PodRun]]:
    """Pods that were made after all the others had ended are another run of the gang."""
    wave, end = [runs[0]], _free_from(runs[0])
    for run in runs[1:]:
        if run.created >= end:
            yield wave
            wave = []
        wave.append(run)
        end = max(end, _free_from(run))
    yield wave


def _not_replaced(runs: Sequence[PodRun], only_failed: bool) -> list[PodRun]:
    """A pod takes the place of one that had ended when it was made."""
    ended: list[tuple[float, int]] = []
    kept = dict(enumerate(runs))
    for index, run in enumerate(runs):
        if ended and ended[0][0] <= run.created:
            del kept[heapq.heappop(ended)[1]]
        if run.has_failed or not only_failed:
            heapq.heappush(ended, (_free_from(run), index))
    return list(kept.values())
