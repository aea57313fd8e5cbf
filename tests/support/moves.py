"""Replicas that are scattered over GPU nodes, and a controller that replaces them."""

from itertools import count

from tests.support.batch import evicted, finish_evictions, gpu_pod
from tests.support.queues import gpu_nodes

MOVED_FROM = "pyscheduler.io/moved-from"
MOVES = "scheduler_defragmentation_moves_total"
_serial = count()


def moving_config(*plugins, others=(), args=None, **own_args):
    """Coscheduling, Defragmentation and those plugins. `args` are those of others, by name."""
    enabled = [{"name": name} for name in ("Coscheduling", "Defragmentation", *plugins)]
    all_args = {"Defragmentation": own_args, **(args or {})}
    profile = {
        "schedulerName": "pyscheduler",
        "plugins": {"multiPoint": {"enabled": enabled, "disabled": [{"name": "PrioritySort"}]}},
        "pluginConfig": [{"name": name, "args": each} for name, each in all_args.items()],
    }
    return {"profiles": [profile, *others]}


def owned(pod, kind="ReplicaSet", owner="web"):
    version = "batch/v1" if kind == "Job" else "apps/v1"
    reference = {"apiVersion": version, "kind": kind, "name": owner, "uid": f"uid-of-{owner}"}
    pod["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return pod


def replica(name, node, gpus=1, kind="ReplicaSet", owner="web", **fields):
    return owned(gpu_pod(name, gpus, node=node, **fields), kind, owner)


def scattered(nodes, **fields):
    """One replica on each of the first nodes."""
    return [replica(f"web-{n}", f"node-{n}", **fields) for n in range(nodes)]


def replacement_of(pod):
    metadata = pod["metadata"]
    kept = {key: metadata[key] for key in ("namespace", "labels", "annotations", "ownerReferences")}
    kept["annotations"] = {k: v for k, v in kept["annotations"].items() if k != MOVED_FROM}
    name = f"{metadata['name'].partition('.')[0]}.{next(_serial)}"
    spec = {field: value for field, value in pod["spec"].items() if field != "nodeName"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": kept | {"name": name}, "spec": spec}


def replace_evicted(scheduler):
    """As a ReplicaSet does, while they are still terminating. Returns the new names by the old."""
    new = {name: replacement_of(scheduler.get("Pod", name)) for name in sorted(evicted(scheduler))}
    scheduler.add(*new.values())
    return {old: pod["metadata"]["name"] for old, pod in new.items()}


def destination_in(note):
    """Of a `Moved` event."""
    return note.partition(" to ")[2].partition(",")[0]


def planned(scheduler):
    """By the name of each pod that is being moved, where its event says that it goes."""
    notes = {name: dict(scheduler.events(name)).get("Moved") for name in evicted(scheduler)}
    return {name: destination_in(note) for name, note in notes.items() if note}


def held(scheduler):
    """The nodes where room is kept for anyone."""
    return set(scheduler._offline.scheduler.cache.nominated)


def whole(name="job", **fields):
    return gpu_pod(name, 8, **fields)


def one_way_out(pod):
    """Two nodes, where a whole one is free only if that pod leaves node-0."""
    return [*gpu_nodes(2), pod, gpu_pod("bare", node="node-1")]


def apart_by(key):
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": key}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return {"labels": {"app": "web"}, "affinity": affinity}


def carry_out(scheduler):
    """Returns the plan, having checked that each replacement has followed it."""
    plan = planned(scheduler)
    new = replace_evicted(scheduler)
    finish_evictions(scheduler, wait=12)
    assert {old: scheduler.node_of(name) for old, name in new.items()} == plan
    return plan
