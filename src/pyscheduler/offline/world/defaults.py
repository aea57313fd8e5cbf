"""What the API server does to a new pod or node before a scheduler sees it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from pyscheduler.config.errors import quote
from pyscheduler.model.podspec import PodSpec, PodStatus
from pyscheduler.model.quantity import nano_units
from pyscheduler.model.requests import pod_requests
from pyscheduler.offline.world.memory_cluster import Manifest

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_SYSTEM_CLASSES = {
    "system-cluster-critical": {"value": 2_000_000_000},
    "system-node-critical": {"value": 2_000_001_000},
}


class Refused(Exception):
    """The API server would not create the pod."""


class PodDefaults:
    """Give it the cluster's objects. It keeps those of `kinds.ADMISSION`."""

    def __init__(self, objects: Iterable[Manifest]) -> None:
        self._priorities: dict[str, Manifest] = dict(_SYSTEM_CLASSES)
        self._runtimes: dict[str, Manifest] = {}
        self._limits = defaultdict[str, list[Manifest]](list)
        for each in objects:
            match each["apiVersion"], each["kind"]:
                case "scheduling.k8s.io/v1", "PriorityClass":
                    self._priorities[each["metadata"]["name"]] = each
                case "node.k8s.io/v1", "RuntimeClass":
                    self._runtimes[each["metadata"]["name"]] = each
                case "v1", "LimitRange":
                    limits = each.get("spec", {}).get("limits") or ()
                    self._limits[each["metadata"]["namespace"]] += (
                        limit for limit in limits if limit["type"] == "Container"
                    )
        self._default_priority = min(
            (name for name, each in self._priorities.items() if each.get("globalDefault")),
            key=lambda name: self._priorities[name].get("value", 0),
            default="",
        )

    def apply(self, pod: Manifest) -> Manifest:
        """A copy of a pod that is yet to be created, as it would be stored. Raises `Refused`."""
        pod = msgspec.json.decode(msgspec.json.encode(pod), type=Manifest)
        spec, metadata = pod["spec"], pod["metadata"]
        if not spec.get("containers"):
            raise Refused("spec.containers is required")
        spec["schedulerName"] = spec.get("schedulerName") or "default-scheduler"
        containers = [*spec["containers"], *spec.get("initContainers", ())]
        for container in containers:
            resources = container.setdefault("resources", {})
            _fill(resources, "requests", resources.get("limits", {}))
            for port in container.get("ports", ()) if spec.get("hostNetwork") else ():
                port["hostPort"] = port.get("hostPort") or port.get("containerPort", 0)
        _default_pod_level_requests(spec)
        for container in containers:
            self._limit(container["resources"], metadata.get("namespace", "default"))
        self._set_priority(spec)
        self._set_runtime(spec)
        _tolerate_brief_outages(spec)
        _merge_label_keys(spec, metadata.get("labels", {}))
        return pod

    def with_priority(self, manifest: Manifest) -> Manifest:
        """A PodGroup that names a class gets its value, as a pod does."""
        match manifest:
            case {"kind": "PodGroup", "apiVersion": str(version), "spec": dict(spec)}:
                named = self._priorities.get(str(spec.get("priorityClassName")))
                if named and version.startswith("scheduling.k8s.io/"):
                    return manifest | {"spec": {"priority": named.get("value", 0)} | spec}
        return manifest

    def _limit(self, resources: Manifest, namespace: str) -> None:
        ranges = self._limits.get(namespace, ())
        for each in ranges:
            limits = each.get("max", {}) | each.get("default", {})
            requests = each.get("min", {}) | limits | each.get("defaultRequest", {})
            _fill(resources, "limits", limits)
            _fill(resources, "requests", requests)
        requests, limits = resources.get("requests", {}), resources.get("limits", {})
        for name, request in requests.items():
            if name in limits and nano_units(request) > nano_units(limits[name]):
                raise Refused(f"the {name} request, {request}, is above its limit, {limits[name]}")
        for each in ranges:
            for name, amount in (*requests.items(), *limits.items()):
                least, most = (each.get(end, {}).get(name, amount) for end in ("min", "max"))
                if not nano_units(least) <= nano_units(amount) <= nano_units(most):
                    raise Refused(f"{amount} of {name} is outside the namespace's LimitRange")

    def _set_priority(self, spec: Manifest) -> None:
        if "priority" in spec:  # as in a dump of pods that lacks their classes
            return
        name = spec.get("priorityClassName") or self._default_priority
        if name and name not in self._priorities:
            raise Refused(f"there is no PriorityClass {quote(name)}")
        chosen = self._priorities.get(name, {})
        if name:
            spec["priorityClassName"] = name
        spec["priority"] = chosen.get("value", 0)
        spec.setdefault("preemptionPolicy", chosen.get("preemptionPolicy", "PreemptLowerPriority"))

    def _set_runtime(self, spec: Manifest) -> None:
        name = str(spec.get("runtimeClassName", ""))
        if not name or ("overhead" in spec and name not in self._runtimes):
            return
        if name not in self._runtimes:
            raise Refused(f"there is no RuntimeClass {quote(name)}")
        runtime = self._runtimes[name]
        _fill(spec, "overhead", runtime.get("overhead", {}).get("podFixed", {}))
        scheduling = runtime.get("scheduling", {})
        wanted = scheduling.get("nodeSelector", {})
        _fill(spec, "nodeSelector", wanted)
        if not wanted.items() <= spec.get("nodeSelector", {}).items():
            raise Refused(f"its nodeSelector conflicts with that of RuntimeClass {quote(name)}")
        own = spec.setdefault("tolerations", [])
        own += [each for each in scheduling.get("tolerations", ()) if each not in own]


def node_with_defaults(node: Manifest) -> Manifest:
    status = node.get("status", {})
    if "allocatable" in status or "capacity" not in status:
        return node
    return node | {"status": status | {"allocatable": status["capacity"]}}


def _fill(owner: Manifest, field: str, defaults: Manifest) -> None:
    if defaults:
        owner[field] = defaults | owner.get(field, {})


def _default_pod_level_requests(spec: Manifest) -> None:
    resources = spec.get("resources", {})
    if not resources.get("limits"):
        return
    containers = {key: spec[key] for key in ("containers", "initContainers") if key in spec}
    total = pod_requests(msgspec.convert(containers, PodSpec), PodStatus())
    units = {"cpu": "m", "memory": ""}
    summed = {name: f"{total[name]}{unit}" for name, unit in units.items() if name in total}
    _fill(resources, "requests", resources["limits"] | summed)


def _tolerate_brief_outages(spec: Manifest) -> None:
    tolerations = spec.setdefault("tolerations", [])
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
        if not any(
            each.get("key", "") in ("", key) and each.get("effect", "") in ("", "NoExecute")
            for each in tolerations
        ):
            tolerations.append(
                {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            )


def _merge_label_keys(spec: Manifest, labels: dict[str, str]) -> None:
    for term in _selecting_terms(spec):
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
            for key in term.get(field, ()):
                if key in labels and "labelSelector" in term:
                    expressions = term["labelSelector"].setdefault("matchExpressions", [])
                    expression = {"key": key, "operator": operator, "values": [labels[key]]}
                    if expression not in expressions:
                        expressions.append(expression)


def _selecting_terms(spec: Manifest) -> Iterator[Manifest]:
    yield from spec.get("topologySpreadConstraints", ())
    for kind in ("podAffinity", "podAntiAffinity"):
        terms = spec.get("affinity", {}).get(kind, {})
        yield from terms.get(REQUIRED, ())
        yield from (each["podAffinityTerm"] for each in terms.get(_PREFERRED, ()))
