"""An object's memory follows its own size, not the cluster's, and comes back when it goes."""

import gc
import tracemalloc
from functools import partial

from bench.tenants.harness import Case, Cluster, plain_nodes
from bench.tenants.manifests import (
    HOST,
    expression,
    prefer,
    quota,
    resource_names,
    running_pods,
    tenant_pod,
    term,
)
from pyscheduler.testing import make_node, make_pod

NAMES, NODES, PODS = 10_000, 500, 5_000
IDLE_SECONDS = 180


def bound_pod(count):
    return [tenant_pod(resources=resource_names(count), node="node-0", schedulerName="another")]


def pending_pod(count):
    return [tenant_pod(resources=resource_names(count))]


def node(count):
    return [make_node("wide", resources=resource_names(count))]


def quota_and_pod(count):
    return [quota("tenant", resource_names(count)), *pending_pod(count)]


def label_keys(count):
    return [tenant_pod(nodeSelector={f"key-{n}": "x" for n in range(1 + count // 10)})]


def selectors(count):
    terms = (term(HOST, expression("app", "NotIn", f"v{n}")) for n in range(count))
    return [tenant_pod(affinity=prefer(terms))]


def traced(make, count, nodes, pods):
    """The bytes that the objects add at their peak, and some time after their deletion."""
    objects = make(count)
    with Cluster(plain_nodes(nodes), batch=True) as cluster:
        # Whatever is set up on first use, or grows by doubling, is not the objects' doing.
        first = [make_node("first"), make_pod("first"), *make(1)]
        cluster.add(*running_pods(pods, nodes), *first)
        cluster.delete(*first)
        cluster.advance(IDLE_SECONDS)
        tracemalloc.start()
        try:
            cluster.add(*objects)
            cluster.delete(*objects)
            cluster.advance(IDLE_SECONDS)
            gc.collect()
            left, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    return peak, left


def growth(make, run):
    count = run.size(NAMES)
    alone, _ = traced(make, count, 2, 0)
    crowded, _ = traced(make, count, NODES, run.size(PODS))
    return crowded / alone


def remainder(make, run):
    peak, left = traced(make, run.size(NAMES), 2, 0)
    return left / peak


def growth_with_terms(run):
    """A few terms may each have a kept set of all pods, but no more than a few."""
    many, few = (traced(selectors, run.size(n), NODES, run.size(PODS))[0] for n in (200, 50))
    return many / few


CASES = [
    case
    for name, what, make in (
        ("bound-resources", "a bound pod that names 10,000 resources", bound_pod),
        ("pending-resources", "a pending pod that does", pending_pod),
        ("node-resources", "a node that does", node),
        ("quota-resources", "a quota and its pod that do", quota_and_pod),
        ("label-keys", "a node selector of 1,000 keys", label_keys),
    )
    for case in (
        Case(
            f"memory-{name}",
            f"Peak bytes for {what}, among 500 nodes and 5,000 pods / in an empty cluster",
            2,
            partial(growth, make),
        ),
        Case(f"left-{name}", "Bytes left after it is gone / peak", 0.1, partial(remainder, make)),
    )
]
CASES.append(
    Case(
        "memory-terms", "Peak bytes for 200 terms that select every pod / 50", 2, growth_with_terms
    )
)
