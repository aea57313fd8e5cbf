"""Reads Kubernetes objects from files, as people and programs write them.

`defaults.PodDefaults` then does to a new pod what the API server would.
"""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pyscheduler.config.errors import ConfigError, Location, quote
from pyscheduler.config.syntax import Steps
from pyscheduler.framework import Resource
from pyscheduler.offline.manifests import versions
from pyscheduler.offline.manifests.documents import MAX_SIZE, File
from pyscheduler.offline.manifests.validation import Invalid, check, left_out
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operators import is_operated
from pyscheduler.plugins.fair_share.objects import QUEUES

_SUFFIXES = (".yaml", ".yml", ".json")
_VERSION = re.compile(r"v[0-9]+((alpha|beta)[0-9]+)?")
_WATCH_EVENTS = ("ADDED", "MODIFIED", "DELETED")
_NOT_AN_OBJECT = "expected a Kubernetes object, as kubectl prints one with -o yaml or -o json"
_REPEATED_KIND = 'is set again, so as with kubectl the object above is lost; is a "---" missing?'
_Readers = Mapping[tuple[str, str], list[Resource[Any]]]


def read_manifests(
    paths: Iterable[Path],
    resources: Iterable[Resource[Any]] = (),
    namespace: str = "default",
    warn: Callable[[str], None] = lambda message: None,
) -> list[Manifest]:
    """The objects in files, folders and `-`, with Lists unpacked. Raises `ConfigError`.

    Those of `resources` and of `kinds.NEEDED` are converted to the version that is read, checked,
    and given `namespace` if they lack one. Others have at least an `apiVersion` and a `kind`.
    """
    readers = kinds.by_type([*kinds.NEEDED, *resources])
    manifests: list[Manifest] = []
    deleted: set[str] = set()
    converted: dict[tuple[str, str], str] = {}
    for file in (file for path in paths for file in _files(path)):
        if glued := next((each for each in file.documents if each.repeats_kind), None):
            warn(file.locate(glued, ("kind",)).describe(_REPEATED_KIND))
        for document in file.documents:
            value, root = _unwrapped(document.value)
            try:
                for steps, manifest in _objects(value, root, {}):
                    stated = kinds.type_of(manifest)
                    if versions.convert(manifest, readers):
                        converted[stated] = manifest["apiVersion"]
                    try:
                        _prepare(manifest, steps, readers, namespace, len(manifests))
                    except Invalid as error:
                        if not _is_operated_in_a_cluster(manifest):
                            raise
                        warn(
                            left_out(
                                manifest, file.locate(document, error.steps).describe(str(error))
                            )
                        )
                        continue
                    manifests.append(manifest)
                    if root and document.value["type"] == "DELETED":
                        deleted.add(kinds.uid_of(manifest))
            except Invalid as error:
                raise ConfigError((file.locate(document, error.steps), str(error))) from None
    for (version, kind), successor in converted.items():
        warn(f"{kind} of {version} is read as {successor}, but a cluster may no longer accept it")
    deleted.discard("")
    return [each for each in manifests if kinds.uid_of(each) not in deleted]


def _is_operated_in_a_cluster(manifest: Manifest) -> bool:
    return is_operated(manifest) and bool(kinds.uid_of(manifest) and kinds.name_of(manifest))


def _files(path: Path) -> Iterator[File]:
    if str(path) == "-":
        yield File(sys.stdin.buffer.read(), "<stdin>")
    elif path.is_dir():
        # Hidden folders hold other things, or in a mounted ConfigMap the same files again.
        found = sorted(
            each
            for each in path.rglob("*")
            if each.suffix.lower() in _SUFFIXES
            and not any(part.startswith(".") for part in each.relative_to(path).parts)
            and not each.is_dir()
        )
        if not found:
            raise ConfigError((Location(str(path)), "the folder has no .yaml, .yml or .json file"))
        for each in found:
            yield from _files(each)
    else:
        try:
            if path.stat().st_size > MAX_SIZE:
                message = f"the file is larger than {MAX_SIZE >> 30} GiB"
                raise ConfigError((Location(str(path)), message))
            yield File(path.read_bytes(), str(path))
        except OSError as error:
            raise ConfigError((Location(str(path)), f"cannot read it: {error.strerror}")) from None


def _unwrapped(value: Any) -> tuple[Any, Steps]:
    """`kubectl get --watch --output-watch-events` puts each object in an event."""
    if isinstance(value, dict) and "kind" not in value and value.get("type") in _WATCH_EVENTS:
        return value.get("object"), ("object",)
    return value, ()


def _objects(value: Any, steps: Steps, implied: Manifest) -> Iterator[tuple[Steps, Manifest]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            if item is not None:
                yield from _objects(item, (*steps, index), implied)
        return
    if not isinstance(value, dict):
        raise Invalid(steps, _NOT_AN_OBJECT)
    if value.get("kind") == "List":
        yield from _objects(value.get("items", []), (*steps, "items"), {})
        return
    for key in ("kind", "apiVersion"):
        stated = value.setdefault(key, implied.get(key))
        if not (stated and isinstance(stated, str)):
            raise Invalid((*steps, key), "is required, as a string")
    # An empty list may have no items, but unlike an object of a kind such as AllowList, no name.
    if value["kind"].endswith("List") and ("items" in value or not kinds.name_of(value)):
        # The API server leaves the kind out of the items of a PodList.
        implied = {"apiVersion": value["apiVersion"], "kind": value["kind"].removesuffix("List")}
        yield from _objects(value.get("items", []), (*steps, "items"), implied)
    else:
        yield steps, value


def _prepare(
    manifest: Manifest, steps: Steps, known: _Readers, namespace: str, number: int
) -> None:
    readers = known.get(kinds.type_of(manifest))
    if not readers:
        _refuse_near_miss(manifest, steps)
        return
    metadata = manifest.get("metadata")
    if isinstance(metadata, dict) and metadata.get("generateName") and not metadata.get("name"):
        metadata["name"] = f"{metadata['generateName']}{number}"
    if not isinstance(metadata, dict) or metadata.get("name", "") == "":
        raise Invalid((*steps, "metadata", "name"), "is required")
    metadata.pop("managedFields", None)
    if readers[0].namespaced:
        metadata["namespace"] = metadata.get("namespace") or namespace
    else:
        metadata.pop("namespace", None)
    try:
        check(manifest, readers)
    except Invalid as error:
        raise Invalid((*steps, *error.steps), str(error)) from None


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", text))).lower()


def _refuse_near_miss(manifest: Manifest, steps: Steps) -> None:
    """A custom resource may share a built-in kind's name, but its group has a dot."""
    api_version, kind = kinds.type_of(manifest)
    stated_group, _, version = api_version.rpartition("/")
    group, letters = stated_group.strip().lower(), _letters(kind)
    if letters.endswith("list") and "items" in manifest:
        raise Invalid((*steps, "kind"), f'must end in "List", got {quote(kind)}')
    for resource in (*kinds.NEEDED, QUEUES):
        if (resource.group, resource.kind) == (stated_group, kind) and _VERSION.fullmatch(version):
            return  # no slip, but a version that we do not know
        if resource.kind.lower() == letters and ("." not in group or group == resource.group):
            field, right = (
                ("apiVersion", resource.api_version)
                if kind == resource.kind
                else ("kind", resource.kind)
            )
            raise Invalid((*steps, field), f"must be {quote(right)}, got {quote(manifest[field])}")
