"""`python -m bench.device_selectors`: what one claim's selectors cost, and who waits for them.

The engine runs in memory, on 500 nodes with 4,000 devices of which no two are alike. For waits,
its clock is this process's CPU time plus the idle time that it skips, so other load matters little.
"""

import math
import sys
import time
from contextlib import closing
from itertools import count

import click
import structlog

from pyscheduler.offline.world.virtual_time import VirtualTimeLoop
from pyscheduler.testing import InProcessScheduler, make_node, make_pod

DRIVER = "gpu.example.com"
GPU = f'device.attributes["{DRIVER}"]'
NODES, PODS = 500, 100
LOOP = f"{list(range(20))}.all"
SAME_NUMA = [{"matchAttribute": f"{DRIVER}/numa"}]

# A selector for each claim, with `#` for its number; the claim's constraints; the limit.
DISTINCT = {
    "one UUID": (f'{GPU}.uuid == "gpu-#-3"', [], 10),
    "a least memory": (
        f'device.capacity["{DRIVER}"].memory.isGreaterThan(quantity("#Mi"))',
        [],
        10,
    ),
    "all but one UUID, with a constraint": (f'{GPU}.uuid != "gpu-#-3"', SAME_NUMA, 15),
    "a function of the UUID": (f'{GPU}.uuid.endsWith("-#-3")', [], 60),
}
_names = (f"pod-{number}" for number in count())


def resource(kind, name, spec):
    metadata = {"name": name} | ({"namespace": "default"} if kind == "ResourceClaim" else {})
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def claimant(selector=None, constraints=()):
    name = next(_names)
    selectors = [{"cel": {"expression": selector}}] if selector else []
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "selectors": selectors}}
    spec = {"devices": {"requests": [request], "constraints": list(constraints)}}
    entries = [{"name": "gpu", "resourceClaimName": name}]
    return [resource("ResourceClaim", name, spec), make_pod(name, resourceClaims=entries)]


def costly():
    """8,000 iterations for each device, and another text each time."""
    loops = f"{LOOP}(a, {LOOP}(b, {LOOP}(c, a + b + c >= 0)))"
    return claimant(f'{loops} && {GPU}.uuid < "z{next(_names)}"')


def start():
    scheduler = InProcessScheduler()
    scheduler._offline.scheduler.observers.clear()  # recording every score would hide the rest
    of_driver = {"cel": {"expression": f'device.driver == "{DRIVER}"'}}
    objects = [resource("DeviceClass", "gpu", {"selectors": [of_driver]})]
    for node in range(NODES):
        devices = [
            {
                "name": f"gpu-{n}",
                "attributes": {"uuid": {"string": f"gpu-{node}-{n}"}, "numa": {"int": n // 4}},
                "capacity": {"memory": {"value": "80Gi" if node % 2 else "40Gi"}},
            }
            for n in range(8)
        ]
        pool = {"name": f"n{node}", "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": f"n{node}", "pool": pool, "devices": devices}
        objects += [make_node(f"n{node}"), resource("ResourceSlice", f"n{node}", spec)]
    scheduler.add(*objects, *claimant())
    return closing(scheduler)


def until_bound(objects, give_up_after=120.0):
    """The seconds and the CPU seconds until the last of them is bound. They all come at once."""
    with start() as scheduler:
        offline, name = scheduler._offline, objects[-1]["metadata"]["name"]
        started, cpu_before = offline.loop.time(), time.process_time()

        def is_in_time(_decision=None):
            offline.cluster.has_room = offline.loop.time() - started < give_up_after
            return offline.cluster.has_room

        offline.scheduler.observers.append(is_in_time)
        for each in objects:
            offline.cluster.put(each)
        while is_in_time() and not scheduler.node_of(name):
            offline.run_for(0.001)
        waited = offline.loop.time() - started if scheduler.node_of(name) else math.inf
        return waited, time.process_time() - cpu_before


def cpu_per_pod(selector=None, constraints=()):
    """As offline, where no work is put aside."""
    texts = (selector and selector.replace("#", str(number + 1)) for number in range(PODS))
    objects = [each for text in texts for each in claimant(text, constraints)]
    return until_bound(objects)[1] / PODS


def cases():
    """Each has its name, its seconds, the seconds that it is compared with, and its limit."""
    ordinary = min(cpu_per_pod() for _ in range(3))
    for name, (selector, constraints, limit) in DISTINCT.items():
        seconds = cpu_per_pod(selector, constraints)
        yield f"a selector for each claim, against none: {name}", seconds, ordinary, limit

    _, whole = until_bound(costly())
    VirtualTimeLoop.time = VirtualTimeLoop.monotonic = lambda loop: loop._now + time.process_time()
    for pods, limit in ((1, 0.05), (100, 0.2)):
        objects = [*(each for _ in range(pods) for each in costly()), make_pod(next(_names))]
        name = f"the wait behind {pods} costly, against the work of one"
        yield name, until_bound(objects, 2 * whole)[0], whole, limit
    yield "a costly pod's own wait, against its work", until_bound(costly())[0], whole, 5


@click.command()
def main():
    """Fails if a ratio is past its limit."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    failed = False
    for name, seconds, reference, limit in cases():
        ratio = seconds / reference
        failed |= ratio > limit
        figures = f"{seconds * 1e3:,.1f} ms / {reference * 1e3:,.1f} ms = {ratio:.2f}"
        click.echo(f"{name}: {figures}, limit {limit}{'' if ratio <= limit else ', EXCEEDED'}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
