"""Whether an allocation satisfies its claim. It shares no code with the scheduler."""

import json
from collections import Counter

from tests.parity.generators.devices import MEANINGS


def allocation_of(claim):
    return claim.get("status", {}).get("allocation")


def flaws(claim, node, objects):
    """Of a claim that was just allocated for this node. `objects(kind)` lists the cluster's."""
    name, allocation = claim["metadata"]["name"], allocation_of(claim)
    if allocation is None:
        return [f"{name} was not allocated"]
    results = allocation["devices"].get("results", [])
    offered = _offered(node, list(objects("ResourceSlice")))
    if strays := [_id(each) for each in results if _id(each) not in offered]:
        return [f"{name} has devices that the node cannot reach: {strays}"]
    classes = {each["metadata"]["name"]: each["spec"] for each in objects("DeviceClass")}
    uses = Counter(
        _id(result)
        for other in filter(None, map(allocation_of, objects("ResourceClaim")))
        for result in other["devices"].get("results", ())
        if not result.get("adminAccess")
    )
    found = [f"{_id(each)} is given twice" for each in results if uses[_id(each)] > 1]
    found += _unmet(claim["spec"]["devices"], results, offered, classes)
    if len(set(map(_id, results))) < len(results):
        found.append("a device is listed twice")
    for reach in (offered[_id(each)][1] for each in results):
        wanted = [reach["nodeName"]] if "nodeName" in reach else _zones(reach)
        stated = _zones(allocation) + _zones(allocation, "matchFields")
        if wanted and wanted[0] not in stated and node["metadata"]["name"] not in stated:
            found.append(f"its nodeSelector does not confine it to {wanted}")
    return [f"{name}: {each}" for each in found]


def _unmet(spec, results, offered, classes):
    for request in spec["requests"]:
        own = [each for each in results if each["request"].partition("/")[0] == request["name"]]
        options = {f"{request['name']}/{o['name']}": o for o in request.get("firstAvailable", ())}
        options = options or {request["name"]: request["exactly"]}
        chosen = {each["request"] for each in own}
        if len(chosen) != 1 or not chosen <= options.keys():
            yield f"request {request['name']} was met by {chosen}"
            continue
        option = options[chosen.pop()]
        of_class = classes[option["deviceClassName"]].get("selectors", ())
        tests = [
            MEANINGS[s["cel"]["expression"]] for s in (*of_class, *option.get("selectors", ()))
        ]
        matching = {i for i, (device, _) in offered.items() if all(t(i[0], device) for t in tests)}
        if not set(map(_id, own)) <= matching or len(own) != option.get("count", len(matching)):
            yield f"request {request['name']} got {list(map(_id, own))}"
        if any(each.get("adminAccess") != option.get("adminAccess") for each in own):
            yield f"request {request['name']} got the wrong adminAccess"
    for constraint in spec.get("constraints", ()):
        attribute, names = constraint["matchAttribute"], set(constraint.get("requests", ()))
        values = set()
        for each in results:
            if not names or names & {each["request"], each["request"].partition("/")[0]}:
                attributes = offered[_id(each)][0]["attributes"]
                values.add(json.dumps(attributes.get(attribute.removeprefix(f"{each['driver']}/"))))
        if len(values) > 1 or "null" in values:
            yield f"{attribute} is {values}"


def _offered(node, slices):
    """The devices that the node can reach, each with its slice's spec."""
    specs, newest = [each["spec"] for each in slices], Counter()
    for spec in specs:
        pool = spec["driver"], spec["pool"]["name"]
        newest[pool] = max(newest[pool], spec["pool"]["generation"])
    places = {node["metadata"]["name"], *node["metadata"].get("labels", {}).values()}
    return {
        (spec["driver"], spec["pool"]["name"], device["name"]): (device, spec)
        for spec in specs
        if spec["pool"]["generation"] == newest[spec["driver"], spec["pool"]["name"]]
        and (spec.get("allNodes") or places & {spec.get("nodeName"), *_zones(spec)})
        for device in spec["devices"]
    }


def _zones(holder, part="matchExpressions"):
    terms = holder.get("nodeSelector", {}).get("nodeSelectorTerms", ())
    return [value for term in terms for each in term.get(part, ()) for value in each["values"]]


def _id(result):
    return result["driver"], result["pool"], result["device"]
