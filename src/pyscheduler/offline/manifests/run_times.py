"""Notes on run times that FairShare would not read."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from pyscheduler.config import Configuration
from pyscheduler.config.errors import quote
from pyscheduler.framework import Pod
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import controller_of
from pyscheduler.offline.world.queues import sharing_profiles
from pyscheduler.offline.world.templates import pod_templates
from pyscheduler.offline.world.workloads import Owner, as_owner, is_workload, named_owners
from pyscheduler.plugins.fair_share.run_times import EXPECTED_RUNTIME, is_misstated

_UNREADABLE = f"The {EXPECTED_RUNTIME} of these is ignored, as it is no duration such as 90m or 2h"
_MISSPELT = f"The annotation {{}} has no effect on these, since it is spelt {EXPECTED_RUNTIME}"
_A_LABEL = f"The label {EXPECTED_RUNTIME} has no effect on these, since it must be an annotation"
_MISPLACED = (
    f"The annotation {EXPECTED_RUNTIME} has no effect on these, "
    "since it belongs on their pod template"
)
_OWN_DEADLINE = (
    "These state no run time, since their activeDeadlineSeconds does not reach their pods; "
    f"set that or {EXPECTED_RUNTIME} on their pod template"
)
_PREFIX, _NAME = EXPECTED_RUNTIME.split("/")
_ALIKE = 0.85


def run_time_notes(manifests: Iterable[Manifest], configuration: Configuration) -> list[str]:
    """On the workloads and the bare pods among them."""
    if not (sharing := sharing_profiles(configuration)):
        return []
    owners = defaultdict[str, dict[Owner, None]](dict)
    for each in manifests:
        # One with a controller has only a copy of that one's mistakes.
        if (each["kind"] == "Pod" or is_workload(each)) and not controller_of(each):
            for remark in _remarks(each, sharing):
                owners[remark][as_owner(each)] = None
    return [line for remark in owners for line in note(remark, named_owners(list(owners[remark])))]


def _remarks(manifest: Manifest, sharing: Collection[str]) -> Iterator[str]:
    templates = [template for _, template in pod_templates(manifest)]
    outer = list(_around_templates(manifest))
    for part in (*outer, *templates):
        yield from (_MISSPELT.format(quote(k)) for k in _marks(part) if _is_misspelt(k))
        if EXPECTED_RUNTIME in _marks(part, "labels") and EXPECTED_RUNTIME not in _marks(part):
            yield _A_LABEL
    if any(map(_is_unreadable, templates)):
        yield _UNREADABLE
    silent = [each for each in templates if EXPECTED_RUNTIME not in _marks(each)]
    # A deadline is no mistake in a job that has nothing to do with queues.
    specs = [each["spec"] for each in silent if each["spec"].get("schedulerName") in sharing]
    if silent and any(EXPECTED_RUNTIME in _marks(each) for each in outer):
        yield _MISPLACED
    elif any(map(_has_deadline, outer)) and not all(map(_has_deadline, specs)):
        yield _OWN_DEADLINE


def _around_templates(value: Any) -> Iterator[Manifest]:
    """The parts of a workload that are no pod template, such as a CronJob's `jobTemplate`."""
    match value:
        case {"spec": {"containers": _}}:
            return
        case dict():
            yield value
            yield from _around_templates([each for key, each in value.items() if key != "metadata"])
        case list():
            for each in value:
                yield from _around_templates(each)


def _marks(part: Manifest, field: str = "annotations") -> dict[str, str]:
    match part.get("metadata"):
        case dict(metadata) if isinstance(marks := metadata.get(field), dict):
            return marks
    return {}


def _has_deadline(spec: Manifest) -> bool:
    return bool(spec.get("activeDeadlineSeconds"))


def _is_unreadable(template: Manifest) -> bool:
    if (stated := _marks(template).get(EXPECTED_RUNTIME)) is None:
        return False
    metadata = {"annotations": {EXPECTED_RUNTIME: str(stated)}}
    return is_misstated(Pod.from_dict({"metadata": metadata, "spec": {}}))


@lru_cache(maxsize=1024)
def _is_misspelt(key: str) -> bool:
    """Another project's annotation of that name is none of ours."""
    prefix, _, name = key.lower().rpartition("/")
    is_ours = not prefix or _are_alike(prefix, _PREFIX) or prefix in _PREFIX
    is_meant = _are_alike(name, _NAME) or (prefix == _PREFIX and "runtime" in name)
    return key != EXPECTED_RUNTIME and is_ours and is_meant


def _are_alike(word: str, other: str) -> bool:
    return SequenceMatcher(None, word, other).ratio() >= _ALIKE
