"""What the nodes have for the jobs, and how much of it the input's own pods hold."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from pyscheduler.engine import Scheduler
from pyscheduler.framework import NodeInfo, Pod, Toleration, is_tolerated
from pyscheduler.offline.replay.result import Stay

_BARRING = ("NoSchedule", "NoExecute")


@dataclass(slots=True)
class Tenancy:
    """One of the input's pods on its node. Times are the stage's."""

    pod: Pod
    since: float
    until: float | None = None


def open_nodes(scheduler: Scheduler, tolerations: Collection[Toleration]) -> list[NodeInfo]:
    """Those that are not cordoned, nor tainted against every job."""

    def is_open(node: NodeInfo) -> bool:
        barring = (each for each in node.spec.taints if each.effect in _BARRING)
        return not node.spec.unschedulable and all(is_tolerated(t, tolerations) for t in barring)

    return list(filter(is_open, scheduler.cache.nodes))


def capacity_of(scheduler: Scheduler, profile: str, nodes: Collection[NodeInfo]) -> dict[str, int]:
    """With the devices that stand in for an extended resource."""
    capacity, every = Counter[str](), scheduler.cache.nodes
    for node in nodes:
        capacity.update(node.node.allocatable)
    is_open = every.named(node.name for node in nodes)
    for name, supply in scheduler.profiles[profile].supplied_resources.items():
        is_served = is_open & (every.allocatable(name) == 0)
        capacity[name] += int(supply(every).allocatable[is_served].sum())
    return dict(+capacity)


def stays(
    tenancies: Iterable[Tenancy],
    nodes: Collection[NodeInfo],
    in_trace_time: Callable[[float], float],
) -> Iterator[Stay]:
    """Pods that come and go together make one."""
    names, together = (
        {node.name for node in nodes},
        dict[tuple[float, float | None], Counter[str]](),
    )
    for each in tenancies:
        if each.pod.spec.node_name in names:
            together.setdefault((each.since, each.until), Counter()).update(each.pod.requests)
    for (since, until), requests in together.items():
        ended = None if until is None else in_trace_time(until)
        yield Stay(in_trace_time(since), ended, dict(+requests))
