"""Volcano's objects, as its controllers make them."""

from tests.support.batch import BATCH_PLUGINS, gpu_pod
from tests.support.crds import ANYTHING, crd

API_GROUP = "scheduling.volcano.sh"
API_VERSION = f"{API_GROUP}/v1beta1"
ARGS = [{"name": "Coscheduling", "args": {"writeVolcanoPhases": True}}]
SORT_ONLY = {"queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]}}
CONFIG = {
    "profiles": [
        {"schedulerName": "plain", "plugins": SORT_ONLY, "pluginConfig": ARGS},
        {"schedulerName": "pyscheduler", "plugins": BATCH_PLUGINS, "pluginConfig": ARGS},
    ]
}


def volcano_group(name, size, namespace="default", queue="default"):
    return {
        "apiVersion": API_VERSION,
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"minMember": size, "minTaskMember": {"worker": size}, "queue": queue},
    }


def volcano_queue(name, state):
    metadata, status = {"name": name}, {"state": state}
    return {"apiVersion": API_VERSION, "kind": "Queue", "metadata": metadata, "status": status}


def worker(group, number, **fields):
    annotations = {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": "worker"}
    return gpu_pod(f"{group}-{number}", annotations=annotations, **fields)


def workers(group, count, **fields):
    return [worker(group, number, **fields) for number in range(count)]


def _crd(kind, scope, status, subresources):
    schema = _object({"spec": ANYTHING, "status": _object(status)})
    return crd(API_VERSION, kind, f"{kind.lower()}s", scope, schema, subresources=subresources)


def _object(properties):
    return {"type": "object", "properties": properties}


_TEXT, _COUNT = {"type": "string"}, {"type": "integer", "format": "int32", "minimum": 0}
_CONDITION = dict.fromkeys(("type", "status", "reason", "message", "transitionID"), _TEXT)
_GROUP_STATUS = {
    "phase": _TEXT | {"enum": ["Pending", "Inqueue", "Running", "Unknown", "Completed"]},
    **dict.fromkeys(("running", "succeeded", "failed"), _COUNT),
    "conditions": {
        "type": "array",
        "items": _object(_CONDITION | {"lastTransitionTime": _TEXT | {"format": "date-time"}}),
    },
}
CRDS = [
    _crd("PodGroup", "Namespaced", _GROUP_STATUS, subresources={}),
    _crd("Queue", "Cluster", {"state": _TEXT}, subresources={"status": {}}),
]
