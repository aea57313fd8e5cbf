"""Creates pods, with the objects that controllers make for each of them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyscheduler.framework import Pod
from pyscheduler.offline.world.defaults import PodDefaults, Refused
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster

Key = tuple[str, str]
"""A namespace and a name."""


def key_of(manifest: Manifest) -> Key:
    return manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]


def controller_of(manifest: Manifest) -> Manifest:
    """Its controlling owner reference, or an empty one."""
    owners: Sequence[Manifest] = manifest["metadata"].get("ownerReferences", ())
    for owner in owners:
        if owner.get("controller"):
            return owner
    return {}


def is_daemon(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return owner is not None and owner.kind in ("DaemonSet", "Node")


def is_binding(old: Manifest, new: Manifest) -> bool:
    """Whether this change of an object has put a pod on a node."""
    return new["kind"] == "Pod" and bool(
        new["spec"].get("nodeName") and not old["spec"].get("nodeName")
    )


def owned_by(owner: Manifest) -> list[Manifest]:
    identity = {key: owner["metadata"].get(key, "") for key in ("name", "uid")}
    return [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity, "controller": True}
    ]


def as_new(pod: Manifest, name: str) -> Manifest:
    """The pod that its controller would make in its place."""
    kept = ("namespace", "labels", "annotations", "ownerReferences")
    metadata = {key: value for key, value in pod["metadata"].items() if key in kept}
    spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | {"name": name}, "spec": spec}


def from_template(
    api_version: str, kind: str, template: Manifest, namespace: str, name: str, **more: object
) -> Manifest:
    stated = template.get("metadata", {})
    metadata = {key: stated[key] for key in ("labels", "annotations") if key in stated}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": metadata | {"namespace": namespace, "name": name} | more,
        "spec": template.get("spec", {}),
    }


def labelled(
    template: Manifest, labels: dict[str, str], annotations: dict[str, str] | None = None
) -> Manifest:
    metadata = dict(template.get("metadata", {}))
    metadata["labels"] = metadata.get("labels", {}) | labels
    if annotations:
        metadata["annotations"] = metadata.get("annotations", {}) | annotations
    return template | {"metadata": metadata}


class Refusal(NamedTuple):
    pod: Manifest
    message: str


class Pods:
    def __init__(
        self, cluster: MemoryCluster, defaults: PodDefaults, profiles: Sequence[str]
    ) -> None:
        """A pending pod that names none of `profiles` is given to the first, if there is one."""
        self._cluster, self._defaults, self._profiles = cluster, defaults, profiles
        self._last: tuple[object, Manifest] = None, {}
        self.refused: dict[Key, Refusal] = {}
        self.adopted: set[Key] = set()
        """Those that were given to the first profile."""
        self.amend: Callable[[Manifest], Manifest] = lambda pod: pod
        """Each new pod goes through it first, as through a webhook."""

    def exists(self, namespace: str, name: str) -> bool:
        return (namespace, name) in self.refused or bool(self._cluster.find("Pod", namespace, name))

    def create(self, pod: Manifest) -> None:
        """For a pod that no API server has seen."""
        pod = self.amend(pod)
        # Replicas share one spec, which saves most of their memory.
        inputs = pod["spec"], pod["metadata"].get("labels"), pod["metadata"]["namespace"]
        if inputs != self._last[0]:
            try:
                spec = self._defaults.apply(pod)["spec"]
            except Refused as error:
                message = f"the API server would refuse the pod: {error}"
                self.refused[key_of(pod)] = Refusal(pod, message)
                return
            self._last = inputs, self._last[1] if spec == self._last[1] else spec
        self.restore(pod | {"spec": self._last[1]})

    def restore(self, pod: Manifest) -> None:
        """For a pod that has its defaults."""
        spec, profiles = pod["spec"], self._profiles
        if profiles and not spec.get("nodeName") and spec.get("schedulerName") not in profiles:
            pod = pod | {"spec": spec | {"schedulerName": profiles[0]}}
            self.adopted.add(key_of(pod))
        self._create_claims(self._cluster.put(pod))

    def _create_claims(self, pod: Manifest) -> None:
        namespace, pod_name = key_of(pod)
        for volume in pod["spec"].get("volumes", ()):
            template = volume.get("ephemeral", {}).get("volumeClaimTemplate")
            name = f"{pod_name}-{volume['name']}"
            if template and not self._cluster.find("PersistentVolumeClaim", namespace, name):
                claim = from_template("v1", "PersistentVolumeClaim", template, namespace, name)
                claim["metadata"]["ownerReferences"] = owned_by(pod)
                self._cluster.put(claim)

    def collect_garbage(self, pod: Manifest) -> None:
        """Remove what a pod that is gone has owned."""
        namespace, pod_name = key_of(pod)
        for volume in pod["spec"].get("volumes", ()):
            name = f"{pod_name}-{volume['name']}"
            claim = self._cluster.find("PersistentVolumeClaim", namespace, name)
            if claim and controller_of(claim).get("uid") == pod["metadata"]["uid"]:
                self._cluster.remove("PersistentVolumeClaim", namespace, name)
