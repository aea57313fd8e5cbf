"""Reads a cluster's objects once. It sends nothing but GET requests."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from prometheus_client import CollectorRegistry

from pyscheduler.framework import ApiError, Resource
from pyscheduler.kube import Client, Credentials
from pyscheduler.kube.server_version import read_server_version
from pyscheduler.kube.transport.client import decoded
from pyscheduler.kube.transport.errors import is_transient
from pyscheduler.kube.watch.discovery import is_unserved
from pyscheduler.kube.watch.paging import read_list
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import key_of

_TIMEOUT = 60.0
_decode_object = msgspec.json.Decoder(Manifest).decode


def read_version(credentials: Credentials) -> str | None:
    """The API server's, or None if it will not say. Raises `ApiError` if it cannot be asked."""

    async def read() -> str:
        async with _client(credentials) as client:
            return await read_server_version(client)

    try:
        return asyncio.run(read())
    except ApiError as error:
        if is_transient(error):
            raise
    except ValueError:
        pass
    return None


def is_any_served(credentials: Credentials, resources: Iterable[Resource[Any]]) -> bool:
    """True also if the server does not say."""

    async def ask() -> bool:
        async with _client(credentials) as client:
            return not all([await is_unserved(client, each) for each in resources])

    return asyncio.run(ask())


def read_cluster(
    credentials: Credentials,
    resources: Iterable[Resource[Any]],
    on_forbidden: Callable[[Resource[Any]], None] | None = None,
) -> list[Manifest]:
    """The objects of those kinds that the server has. Raises `ApiError`.

    A kind that may not be listed goes to `on_forbidden`, and without that is an error. A kind that
    is given in several versions is read in the first that is served.
    """

    async def read() -> list[Manifest]:
        objects: list[Manifest] = []
        done: set[tuple[str, ...]] = set()
        async with _client(credentials) as client:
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
                    if error.code == 403 and await is_unserved(client, resource):
                        continue
                    if error.code != 403 or on_forbidden is None:
                        raise
                    on_forbidden(resource)
                done.add(part)
        # Parts of one kind may overlap.
        return list({(e["kind"], e["apiVersion"], *key_of(e)): e for e in objects}.values())

    return asyncio.run(read())


@asynccontextmanager
async def _client(credentials: Credentials) -> AsyncIterator[Client]:
    client = Client(credentials, CollectorRegistry(), timeout=_TIMEOUT, may_write=lambda: False)
    try:
        yield client
    finally:
        await client.close()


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
