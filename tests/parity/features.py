"""Which of the gated features placed or refused a pod, in a decision that both agree on."""

from tests.parity.allocations import NO_DEVICES, NOT_AVAILABLE
from tests.parity.generators.gated_devices import FAILURE, LONG_AGO
from tests.parity.rules import Rule, policy_rule, requests_of
from tests.parity.scenario import awaits_conditions
from tests.support.inventory import allocation_of, device_id, results_of

_NOT_IN_1_34 = (Rule.ONCE_PER_REQUEST, Rule.DISTINCT_VALUES, Rule.SHARED_COUNTERS)
_RULES = [each for each in Rule if each not in _NOT_IN_1_34]
_CONDITIONS, _PINNED = "binding conditions", "bindsToNode"
_FAILED, _TIMED_OUT = "binding conditions that failed", "binding conditions that timed out"
_LEFT_OVER = "extended resources: a claim is left over"
_EXTENDED, _INIT = "extended resources", "extended resources of init containers"
_PLUGIN = "extended resources from a device plugin"
_STORAGE, _NOMINATED = "storage capacity scores", "nominatedNodeName while a binding waits"
_BOTH = [*_RULES, _PINNED, _EXTENDED, _INIT, _PLUGIN]

EXPECTED = [
    *((str(each), "placed") for each in (*_BOTH, _CONDITIONS, _STORAGE, _NOMINATED)),
    *((str(each), "refused") for each in (*_BOTH, _FAILED, _TIMED_OUT, _LEFT_OVER)),
]


def exercised(wants, theirs, ours):
    """A feature refused if it kept the pod from a node. Only our side says which nodes, and why."""
    placed = _placed(wants, theirs) if theirs.node else ()
    return {(str(each), "placed") for each in placed} | {
        (str(each), "refused") for each in _refused(wants, ours)
    }


def _placed(wants, outcome):
    if len(set(outcome.scores.get("VolumeBinding", {}).values())) > 1:
        yield _STORAGE
    if outcome.announced and not outcome.pod["spec"].get("nodeName"):
        yield _NOMINATED
    needs = wants.needs_on(outcome.node)
    yield from (_EXTENDED if need.lasting else _INIT for need in needs)
    if needs != wants.needs:
        yield _PLUGIN
    earlier = [each["metadata"]["name"] for each in wants.claims if allocation_of(each)]
    new = [each for each in outcome.claims if each["metadata"]["name"] not in earlier]
    for ask in (ask for asks in requests_of(new) for ask in asks):
        for result in (each for each in results_of(ask.claim) if each["request"] == ask.name):
            yield from _of_pick(wants.rules, ask, wants.rules.inventory.devices[device_id(result)])


def _of_pick(rules, ask, device):
    facts = {
        Rule.SHARES: device.shared and rules.inventory.holders[device.id],
        Rule.MINIMUM: ask.capacity and not device.shared,
        Rule.SHARING_SELECTOR: any("allowMultiple" in each for each in ask.expressions),
        Rule.DISTINCT: any("distinctAttribute" in each for each in ask.constraints),
        Rule.COUNTERS: device.counters,
        Rule.DEVICE_NODES: device.reach is device.spec,
        Rule.TAINTS: device.spec.get("taints"),
        Rule.TAINT_RULES: rules.ruled_taints(device),
        _CONDITIONS: device.spec.get("bindingConditions"),
        _PINNED: device.spec.get("bindsToNode"),
    }
    yield from (feature for feature, holds in facts.items() if holds)
    for name, capacity in device.capacities.items():
        if policy := capacity.get("requestPolicy"):
            yield from filter(None, [policy_rule(policy) if name in ask.capacity else Rule.DEFAULT])


def _refused(wants, outcome):
    reasons = {reason for each in outcome.refusals.values() for reason in each}
    if "cannot schedule extended resource claim" in reasons:
        yield _LEFT_OVER
    if any(f"Insufficient {need.resource}" in reasons for need in wants.needs):
        yield _PLUGIN
    if NOT_AVAILABLE in reasons:
        for claim in filter(allocation_of, wants.claims):
            yield from _of_allocated(wants.rules, claim)
    for node in [node for node, why in outcome.refusals.items() if NO_DEVICES in why][:4]:
        yield from (rule for rule in _RULES if wants.fit(node, rule))
        if (needs := wants.needs_on(node)) and wants.fit(node, needs=[]):
            lasting = [each for each in needs if each.lasting]
            yield _INIT if wants.fit(node, needs=lasting) else _EXTENDED


def _of_allocated(rules, claim):
    if any(d["conditions"][0]["type"] == FAILURE for d in claim["status"].get("devices", ())):
        yield _FAILED
    elif awaits_conditions(claim) and allocation_of(claim)["allocationTimestamp"] == LONG_AGO:
        yield _TIMED_OUT
    devices = filter(None, map(rules.inventory.devices.get, map(device_id, results_of(claim))))
    if any(each.spec.get("bindsToNode") and "nodeName" not in each.reach for each in devices):
        yield _PINNED
