"""What the input holds that a simulation cannot use, or that makes no pods in it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import filterfalse
from typing import Any

import msgspec

from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest

_NAMED = 5
# By convention these describe or check the pods of others, and make none themselves.
_PASSIVE = ("Template", "Runtime", "Policy", "Class", "Definition")
# These make pods, though their template may be elsewhere.
_RUNS = ("Job", "SparkApplication")


class SkippedWorkload(msgspec.Struct, rename="camel"):
    """It would make pods in a cluster, but none of them was placed here."""

    api_version: str
    kind: str
    namespace: str
    name: str


def kind_notes(manifests: Iterable[Manifest], read: Collection[tuple[str, str]]) -> list[str]:
    """The version is named where another one of that kind would have been read."""
    names = {kind for _, kind in read}
    counts = Counter(
        f"{kind} of {version}" if kind in names else kind
        for version, kind in map(kinds.type_of, filterfalse(_is_a_clusters_service, manifests))
        if (version, kind) not in read
    )
    listing = ", ".join(f"{kind} ({number})" for kind, number in sorted(counts.items()))
    return [f"Skipped kinds that nothing here reads: {listing}."] if counts else []


def _is_a_clusters_service(manifest: Manifest) -> bool:
    """Snapshots hold these for default spreading. A profile that has none loses nothing."""
    return kinds.type_of(manifest) == ("v1", "Service") and bool(kinds.uid_of(manifest))


def version_notes(manifests: Iterable[Manifest], read: Collection[tuple[str, str]]) -> list[str]:
    """Only on what is skipped for its version."""
    names = {kind for _, kind in read}
    return kind_notes((each for each in manifests if each["kind"] in names), read)


def workloads(manifests: Iterable[Manifest], namespace: str) -> list[SkippedWorkload]:
    """Those that would make pods in a cluster, but for which there is no stand-in here.

    One that comes from a cluster is not among them, as its pods come from there too.
    """
    known = kinds.by_type(kinds.NEEDED)
    return [
        SkippedWorkload(
            *kinds.type_of(each), kinds.namespace_of(each) or namespace, kinds.name_of(each)
        )
        for each in manifests
        if kinds.type_of(each) not in known and not kinds.uid_of(each) and _makes_pods(each)
    ]


def _makes_pods(manifest: Manifest) -> bool:
    kind: str = manifest["kind"]
    if kind.endswith(_PASSIVE):
        return False
    return kind.endswith(_RUNS) or _has_containers(manifest.get("spec"))


def _has_containers(value: Any) -> bool:
    match value:
        case {"containers": [dict(), *_]} | {"container": {"image": _}}:
            return True
        case dict():
            return any(map(_has_containers, value.values()))
        case list():
            return any(map(_has_containers, value))
    return False


def note(remark: str, names: Sequence[str]) -> list[str]:
    """A remark on these objects, if there are any."""
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return [f"{remark}: {', '.join(names[:_NAMED])}{more}."] if names else []
