"""Every pod waits for a huge pod's cycle, so its size must not be multiplied by anything."""

from functools import partial

from bench.tenants.harness import Case, Cluster, plain_nodes
from bench.tenants.manifests import (
    HOST,
    PREFERRED,
    expression,
    near,
    prefer,
    running_pods,
    spread,
    tenant_pod,
    term,
)


def cost(make, parts, node_count, run):
    pod, nodes = make(parts), plain_nodes(node_count)
    for number, node in enumerate(nodes):
        node["spec"]["taints"] = [{"key": f"node-{number}", "effect": "PreferNoSchedule"}]
        node["metadata"]["labels"]["serial"] = str(number)

    def once():
        with Cluster(nodes) as cluster:
            cluster.add(*running_pods(node_count, node_count), tenant_pod("warm-up"))
            return run.meter(lambda: (cluster.add(pod), cluster.delete(pod)))

    return min(once() for _ in range(run.repeats))


def with_nodes(make, run):
    parts = run.size(2_000)
    return cost(make, parts, 500, run) / cost(make, parts, 50, run)


def with_parts(make, run):
    return cost(make, run.size(2_000), 50, run) / cost(make, run.size(500), 50, run)


def node_selector(count):
    return tenant_pod(nodeSelector={f"key-{n}": "x" for n in range(count)})


def comparisons(count):
    terms = [
        {"weight": 1, "preference": {"matchExpressions": [expression("serial", "Gt", str(n))]}}
        for n in range(count)
    ]
    return tenant_pod(affinity={"nodeAffinity": {PREFERRED: terms}})


def tolerations(count):
    return tenant_pod(tolerations=[{"key": f"key-{n}", "operator": "Exists"} for n in range(count)])


def preferred_terms(count):
    terms = (term(HOST, expression("app", "NotIn", f"v{n}")) for n in range(count))
    return tenant_pod(affinity=prefer(terms))


def required_terms(count):
    terms = (term(HOST, expression(f"key-{n}", "DoesNotExist")) for n in range(count))
    return tenant_pod(affinity=near(terms))


def constraints(when, count):
    return tenant_pod(topologySpreadConstraints=[spread(f"key-{n}", when) for n in range(count)])


def containers(count):
    """Each has a host port and a status, and half of the init containers are sidecars."""

    def container(name, **fields):
        return {"name": name, "image": "pause", **fields}

    def sidecar(number):
        amounts = {f"example.com/r{number}": "0"}
        resources = {"requests": amounts, "limits": amounts}
        return container(f"i{number}", restartPolicy="Always", resources=resources)

    pod = tenant_pod(
        containers=[container(f"c{n}", ports=[{"hostPort": 1 + n}]) for n in range(count)],
        initContainers=[container(f"i{n}") if n % 2 else sidecar(n) for n in range(count)],
    )
    statuses = [{"name": f"c{n}", "resources": {}} for n in range(count)]
    return pod | {"status": {"containerStatuses": statuses}}


CASES = [
    *(
        Case(
            f"own-{name}",
            f"CPU for a pod with 2,000 {what}, on 500 nodes / on 50",
            3,
            partial(with_nodes, make),
        )
        for name, what, make in (
            ("node-selector", "keys in its node selector", node_selector),
            ("comparisons", "Gt terms", comparisons),
            ("tolerations", "tolerations", tolerations),
            ("preferred-terms", "terms that select every pod", preferred_terms),
            ("soft-constraints", "soft spread constraints", partial(constraints, "ScheduleAnyway")),
        )
    ),
    *(
        Case(f"own-{name}", f"CPU for a pod with 2,000 {what} / 500", 6, partial(with_parts, make))
        for name, what, make in (
            ("required-terms", "required terms", required_terms),
            ("constraints", "spread constraints", partial(constraints, "DoNotSchedule")),
            ("containers", "containers", containers),
        )
    ),
]
