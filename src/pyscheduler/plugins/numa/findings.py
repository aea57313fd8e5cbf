"""Which container finds no zone, and what each zone has left."""

from collections.abc import Iterator, Sequence

from pyscheduler.framework import Finding, Pod
from pyscheduler.plugins.numa.demand import Demand, is_memory
from pyscheduler.plugins.numa.topology import Topology
from pyscheduler.plugins.numa.zones import Zones, admit
from pyscheduler.plugins.wording import pod_names


def of(
    demand: Demand, topology: Topology, zones: Zones, unreported: Sequence[Pod]
) -> Iterator[Finding]:
    if topology.problem:
        yield Finding(f"its NodeResourceTopology cannot be read: {topology.problem}")
        return
    free = dict(zones.free)
    for part, refused in admit(
        free, [demand.whole] if topology.has_pod_scope else demand.containers
    ):
        if refused[0]:
            asked = {name: amount for name, amount in part.aligned.items() if name in free}
            left = "; ".join(
                f"{zone.name} has {_amounts({n: max(free[n].item(number, 0), 0) for n in asked})}"
                for number, zone in enumerate(topology.zones)
            )
            text = f"{part.kind} {part.name} needs {_amounts(asked)} in one NUMA zone: {left}"
            if all(any(free[n][z, 0] < asked[n] for n in asked) for z in range(zones.depth)):
                yield Finding(text)
            else:
                yield Finding(f"{text}, but it must share the zone of an init container")
            break
    if unreported:
        yield Finding(f"room is held for {pod_names(unreported)}, not yet in the node's topology")


def _amounts(amounts: dict[str, int]) -> str:
    return " and ".join(f"{_quantity(name, amount)} {name}" for name, amount in amounts.items())


def _quantity(resource: str, amount: int) -> str:
    if is_memory(resource):
        return f"{amount // 2**20}Mi"
    return f"{amount / 1000:g}" if resource == "cpu" else str(amount)
