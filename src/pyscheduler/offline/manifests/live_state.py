"""Reads a cluster's objects once. It sends nothing but GET requests."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
from prometheus_client import CollectorRegistry

from pyscheduler.framework import ApiError, Resource
from pyscheduler.kube import Client, Credentials
from pyscheduler.kube.transport.client import decoded
from pyscheduler.kube.watch.paging import read_list
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import key_of

_TIMEOUT = 60.0
_decode_object = msgspec.json.Decoder(Manifest).decode


def read_cluster(
    kubeconfig: Path | str | None,
    context: str | None,
    resources: Iterable[Resource[Any]],
    on_forbidden: Callable[[Resource[Any]], None] | None = None,
) -> list[Manifest]:
    """The objects of those kinds that the server has. Raises `CredentialsError` or `ApiError`.

    A kind that may not be listed goes to `on_forbidden`, and without that is an error. A kind that
    is given in several versions is read in the first that is served.
    """

    async def read() -> list[Manifest]:
        client = Client(credentials, CollectorRegistry(), timeout=_TIMEOUT, may_write=lambda: False)
        objects: list[Manifest] = []
        done: set[tuple[str, ...]] = set()
        try:
            for resource in resources:
                kind = resource.group, resource.kind
                part = *kind, resource.namespace, *resource.selectors.values()
                if part in done or (*kind, "", "", "") in done:
                    continue
                try:
                    objects += await _list(client, resource)
                except ApiError as error:
                    if error.code == 404 and resource.group:  # every server has the core group
                        continue
                    if error.code != 403 or on_forbidden is None:
                        raise
                    on_forbidden(resource)
                done.add(part)
        finally:
            await client.close()
        # Parts of one kind may overlap.
        return list({(e["kind"], e["apiVersion"], *key_of(e)): e for e in objects}.values())

    credentials = Credentials(kubeconfig, context)
    return asyncio.run(read())


async def _list(client: Client, resource: Resource[Any]) -> list[Manifest]:
    items, _ = await read_list(
        client, resource.path(resource.namespace), resource.selectors, list[msgspec.Raw]
    )
    header = {"apiVersion": resource.api_version, "kind": resource.kind}
    objects = []
    items.reverse()
    while items:  # each page's JSON is freed as soon as it has been decoded
        item = decoded(bytes(items.pop()), _decode_object)
        item["metadata"].pop("managedFields", None)
        objects.append(header | item)
    return objects
