"""The live `Api`: reads and writes of single objects."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import msgspec

from pyscheduler.framework.backend import ApiError, PatchType, T
from pyscheduler.kube.transport.client import PATCH_TYPES, Client, decoded, with_query
from pyscheduler.kube.transport.slots import Slots
from pyscheduler.kube.writes.binder import Binder, binding_of
from pyscheduler.kube.writes.finalizers import replace_finalizers
from pyscheduler.kube.writes.patcher import Patcher
from pyscheduler.model import PODS, Pod, Resource

_USUAL_REMOVALS = 32


class _List(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


class ClusterApi:
    def __init__(self, client: Client, *, bind_concurrency: int = 32) -> None:
        self.client = client
        self.binder = Binder(client, bind_concurrency)
        self.patcher = Patcher(client)
        self._removals = Slots(_USUAL_REMOVALS)

    async def bind(
        self, pod: Pod, node_name: str, annotations: Mapping[str, str] | None = None
    ) -> None:
        await self.binder.bind(pod, node_name, annotations)

    async def check_binding(self, pod: Pod, node_name: str) -> None:
        path = _path(PODS, pod.namespace, pod.name, "binding") + "?dryRun=All"
        await self._send_for_eviction("POST", pod.namespace, path, binding_of(pod, node_name))

    async def get(self, resource: Resource[T], namespace: str, name: str) -> T:
        reply = await self.client.request("GET", _path(resource, namespace, name))
        return decoded(reply, resource.decode)

    async def get_all(self, resource: Resource[T]) -> list[T]:
        def decode(reply: bytes) -> list[T]:
            items = msgspec.json.decode(reply, type=_List).items or ()
            return [resource.decode(bytes(item)) for item in items]

        url = with_query(resource.path(resource.namespace), {**resource.selectors})
        return decoded(await self.client.request("GET", url), decode)

    async def create(self, resource: Resource[T], manifest: Mapping[str, Any]) -> T:
        namespace = manifest["metadata"].get("namespace", "")
        typed = {"apiVersion": resource.api_version, "kind": resource.kind, **manifest}
        path, body = quote(resource.path(namespace)), msgspec.json.encode(typed)
        return decoded(await self.patcher.post(namespace, path, body), resource.decode)

    async def patch(
        self,
        resource: Resource[T],
        namespace: str,
        name: str,
        patch: Mapping[str, Any],
        *,
        subresource: str = "",
        patch_type: PatchType = "merge",
    ) -> T:
        path, body = _path(resource, namespace, name, subresource), msgspec.json.encode(dict(patch))
        try:
            reply = await self.patcher.patch(namespace, path, body, PATCH_TYPES[patch_type])
        except ApiError as error:
            metadata = patch.get("metadata", {})
            only_finalizers = len(patch) == 1 and set(metadata) == {"resourceVersion", "finalizers"}
            if error.code != 422 or "field is immutable" not in str(error) or not only_finalizers:
                raise
            reply = await replace_finalizers(
                self.client, path, metadata["resourceVersion"], metadata["finalizers"] or ()
            )
        return decoded(reply, resource.decode)

    async def delete(self, resource: Resource[T], namespace: str, name: str, *, uid: str) -> None:
        options = msgspec.json.encode({"preconditions": {"uid": uid}})
        await self._send_for_eviction(
            "DELETE", namespace, _path(resource, namespace, name), options
        )

    async def evict(self, pod: Pod) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        path = _path(PODS, pod.namespace, pod.name, "eviction")
        await self._send_for_eviction("POST", pod.namespace, path, msgspec.json.encode(eviction))

    async def _send_for_eviction(self, method: str, namespace: str, path: str, body: bytes) -> None:
        async with self._removals.take(namespace) as slot:
            await self.client.request(method, path, body, slot=slot)


def _path(resource: Resource[T], namespace: str, name: str, subresource: str = "") -> str:
    # Without a name, the path would address the whole collection.
    if name in ("", ".", "..") or "/" in name + namespace:
        raise ApiError(400, f"{namespace!r}, {name!r} names no {resource.kind}", "BadRequest")
    return quote(resource.path(namespace, name, subresource))
