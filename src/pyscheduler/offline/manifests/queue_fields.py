"""Mistakes in a Queue. Unchecked, a misspelt field would be a quota that is ignored."""

import re
from collections.abc import Iterator

import msgspec

from pyscheduler.config.errors import did_you_mean, quote
from pyscheduler.config.syntax import Steps
from pyscheduler.model.quantity import nano_units
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.templates import Condition
from pyscheduler.plugins.fair_share.objects import ALL_NAMESPACES, QUEUES, OwnQueue

SPEC_FIELDS = (
    *("parent", "namespaces", "guaranteed", "limit"),
    *("weight", "nodeSelector", "minRuntime", "dequeue"),
)
_TOP_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_WORD = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_QUEUE_NAME = re.compile(rf"(?=.{{1,63}}\Z){_WORD}(\.{_WORD})*")
_NAMESPACE = re.compile(rf"(?=.{{1,63}}\Z){_WORD}")
_LABEL_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{_LABEL_WORD}")
_LABEL_VALUE = re.compile(rf"({_LABEL_WORD})?")
_NUMBER = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)"
_QUANTITY = re.compile(
    rf"(?=.{{1,64}}\Z)\+?{_NUMBER}([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{{1,2}})?"
)
_DURATION = re.compile(rf"(?=.{{1,64}}\Z)(0|({_NUMBER}(ns|us|ms|s|m|h))+)")
_MAX_ENTRIES = 64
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
    yield from _namespaces(spec.get("namespaces", []))
    yield from _amounts(spec)
    yield from _node_selector(spec.get("nodeSelector", {}))
    for field in ("guaranteed", "limit", "nodeSelector"):
        if len(spec.get(field, ())) > _MAX_ENTRIES:
            yield ("spec", field), f"may have at most {_MAX_ENTRIES} entries"
    if defect := OwnQueue.from_json(msgspec.json.encode(queue)).read().defect:
        yield ("spec",), defect.removeprefix("its spec is invalid: ")
    if spec.get("minRuntime", "").startswith("-"):
        yield ("spec", "minRuntime"), "must not be negative"
    if not _DURATION.fullmatch(spec.get("minRuntime", "0")):
        yield ("spec", "minRuntime"), "must be a duration such as 90s, 10m or 1h30m"
    try:
        msgspec.convert(queue.get("status", {}).get("conditions", []), list[Condition])
    except msgspec.ValidationError:
        yield ("status", "conditions"), "must be a list, each with a type and a status"


def unitless_durations(queue: Manifest) -> Iterator[Problem]:
    """For a Queue of any kind, before it is decoded, which would only advise quotes."""
    spec = queue.get("spec")
    for field in ("minRuntime", "reclaimMinRuntime") if isinstance(spec, dict) else ():
        if type(number := queue["spec"].get(field)) in (int, float):
            yield ("spec", field), f"needs a unit, such as {number}s or {number}m"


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
    names = {("metadata", "name"): name, ("spec", "parent"): spec.get("parent", name)}
    for steps, each in names.items():
        if not _QUEUE_NAME.fullmatch(each):
            yield steps, f"{_not_a_name(each)}, with single dots between its words"
    if spec.get("parent") == name:
        yield ("spec", "parent"), "a queue cannot be its own parent"


def _namespaces(namespaces: list[str] | str) -> Iterator[Problem]:
    if isinstance(namespaces, str):
        yield ("spec", "namespaces"), 'must be a list, such as [team-a, team-b] or ["*"]'
    seen = set()
    for index, each in enumerate(namespaces):
        if each != ALL_NAMESPACES and not _NAMESPACE.fullmatch(each):
            yield ("spec", "namespaces", index), _not_a_name(each)
        if each in seen:
            yield ("spec", "namespaces", index), f"{quote(each)} is listed twice"
        seen.add(each)


def _not_a_name(text: str) -> str:
    return f"{quote(text)} is not a name of up to 63 small letters, digits and dashes"


def _node_selector(labels: dict[str, str]) -> Iterator[Problem]:
    for key, value in labels.items():
        steps = "spec", "nodeSelector", key
        if not _LABEL_KEY.fullmatch(key):
            yield steps, f"{quote(key)} is not a label's name, such as example.com/pool"
        if not _LABEL_VALUE.fullmatch(value):
            yield steps, f"{quote(value)} is not a label's value, such as h100"


def _amounts(spec: Manifest) -> Iterator[Problem]:
    guaranteed, limit = spec.get("guaranteed", {}), spec.get("limit", {})
    for field, amounts in (("guaranteed", guaranteed), ("limit", limit)):
        for name, amount in amounts.items():
            steps = "spec", field, name
            if not _RESOURCE.fullmatch(name):
                yield steps, f"{quote(name)} is not a resource's name, such as nvidia.com/gpu"
            if fault := _fault_of(amount):
                yield steps, fault
    for name in (each for each in guaranteed if each in limit):
        if nano_units(str(guaranteed[name])) > nano_units(str(limit[name])):
            yield ("spec", "guaranteed", name), f"is more than the limit of {limit[name]}"


def _fault_of(amount: object) -> str:
    not_a_quantity = f"{quote(str(amount))} is not a quantity such as 500m, 2 or 1.5Gi"
    try:
        nanos = nano_units(str(amount))
    except ValueError:
        return not_a_quantity
    if nanos < 0:
        return "must not be negative"
    # The CRD takes a string, or a whole number of 64 bits.
    if not isinstance(amount, int | float):
        return "" if _QUANTITY.fullmatch(str(amount)) else not_a_quantity
    if amount >= 2**63:
        return "is too large"
    if amount % 1:
        millis, rest = divmod(nanos, 10**6)
        return f"a fraction must be a string; write {quote(str(amount)) if rest else f'{millis}m'}"
    return ""
