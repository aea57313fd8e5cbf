"""Short ways to write the cases' objects."""

from pyscheduler.testing import make_pod

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
GPU = "example.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def ordinary_pods(count, prefix="ordinary", **fields):
    return [
        make_pod(f"{prefix}-{n}", cpu="100m", labels={"app": "web", "index": str(n)}, **fields)
        for n in range(count)
    ]


def running_pods(count, node_count):
    return [
        make_pod(f"running-{n}", cpu="100m", labels={"app": "web"}, node=f"node-{n % node_count}")
        for n in range(count)
    ]


def tenant_pod(name="tenant", **fields):
    return make_pod(name, namespace="tenant", **fields)


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def term(key, *expressions):
    """About the pods of every namespace."""
    selector = {"matchExpressions": list(expressions)}
    return {"topologyKey": key, "labelSelector": selector, "namespaceSelector": {}}


def near(terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def prefer(terms):
    return {"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": t} for t in terms]}}


def spread(key, when="DoNotSchedule"):
    selector = {"matchLabels": {"app": "spread"}}
    return {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": when, "labelSelector": selector}


def resource_names(count, amount=1):
    return {f"example.com/r{n}": str(amount) for n in range(count)}


def api_object(api_version, kind, name, namespace, **fields):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def quota(namespace, at_least):
    return api_object(
        "scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "quota", namespace, spec={"min": at_least}
    )


def budget(name, *expressions, allowed=1):
    spec = {"selector": {"matchExpressions": list(expressions)}}
    status = {"disruptionsAllowed": allowed}
    return api_object("policy/v1", "PodDisruptionBudget", name, "tenant", spec=spec, status=status)
