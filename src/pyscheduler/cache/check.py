"""Checks the cache's incremental state against a rebuild from its objects."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from pyscheduler.cache.cache import Cache, PodState
from pyscheduler.cache.node_info import charges
from pyscheduler.cache.node_table import image_sizes
from pyscheduler.cache.pod_sets import PodSet
from pyscheduler.cache.term_index import TermIndex, selectors_of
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
        _expect(f"charges on {name}", info.charged, dict(+totals[name]))
    requested = {
        (resource, row): min(amount, 2**62)
        for row, node in enumerate(nodes)
        for resource, amount in (+totals[node.name]).items()
    }
    _expect("requested", table.requested.entries(), requested)
    allocatable = _entries(enumerate(node.allocatable for node in nodes))
    _expect("allocatable", table.allocatable.entries(), allocatable)
    label_keys = Counter(key for node in nodes for key in node.labels)
    _expect("nodes' label keys", dict(table.label_keys), dict(label_keys))

    held = {(name, holder) for name, image in table.images.items() for holder in image.holders}
    _expect("images", held, {(name, node.name) for node in nodes for name in image_sizes(node)})
    for key, column in table.categories.items():
        codes, values = column.read(table.infos)
        _expect(f"column {key}", [values[code] for code in codes], [*map(column.value_of, nodes)])


def _entries(rows: Iterable[tuple[int, dict[str, int]]]) -> dict[tuple[str, int], int]:
    return {
        (name, row): amounts[name] for row, amounts in rows for name in amounts if amounts[name]
    }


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
    charged = _entries((slot, charges(pod)) for slot, pod in table.pods.items())
    _expect("pods' charges", table.charges.entries(), charged)


def _check_pod_sets(cache: Cache, placed: list[Pod], nominated: list[Pod]) -> None:
    pods, sets, slot_of = [*placed, *nominated], cache.pod_sets, cache.pod_table.slot_of

    def check_set(what: Any, members: PodSet, rebuilt: set[Pod]) -> None:
        slots = set(members.slot_array().tolist())
        _expect(f"pods of {what}", slots, {slot_of[pod.uid] for pod in rebuilt})
        total = _total(pod for pod in placed if pod in rebuilt)
        _expect(f"cpu of {what}", members.requested("cpu"), total["cpu"])
        on_node = Counter(pod.spec.node_name for pod in placed if pod in rebuilt)
        counts = [on_node[info.name] for info in cache.node_table.infos]
        _expect(f"counts of {what}", members.counts().tolist(), counts)

    _check_labels(cache)
    for selector, members in (sets.by_selector | sets.computed).items():
        check_set(selector, members, {pod for pod in pods if selector.selects(pod)})
    for index in sets.indexes:
        groups: dict[Any, set[Pod]] = {}
        for pod in pods:
            for key in index.keys_of(pod):
                groups.setdefault(key, set()).add(pod)
        _expect("index keys", set(index), set(groups))
        for key, group in groups.items():
            check_set(key, index[key], group)
        if isinstance(index, TermIndex):
            _check_terms(index)


def _check_labels(cache: Cache) -> None:
    index = cache.pod_sets.labels
    rebuilt: dict[str, dict[str, set[int]]] = {}
    for slot, pod in cache.pod_table.pods.items():
        for key, value in selectable_labels(pod).items():
            rebuilt.setdefault(key, {}).setdefault(value, set()).add(slot)
    _expect("label index", index.slots, rebuilt)
    for key, (codes, code_of) in index.columns.items():
        if len(codes) == len(cache.pod_table.row):  # or else it is rebuilt before it is read
            values = list(code_of)
            kept = {slot: values[codes[slot]] for slot in codes.nonzero()[0].tolist()}
            held = {slot: value for value, slots in rebuilt.get(key, {}).items() for slot in slots}
            _expect(f"pods' label {key}", kept, held)


def _check_terms(index: TermIndex) -> None:
    numbers = {terms: index.number_of[index[terms]] for terms in index}
    members = {number: group.members for number, group in index.groups.items()}
    _expect("groups of terms", members, {n: index[terms] for terms, n in numbers.items()})
    kept = {slot: index.group_of[slot] for slot in index.group_of.nonzero()[0].tolist()}
    _expect("pods' groups", kept, {slot: n for n in members for slot in members[n].slots})

    filed = Counter[Any]()
    for key, each in index.by_key.items():
        filed.update((key, e.selector, e.weight, e.group) for e in each.shelves.filed_under)
        for row, selector in each.table.selectors.items() if each.table else ():
            filed[key, selector, each.weights[row], each.groups[row]] += 1
    rebuilt = Counter(
        (term.topology_key, selector, term.weight, number)
        for terms, number in numbers.items()
        for term in terms
        for selector in selectors_of(term)
    )
    _expect("terms", filed, rebuilt)
    _expect("topology keys", set(index.by_key), {key for key, *_ in rebuilt})
