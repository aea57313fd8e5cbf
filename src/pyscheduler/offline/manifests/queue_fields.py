"""Mistakes in a Queue. Unchecked, a misspelt field would be a quota that is ignored."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from pyscheduler.config.errors import did_you_mean, quote
from pyscheduler.config.syntax import Steps
from pyscheduler.model.quantity import nano_units
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.templates import Condition
from pyscheduler.plugins.dynamic_resources.extended import CLASS_PREFIX
from pyscheduler.plugins.fair_share.objects import ALL_NAMESPACES, QUEUES, OwnQueue

SPEC_FIELDS = (
    *("parent", "namespaces", "guaranteed", "limit"),
    *("weight", "nodeSelector", "minRuntime", "dequeue"),
)
_TOP_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_NAME = re.compile(r"(?=.{1,63}\Z)[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_RESOURCE = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_./]*")

Problem = tuple[Steps, str]


def is_own_queue(manifest: Manifest) -> bool:
    return kinds.type_of(manifest) == (QUEUES.api_version, QUEUES.kind)


def problems(queue: Manifest) -> Iterator[Problem]:
    """What the CRD would refuse. Take only the first, since each check relies on those before."""
    spec = queue.get("spec", {})
    yield from _unknown_fields(queue, (), _TOP_FIELDS, bool(kinds.uid_of(queue)))
    yield from _unknown_fields(spec, ("spec",), SPEC_FIELDS, bool(kinds.uid_of(queue)))
    yield from _names(queue["metadata"]["name"], spec)
    yield from _amounts(spec)
    if defect := OwnQueue.from_json(msgspec.json.encode(queue)).read().defect:
        yield ("spec",), defect.removeprefix("its spec is invalid: ")
    if spec.get("minRuntime", "").startswith("-"):
        yield ("spec", "minRuntime"), "must not be negative"
    try:
        msgspec.convert(queue.get("status", {}).get("conditions", []), list[Condition])
    except msgspec.ValidationError:
        yield ("status", "conditions"), "must be a list, each with a type and a status"


def unoffered_notes(objects: Sequence[Manifest]) -> list[str]:
    """A cluster accepts `gpu` for `nvidia.com/gpu`, and then the amount has no effect."""
    offered: set[str] = set()
    for each in objects:
        if each["kind"] == "Node":
            offered.update(each.get("status", {}).get("allocatable", ()))
        elif each["kind"] == "DeviceClass":
            offered.add(each.get("spec", {}).get("extendedResourceName", ""))
    unoffered = [
        f"{kinds.name_of(each)} ({name})"
        for each in filter(is_own_queue, objects)
        for spec in [each.get("spec", {})]
        for name in spec.get("guaranteed", {}) | spec.get("limit", {})
        if offered and name not in offered and not name.startswith(CLASS_PREFIX)
    ]
    return note("These Queues name a resource that no node offers", unoffered)


def _unknown_fields(
    fields: Manifest, steps: Steps, known: tuple[str, ...], is_stored: bool
) -> Iterator[Problem]:
    """A cluster's CRD may be newer than we are, but people also edit what they saved from it."""
    for key in (each for each in fields if each not in known):
        if hint := did_you_mean(key, known):
            yield (*steps, key), f"unknown field{hint}"
        elif key in SPEC_FIELDS:
            yield (*steps, key), "belongs under spec"
        elif not is_stored:
            yield (*steps, key), f"unknown field; the fields are {', '.join(known)}"


def _names(name: str, spec: Manifest) -> Iterator[Problem]:
    namespaces = spec.get("namespaces", [])
    if isinstance(namespaces, str):
        yield ("spec", "namespaces"), 'must be a list, such as [team-a, team-b] or ["*"]'
    names: dict[Steps, str] = {("metadata", "name"): name}
    if parent := spec.get("parent"):
        names["spec", "parent"] = parent
    for index, each in enumerate(namespaces):
        if each != ALL_NAMESPACES:
            names["spec", "namespaces", index] = each
    for steps, each in names.items():
        if not _NAME.fullmatch(each):
            yield steps, f"{quote(each)} is not a name of up to 63 small letters, digits and dashes"


def _amounts(spec: Manifest) -> Iterator[Problem]:
    guaranteed, limit = spec.get("guaranteed", {}), spec.get("limit", {})
    for field, amounts in (("guaranteed", guaranteed), ("limit", limit)):
        for name, amount in amounts.items():
            steps = "spec", field, name
            if not _RESOURCE.fullmatch(name):
                yield steps, f"{quote(name)} is not a resource's name, such as nvidia.com/gpu"
            try:
                if nano_units(str(amount)) < 0:
                    yield steps, "must not be negative"
            except ValueError:
                yield steps, f"{quote(str(amount))} is not a quantity such as 500m, 2 or 1.5Gi"
    for name in (each for each in guaranteed if each in limit):
        if nano_units(str(guaranteed[name])) > nano_units(str(limit[name])):
            yield ("spec", "guaranteed", name), f"is more than the limit of {limit[name]}"
