"""The cache's indexes answer as a look at each object would, whichever form they are in."""

from collections import Counter
from random import Random
from typing import NamedTuple

import pytest

from pyscheduler.cache import Cache
from pyscheduler.cache.arrays import Columns
from pyscheduler.cache.check import CacheMismatch, check
from pyscheduler.framework import Node, Pod, Selector, SelectorIndex, TermIndex
from pyscheduler.model.selectors import Requirement
from pyscheduler.testing import make_node, make_pod

KEYS, VALUES = "abcd", ["1", "2", "3", "x"]
NAMESPACES = {"one": {"a": "1"}, "two": {"a": "2", "b": "x"}, "bare": {}}
NODES = ["n0", "n1", "n2", "n3"]


class Term(NamedTuple):
    topology_key: str
    selector: Selector
    namespaces: frozenset
    namespace_selector: Selector | None
    weight: int

    def selects(self, pod):
        selector = self.namespace_selector
        covered = selector is not None and selector.matches(NAMESPACES[pod.namespace])
        return (covered or pod.namespace in self.namespaces) and self.selector.matches(pod.labels)


def any_labels(rng):
    return {key: rng.choice(VALUES) for key in rng.sample(KEYS, rng.randrange(4))}


def any_selector(rng):
    def requirement():
        operator = rng.choice(["In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        count = rng.randrange(3) if operator in ("In", "NotIn") else operator in ("Gt", "Lt")
        return Requirement(rng.choice(KEYS + "z"), operator, frozenset(rng.sample(VALUES, count)))

    return Selector(frozenset(requirement() for _ in range(rng.randrange(4))))


def any_term(rng):
    return Term(
        rng.choice(["rack", "kubernetes.io/hostname", "absent"]),
        any_selector(rng),
        frozenset(rng.sample(list(NAMESPACES), rng.randrange(3))),
        rng.choice([None, any_selector(rng), Selector.EVERYTHING]),
        rng.randrange(1, 4),
    )


def any_pod(rng, name):
    namespace = rng.choice(list(NAMESPACES))
    resources = {f"example.com/r{rng.randrange(60)}": 1}
    manifest = make_pod(name, namespace=namespace, labels=any_labels(rng), resources=resources)
    manifest["metadata"]["uid"] = name
    return Pod.from_dict(manifest)


def change(rng, cache):
    name, node = f"p{rng.randrange(400)}", rng.choice(NODES)
    match rng.randrange(20):
        case 0:
            cache.set_node(Node.from_dict(make_node(node, labels={"rack": rng.choice("rs")})))
        case 1 if len(cache.nodes) > 2:
            cache.remove_node(node)
        case 2 | 3 | 4:
            cache.remove(name)
        case 5:
            cache.nominate(any_pod(rng, name), node)
        case _:
            cache.set_pod(any_pod(rng, name).placed_on(node))


def placed_pods(cache):
    return [pod for node in cache.nodes for pod in node.pods]


def per_node(cache, amounts):
    return [amounts[node.name] for node in cache.nodes]


@pytest.mark.parametrize("seed", range(4))
def test_selector_index(seed):
    rng, index, selectors = Random(seed), SelectorIndex(), {}
    for _ in range(600):
        key = rng.randrange(200)
        if selectors.pop(key, None):
            index.remove(key)
        else:
            selectors[key] = any_selector(rng)
            index.add(key, selectors[key])
        labels = any_labels(rng)
        expected = [key for key in sorted(selectors) if selectors[key].matches(labels)]
        assert sorted(index.matching(labels)) == expected
        assert (len(index), key in index) == (len(selectors), key in selectors)


@pytest.mark.parametrize("seed", range(3))
def test_kept_and_computed_sets_follow_the_pods(seed):
    rng, cache, kinds = Random(seed), Cache(), set()
    for step in range(60):
        selector = any_selector(rng)
        members = cache.pod_sets.matching(selector)
        members.counts()
        kinds.add(type(members).__name__)
        for _ in range(10):
            change(rng, cache)
        selected = [pod for pod in placed_pods(cache) if selector.selects(pod)]
        counts = Counter(pod.spec.node_name for pod in selected)
        assert cache.nodes.count(members).tolist() == per_node(cache, counts)
        assert {pod for pod in members if cache.node_table.get(pod.spec.node_name)} == {*selected}
        if step % 10 == 9:
            check(cache)
        if step % 25 == 24:
            cache.evict_unused()
    assert kinds == {"PodSet", "ComputedPodSet"}


def term_index(rng, cache):
    rules = [tuple(any_term(rng) for _ in range(rng.randrange(6))) for _ in range(60)]

    def terms_of(pod):
        return rules[int(pod.name[1:]) % len(rules)]

    index = TermIndex(cache.node_table, cache.pod_table, lambda pod: {terms_of(pod)} - {()})
    cache.pod_sets.indexes.append(index)
    return index, terms_of


@pytest.mark.parametrize("seed", range(3))
def test_term_index(seed):
    rng, cache = Random(seed), Cache()
    index, terms_of = term_index(rng, cache)
    cache.set_node(Node.from_dict(make_node("fixed", labels={"rack": "r"})))
    for step in range(60):
        for _ in range(step // 6 + 1):
            change(rng, cache)
        pod = any_pod(rng, "incoming")
        weights = index.weights(pod, NAMESPACES[pod.namespace])
        holders = index.holders(pod, NAMESPACES[pod.namespace])
        for key in ("rack", "kubernetes.io/hostname"):
            expected, owners = Counter(), set()
            for other in placed_pods(cache):
                for term in terms_of(other):
                    if term.topology_key == key and term.selects(pod):
                        expected[other.spec.node_name] += term.weight
                        owners.add(other)
            found = weights[key].tolist() if key in weights else per_node(cache, Counter())
            assert found == per_node(cache, expected)
            held = {other for its_key, members in holders if its_key == key for other in members}
            assert held & set(placed_pods(cache)) == owners
        assert "absent" not in weights
        if step % 10 == 9:
            check(cache)


def test_columns_read_the_same_as_arrays_and_as_dicts():
    rng, columns, expected = Random(1), Columns(), {}
    for length in range(1, 1200):
        columns.resize(length)
        row, name = rng.randrange(length), f"r{int(rng.expovariate(0.05))}"
        amounts = {name: rng.randrange(3), "common": rng.randrange(3)}
        columns.write(row, amounts)
        expected |= {(each, row): amount for each, amount in amounts.items()}
        assert columns[name].tolist() == [expected.get((name, n), 0) for n in range(length)]
        if length % 500 == 0:
            columns.compact()
    assert columns.entries() == {key: amount for key, amount in expected.items() if amount}


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda cache, _: cache.node_table.label_keys.update(["stale"]),
        lambda cache, _: cache.node_table.requested.write(0, {"stale": 1}),
        lambda cache, _: cache.pod_table.charges.write(0, {"stale": 1}),
        lambda cache, _: cache.pod_sets.labels.columns["a"].codes.fill(1),
        lambda _, index: index.group_of.fill(1),
        lambda _, index: index.by_key["rack"].weights.fill(9),
    ],
)
def test_the_check_notices(corrupt):
    rng, cache = Random(0), Cache()
    index, _ = term_index(rng, cache)
    for _ in range(300):
        change(rng, cache)
    cache.pod_sets.matching(Selector(frozenset([Requirement("a", "Exists", frozenset())])))
    check(cache)
    corrupt(cache, index)
    with pytest.raises(CacheMismatch):
        check(cache)
