"""What Reserve has decided for claims, until the API server shows it or it is taken back."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from pyscheduler.framework import Handle, Ledger, Pod
from pyscheduler.framework.storage import (
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    PersistentVolume,
    PersistentVolumeClaim,
)


class Binding(NamedTuple):
    """How an unbound claim gets its volume."""

    claim: PersistentVolumeClaim
    volume: PersistentVolume | None
    """None if one is to be provisioned."""


class Reservation(NamedTuple):
    volume_name: str
    """Empty if a volume is to be provisioned for the node."""
    node_name: str
    pods: frozenset[str]
    """The UIDs of those that rely on it, since pods may share a claim."""


class Reservations:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.by_claim: Ledger[str, Reservation] = handle.ledger("by claim")
        self.claim_by_volume: Ledger[str, str] = handle.ledger("claim by volume")
        handle.watch(PERSISTENT_VOLUME_CLAIMS, self._claim_changed)
        handle.watch(PERSISTENT_VOLUMES, self._volume_changed)

    def follow_volumes(self, on_change: Callable[[str], None]) -> None:
        """Tell of each volume that is reserved or released, by whichever profile."""
        self._handle.ledger("claim by volume", lambda name, _old, _new: on_change(name))

    def hold(self, pod: Pod, node_name: str, bindings: Iterable[Binding]) -> None:
        for claim, volume in bindings:
            is_shown = volume.spec.claim_ref if volume else claim.selected_node is not None
            if is_shown:
                continue
            volume_name = volume.name if volume else ""
            held = self.by_claim.get(claim.key)
            pods = held.pods if held else frozenset()
            first_node = held.node_name if held else node_name
            self._drop(claim.key)
            self.by_claim[claim.key] = Reservation(volume_name, first_node, pods | {pod.uid})
            if volume_name:
                self.claim_by_volume[volume_name] = claim.key
            self._handle.on_release(
                pod, partial(self._release, pod.uid, claim.key), until_bound=True
            )

    def _release(self, uid: str, claim_key: str) -> None:
        if held := self.by_claim.get(claim_key):
            if others := held.pods - {uid}:
                self.by_claim[claim_key] = held._replace(pods=others)
            else:
                self._drop(claim_key)

    def _drop(self, claim_key: str) -> None:
        held = self.by_claim.pop(claim_key, None)
        if held and held.volume_name:
            del self.claim_by_volume[held.volume_name]

    def _claim_changed(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        held = self.by_claim.get(old.key) if old else None
        if old is None or held is None:
            return
        if new is None:
            self._drop(old.key)
        elif held.volume_name:
            # If it is bound to that very volume, the volume's own watch may still show it as free.
            if new.spec.volume_name not in ("", held.volume_name):
                self._drop(old.key)
        elif new.spec.volume_name or new.selected_node is not None:
            self._drop(old.key)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old and old.name in self.claim_by_volume and (new is None or new.spec.claim_ref):
            self._drop(self.claim_by_volume[old.name])
