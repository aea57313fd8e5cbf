"""Checks the cache's incremental state against a rebuild from its objects."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from pyscheduler.cache.cache import Cache, PodState
from pyscheduler.cache.node_info import charges
from pyscheduler.cache.node_table import image_sizes
from pyscheduler.cache.pod_sets import PodSet
from pyscheduler.model import Pod
from pyscheduler.model.selectors import selectable_labels


class CacheMismatch(AssertionError):
    pass


def check(cache: Cache) -> None:
    """Raise `CacheMismatch` at the first thing that a rebuild would have otherwise."""
    entries = [entry for uid in cache.pod_table.slot_of if (entry := cache.entry(uid))]
    placed = [each.pod for each in entries if each.state is not PodState.NOMINATED]
    nominated = [each.pod for each in entries if each.state is PodState.NOMINATED]
    _check_nodes(cache, placed)
    _check_pods(cache, placed, nominated)
    _check_pod_sets(cache, placed, nominated)


def _expect(what: str, kept: object, rebuilt: object) -> None:
    if kept != rebuilt:
        raise CacheMismatch(f"{what}: the cache has {kept!r}, a rebuild has {rebuilt!r}")


def _check_nodes(cache: Cache, placed: list[Pod]) -> None:
    table = cache.node_table
    nodes = [info.node for info in table.infos]
    _expect("rows", [info.row for info in table.infos], list(range(len(nodes))))
    pods_on: dict[str, list[Pod]] = {node.name: [] for node in nodes}
    for pod in placed:
        pods_on.setdefault(pod.spec.node_name, []).append(pod)
    kept = {name: set(info.pods) for name, info in table.by_name.items()}
    _expect("pods by node", kept, {name: set(pods) for name, pods in pods_on.items()})

    totals = {name: _total(pods) for name, pods in pods_on.items()}
    for name, info in table.by_name.items():
        _expect(f"charges on {name}", +Counter(info.charged), +totals[name])
    for resource in {*table.requested.names(), *_total(placed)}:
        rebuilt = [min(totals[node.name][resource], 2**62) for node in nodes]
        _expect(f"requested {resource}", table.requested[resource].tolist(), rebuilt)
    for resource in {*table.allocatable.names(), *(r for node in nodes for r in node.allocatable)}:
        rebuilt = [node.allocatable.get(resource, 0) for node in nodes]
        _expect(f"allocatable {resource}", table.allocatable[resource].tolist(), rebuilt)

    held = {(name, holder) for name, image in table.images.items() for holder in image.holders}
    _expect("images", held, {(name, node.name) for node in nodes for name in image_sizes(node)})
    for key, column in table.categories.items():
        codes, values = column.read(table.infos)
        _expect(f"column {key}", [values[code] for code in codes], [*map(column.value_of, nodes)])


def _total(pods: Iterable[Pod]) -> Counter[str]:
    total = Counter[str]()
    for pod in pods:
        total.update(charges(pod))
    return total


def _check_pods(cache: Cache, placed: list[Pod], nominated: list[Pod]) -> None:
    table = cache.pod_table
    _expect("assumed pods not placed", cache.assumed - {pod.uid for pod in placed}, set())
    kept = {(name, pod) for name, pods in cache.nominated.items() for pod in pods.values()}
    _expect("nominations", kept, {(pod.spec.node_name, pod) for pod in nominated})
    slots = sorted(table.slot_of[pod.uid] for pod in placed)
    _expect("placed slots", table.placed.nonzero()[0].tolist(), slots)
    for slot, pod in table.pods.items():
        info = cache.node_table.get(pod.spec.node_name)
        _expect(f"row of {pod}", table.row[slot], info.row if info else -1)
        _expect(f"priority of {pod}", table.priority[slot], pod.priority)
        amounts = Counter({name: table.charges[name][slot] for name in table.charges.names()})
        _expect(f"charges of {pod}", +amounts, +_total([pod]))


def _check_pod_sets(cache: Cache, placed: list[Pod], nominated: list[Pod]) -> None:
    pods, sets, slot_of = [*placed, *nominated], cache.pod_sets, cache.pod_table.slot_of

    def check_set(what: Any, members: PodSet, rebuilt: set[Pod]) -> None:
        _expect(f"pods of {what}", members.slots, {slot_of[pod.uid] for pod in rebuilt})
        total = _total(pod for pod in placed if pod in rebuilt)
        _expect(f"cpu of {what}", members.requested("cpu"), total["cpu"])
        on_node = Counter(pod.spec.node_name for pod in placed if pod in rebuilt)
        counts = [on_node[info.name] for info in cache.node_table.infos]
        _expect(f"counts of {what}", members.counts().tolist(), counts)

    kept = {(label, slot) for label, slots in sets.by_label.items() for slot in slots}
    labelled = {(each, slot_of[pod.uid]) for pod in pods for each in selectable_labels(pod).items()}
    _expect("label index", kept, labelled)
    for selector, members in sets.by_selector.items():
        check_set(selector, members, {pod for pod in pods if selector.selects(pod)})
    for index in sets.indexes:
        groups: dict[Any, set[Pod]] = {}
        for pod in pods:
            for key in index.keys_of(pod):
                groups.setdefault(key, set()).add(pod)
        _expect("index keys", set(index), set(groups))
        for key, group in groups.items():
            check_set(key, index[key], group)
