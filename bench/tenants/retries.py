"""Pods that wait for GPUs are not retried in vain, and their retries hold up no one for long."""

from functools import partial

from bench.tenants.harness import Case, Cluster, plain_nodes
from bench.tenants.manifests import GPU, ordinary_pods, quota, resource_names, tenant_pod
from pyscheduler.testing import make_pod

NODES, WAITING = 20, 500


def full_cluster(waiting, holder_priority=9, policy="PreemptLowerPriority", **options):
    """Each node's GPU is taken, beside two pods of low priority that use only CPU."""
    cluster = Cluster(plain_nodes(NODES, resources={GPU: 1}), **options)
    cluster.add(
        quota("default", {"cpu": "1000", GPU: str(NODES)}), quota("tenant", {"cpu": "1000"})
    )
    for n in range(NODES):
        node = f"node-{n}"
        cluster.add(make_pod(f"gpu-{n}", resources={GPU: 1}, priority=holder_priority, node=node))
        cluster.add(*ordinary_pods(2, f"cpu-{n}", node=node))
    cluster.add(
        *(
            tenant_pod(f"t{n}", cpu=1, resources={GPU: 1}, priority=9, preemptionPolicy=policy)
            for n in range(waiting)
        )
    )
    cluster.advance(15)
    cluster.attempts.clear()
    return cluster


def retried(run, **options):
    with full_cluster(WAITING, **options) as cluster:
        cluster.delete(make_pod("cpu-0-0"))
        cluster.advance(15)
        return cluster.attempts["tenant"] / WAITING


def ahead_of_an_ordinary_pod(run, flush):
    """The pod comes just after the first of the waiting ones is tried again."""
    waiting, ahead = run.size(5_000), []

    def observe(decision):
        if decision.pod.namespace == "default":
            ahead.append(cluster.attempts["tenant"])
        elif cluster.attempts["tenant"] == 1:
            cluster.store.put(make_pod("ordinary"))

    with full_cluster(waiting, policy="Never", max_parked=300) as cluster:
        cluster.observers.append(observe)
        cluster.advance(330) if flush else cluster.delete(make_pod("gpu-0"))
        return ahead[0] / waiting


def huge_pod_retried(run):
    """It is the only one that waits, and ten pods go each second."""
    pods = ordinary_pods(run.size(200))
    with Cluster(plain_nodes(NODES)) as cluster:
        cluster.place(*pods)
        cluster.add(tenant_pod(resources=resource_names(2_000)))
        for pod in pods:
            cluster.delete(pod)
            cluster.advance(0.1)
        return cluster.attempts["tenant"] / len(pods)


CASES = [
    Case("huge-retries", "Cycles of a pod with 2,000 resources / deletions", 0.1, huge_pod_retried),
    Case("vain-retries", "Retries when a CPU-only pod goes / 500 pods that wait", 0, retried),
    Case(
        "vain-retries-quotas",
        "The same, when the GPUs are within another namespace's quota",
        0,
        partial(retried, holder_priority=0, batch=True),
    ),
    Case(
        "wait-freed-gpu",
        "Retries ahead of an ordinary pod when one GPU is freed / 5,000 pods that wait",
        0.1,
        partial(ahead_of_an_ordinary_pod, flush=False),
    ),
    Case(
        "wait-flush",
        "The same, at the five-minute flush",
        0.1,
        partial(ahead_of_an_ordinary_pod, flush=True),
    ),
]
