"""Where kube-scheduler 1.34 may answer otherwise than 1.37, whose rules for devices we follow.

A change accounts for a difference on a node only if undoing it changes that node's answer in
`rules`, which our own answers are held to on every node.

The generators steer clear of these other changes:

- 1.34 tests the capacity of the wrong device, or crashes: for a request's nth device it reads the
  slice's nth. So every slice begins with devices that have room for anything, and are in no class.
- With extended resources from devices, 1.34 lets a pod have huge pages on a node that lists none.
  So every node lists some, if only 0.
- 1.34 applies a DeviceTaintRule without a selector to every device, and not to none.
- In 1.34 a DeviceTaintRule can also select by class and by CEL, and no taint has the effect None.
- 1.34 keeps counters in the slice of their devices, and not in slices of their own.
- 1.34 does not score extended resources that devices serve, has no implicit resource names, and
  chooses at random between classes that serve one name.
"""

from dataclasses import replace
from itertools import combinations

from tests.parity.allocations import NO_DEVICES, NOT_AVAILABLE
from tests.parity.rules import Rule, requests_of

_NO_PLUGIN = "1.35: a node with an allocatable of 0 has no device plugin"
_LAXER = {
    "1.35: distinctAttribute compares values, and not only devices": Rule.DISTINCT_VALUES,
    "1.36: one request does not get two shares of one device": Rule.ONCE_PER_REQUEST,
    "1.37: a partition that is shared keeps its counters from others": Rule.SHARED_COUNTERS,
}
_REUSE = "1.35: init containers reuse other containers' devices"
_BOTH_WAYS = "1.35: a resource that a device plugin serves is not also taken from devices"
_LEAK = "1.37: the search gives back the counters of a partition that it does not take"


def accounting_for(wants, theirs, ours):
    """The changes that explain why two outcomes differ. None do if any node is left unexplained."""
    if theirs.node or ours.node:
        by_node = [_on(wants, node) for node in theirs.feasible ^ ours.feasible]
        return {each for changes in by_node for each in changes} if all(by_node) else set()
    by_node = {node: _on(wants, node) for node in ours.refusals}
    # A node that lacks devices and is out of an allocated claim's reach is refused for the first.
    has_rival_reason = wants.claims != wants.unallocated
    same_reasons = _first_sentence(theirs.message) == _first_sentence(ours.message)

    def matters(node):
        is_for_devices = bool({NO_DEVICES, NOT_AVAILABLE} & set(ours.refusals[node]))
        if _NO_PLUGIN in by_node[node]:
            return True
        if same_reasons:  # only preemption can differ, on a node that another filter refused
            return not is_for_devices
        return is_for_devices and has_rival_reason

    return {each for node in filter(matters, by_node) for each in by_node[node]}


def _first_sentence(message):
    return f"{message} ".partition(". ")[0]


def _on(wants, node):
    allocatable = wants.nodes[node]["status"]["allocatable"]
    if any(allocatable.get(need.resource) == "0" for need in wants.needs):
        return (_NO_PLUGIN,)
    if wants.fit(node):
        return _fewest([_REUSE, _BOTH_WAYS, _LEAK], lambda undone: not _fit(wants, node, undone))
    return _fewest(_LAXER, lambda undone: wants.fit(node, *map(_LAXER.get, undone)))


def _fewest(changes, matter):
    if not matter(changes):
        return ()
    groups = (each for size in range(len(changes)) for each in combinations(changes, size + 1))
    return next(filter(matter, groups))


def _fit(wants, node, undone):
    needs, rules = wants.needs_on(node), wants.rules
    if _BOTH_WAYS in undone and (needs or wants.claims):
        needs = wants.needs
    if _REUSE in undone:
        needs = [replace(each, lasting=True) for each in needs]
    claims = wants.claims_with(needs)
    devices = rules.offered(wants.nodes[node])
    if _LEAK in undone:
        # How much leaks depends on the order of the search, so assume that all does.
        leaking = {
            id(device.slice)
            for asks in requests_of(claims)
            for ask in asks
            for device in rules.candidates(ask, devices)
            if device.counters
            and (device.shared or ask.constraints or not rules.tolerates(ask, device))
        }
        lost = [each for each in devices if each.counters and id(each.slice) in leaking]
        rules = replace(rules, withheld=frozenset(lost))
    return rules.can_meet(claims, devices)
