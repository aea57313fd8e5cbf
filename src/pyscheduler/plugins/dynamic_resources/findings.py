"""What `explain` says of a node that cannot serve a pod's claims."""

from collections.abc import Iterator, Sequence

from pyscheduler.framework import Finding, Nodes
from pyscheduler.plugins.dynamic_resources.allocator import Allocator
from pyscheduler.plugins.dynamic_resources.objects import Allocation, ResourceClaim
from pyscheduler.plugins.dynamic_resources.search import Option


def out_of_reach(claim: ResourceClaim, allocation: Allocation) -> Finding:
    devices = ", ".join(f"{each.pool}/{each.device}" for each in allocation.devices.results)
    return Finding(f"cannot reach {devices}, which claim {claim.name} already has")


def shortages(
    allocator: Allocator, claims: Sequence[ResourceClaim], node: Nodes
) -> Iterator[Finding]:
    """`node` is a view of one node."""
    misfits = [claim for claim in claims if not allocator.fit([claim], node)]
    if not misfits and not allocator.fit(claims, node):
        names = ", ".join(claim.name for claim in claims)
        yield Finding(f"has devices for each of the claims {names}, but not for all at once")
    for claim in misfits:
        supplies = [
            _supply(option, node)
            for options in allocator.demand([claim]).requests
            for option in options
        ]
        supplies += [
            f"the devices must have the same {each.match_attribute}"
            for each in claim.spec.devices.constraints
        ]
        yield Finding(f"claim {claim.name}: {'; '.join(supplies)}")


def _supply(option: Option, node: Nodes) -> str:
    matching, free, _ = (int(each[0]) for each in option.selection.counts(node))
    wanted = "all devices" if option.count is None else option.count
    return (
        f"request {option.name} wants {wanted} of class {option.class_name}, "
        f"and {free} of the {matching} that match are free"
    )
