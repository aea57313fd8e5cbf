"""Ordinary pods cost about the same whatever a tenant has in the cluster."""

from functools import partial

from bench.tenants.harness import Case, Cluster, plain_nodes
from bench.tenants.manifests import (
    GPU,
    HOST,
    ZONE,
    apart,
    api_object,
    budget,
    expression,
    namespace,
    near,
    ordinary_pods,
    prefer,
    quota,
    resource_names,
    spread,
    tenant_pod,
    term,
)
from pyscheduler.testing import make_node, make_pod

NODES, PODS = 200, 200


def beside(make, count, run, batch=False):
    """The cost of ordinary pods' whole lives beside the tenant's objects, over that without."""
    pods = ordinary_pods(run.size(PODS))

    def come_and_go(cluster):
        cluster.place(*pods)
        cluster.delete(*pods)

    nodes = plain_nodes(NODES)
    with Cluster(nodes, batch=batch) as alone, Cluster(nodes, batch=batch) as shared:
        shared.add(*make(run.size(count)))
        for cluster in (alone, shared):
            cluster.add(quota("default", {"cpu": "1000"}))
            come_and_go(cluster)
        return run.ratio(partial(come_and_go, shared), partial(come_and_go, alone))


def topology_keys(count):
    return [tenant_pod(node="node-0", affinity=prefer(term(f"key-{n}") for n in range(count)))]


def _distinct_terms(count, key):
    return [term(key, expression("app", "In", "web", f"v{n}")) for n in range(count)]


def preferred_terms(count):
    affinity = prefer(_distinct_terms(count, ZONE))
    return [tenant_pod(f"t{n}", node=f"node-{n}", affinity=affinity) for n in range(10)]


def repelling_pods(count):
    return [
        tenant_pod(f"t{n}", node=f"node-{n % 50}", affinity=apart([each]))
        for n, each in enumerate(_distinct_terms(count, HOST))
    ]


def unanchored_terms(count):
    terms = (term(HOST, expression(f"key-{n}", "Exists")) for n in range(count))
    return [tenant_pod(node="node-0", affinity=apart(terms))]


def one_long_selector(count):
    absent = (expression(f"key-{n}", "DoesNotExist") for n in range(count))
    return [tenant_pod(affinity=prefer([term(HOST, *absent)]))]


def counted_selectors(count):
    """The pod is scheduled here, so the pods that its own terms select get counted."""
    return [tenant_pod(affinity=prefer(_distinct_terms(count, HOST)))]


def quota_resources(count):
    names = resource_names(count)
    return [quota("tenant", names), tenant_pod(resources=names)]


def parked_wide(count):
    crowd = [tenant_pod(f"t{n}", resources={GPU: 1}) for n in range(300)]
    return [*crowd, tenant_pod(resources=resource_names(count))]


def services(count):
    spec = {"selector": {"app": "web"}}
    return [api_object("v1", "Service", f"s{n}", "tenant", spec=spec) for n in range(count)]


def ports_labels_and_images(count):
    pod = tenant_pod(node="node-0", labels={f"key-{n}": "x" for n in range(count)})
    pod["spec"]["containers"][0]["ports"] = [{"hostPort": 1 + n} for n in range(count)]
    return [pod, make_node("full", images={f"image-{n}:1": 10**8 for n in range(count)})]


def nominated(count):
    pods = [tenant_pod(f"t{n}", schedulerName="another", priority=9) for n in range(count)]
    return [
        pod | {"status": {"nominatedNodeName": f"node-{n % NODES}"}} for n, pod in enumerate(pods)
    ]


def parked_sizes(count):
    return [tenant_pod(f"t{n}", memory=f"{1000 + n}Mi", resources={GPU: 1}) for n in range(count)]


def parked_labels(count):
    affinity = near([term(HOST, expression("app", "In", "absent"))])
    return [tenant_pod(f"t{n}", labels={"index": str(n)}, affinity=affinity) for n in range(count)]


def parked_selectors(count):
    return [
        tenant_pod(f"t{n}", affinity=near([term(HOST, expression(f"key-{n}", "Exists"))]))
        for n in range(count)
    ]


def parked_on_every_pod(count):
    affinity = near([term(HOST), term(HOST, expression("absent", "Exists"))])
    return [tenant_pod(f"t{n}", labels={"index": str(n)}, affinity=affinity) for n in range(count)]


def status_updates_beside_parked_replicas(run):
    """Each change to a running replica is an event for those that its spread holds back."""

    def replica(number, **fields):
        labels = {"app": "spread", "index": str(number)}
        constraints = [spread("no-such-key")]
        return tenant_pod(
            f"t{number}", labels=labels, topologySpreadConstraints=constraints, **fields
        )

    def update():
        for _ in range(20):
            cluster.add(replica(0, node="node-0"), make_node("node-0", labels={"turn": "a"}))
            cluster.add(make_node("node-0", labels={"turn": "b"}))

    with Cluster(plain_nodes(NODES)) as cluster:
        cluster.add(replica(0, node="node-0"), *map(replica, range(1, 300)))
        few = run.cost(update)
        cluster.add(*map(replica, range(300, run.size(5_000))))
        return run.cost(update) / few


def preemption_beside_budgets(run):
    """Each node is full of the tenant's pods, and every budget covers them all."""
    node_count = run.size(100)
    victims = [
        tenant_pod(f"t{n}", cpu=4, labels={"app": "low"}, node=f"node-{n % node_count}")
        for n in range(8 * node_count)
    ]

    def budgets(count):
        return [budget(f"b{n}", expression("app", "NotIn", f"v{n}")) for n in range(count)]

    def preempt():
        pods = [make_pod(f"urgent-{n}", cpu=4, priority=9) for n in range(10)]
        cluster.place(*pods)
        cluster.delete(*pods)
        cluster.add(
            *(v for v in victims if not cluster.store.find("Pod", "tenant", v["metadata"]["name"]))
        )

    with Cluster(plain_nodes(node_count)) as cluster:
        cluster.add(*victims, *budgets(1))
        one = run.cost(preempt)
        cluster.add(*budgets(run.size(1_000)))
        return run.cost(preempt) / one


def tenants_repel_each_other(run, by_namespace=False):
    """Each tenant has three pods, which come in turn, and a node to itself."""

    def pod(tenant, number):
        name = f"tenant-{tenant}"
        others = [expression("tenant", "Exists"), expression("tenant", "NotIn", name)]
        avoided = term(HOST, *others)
        if by_namespace:
            avoided = term(HOST) | {"namespaceSelector": {"matchExpressions": others}}
        return make_pod(
            f"pod-{number}", namespace=name, labels={"tenant": name}, affinity=apart([avoided])
        )

    def cost(tenants):
        pods = [pod(tenant, number) for number in range(3) for tenant in range(tenants)]
        with Cluster(plain_nodes(3 * tenants)) as cluster:
            cluster.add(*(namespace(f"tenant-{n}", tenant=f"tenant-{n}") for n in range(tenants)))
            return run.meter(partial(cluster.place, *pods))

    return cost(run.size(1_000)) / cost(run.size(250))


def _beside(name, what, make, count, limit=1.5, **options):
    meaning = f"Ordinary pods' CPU beside {what.format(f'{count:,}')} / alone"
    return Case(name, meaning, limit, partial(beside, make, count, **options))


CASES = [
    _beside("topology-keys", "a pod with terms on {} topology keys", topology_keys, 1_000),
    _beside("preferred-terms", "10 pods with {} terms about them", preferred_terms, 1_000, 2),
    _beside("repelling-pods", "{} pods that each repel them", repelling_pods, 1_000, 2),
    _beside("unanchored-terms", "a pod with {} terms that list no value", unanchored_terms, 5_000),
    _beside("long-selector", "a selector of {} requirements", one_long_selector, 5_000, 2),
    _beside("counted-selectors", "{} selectors in use on them", counted_selectors, 1_000, 2),
    _beside("quota-resources", "a quota of {} resources", quota_resources, 10_000, batch=True),
    _beside("services", "{} Services", services, 5_000),
    _beside("wide-objects", "{} host ports, labels and images", ports_labels_and_images, 10_000),
    _beside("nominated", "{} nominated pods", nominated, 5_000, 2.5),
    _beside("parked-sizes", "{} parked pods of distinct sizes", parked_sizes, 2_000),
    _beside("parked-wide", "a parked pod of {} resources, in a crowd", parked_wide, 10_000),
    _beside("parked-labels", "{} parked pods with distinct labels", parked_labels, 2_000),
    _beside("parked-selectors", "{} parked pods with distinct selectors", parked_selectors, 2_000),
    _beside(
        "parked-watchers", "{} parked pods whose terms select them", parked_on_every_pod, 2_000
    ),
    Case(
        "parked-replicas",
        "CPU of pod and node updates beside 5,000 parked replicas that spread / beside 300",
        1.5,
        status_updates_beside_parked_replicas,
    ),
    Case(
        "budgets",
        "CPU of a preemption among pods that 1,000 budgets cover / that one does",
        2,
        preemption_beside_budgets,
    ),
    Case(
        "tenants",
        "CPU for 1,000 tenants that repel each other by pod labels / for 250",
        6,
        tenants_repel_each_other,
    ),
    Case(
        "tenant-namespaces",
        "The same, by namespace labels",
        8,
        partial(tenants_repel_each_other, by_namespace=True),
    ),
]
