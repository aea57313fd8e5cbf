"""A cluster's scheduling state as a Kubernetes List, without the places where secrets lie."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import yaml

from pyscheduler.config.syntax import resolve_scalar
from pyscheduler.framework import Pod, Resource
from pyscheduler.offline.world.kinds import has_succeeded
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operators import is_operated, kind_of, workload_behind
from pyscheduler.offline.world.pods import controller_of
from pyscheduler.plugins.coscheduling.groups import group_of
from pyscheduler.plugins.coscheduling.minimum import GANG_SIZE

_NEVER = {("", "Secret"), ("", "ConfigMap")}
_PRIVATE_IN_CONTAINER = (
    *("env", "envFrom", "command", "args"),
    *("lifecycle", "livenessProbe", "readinessProbe", "startupProbe"),
)
_PRIVATE_IN_STATUS = ("state", "lastState")  # with the last words of a container that ended
_PRIVATE = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers"), _PRIVATE_IN_CONTAINER),
    **dict.fromkeys(
        ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"),
        _PRIVATE_IN_STATUS,
    ),
}
# In the specs of operators' workloads. They end up in containers' env and arguments.
_PRIVATE_IN_OPERATED = {
    *("plugins", "rdzvConf", "rayStartParams", "gcsFaultToleranceOptions"),
    *("authOptions", "historyServerOptions"),
}
# kubectl, operators, kapp and Rancher each keep a copy of the whole manifest.
_COPIES = ("last-applied", "kapp.k14s.io/original", "objectset.rio.cattle.io/applied")


def may_be_saved(resource: Resource[Any]) -> bool:
    return (resource.group, resource.kind) not in _NEVER


def without_irrelevant(objects: Sequence[Manifest]) -> list[Manifest]:
    """A pod that has succeeded matters only to its gang."""
    live = {_job_of(each) for each in objects if each["kind"] == "Pod" and not has_succeeded(each)}

    def is_member(pod: Manifest) -> bool:
        job = _job_of(pod)
        # A Job's status has the number of its own, and they may be many.
        is_counted = job[0] != "Job" or GANG_SIZE in pod["metadata"].get("annotations", ())
        return bool((job[0] and is_counted and job in live) or group_of(Pod.from_dict(pod)))

    return [each for each in objects if not has_succeeded(each) or is_member(each)]


def _job_of(pod: Manifest) -> tuple[str, ...]:
    owner = controller_of(pod)
    kind, name = workload_behind(pod) or (kind_of(owner), owner.get("name", ""))
    return kind, pod["metadata"].get("namespace", ""), name


def scrub_operated(objects: Iterable[Manifest]) -> None:
    """The settings that operators have beside their pod templates."""
    for spec in (each["spec"] for each in objects if is_operated(each)):
        groups = spec.get("headGroupSpec", {}), *spec.get("workerGroupSpecs", ())
        for part in (spec, spec.get("elasticPolicy"), *groups):
            for key in _PRIVATE_IN_OPERATED if isinstance(part, dict) else ():
                part.pop(key, None)
        for key in _PRIVATE_IN_CONTAINER:
            spec.get("autoscalerOptions", {}).pop(key, None)


def scrub(value: Any) -> None:
    """At any depth, since custom resources hold pod templates too."""
    if isinstance(value, list):
        for item in value:
            scrub(item)
    elif isinstance(value, dict):
        for key, child in value.items():
            if key == "annotations" and isinstance(child, dict):
                for name in [name for name in child if any(mark in name for mark in _COPIES)]:
                    del child[name]
            elif key in _PRIVATE and isinstance(child, list):
                for item in child:
                    for field in _PRIVATE[key] if isinstance(item, dict) else ():
                        item.pop(field, None)
            scrub(child)


def as_json(objects: Iterable[Manifest]) -> Iterator[bytes]:
    """An object to a line, for grep and diff."""
    yield b'{"apiVersion":"v1","kind":"List","items":['
    for index, each in enumerate(objects):
        yield (b",\n" if index else b"\n") + msgspec.json.encode(each)
    yield b"\n]}\n"


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Quotes what Kubernetes would take for a number or a truth value: `y` and `1e3` too."""

    def represent_text(self, text: str) -> Any:
        style = None if isinstance(resolve_scalar(text), str) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(objects: Iterable[Manifest]) -> Iterator[bytes]:
    yield b"apiVersion: v1\nkind: List\nitems:\n"
    for each in objects:
        yield yaml.dump([each], Dumper=_Dumper, sort_keys=False, encoding="utf-8")
