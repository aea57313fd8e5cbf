"""Cards that are shared, partitioned, tainted or attached on demand."""

from pyscheduler.testing import make_node
from tests.support.devices import DRIVER, ask, attribute, device_class, given, gpus, results

CLAIM = "ResourceClaim"


def offering(node, *specs, **options):
    """A slice of whole device specs, which are named as `devices` names them."""
    resource_slice = gpus(node, len(specs), **options)
    for device, spec in zip(resource_slice["spec"]["devices"], specs, strict=True):
        device |= spec
    return resource_slice


def card(memory="40Gi", **policy):
    capacity = {"value": memory} | ({"requestPolicy": policy} if policy else {})
    return {"allowMultipleAllocations": True, "capacity": {"memory": capacity}}


def share(memory, count=1, **fields):
    return ask(count, capacity={"requests": {"memory": memory}}, **fields)


def partition(profile, *slots, of="gpu0"):
    """As with MIG, it takes some of the card's numbered slots."""
    counters = {f"slot{number}": {"value": "1"} for number in slots}
    consumes = [{"counterSet": of, "counters": counters}]
    return {"attributes": {"profile": {"string": profile}}, "consumesCounters": consumes}


def quartered(of="gpu0"):
    """A whole card, its two halves and its four quarters, in this order."""
    halves = [partition("half", n, n + 1, of=of) for n in (0, 2)]
    quarters = [partition("quarter", n, of=of) for n in range(4)]
    return [partition("whole", *range(4), of=of), *halves, *quarters]


def counter_sets(pool, *names, **reach):
    resource_slice = gpus(f"{pool}-counters", 0, pool=pool, slices=2, **reach or {"nodeName": pool})
    counters = {f"slot{number}": {"value": "1"} for number in range(4)}
    resource_slice["spec"]["sharedCounters"] = [{"name": n, "counters": counters} for n in names]
    return resource_slice


def partitioned(node, *cards):
    cards = cards or ["gpu0"]
    partitions = [each for name in cards for each in quartered(name)]
    return [counter_sets(node, *cards), offering(node, *partitions, slices=2)]


def cut(profile, count=1, **fields):
    return ask(count, f"{attribute('profile')} == '{profile}'", **fields)


def taint_rule(name="rule", version="v1", effect="NoSchedule", **spec):
    spec = {"deviceSelector": {}, "taint": {"key": "broken", "effect": effect}} | spec
    header = {"apiVersion": f"resource.k8s.io/{version}", "kind": "DeviceTaintRule"}
    return header | {"metadata": {"name": name}, "spec": spec}


ATTACHABLE = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Stuck"]}


def report(scheduler, claim, **condition):
    """As the driver does, for all of the claim's devices."""
    devices = [
        {"driver": DRIVER, "pool": each["pool"], "device": each["device"]}
        | {"conditions": [{"status": "True", **condition}]}
        for each in results(scheduler.get(CLAIM, claim))
    ]
    scheduler.patch(CLAIM, claim, {"status": {"devices": devices}})


def three_nodes():
    return [
        make_node("a", zone="x"),
        make_node("b", zone="x"),
        make_node("c", zone="y"),
        device_class(),
    ]


def got(scheduler, name="p"):
    return given(scheduler.get(CLAIM, name))


def end(scheduler, name):
    """The pod goes, and so does its claim."""
    scheduler.delete("Pod", name)
    scheduler.delete(CLAIM, name)
