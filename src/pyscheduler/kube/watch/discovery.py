"""Looks out for API groups that the server lacks, with one request for all who wait for one."""

import asyncio
from typing import Any

import msgspec

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.transport.client import Client, decoded
from pyscheduler.model import Fields, Resource


class _Version(Fields):
    group_version: str


class _Group(Fields):
    versions: list[_Version]


class _Groups(Fields):
    groups: list[_Group]


class _Served(Fields):
    name: str


class _Resources(Fields):
    resources: list[_Served]


_decode_groups = msgspec.json.Decoder(_Groups).decode
_decode_resources = msgspec.json.Decoder(_Resources).decode


async def is_unserved(client: Client, resource: Resource[Any]) -> bool:
    """By discovery, which needs no right to list it. False if the server does not say."""
    if not resource.group:
        return False
    try:
        reply = await client.request("GET", f"/apis/{resource.api_version}")
        served = decoded(reply, _decode_resources).resources
    except ApiError as error:
        return error.code == 404
    return all(each.name != resource.plural for each in served)


class Discovery:
    def __init__(self, client: Client, interval: float) -> None:
        self._client = client
        self._interval = interval
        self._next_look: asyncio.Task[set[str] | None] | None = None

    async def wait_for(self, resource: Resource[Any]) -> None:
        """Return after an interval or more, once the server may serve the resource."""
        while True:
            if self._next_look is None or self._next_look.done():
                self._next_look = asyncio.create_task(self._look(), name="discovery")
            served = await asyncio.shield(self._next_look)
            if served is None:
                return
            if resource.api_version in served and not await is_unserved(self._client, resource):
                return

    def close(self) -> None:
        if self._next_look:
            self._next_look.cancel()

    async def _look(self) -> set[str] | None:
        """None if the server does not say, as where discovery is forbidden."""
        await asyncio.sleep(self._interval)
        try:
            reply = decoded(await self._client.request("GET", "/apis"), _decode_groups)
        except ApiError:
            return None
        return {version.group_version for group in reply.groups for version in group.versions}
