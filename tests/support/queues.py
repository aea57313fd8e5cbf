"""Queues, and teams whose controllers replace what is evicted."""

from collections import Counter
from itertools import count

from pyscheduler.plugins import FairShare
from pyscheduler.testing import make_node
from tests.support.batch import GPU, evicted, gang, gpu_pod

QUEUE_LABEL = "pyscheduler.io/queue"
CHARGED_TO = "pyscheduler.io/charged-to"
NON_PREEMPTIBLE = {"pyscheduler.io/preemptible": "false"}
SHARING_PLUGINS = {
    "multiPoint": {
        "enabled": [{"name": "Coscheduling"}, {"name": "FairShare"}],
        "disabled": [{"name": "PrioritySort"}],
    }
}


def sharing_config(*other_profiles, **args):
    profile = {
        "schedulerName": "pyscheduler",
        "plugins": SHARING_PLUGINS,
        "pluginConfig": [{"name": "FairShare", "args": args}],
    }
    return {"profiles": [profile, *other_profiles]}


def queue(name, guaranteed=None, limit=None, **spec):
    """A number stands for that many GPUs."""
    for field, amounts in (("guaranteed", guaranteed), ("limit", limit)):
        if amounts is not None:
            spec[field] = amounts if isinstance(amounts, dict) else {GPU: str(amounts)}
    return {
        "apiVersion": "pyscheduler.io/v1alpha1",
        "kind": "Queue",
        "metadata": {"name": name},
        "spec": {"namespaces": ["*"], **spec},
    }


def gpu_nodes(number, gpus=8, prefix="node", **fields):
    fields = {"cpu": 64, "memory": "512Gi", "resources": {GPU: gpus}} | fields
    return [make_node(f"{prefix}-{index}", **fields) for index in range(number)]


def in_queue(name, manifest):
    manifest["metadata"].setdefault("labels", {})[QUEUE_LABEL] = name
    return manifest


def gang_in(team, name, size, **fields):
    group, *members = gang(name, size, **fields)
    return [in_queue(team, group), *members]


def team_pods(name, number, gpus=1, first=0, **fields):
    numbers = range(first, first + number)
    return [in_queue(name, gpu_pod(f"{name}-{index}", gpus, **fields)) for index in numbers]


def reports(scheduler):
    return {each.name: each for each in scheduler.plugin(FairShare, "pyscheduler").report()}


def use(scheduler, resource=GPU):
    """By the queue that they are charged to, what the bound pods that stay request."""
    total = Counter()
    for pod in scheduler._cluster.objects("Pod"):
        if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]:
            requests = pod["spec"]["containers"][0]["resources"]["requests"]
            name = pod["metadata"].get("annotations", {}).get(CHARGED_TO)
            total[name] += int(requests.get(resource, 0))
    return dict(+total)


_replacements = count()


def replace_victims(scheduler):
    """They leave, and each comes back as a new pod. Returns how many there were."""
    names, cluster = evicted(scheduler), scheduler._cluster
    for pod in [each for each in cluster.objects("Pod") if each["metadata"]["name"] in names]:
        metadata = pod["metadata"]
        cluster.remove("Pod", metadata["namespace"], metadata["name"])
        spec = {field: value for field, value in pod["spec"].items() if field != "nodeName"}
        name = f"{metadata['name'].partition('.')[0]}.{next(_replacements)}"
        kept = {key: metadata[key] for key in ("namespace", "labels", "annotations")} | {
            "name": name
        }
        cluster.put({"apiVersion": "v1", "kind": "Pod", "metadata": kept, "spec": spec})
    return len(names)


def settle(scheduler, quiet=15, most=400):
    """Until no one has been evicted for `quiet` seconds. Returns how many were in all."""
    total, waited, calm = 0, 0, 0
    while waited < most:
        victims = replace_victims(scheduler)
        step = 1 if victims else min(calm + 1, 30)
        scheduler.advance(step)
        total, waited, calm = total + victims, waited + step, 0 if victims else calm + step
        if calm >= quiet and not evicted(scheduler):
            return total
    raise AssertionError(f"evictions go on: {total} in {most} seconds")
