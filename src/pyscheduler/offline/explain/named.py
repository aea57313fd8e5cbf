"""The workloads and PodGroups that can be named as KIND/NAME, and which pods are theirs."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyscheduler.framework import ApiObject, Pod, Resource
from pyscheduler.offline.explain.cluster_copy import is_staying
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import controller_of, key_of
from pyscheduler.plugins.coscheduling.groups import POD_GROUPS, group_of

_ENDED = ("Succeeded", "Failed")
_GO_BETWEENS = ("Job", "StatefulSet")


class Kind(NamedTuple):
    api_version: str
    kind: str
    short: str = ""
    label: str = ""
    """If it owns pods through a Job or a StatefulSet, their label that has its name."""

    @property
    def group(self) -> str:
        return _group(self.api_version)

    @property
    def resource(self) -> Resource[Any]:
        return Resource(self.api_version, self.kind, f"{self.kind.lower()}s", ApiObject.from_json)

    @property
    def spellings(self) -> set[str]:
        names = {self.kind.lower(), self.resource.plural, self.short} - {""}
        version = self.api_version.rpartition("/")[2]
        suffixes = "", f".{self.group}", f".{version}.{self.group}"
        return {name + suffix for name in names for suffix in suffixes}


KINDS = (
    Kind("batch/v1", "Job"),
    Kind("batch.volcano.sh/v1alpha1", "Job", "vcjob"),
    Kind("jobset.x-k8s.io/v1alpha2", "JobSet", label="jobset.sigs.k8s.io/jobset-name"),
    Kind(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "lws", "leaderworkerset.sigs.k8s.io/name"
    ),
    Kind("kubeflow.org/v1", "PyTorchJob"),
    Kind("kubeflow.org/v2beta1", "MPIJob", label="training.kubeflow.org/job-name"),
    Kind("ray.io/v1", "RayCluster"),
    Kind("apps/v1", "ReplicaSet", "rs"),
    Kind("apps/v1", "StatefulSet", "sts"),
    *(Kind(each.api_version, "PodGroup", "pg") for each in POD_GROUPS),
)


def kinds_called(word: str) -> list[Kind]:
    """As kubectl reads it. Only a PodGroup can be of several APIs."""
    found = [each for each in KINDS if word.lower() in each.spellings]
    return found if found and found[0].kind == "PodGroup" else found[:1]


def resources_to_read(called: Sequence[Kind]) -> list[Resource[Any]]:
    """A Volcano Job's PodGroup may say why it has no pods."""
    is_volcano = any(each.short == "vcjob" for each in called)
    groups = kinds_called("podgroups.scheduling.volcano.sh") if is_volcano else []
    return [each.resource for each in (*called, *groups)]


@dataclass
class Subject:
    kinds: Sequence[Kind]
    namespace: str
    name: str
    pods: list[Manifest] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.kinds[0].kind

    def is_itself(self, manifest: Manifest) -> bool:
        key = kinds.namespace_of(manifest), kinds.name_of(manifest)
        return self.is_of_its_kind(manifest) and key == (self.namespace, self.name)

    def is_of_its_kind(self, manifest: Manifest) -> bool:
        """For an owner reference too."""
        group = _group(manifest.get("apiVersion", ""))
        return manifest.get("kind") == self.kind and any(group == e.group for e in self.kinds)

    def controls(self, manifest: Manifest) -> bool:
        owner = controller_of(manifest)
        key = key_of(manifest)[0], owner.get("name")
        return self.is_of_its_kind(owner) and key == (self.namespace, self.name)

    def has(self, pod: Manifest) -> bool:
        if key_of(pod)[0] != self.namespace:
            return False
        if self.kind != "PodGroup":
            return self.controls(pod) or _owner_by_label(pod, self.kinds[0]) == self.name
        ref, key = group_of(Pod.from_dict(pod)), f"{self.namespace}/{self.name}"
        return any(ref == (each.group, key) for each in self.kinds)

    def find_in(self, objects: Sequence[Manifest]) -> bool:
        """Whether it is there. Its pods are enough, as it may be of a kind that was not listed."""
        self.pods = [pod for pod in _live_pods(objects) if self.has(pod)]
        return bool(self.pods) or any(map(self.is_itself, objects))

    def not_found(self, objects: Sequence[Manifest], word: str) -> str:
        """`word` is the kind as the user wrote it."""
        message = f'there is no {self.kind} "{self.name}" in namespace "{self.namespace}"'
        keys = [key_of(each) for each in objects if self.is_of_its_kind(each)]
        here = [name for namespace, name in keys if namespace == self.namespace]
        if elsewhere := [namespace for namespace, name in keys if name == self.name]:
            return f"{message}; did you mean -n {elsewhere[0]}?"
        if other := self._namesake(objects):
            return f'{message}; did you mean "{other}"?'
        if close := difflib.get_close_matches(self.name, here, 1):
            return f'{message}; did you mean "{word}/{close[0]}"?'
        return message

    def _namesake(self, objects: Sequence[Manifest]) -> str:
        """Of another kind, such as a Volcano Job that was called a Job."""
        pods = (pod for pod in _live_pods(objects) if key_of(pod)[0] == self.namespace)
        spellings = (each for pod in pods for each in spellings_for(pod))
        return next((each for each in spellings if each.endswith(f"/{self.name}")), "")


def _live_pods(objects: Sequence[Manifest]) -> Iterator[Manifest]:
    pods = (each for each in objects if kinds.type_of(each) == ("v1", "Pod") and is_staying(each))
    return (pod for pod in pods if pod.get("status", {}).get("phase") not in _ENDED)


def spellings_for(pod: Manifest) -> Iterator[str]:
    """What the pod is a part of, as KIND/NAME. The first covers its gang."""
    if ref := group_of(Pod.from_dict(pod)):
        yield f"podgroup/{ref.key.partition('/')[2]}"
    owner = controller_of(pod)
    direct = owner.get("kind"), _group(owner.get("apiVersion", ""))
    names = [(each, _owner_by_label(pod, each)) for each in KINDS]
    names += [(each, owner.get("name")) for each in KINDS if (each.kind, each.group) == direct]
    yield from (f"{each.short or each.kind.lower()}/{name}" for each, name in names if name)


def _owner_by_label(pod: Manifest, kind: Kind) -> str | None:
    is_indirect = kind.label and controller_of(pod).get("kind") in _GO_BETWEENS
    return pod["metadata"].get("labels", {}).get(kind.label) if is_indirect else None


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
