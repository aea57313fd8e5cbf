"""Which claims a pod uses, and what they lead to."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

from pyscheduler.framework import Handle, Pod
from pyscheduler.framework.storage import (
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    PersistentVolumeClaim,
)

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


def claims_of(pod: Pod) -> dict[str, bool]:
    """The key of each of the pod's claims, in order, with whether it is an ephemeral volume's."""
    claims = {}
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None:
            claims[f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}"] = False
        elif volume.ephemeral is not None:
            claims[f"{pod.namespace}/{pod.name}-{volume.name}"] = True
    return claims


def named_claims_of(pod: Pod) -> list[str]:
    """As `claims_of`, without those of ephemeral volumes."""
    claims = []
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None:
            claims.append(f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}")
    return claims


def all_alike(pod: Pod) -> None:
    """The shape for a sieve that goes by the event alone. A sample pod's claims may be gone."""


def name_in(key: str) -> str:
    return key.rpartition("/")[2]


def claim_not_found(key: str) -> str:
    return f'persistentvolumeclaim "{name_in(key)}" not found'


def ownership_problem(claim: PersistentVolumeClaim, pod: Pod) -> str | None:
    """An ephemeral volume must not use a claim that merely has the right name."""
    owner = claim.metadata.controller
    if owner is not None and owner.uid == pod.uid:
        return None
    return f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)"


class Storage:
    """The cluster's claims, volumes and classes."""

    def __init__(self, handle: Handle) -> None:
        self.claims = handle.watch(PERSISTENT_VOLUME_CLAIMS)
        self.volumes = handle.watch(PERSISTENT_VOLUMES)
        self.classes = handle.watch(STORAGE_CLASSES)

    def existing_claims(self, pod: Pod) -> list[PersistentVolumeClaim]:
        return [self.claims[key] for key in claims_of(pod) if key in self.claims]

    def volume_names(self, pod: Pod) -> list[str]:
        return [name for claim in self.existing_claims(pod) if (name := claim.spec.volume_name)]

    def class_names(self, pod: Pod) -> list[str]:
        return [claim.class_name for claim in self.existing_claims(pod)]

    def awaits_scheduler(self, claim: PersistentVolumeClaim) -> bool:
        """Whether the claim gets its volume only once a pod's node has been chosen."""
        storage_class = self.classes.get(claim.class_name)
        return not claim.spec.volume_name and bool(
            storage_class and storage_class.waits_for_consumer
        )


class Groups(dict[K, set[V]]):
    """Sets by key. An empty one is dropped."""

    def add(self, key: K, member: V) -> None:
        self.setdefault(key, set()).add(member)

    def discard(self, key: K, member: V) -> None:
        if members := self.get(key):
            members.discard(member)
            if not members:
                del self[key]

    def of(self, key: K) -> Iterable[V]:
        return self.get(key, ())
