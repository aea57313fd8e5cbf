"""The allocation that is written for the devices that a search has picked."""

from collections.abc import Mapping, Sequence
from random import Random
from uuid import UUID

import msgspec

from pyscheduler.framework import NodeSelector, brief_cache
from pyscheduler.plugins.dynamic_resources.devices import Binding, Device
from pyscheduler.plugins.dynamic_resources.objects import (
    AllocatedDevices,
    Allocation,
    Config,
    DeviceClass,
    ResourceClaim,
    Result,
)
from pyscheduler.plugins.dynamic_resources.search import Option


def allocation_of(
    claim: ResourceClaim,
    picks: Sequence[tuple[Option, Device]],
    node_name: str,
    classes: Mapping[str, DeviceClass],
    random: Random,
) -> Allocation:
    chosen = dict.fromkeys(option for option, _ in picks)
    config = [
        Config(source="FromClass", requests=(option.name,), opaque=each.opaque)
        for option in chosen
        for each in classes[option.request.device_class_name].spec.config
    ]
    names = {name for option in chosen for name in (option.name, option.name.partition("/")[0])}
    config += [
        Config(source="FromClaim", requests=each.requests, opaque=each.opaque)
        for each in claim.spec.devices.config
        if not each.requests or not names.isdisjoint(each.requests)
    ]
    results = tuple(_result(option, device, random) for option, device in picks)
    return Allocation(
        devices=AllocatedDevices(results=results, config=tuple(config)),
        node_selector=_common_reach([device for _, device in picks], node_name),
    )


def _result(option: Option, device: Device, random: Random) -> Result:
    binding = device.binding or Binding()
    result = Result(
        option.name,
        *device.id,
        admin_access=option.admin_access,
        tolerations=option.request.tolerations,  # or a NoExecute taint evicts the pod
        binding_conditions=binding.conditions,
        binding_failure_conditions=binding.failure_conditions,
    )
    if not device.traits.terms.is_shareable:
        return result
    share = option.selection.fit(device).share
    return msgspec.structs.replace(
        result,
        share_id=str(UUID(int=random.getrandbits(128), version=4)),
        consumed_capacity={name: str(amount) for name, amount in share.items()},
    )


def _common_reach(devices: Sequence[Device], node_name: str) -> NodeSelector | None:
    if any(isinstance(d.reach, str) or (d.binding and d.binding.to_node) for d in devices):
        return _only(node_name)
    # The API allows a slice only one term, so all of them must hold.
    reaches = dict.fromkeys(device.reach for device in devices)
    selectors = [reach for reach in reaches if isinstance(reach, NodeSelector)]
    terms = [term for selector in selectors for term in selector.node_selector_terms]
    if not terms:
        return None
    expressions = dict.fromkeys(each for term in terms for each in term.match_expressions)
    fields = dict.fromkeys(each for term in terms for each in term.match_fields)
    return _selector({"matchExpressions": list(expressions), "matchFields": list(fields)})


@brief_cache(1024)
def _only(node_name: str) -> NodeSelector:
    is_named = {"key": "metadata.name", "operator": "In", "values": [node_name]}
    return _selector({"matchFields": [is_named]})


def _selector(term: object) -> NodeSelector:
    return msgspec.convert({"nodeSelectorTerms": [term]}, NodeSelector)
