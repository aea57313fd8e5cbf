"""The claim that stands for a pod's extended resources, worked out without the scheduler's code."""

from dataclasses import dataclass

from tests.support.inventory import amount

ANNOTATION = "resource.kubernetes.io/extended-resource-claim"


@dataclass(frozen=True)
class Need:
    """One container's, of one resource."""

    position: int
    container: str
    resource: str
    request: str
    count: int
    lasting: bool
    """False for an init container that is no sidecar."""


def served_resources(classes):
    """Resource name → the class that serves it."""
    named = ((spec.get("extendedResourceName"), name) for name, spec in classes.items())
    return {resource: name for resource, name in named if resource}


def needs_of(pod, resources):
    init = pod["spec"].get("initContainers", [])
    return [
        Need(
            position,
            container["name"],
            resource,
            f"container-{position}-request-{index}",
            int(amount(quantity)),
            position >= len(init) or container.get("restartPolicy") == "Always",
        )
        for position, container in enumerate(init + pod["spec"]["containers"])
        for index, (resource, quantity) in enumerate(
            sorted(container["resources"].get("requests", {}).items())
        )
        if resource in resources and amount(quantity)
    ]


def lacks_plugin(node, resource):
    return not amount(node["status"]["allocatable"].get(resource, "0"))


def requests_and_mappings(needs):
    """By name each request's resource and count, and (container, resource, request) triples."""
    requests, mappings = {}, set()
    for resource in {need.resource for need in needs}:
        own = [need for need in needs if need.resource == resource]
        lasting, shortfalls = [need for need in own if need.lasting], {}
        requests |= {need.request: (resource, need.count) for need in lasting}
        for need in own:
            missing = need.count
            for lender in lasting:
                if lender.position >= need.position and missing > 0:
                    mappings.add((need.container, resource, lender.request))
                    missing -= lender.count
            if missing > 0:
                shortfalls[need] = missing
        if shortfalls:
            largest = max(shortfalls, key=shortfalls.get)
            requests[largest.request] = resource, shortfalls[largest]
            mappings |= {(need.container, resource, largest.request) for need in shortfalls}
    return requests, mappings


def claims_for(needs, classes):
    """None or one."""
    served = served_resources(classes)
    requests = [
        {"name": name, "exactly": {"deviceClassName": served[resource], "count": count}}
        for name, (resource, count) in sorted(requests_and_mappings(needs)[0].items())
    ]
    return [{"spec": {"devices": {"requests": requests}}}] if requests else []


def generated_for(pod, claims):
    return [
        claim
        for claim in claims
        if ANNOTATION in claim["metadata"].get("annotations", {})
        and claim["metadata"]["ownerReferences"][0]["name"] == pod["metadata"]["name"]
    ]
