"""Scores and counts that are kept from pod to pod equal those that are worked out afresh."""

from random import Random

import pytest

from pyscheduler.cache import Cache
from pyscheduler.framework import Nodes, Selector
from pyscheduler.model import Node, Pod
from pyscheduler.testing import make_node, make_pod


@pytest.mark.parametrize("takes_one_node", [False, True])
def test_a_usage_memo_follows_pods_nodes_and_trials(takes_one_node):
    rng, cache, rows_computed = Random(0), Cache(), []

    def free(nodes):
        rows_computed.append(len(nodes) if isinstance(nodes, Nodes) else "one node")
        return nodes.allocatable("cpu") - nodes.requested("cpu")

    def place(uid):
        manifest = make_pod(uid, cpu=rng.randint(1, 3), node=f"n{rng.randrange(8)}")
        manifest["metadata"]["uid"] = uid
        cache.set_pod(Pod.from_dict(manifest))

    def check():
        nodes = cache.nodes
        for view in (
            nodes,
            nodes.subset(nodes.named(["n1", "n5"])),
            nodes.without_pods(nodes.pods()),
        ):
            expected = [node.allocatable("cpu") - node.requested("cpu") for node in view]
            assert view.usage_memo("free", free, takes_one_node=takes_one_node).tolist() == expected

    for step in range(400):
        if step % 10 == 0:
            cache.set_node(Node.from_dict(make_node(f"n{rng.randrange(8)}", cpu=rng.randint(1, 9))))
        if step % 45 == 44:
            cache.remove_node(f"n{rng.randrange(8)}")
        for _ in range(rng.choice([1, 1, 12])):
            place(f"p{rng.randrange(20)}")
        cache.journal.begin_cycle()
        with cache.journal.trial(rehearsal=True):
            place("trial")
            check()
        check()

    rows_computed.clear()
    cache.assume(Pod.from_dict(make_pod("one", cpu=1)), cache.nodes[0].name)
    cache.nodes.usage_memo("free", free, takes_one_node=takes_one_node)
    assert rows_computed == ["one node" if takes_one_node else 1]


def test_counts_by_domain_follow_pods_and_nodes():
    rng, cache = Random(0), Cache()

    def set_node():
        labels = {key: rng.choice("abc") for key in ("zone", "rack") if rng.random() < 0.9}
        cache.set_node(Node.from_dict(make_node(f"n{rng.randrange(8)}", labels=labels)))

    for step in range(600):
        if step % 25 == 0:
            set_node()
        if step % 110 == 109:
            cache.remove_node(f"n{rng.randrange(8)}")
        uid = f"p{rng.randrange(70)}"
        manifest = make_pod(uid, labels={"app": "web"}, node=f"n{rng.randrange(8)}")
        manifest["metadata"]["uid"] = uid
        cache.set_pod(Pod.from_dict(manifest)) if rng.random() < 0.8 else cache.remove(uid)

        members = cache.pod_sets.matching(Selector.from_labels({"app": "web"}))
        for key in ("zone", "rack"):
            domains = cache.nodes.label(key)
            expected = [
                sum(len(node.pods) for node in cache.nodes if node.labels.get(key) == value)
                for value in domains.values
            ]
            assert members.counts_by(domains).tolist() == expected
    assert members.requested("pods") > 40, "too few for the counts to be kept"
