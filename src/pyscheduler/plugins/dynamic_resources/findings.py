"""What `explain` says of a node that cannot serve a pod's claims."""

from collections.abc import Iterator, Sequence

from pyscheduler.framework import Finding, Nodes
from pyscheduler.plugins.dynamic_resources import conditions
from pyscheduler.plugins.dynamic_resources.allocator import Allocator
from pyscheduler.plugins.dynamic_resources.devices import Device
from pyscheduler.plugins.dynamic_resources.objects import Allocation, Constraint, ResourceClaim
from pyscheduler.plugins.dynamic_resources.search import Option
from pyscheduler.plugins.dynamic_resources.selection import Selection
from pyscheduler.plugins.dynamic_resources.shares import spell

_MAX_OBSTACLES = 3


def out_of_reach(claim: ResourceClaim, allocation: Allocation) -> Finding:
    devices = ", ".join(f"{each.pool}/{each.device}" for each in allocation.devices.results)
    return Finding(f"cannot reach {devices}, which claim {claim.name} already has")


def left_over(claim: ResourceClaim) -> Finding:
    if not (conditions.are_met(claim) or conditions.failure(claim)):
        waits = f"claim {claim.name} waits for the binding conditions of its devices"
        return Finding(f"{waits}, and has to go if that attempt has ended")
    return Finding(f"claim {claim.name} is left from an earlier attempt, and has to go first")


def shortages(
    allocator: Allocator, claims: Sequence[ResourceClaim], node: Nodes
) -> Iterator[Finding]:
    """`node` is a view of one node."""
    misfits = [claim for claim in claims if not allocator.fit([claim], node)]
    if not misfits and not allocator.fit(claims, node):
        names = ", ".join(claim.name for claim in claims)
        yield Finding(f"has devices for each of the claims {names}, but not for all at once")
    devices = allocator.devices_at(node[0]) if misfits else []
    for claim in misfits:
        facts = [
            _supply(option, node, devices)
            for options in allocator.demand([claim]).requests
            for option in options
        ]
        facts += map(_constraint, claim.spec.devices.constraints)
        facts += dict.fromkeys(filter(None, map(_pool_trouble, devices)))
        subject = (
            "its extended resources" if claim.extended_resources_for else f"claim {claim.name}"
        )
        yield Finding(f"{subject}: {'; '.join(facts)}")


def _supply(option: Option, node: Nodes, devices: Sequence[Device]) -> str:
    matching, free, _ = (int(each[0]) for each in option.selection.counts(node))
    wanted = "all devices" if option.count is None else option.count
    text = (
        f"request {option.name} wants {wanted} of class {option.request.device_class_name}, "
        f"and {free} of the {matching} that match are free"
    )
    obstacles = [
        f"{device.id[2]} {obstacle}"
        for device in devices
        if option.selection.is_selected(device)
        and (obstacle := _obstacle(option.selection, device))
    ]
    if free >= (option.count or 1) and option.count != 1 and option.selection.has_partitions:
        obstacles.insert(0, "some may overlap")
    if len(obstacles) > _MAX_OBSTACLES:
        obstacles[_MAX_OBSTACLES:] = [f"and {len(obstacles) - _MAX_OBSTACLES} more"]
    return f"{text} ({', '.join(obstacles)})" if obstacles else text


def _obstacle(selection: Selection, device: Device) -> str:
    """What keeps the request off a device that it selects, other than being someone else's."""
    fit, terms = selection.fit(device), device.traits.terms
    if terms.unsupported:
        return f"has {terms.unsupported}, which pyscheduler does not support"
    if fit.is_impossible:
        return "cannot give the capacity that is asked"
    if taint := selection.untolerated(terms):
        value = f"={taint.value}" if taint.value else ""
        return f"has the taint {taint.key}{value}:{taint.effect}"
    if device.is_taken:
        return ""
    for name, needed, left in zip(terms.capacity, fit.amounts, device.left, strict=True):
        if needed > left:
            return f"has {spell(max(left, 0))} of {name} left for a share of {spell(needed)}"
    for counter_set, amounts in () if device.in_use else device.consumes:
        for name, needed, left in zip(counter_set.counters, amounts, counter_set.left, strict=True):
            if needed > left:
                remaining = f"{counter_set.name} has {spell(max(left, 0))} left"
                return f"needs {spell(needed)} of {name} where {remaining}"
    return ""


def _constraint(constraint: Constraint) -> str:
    if constraint.match_attribute:
        return f"the devices must have the same {constraint.match_attribute}"
    return f"the devices must differ in {constraint.distinct_attribute}"


def _pool_trouble(device: Device) -> str:
    pool = f"pool {device.id[0]}/{device.id[1]}"
    if not device.pool.is_complete:
        return f"{pool} lacks some of its slices"
    return f"{pool} is invalid: {device.pool.defect}" if device.pool.defect else ""
