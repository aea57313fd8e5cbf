"""Finds the field of a manifest that the API server would refuse, or that we would misread."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

import msgspec

from pyscheduler.config.errors import did_you_mean, quote
from pyscheduler.config.syntax import Steps
from pyscheduler.framework import Resource
from pyscheduler.model.quantity import nano_units
from pyscheduler.offline.manifests import pod_fields, queue_fields
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operator_kinds import OPERATED
from pyscheduler.offline.world.operators import is_operated, kind_of
from pyscheduler.offline.world.queues import is_queue
from pyscheduler.offline.world.templates import pod_templates

_Decode = Callable[[bytes], object]
_STEP = re.compile(r"\[(\d+)\]|\.([^.\[]+)|(\[\.\.\.\])")
_MAX_SUSPECTS = 8
_TYPE_WORDS = {
    "object": "a mapping",
    "array": "a list",
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "null": "nothing",
    "datetime": "a time",
}
_QUANTITY_MAPS = frozenset(
    [
        *("requests", "limits", "allocatable", "capacity", "overhead", "podFixed"),
        *("default", "defaultRequest", "max", "min", "allocatedResources"),
    ]
)
_KINDS_WITH_QUANTITIES = frozenset(
    [
        *("Pod", "Node", "LimitRange", "RuntimeClass", "PersistentVolume", "PersistentVolumeClaim"),
        *(each.kind for each in kinds.WORKLOADS if each not in OPERATED),
    ]
)
# Their keys are the user's own, or nothing in them bears on scheduling.
_OPAQUE = frozenset(
    [
        *("labels", "annotations", "matchLabels", "nodeSelector", "selector", "volumeAttributes"),
        *("env", "conditions", "images", "managedFields", "volumeMounts", "options", "nodeInfo"),
        *("ownerReferences", "projected", "claims", "allocatedResourcesStatus"),
        *("successPolicy", "metrics", "rayStartParams", "plugins", "taskStatusCount"),
    ]
)
_CHOICES = {
    "effect": ("", "NoSchedule", "PreferNoSchedule", "NoExecute"),
    "whenUnsatisfiable": ("DoNotSchedule", "ScheduleAnyway"),
    "operator": ("", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Equal"),
}
_SPELLINGS = (
    *("resources", "requests", "limits", "replicas", "parallelism", "affinity", "nodeAffinity"),
    *("podAffinity", "podAntiAffinity", "nodeSelector", "nodeSelectorTerms", "tolerations"),
    *("taints", "topologySpreadConstraints", "priorityClassName", "schedulerName", "nodeName"),
    *("containers", "initContainers", "labelSelector", "matchLabels", "matchExpressions"),
    *("labels", "allocatable", "capacity", "unschedulable", "storageClassName"),
    *("volumeClaimTemplates", "volumeClaimTemplate", "namespace", "namespaces", "resource"),
    *("matchLabelKeys", "mismatchLabelKeys"),
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
)


class Invalid(Exception):
    def __init__(self, steps: Steps, message: str) -> None:
        super().__init__(message)
        self.steps = steps


def check(manifest: Manifest, readers: Iterable[Resource[Any]]) -> None:
    """Raises `Invalid`, unless each of these resources can decode the manifest."""
    if manifest["kind"] in _KINDS_WITH_QUANTITIES or is_operated(manifest):
        _check_fields(manifest, (), stored="uid" in manifest["metadata"])
    if is_queue(manifest) and (problem := next(queue_fields.unitless_durations(manifest), None)):
        raise Invalid(*problem)
    decoders = [reader.decode for reader in readers]
    _decode(manifest, (), [*decoders, pod_fields.DECODERS.get(kinds.type_of(manifest))])
    if is_operated(manifest):
        for steps, template in pod_templates(manifest["spec"], ("spec",)):
            _decode(template, steps, [pod_fields.decode_pod])
    if queue_fields.is_own_queue(manifest) and (
        problem := next(queue_fields.problems(manifest), None)
    ):
        raise Invalid(*problem)


def left_out(workload: Manifest, problem: str) -> str:
    """A warning. An operator's object is stored with few checks, and one must not stop a run."""
    name = f"{kinds.namespace_of(workload)}/{kinds.name_of(workload)}"
    return f"{problem}; so {kind_of(workload)} {name} is left out, though its pods are not"


def _decode(value: Manifest, steps: Steps, decoders: Iterable[_Decode | None]) -> None:
    encoded = msgspec.json.encode(value)
    for decode in filter(None, decoders):
        if error := _error_of(decode, encoded):
            message, _, path = error.partition(" - at `$")
            within = _steps(value, path.removesuffix("`"), partial(_fails, value, decode, error))
            raise _in_our_words((*steps, *within), message)


def _error_of(decode: _Decode, encoded: bytes) -> str | None:
    try:
        decode(encoded)
    except ValueError as error:
        return str(error)
    return None


def _fails(value: Manifest, decode: _Decode, error: str) -> bool:
    return _error_of(decode, msgspec.json.encode(value)) == error


def _check_fields(fields: Manifest, steps: Steps, stored: bool) -> None:
    """An object that a server has stored is spelt right, even if its words are new to us."""
    for key, value in fields.items():
        if not stored:
            if meant := _meant(key):
                raise Invalid((*steps, key), f"unknown field; did you mean {quote(meant)}?")
            if key in _CHOICES and isinstance(value, str) and value not in _CHOICES[key]:
                hint = did_you_mean(value, _CHOICES[key])
                raise Invalid((*steps, key), f"{quote(value)} is not allowed here{hint}")
        if key in _OPAQUE:
            continue
        if type(value) is list:
            for index, item in enumerate(value):
                if type(item) is dict:
                    _check_fields(item, (*steps, key, index), stored)
        elif type(value) is dict:
            if key in _QUANTITY_MAPS:
                _check_quantities(value, (*steps, key))
            else:
                _check_fields(value, (*steps, key), stored)


def _check_quantities(quantities: Manifest, steps: Steps) -> None:
    for name, quantity in quantities.items():
        if name == "podFixed" and type(quantity) is dict:
            _check_quantities(quantity, (*steps, name))
            continue
        try:
            if nano_units(str(quantity)) < 0:
                raise Invalid((*steps, name), "must not be negative")
        except ValueError:
            message = f"{quote(str(quantity))} is not a quantity such as 500m, 2 or 1.5Gi"
            raise Invalid((*steps, name), message) from None


@lru_cache(maxsize=4096)
def _meant(key: str) -> str | None:
    """Most fields are not read, so only a near miss of one that matters can be told apart."""
    if key in _SPELLINGS or key == "containerPort":
        return None
    by_folded = {each.lower(): each for each in _SPELLINGS}
    close = difflib.get_close_matches(key.strip().lower(), by_folded, n=1, cutoff=0.87)
    return by_folded[close[0]] if close else None


def _in_our_words(steps: Steps, message: str) -> Invalid:
    if missing := re.fullmatch(r"Object missing required field `(.*)`", message):
        return Invalid((*steps, missing[1]), "is required")
    needs_quotes = re.fullmatch(r"Expected `str.*`, got `(int|float|bool)`", message)
    message = re.sub(r"`(\w+)[^`]*`", lambda word: _TYPE_WORDS.get(word[1], word[0]), message)
    return Invalid(
        steps, message[:1].lower() + message[1:] + "; put it in quotes" * bool(needs_quotes)
    )


def _steps(value: Any, path: str, still_fails: Callable[[], bool]) -> Iterator[str | int]:
    for index, key, some_key in _STEP.findall(path):
        if some_key and (key := _bad_key(value, still_fails)) is None:
            return
        step = int(index) if index else key
        yield step
        value = value[step]


def _bad_key(mapping: Manifest, still_fails: Callable[[], bool]) -> str | None:
    """msgspec does not say which it is. Most mappings that we read hold strings."""
    whole = dict(mapping)
    suspects = [key for key, child in whole.items() if not isinstance(child, str)]
    try:
        for key in suspects[:_MAX_SUSPECTS]:
            mapping.clear()
            mapping[key] = whole[key]
            if still_fails():
                return key
    finally:
        mapping.clear()
        mapping.update(whole)
    return next(iter(suspects), None)
