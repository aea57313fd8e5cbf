"""Whether what we wrote for a pod meets its claims. It shares no code with the scheduler."""

from tests.parity import extended
from tests.parity.rules import reaches, requests_of
from tests.parity.scenario import FINALIZER, awaits_conditions, identity
from tests.support.inventory import allocation_of, amounts, device_id, results_of

NO_DEVICES = "cannot allocate all claims"
NOT_AVAILABLE = "resourceclaim not available on the node"
_COPIED_FROM_DEVICE = ("bindingConditions", "bindingFailureConditions")


def wrong_verdicts(wants, outcome):
    """The nodes on which a search of every combination says otherwise."""
    refused = sorted(node for node, reasons in outcome.refusals.items() if NO_DEVICES in reasons)
    return [
        *(f"{node} lacks the devices" for node in sorted(outcome.feasible) if not wants.fit(node)),
        *(f"{node} has the devices" for node in refused if wants.fit(node)),
        *(
            f"{node} has no device plugin for {need.resource}"
            for node, reasons in outcome.refusals.items()
            for need in wants.needs_on(node)
            if f"Insufficient {need.resource}" in reasons
        ),
    ]


def flaws(wants, node, outcome):
    """Of a pod that was sent to this node."""
    earlier = {identity(each) for each in wants.claims if allocation_of(each)}
    new = [each for each in outcome.claims if identity(each) not in earlier]
    if unmet := [_name(each) for each in new if not allocation_of(each)]:
        return [f"{name} was not allocated" for name in unmet]
    found = [*_in_devices(wants.rules, wants.nodes[node], new)]
    found += _in_generated_claim(wants, node, outcome)
    for claim in new:
        found += [f"{_name(claim)}: {each}" for each in _in_allocation(wants, node, claim)]
    for claim in outcome.claims:
        users = [each["uid"] for each in claim["status"].get("reservedFor", ())]
        if wants.pod["metadata"]["uid"] not in users:
            found.append(f"{_name(claim)} is not reserved for the pod")
    waits = any(map(awaits_conditions, outcome.claims))
    if outcome.claims and waits == bool(outcome.pod["spec"].get("nodeName")):
        found.append("it was bound before its binding conditions" if waits else "it was not bound")
    return found


def _in_devices(rules, node, claims):
    """Takes the results one by one, as a search would have."""
    offered, picks = {each.id: each for each in rules.offered(node)}, []
    for asks in requests_of(claims):
        results = results_of(asks[0].claim)
        where = f"{_name(asks[0].claim)}, request {asks[0].name.partition('/')[0]}"
        met = [ask for ask in asks if any(each["request"] == ask.name for each in results)]
        if len(met) != 1:
            yield f"{where} was met by {[ask.name for ask in met]}"
            continue
        [ask] = met
        own = [each for each in results if each["request"] == ask.name]
        candidates = rules.candidates(ask, offered.values())
        if len(own) != ask.spec.get("count", len(candidates)):
            yield f"{where} got {len(own)} devices"
        for result in own:
            if (device := offered.get(device_id(result))) not in candidates:
                yield f"{where}: {device_id(result)} is out of reach, not selected or too full"
                continue
            if objection := rules.objection(picks, ask, device):
                yield f"{where}: {device} {objection}"
            yield from (f"{where}: {each}" for each in _in_result(rules, ask, device, result))
            picks.append((ask, device))
    if len(picks) != (total := sum(len(results_of(each)) for each in claims)):
        yield f"only {len(picks)} of {total} results are accounted for"


def _in_result(rules, ask, device, result):
    expected = {
        **{field: ask.spec.get(field) for field in ("adminAccess", "tolerations")},
        **{field: device.spec.get(field) for field in _COPIED_FROM_DEVICE},
        "consumedCapacity": rules.share(ask, device) if device.shared else None,
        "shareID": device.shared,
    }
    stated = result | {
        "consumedCapacity": amounts(result.get("consumedCapacity", {})),
        "shareID": "shareID" in result,
    }
    for field, value in expected.items():
        if (stated.get(field) or None) != (value or None):
            yield f"{field} of {device} is {stated.get(field)}, not {value}"


def _in_allocation(wants, node, claim):
    allocation, results = allocation_of(claim), results_of(claim)
    if FINALIZER not in claim["metadata"].get("finalizers", ()):
        yield "it has no finalizer"
    if awaits_conditions(claim) and "allocationTimestamp" not in allocation:
        yield "it has no allocationTimestamp"
    shares = [each["shareID"] for each in results if "shareID" in each]
    if len(set(shares)) < len(shares):
        yield "two results have one shareID"

    def nodes_of(*holders):
        labels = {name: each["metadata"].get("labels", {}) for name, each in wants.nodes.items()}
        return {n for n in labels if all(reaches(each, n, labels[n]) for each in holders)}

    devices = list(filter(None, map(wants.rules.inventory.devices.get, map(device_id, results))))
    pinned = any(each.spec.get("bindsToNode") for each in devices)
    expected = {node} if pinned else nodes_of(*(each.reach for each in devices))
    if nodes_of(allocation) != expected:
        yield f"it is available on {sorted(nodes_of(allocation))}, not {sorted(expected)}"


def _in_generated_claim(wants, node, outcome):
    pod, needs = wants.pod["metadata"], wants.needs_on(node)
    made = extended.generated_for(wants.pod, outcome.claims)
    status = outcome.pod["status"].get("extendedResourceClaimStatus")
    if not needs or len(made) != 1 or not status:
        if needs or made or status:
            yield f"for {len(needs)} extended requests it has {len(made)} claims, and {status}"
        return
    [claim], [model] = made, extended.claims_for(needs, wants.rules.classes)
    owner = {"kind": "Pod", "uid": pod["uid"], "controller": True}
    mappings = status["requestMappings"]
    pairs = {
        "requests": (_requests(claim), _requests(model)),
        "annotation": (claim["metadata"]["annotations"][extended.ANNOTATION], "true"),
        "owner": ({key: claim["metadata"]["ownerReferences"][0].get(key) for key in owner}, owner),
        "name": (_name(claim).rpartition("-")[0], f"{pod['name']}-extended-resources"),
        "name in the pod's status": (status["resourceClaimName"], _name(claim)),
        "mappings": (
            sorted((m["containerName"], m["resourceName"], m["requestName"]) for m in mappings),
            sorted(extended.requests_and_mappings(needs)[1]),
        ),
    }
    for what, (actual, expected) in pairs.items():
        if actual != expected:
            yield f"the generated claim has the {what} {actual}, not {expected}"


def _requests(claim):
    asks = [ask for [ask] in requests_of([claim])]
    return sorted((ask.name, ask.spec["deviceClassName"], ask.spec["count"]) for ask in asks)


def _name(claim):
    return claim["metadata"]["name"]
