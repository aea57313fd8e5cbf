"""Turns a finished pod into a template, with nothing that ties it to its past."""

from collections.abc import Collection, Mapping

import msgspec

from pyscheduler.framework import Pod
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.plugins.coscheduling.minimum import GANG_SIZE
from pyscheduler.plugins.coscheduling.topology import REQUIRED
from pyscheduler.plugins.fair_share.objects import CHARGED_AS, CHARGED_TO, QUEUE_LABEL
from pyscheduler.plugins.fair_share.run_times import EXPECTED_RUNTIME

# Only what scheduling reads is kept, since the rest may hold secrets. A RuntimeClass has already
# added its overhead, selector and tolerations.
_SPEC_FIELDS = (
    *("schedulerName", "priority", "priorityClassName", "preemptionPolicy", "resources"),
    *("overhead", "hostNetwork", "hostUsers", "nodeSelector", "affinity", "tolerations"),
    *("topologySpreadConstraints", "terminationGracePeriodSeconds"),
)
_CONTAINER_FIELDS = ("name", "image", "ports", "restartPolicy")
_DROPPED_KEYS = frozenset(
    [
        *(GANG_SIZE, REQUIRED, EXPECTED_RUNTIME, CHARGED_TO, CHARGED_AS, QUEUE_LABEL),
        *("kai.scheduler/queue", "runai/queue"),
        *("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name", "volcano.sh/task-spec"),
        *("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"),
        *("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"),
        "kubectl.kubernetes.io/last-applied-configuration",  # which repeats `env`
        "batch.kubernetes.io/job-completion-index",
    ]
)
_OF_THE_NETWORK = ("cni.projectcalico.org/", "k8s.v1.cni.cncf.io/network-status", "k8s.ovn.org/")


class Templates:
    """Equal ones are one object."""

    def __init__(self) -> None:
        self._by_json: dict[bytes, Manifest] = {}

    def of(self, pod: Pod, spec: Manifest) -> Manifest:
        kept = _only(spec, _SPEC_FIELDS)
        for key in ("containers", "initContainers"):
            if key in spec:
                kept[key] = [_container(each) for each in spec[key]]
        metadata = {
            "namespace": pod.namespace,
            "labels": _lasting(pod.labels),
            "annotations": _lasting(pod.annotations),
        }
        template = {"metadata": metadata, "spec": kept}
        return self._by_json.setdefault(msgspec.json.encode(template, order="sorted"), template)


def _container(container: Manifest) -> Manifest:
    resources = _only(container.get("resources", {}), ("requests", "limits"))
    return _only(container, _CONTAINER_FIELDS) | {"resources": resources}


def _only(fields: Manifest, keys: Collection[str]) -> Manifest:
    return {key: fields[key] for key in keys if key in fields}


def _lasting(entries: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in entries.items()
        if key not in _DROPPED_KEYS and not key.startswith(_OF_THE_NETWORK)
    }
