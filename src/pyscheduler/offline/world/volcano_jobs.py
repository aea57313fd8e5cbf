"""What Volcano's webhook adds to a Job, and the objects that its controller makes beside pods."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from pyscheduler.model.podspec import PodSpec, PodStatus
from pyscheduler.model.requests import pod_requests
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster
from pyscheduler.offline.world.pods import from_template, key_of, owned_by


def defaulted_spec(job: Manifest) -> Manifest:
    spec: Manifest = job["spec"]
    tasks = [
        {"replicas": 0, "minAvailable": task.get("replicas", 0)}
        | task
        | {"name": task.get("name") or f"default{index}"}
        for index, task in enumerate(spec["tasks"])
    ]
    volumes = [
        each | {"volumeClaimName": each.get("volumeClaimName") or f"{key_of(job)[1]}-pvc-{index}"}
        for index, each in enumerate(spec.get("volumes", ()))
    ]
    return spec | {
        "tasks": tasks,
        "volumes": volumes,
        "queue": spec.get("queue") or "default",
        "schedulerName": spec.get("schedulerName") or "volcano",
        "minAvailable": spec.get("minAvailable") or sum(task["minAvailable"] for task in tasks),
    }


def group_name(job: Manifest) -> str:
    return f"{job['metadata']['name']}-{job['metadata'].get('uid')}"


def companions(job: Manifest, cluster: MemoryCluster) -> Iterator[Manifest]:
    """Its PodGroup, and the claims that it describes itself."""

    def priority(task: Manifest) -> int:
        name = task["template"]["spec"].get("priorityClassName", "")
        return int((cluster.find("PriorityClass", "", name) or {}).get("value", 0))

    def owned(api_version: str, kind: str, name: str, template: Manifest) -> Manifest:
        namespace, owners = key_of(job)[0], owned_by(job)
        return from_template(api_version, kind, template, namespace, name, ownerReferences=owners)

    spec = defaulted_spec(job)
    tasks = sorted(spec["tasks"], key=priority, reverse=True)
    group = {
        "minMember": spec["minAvailable"],
        "minTaskMember": {task["name"]: task["minAvailable"] for task in tasks},
        "minResources": _min_resources(tasks, spec["minAvailable"]),
    } | {key: spec[key] for key in ("queue", "priorityClassName", "networkTopology") if key in spec}
    yield owned("scheduling.volcano.sh/v1beta1", "PodGroup", group_name(job), job | {"spec": group})
    for volume in spec["volumes"]:
        if claim := volume.get("volumeClaim"):
            yield owned("v1", "PersistentVolumeClaim", volume["volumeClaimName"], {"spec": claim})


def _min_resources(tasks: list[Manifest], members: int) -> dict[str, str]:
    """Of that many pods: each task's own minimum if all of those are covered, then any others."""
    shares = [(task, task["replicas"]) for task in tasks]
    if members >= sum(task["minAvailable"] for task in tasks):
        shares = [(task, task["minAvailable"]) for task in tasks]
        shares += [(task, max(task["replicas"] - task["minAvailable"], 0)) for task in tasks]
    total = Counter[str]()
    for task, share in shares:
        taken = min(share, members - total["pods"])
        requests = pod_requests(msgspec.convert(task["template"]["spec"], PodSpec), PodStatus())
        total.update({name: taken * amount for name, amount in {**requests, "pods": 1}.items()})
    return {name: f"{amount}{'m' * (name == 'cpu')}" for name, amount in total.items() if amount}
