"""Finds the pods in what kubectl or the API server prints."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from pyscheduler.config.errors import quote
from pyscheduler.config.syntax import Steps
from pyscheduler.framework import Pod, Resource
from pyscheduler.offline.manifests.documents import File
from pyscheduler.offline.manifests.validation import Invalid, check
from pyscheduler.offline.replay.traces.errors import TraceError
from pyscheduler.offline.replay.traces.runs import PodRecord
from pyscheduler.offline.world.memory_cluster import Manifest

_NOT_PODS = "expected pods, as kubectl get pods -o json prints them"
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_READERS: list[Resource[Any]] = [
    Resource[Any]("v1", "Pod", "pods", decode)
    for decode in (Pod, msgspec.json.Decoder(PodRecord).decode)
]


def pods_in(file: File) -> list[Manifest]:
    """Each is checked, and given once even if dumps were joined. Raises `TraceError`."""
    pods: dict[tuple[str, ...], Manifest] = {}
    for document in file.documents:
        try:
            for steps, pod in _pods(document.value, (), None):
                pods[_checked_identity(pod, steps)] = pod
        except Invalid as error:
            raise TraceError((file.locate(document, error.steps), str(error))) from None
    return list(pods.values())


def _pods(value: Any, steps: Steps, implied: str | None) -> Iterator[tuple[Steps, Manifest]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _pods(item, (*steps, index), implied)
        return
    kind = value.get("kind", implied) if isinstance(value, dict) else None
    if kind in ("List", "PodList"):
        # The API server leaves the kind out of the items of a PodList.
        yield from _pods(value.get("items", []), (*steps, "items"), kind.removesuffix("List"))
    elif kind == "Pod":
        yield steps, value | {"apiVersion": "v1", "kind": "Pod"}
    elif not kind:
        raise Invalid(steps, _NOT_PODS)
    elif isinstance(status := value.get("status"), dict) and "containerStatuses" in status:
        # Other kinds are skipped, but this is a pod whose kind is misspelt.
        raise Invalid((*steps, "kind"), f'must be "Pod", got {quote(str(kind))}')


def _checked_identity(pod: Manifest, steps: Steps) -> tuple[str, ...]:
    metadata = pod.get("metadata")
    if not isinstance(metadata, dict) or not metadata.get("name"):
        raise Invalid((*steps, "metadata", "name"), "is required")
    metadata.pop("managedFields", None)
    metadata["namespace"] = metadata.get("namespace") or "default"
    try:
        check(pod, _READERS)
    except Invalid as error:
        raise Invalid((*steps, *error.steps), str(error)) from None
    if not _NAMESPACE.fullmatch(metadata["namespace"]):
        message = f"{quote(metadata['namespace'])} is not a namespace's name"
        raise Invalid((*steps, "metadata", "namespace"), message)
    return tuple(metadata.get(key, "") for key in ("namespace", "name", "uid", "creationTimestamp"))
