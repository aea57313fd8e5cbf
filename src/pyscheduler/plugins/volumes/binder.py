"""PreBind's work: write what was reserved, then wait for the cluster to complete the bindings."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyscheduler.framework import NODES, ApiError, Handle, Resource
from pyscheduler.framework.storage import (
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
)
from pyscheduler.plugins.volumes import topology
from pyscheduler.plugins.volumes.claims import Groups, Storage
from pyscheduler.plugins.volumes.matching import is_free
from pyscheduler.plugins.volumes.reservations import Binding

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"

_Subject = tuple[str, str]
"""An object's kind and key."""
_Written = PersistentVolume | PersistentVolumeClaim


class BindingFailed(Exception):
    """The pod must be scheduled again. What has been written stays."""


class Binder:
    def __init__(self, handle: Handle, storage: Storage) -> None:
        self._handle = handle
        self._storage = storage
        self._waiters = Groups[_Subject, asyncio.Event]()
        for resource in (NODES, PERSISTENT_VOLUMES, PERSISTENT_VOLUME_CLAIMS):
            handle.watch(resource, self._waker(resource))

    async def bind(self, bindings: Sequence[Binding], node_name: str, timeout: float) -> None:
        outdated = [await self._write(binding, node_name) for binding in bindings]
        try:
            async with asyncio.timeout(timeout):
                while not self._all_bound(bindings, outdated, node_name):
                    await self._next_change(bindings, node_name)
        except TimeoutError:
            raise BindingFailed("context deadline exceeded") from None

    async def _write(self, binding: Binding, node_name: str) -> _Written | None:
        """Returns the object as it was before the write, if one was needed."""
        while True:
            target = self._target(binding)
            patch = self._patch(binding, node_name)
            if patch is None:
                return None
            metadata = target.metadata
            patch["metadata"] |= {"uid": metadata.uid, "resourceVersion": metadata.resource_version}
            resource: Resource[Any] = (
                PERSISTENT_VOLUMES if binding.volume else PERSISTENT_VOLUME_CLAIMS
            )
            try:
                await self._handle.api.patch(resource, target.namespace, target.name, patch)
            except ApiError as error:
                if error.code != 409:
                    raise
            else:
                return target
            # The change that came first may be harmless, or a claim's other user doing the same.
            while self._still_shown(binding, target):
                await self._next_change([binding], node_name)

    def _patch(self, binding: Binding, node_name: str) -> dict[str, Any] | None:
        claim = self._claim(binding)
        if claim.spec.volume_name:
            return None
        if binding.volume is None:
            if claim.selected_node is not None:
                return None
            return {"metadata": {"annotations": {SELECTED_NODE: node_name}}}
        volume = self._volume(binding.volume)
        if not (is_free(volume) or volume.is_meant_for(claim)):
            raise BindingFailed(f'pv "{volume.name}" is no longer available')
        if volume.spec.claim_ref and volume.spec.claim_ref.uid:
            return None
        reference = {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "namespace": claim.namespace,
            "name": claim.name,
            "uid": claim.metadata.uid,
            "resourceVersion": claim.metadata.resource_version,
        }
        # The mark lets the volume controller undo this choice. It must not undo a user's.
        marks = {} if volume.spec.claim_ref else {_BOUND_BY_CONTROLLER: "yes"}
        return {"metadata": {"annotations": marks}, "spec": {"claimRef": reference}}

    def _all_bound(
        self, bindings: Sequence[Binding], outdated: list[_Written | None], node_name: str
    ) -> bool:
        # A list, so that one claim's failure is seen while another still waits.
        bound = [
            not self._still_shown(binding, before) and self._is_bound(binding, node_name)
            for binding, before in zip(bindings, outdated, strict=True)
        ]
        return all(bound)

    def _is_bound(self, binding: Binding, node_name: str) -> bool:
        node = self._handle.node(node_name)
        if node is None:
            raise BindingFailed(f'failed to get node "{node_name}": node "{node_name}" not found')
        claim = self._claim(binding)
        volume = self._storage.volumes.get(claim.spec.volume_name)
        if binding.volume:
            volume = self._volume(binding.volume)
            if claim.spec.volume_name not in ("", volume.name):
                raise BindingFailed(f'PVC "{claim.name}" got bound to another volume')
            if not claim.spec.volume_name and not volume.is_meant_for(claim):
                raise BindingFailed(f'ClaimRef got reset for pv "{volume.name}"')
        elif claim.selected_node != node_name and not (
            claim.selected_node and claim.is_for_many_nodes
        ):
            # That is how a provisioner asks for another node.
            raise BindingFailed(f'provisioning failed for PVC "{claim.name}"')
        if volume is None:
            return False
        if not any(selector.matches(node.labels) for selector in topology.of_volume(volume)):
            raise BindingFailed(
                f'pv "{volume.name}" node affinity doesn\'t match node "{node_name}": '
                "no matching NodeSelectorTerms"
            )
        return claim.is_bound and volume.is_meant_for(claim) if binding.volume else claim.is_bound

    def _still_shown(self, binding: Binding, before: _Written | None) -> bool:
        """Writes are conditional on the version, so any other version comes after them."""
        shown = self._target(binding).metadata.resource_version
        return before is not None and shown == before.metadata.resource_version

    def _target(self, binding: Binding) -> _Written:
        return self._volume(binding.volume) if binding.volume else self._claim(binding)

    def _claim(self, binding: Binding) -> PersistentVolumeClaim:
        claim = self._storage.claims.get(binding.claim.key)
        if claim is None or claim.metadata.uid != binding.claim.metadata.uid:
            raise BindingFailed(f'PVC "{binding.claim.name}" was deleted')
        return claim

    def _volume(self, chosen: PersistentVolume) -> PersistentVolume:
        volume = self._storage.volumes.get(chosen.name)
        if volume is None or volume.metadata.uid != chosen.metadata.uid:
            raise BindingFailed(f'pv "{chosen.name}" was deleted')
        return volume

    async def _next_change(self, bindings: Sequence[Binding], node_name: str) -> None:
        subjects = [(NODES.kind, node_name), *self._subjects(bindings)]
        changed = asyncio.Event()
        for subject in subjects:
            self._waiters.add(subject, changed)
        try:
            await changed.wait()
        finally:
            for subject in subjects:
                self._waiters.discard(subject, changed)

    def _subjects(self, bindings: Sequence[Binding]) -> Iterator[_Subject]:
        for binding in bindings:
            claim, volume = self._claim(binding), binding.volume
            yield PERSISTENT_VOLUME_CLAIMS.kind, claim.key
            yield PERSISTENT_VOLUMES.kind, volume.name if volume else claim.spec.volume_name

    def _waker(self, resource: Resource[Any]) -> Callable[[Any, Any], None]:
        def wake(old: Any, new: Any) -> None:
            if self._waiters:
                key = (new or old).name if resource is NODES else (new or old).key
                for waiter in self._waiters.of((resource.kind, key)):
                    waiter.set()

        return wake
