"""Gangs and quotas."""

from pyscheduler.framework import ApiError
from pyscheduler.testing import make_node, make_pod

GPU = "example.com/gpu"
GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
BATCH_PLUGINS = {
    "multiPoint": {
        "enabled": [{"name": "Coscheduling"}, {"name": "CapacityScheduling"}],
        "disabled": [{"name": "PrioritySort"}, {"name": "DefaultPreemption"}],
    }
}
BATCH_CONFIG = {"profiles": [{"plugins": BATCH_PLUGINS}]}


def slots(*names, gpus=1):
    return [make_node(name, resources={GPU: gpus}) for name in names]


def gpu_pod(name, gpus=1, **fields):
    return make_pod(name, resources={GPU: gpus}, **fields)


def member(group, number, labels=None, **fields):
    return gpu_pod(f"{group}-{number}", labels={GROUP_LABEL: group, **(labels or {})}, **fields)


def _custom(kind, name, namespace, spec, api_version="scheduling.x-k8s.io/v1alpha1"):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def pod_group(name, size, namespace="default", **spec):
    return _custom("PodGroup", name, namespace, {"minMember": size, **spec})


def gang(name, size, namespace="default", **fields):
    members = [member(name, number, namespace=namespace, **fields) for number in range(size)]
    return [pod_group(name, size, namespace), *members]


def quota(namespace, at_least, at_most=None):
    spec = {"min": {GPU: str(at_least)}} | ({"max": {GPU: str(at_most)}} if at_most else {})
    return _custom("ElasticQuota", "quota", namespace, spec)


def _names(scheduler, wanted):
    return {pod["metadata"]["name"] for pod in scheduler._cluster.objects("Pod") if wanted(pod)}


def bound(scheduler, prefix=""):
    names = _names(scheduler, lambda pod: "nodeName" in pod["spec"])
    return {name for name in names if name.startswith(prefix)}


def evicted(scheduler):
    return _names(scheduler, lambda pod: "deletionTimestamp" in pod["metadata"])


def nominated(scheduler):
    return _names(scheduler, lambda pod: pod.get("status", {}).get("nominatedNodeName"))


def born(manifest, second):
    manifest["metadata"]["creationTimestamp"] = f"2025-01-01T00:{second // 60:02}:{second % 60:02}Z"
    return manifest


def finish_evictions(scheduler, wait=2):
    """The victims leave. Returns their names."""
    names = evicted(scheduler)
    for pod in list(scheduler._cluster.objects("Pod")):
        if "deletionTimestamp" in pod["metadata"]:
            scheduler._cluster.remove("Pod", pod["metadata"]["namespace"], pod["metadata"]["name"])
    scheduler.advance(wait)
    return names


def running_gang(name, nodes, minimum=None, namespace="default", **fields):
    members = [
        member(name, n, node=on, namespace=namespace, **fields) for n, on in enumerate(nodes)
    ]
    return [pod_group(name, minimum or len(members), namespace), *members]


def refuse(scheduler, method, is_refused, code=403):
    """As admission would, for the pods whose name `is_refused`. Returns the names that it sees."""
    real, seen = getattr(scheduler._cluster, method), []

    async def admit(*args, **options):
        name = args[2] if method == "delete" else args[0].name
        seen.append(name)
        if is_refused(name):
            raise ApiError(code, "denied by policy")
        await real(*args, **options)

    setattr(scheduler._cluster, method, admit)
    return seen
