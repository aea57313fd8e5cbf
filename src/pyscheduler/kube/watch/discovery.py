"""Looks out for API groups that the server lacks, with one request for all who wait for one."""

import asyncio

import msgspec

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.transport.client import Client, decoded
from pyscheduler.model import Fields


class _Version(Fields):
    group_version: str


class _Group(Fields):
    versions: list[_Version]


class _Groups(Fields):
    groups: list[_Group]


_decode_groups = msgspec.json.Decoder(_Groups).decode


class Discovery:
    def __init__(self, client: Client, interval: float) -> None:
        self._client = client
        self._interval = interval
        self._next_look: asyncio.Task[set[str] | None] | None = None

    async def wait_for(self, api_version: str) -> None:
        """Return after an interval or more, once the server may serve that version of a group."""
        while True:
            if self._next_look is None or self._next_look.done():
                self._next_look = asyncio.create_task(self._look(), name="discovery")
            served = await asyncio.shield(self._next_look)
            if served is None or api_version in served:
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
