"""The workloads and PodGroups that can be named as KIND/NAME, and which pods are theirs."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyscheduler.framework import Pod, Resource
from pyscheduler.offline.explain.cluster_copy import is_staying
from pyscheduler.offline.world import kinds, operator_kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operators import kind_of, workload_behind
from pyscheduler.offline.world.pods import controller_of, key_of
from pyscheduler.offline.world.workloads import deployment_named_by
from pyscheduler.plugins.coscheduling.groups import POD_GROUPS, group_of

_ENDED = ("Succeeded", "Failed")
_WORKLOADS = {(each.api_version, each.kind): each for each in kinds.WORKLOADS}


class Kind(NamedTuple):
    resource: Resource[Any]
    short: str = ""

    @property
    def spellings(self) -> set[str]:
        resource = self.resource
        names = {resource.kind.lower(), resource.plural, self.short} - {""}
        version = resource.api_version.rpartition("/")[2]
        suffixes = "", f".{resource.group}", f".{version}.{resource.group}"
        return {name + suffix for name in names for suffix in suffixes}


_KINDS = (
    Kind(_WORKLOADS["batch/v1", "Job"]),
    Kind(operator_kinds.VOLCANO_JOBS, "vcjob"),
    Kind(operator_kinds.JOB_SETS),
    Kind(operator_kinds.LEADER_WORKER_SETS, "lws"),
    Kind(operator_kinds.PYTORCH_JOBS),
    Kind(operator_kinds.MPI_JOBS),
    Kind(operator_kinds.RAY_CLUSTERS),
    Kind(_WORKLOADS["apps/v1", "Deployment"], "deploy"),
    Kind(_WORKLOADS["apps/v1", "ReplicaSet"], "rs"),
    Kind(_WORKLOADS["apps/v1", "StatefulSet"], "sts"),
    *(Kind(each, "pg") for each in POD_GROUPS),
)


def kinds_called(word: str) -> list[Resource[Any]]:
    """As kubectl reads it. Only a PodGroup can be of several APIs."""
    found = [each.resource for each in _KINDS if word.lower() in each.spellings]
    return found if found and found[0] in POD_GROUPS else found[:1]


def subjects_called(word: str, namespace: str, name: str) -> list["Subject"]:
    """With no word for the kind, there is one of each kind."""
    resources = kinds_called(word) if word else [each.resource for each in _KINDS]
    return [Subject([each], namespace, name) for each in resources]


def resources_to_read(called: Sequence[Resource[Any]]) -> list[Resource[Any]]:
    """A Volcano Job's PodGroup may say why it has no pods."""
    is_volcano = operator_kinds.VOLCANO_JOBS in called
    return [*called, *(kinds_called("podgroups.scheduling.volcano.sh") if is_volcano else ())]


@dataclass
class Subject:
    kinds: Sequence[Resource[Any]]
    namespace: str
    name: str
    pods: list[Manifest] = field(default_factory=list)

    @classmethod
    def of(cls, manifest: Manifest) -> "Subject":
        """A workload or a PodGroup."""
        resources = kinds.by_type([*kinds.WORKLOADS, *POD_GROUPS])[kinds.type_of(manifest)]
        return cls(resources, *key_of(manifest))

    @property
    def kind(self) -> str:
        return self.kinds[0].kind

    @property
    def title(self) -> str:
        """Its kind, such that a Volcano Job is not taken for a Job."""
        return kind_of({"apiVersion": self.kinds[0].api_version, "kind": self.kind})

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
        if self.kind == "Deployment":
            return deployment_named_by(pod) == self.name
        if self.kind != "PodGroup":
            return self.controls(pod) or workload_behind(pod) == (self.kind, self.name)
        ref, key = group_of(Pod.from_dict(pod)), f"{self.namespace}/{self.name}"
        return any(ref == (each.group, key) for each in self.kinds)

    def find_in(self, objects: Sequence[Manifest]) -> bool:
        """Whether it is there. Its pods are enough, as it may be of a kind that was not listed."""
        self.pods = [pod for pod in _live_pods(objects) if self.has(pod)]
        return bool(self.pods) or any(map(self.is_itself, objects))

    def not_found(self, objects: Sequence[Manifest], word: str) -> str:
        """`word` is the kind as the user wrote it."""
        message = f'there is no {self.title} "{self.name}" in namespace "{self.namespace}"'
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
    owner, behind = controller_of(pod), workload_behind(pod)
    direct = owner.get("kind"), _group(owner.get("apiVersion", ""))
    named = [(each, behind[1]) for each in _KINDS if behind and behind[0] == each.resource.kind]
    named += [
        (e, owner.get("name", "")) for e in _KINDS if (e.resource.kind, e.resource.group) == direct
    ]
    yield from (f"{each.short or each.resource.kind.lower()}/{name}" for each, name in named)


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
