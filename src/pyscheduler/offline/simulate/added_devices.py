"""The devices that a driver would publish for a copy of a node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pyscheduler.model.node import HOSTNAME_LABEL
from pyscheduler.offline.world.memory_cluster import Manifest

_REACH = ("nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection")


def naming_labels(node: Manifest) -> dict[str, str]:
    """Those that tell it from every other node."""
    name, labels = node["metadata"]["name"], node["metadata"].get("labels", {})
    return {key: value for key, value in labels.items() if key == HOSTNAME_LABEL or value == name}


def local_slices(slices: Iterable[Manifest], node: Manifest) -> list[Manifest]:
    """The devices that only this node can reach, and their counters, as complete pools.

    A pool may span nodes. What several nodes share is hardware that another node does not bring.
    """
    pools = defaultdict[tuple[str, str], list[Manifest]](list)
    for each in slices:
        spec = each.get("spec", {})
        pools[spec.get("driver", ""), spec.get("pool", {}).get("name", "")].append(each)
    local = []
    for (_, name), of_pool in pools.items():
        parts = _local_part(_newest(of_pool), node)
        pool = {"name": name, "generation": 1, "resourceSliceCount": len(parts)}
        local += [each | {"spec": each["spec"] | {"pool": pool}} for each in parts]
    return local


def copy_slices(local: Iterable[Manifest], node_name: str) -> Iterator[Manifest]:
    """In pools of the new node's own, so that it shares no counter with its model."""
    for each in local:
        spec = each["spec"]
        pool = spec["pool"] | {"name": f"{node_name}/{spec['pool']['name']}"}
        metadata = {"name": f"{node_name}-{each['metadata']['name']}"}
        yield each | {"metadata": metadata, "spec": spec | {"nodeName": node_name, "pool": pool}}


def _newest(slices: list[Manifest]) -> list[Manifest]:
    generations = [each.get("spec", {}).get("pool", {}).get("generation", 0) for each in slices]
    newest = max(generations)
    return [each for each, its in zip(slices, generations, strict=True) if its == newest]


def _local_part(slices: list[Manifest], node: Manifest) -> list[Manifest]:
    devices = [_local_devices(each.get("spec", {}), node) for each in slices]
    consumed = {
        use.get("counterSet")
        for of_slice in devices
        for device in of_slice
        for use in device.get("consumesCounters", ())
    }
    parts = []
    for each, of_slice in zip(slices, devices, strict=True):
        spec = _without_reach(each.get("spec", {}))
        counters = [one for one in spec.get("sharedCounters", ()) if one.get("name") in consumed]
        if of_slice or counters:
            parts.append(each | {"spec": spec | {"devices": of_slice, "sharedCounters": counters}})
    return parts


def _local_devices(spec: Manifest, node: Manifest) -> list[Manifest]:
    return [
        _without_reach(device)
        for device in spec.get("devices") or ()
        if _names_only(device if spec.get("perDeviceNodeSelection") else spec, node)
    ]


def _names_only(reach: Manifest, node: Manifest) -> bool:
    name = node["metadata"]["name"]
    match reach:
        case {"nodeSelector": {"nodeSelectorTerms": [term]}}:
            identity = {"metadata.name": name, **naming_labels(node)}
            return any(
                each.get("operator") == "In" and each.get("values") == [identity.get(each["key"])]
                for each in (*term.get("matchFields", ()), *term.get("matchExpressions", ()))
            )
    return bool(reach.get("nodeName") == name)


def _without_reach(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if key not in _REACH}
