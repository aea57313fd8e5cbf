"""Reads a list in pages, so that neither side holds all of its JSON at once."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

import msgspec

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.transport.client import Client, decoded, with_query
from pyscheduler.model import Fields

PAGE_SIZE = 500
# For each page the server goes through all the rest, so a long list is read in longer pages.
_MAX_GROWTH = 4
_ITEMS_PER_TURN = 100


class _ListMeta(Fields):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(Fields):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class Collector(Protocol):
    def extend(self, items: list[msgspec.Raw], /) -> None: ...


C = TypeVar("C", bound=Collector)

_decode_page = msgspec.json.Decoder(Page).decode


async def get_page(
    client: Client, path: str, query: dict[str, str | int], timeout: float | None = None
) -> Page:
    reply = await client.request("GET", with_query(path, query), timeout=timeout)
    return decoded(reply, _decode_page)


async def read_list(
    client: Client,
    path: str,
    selectors: Mapping[str, str],
    new_collector: Callable[[], C],
    *,
    page_size: int = PAGE_SIZE,
    timeout: float | None = None,
) -> tuple[C, str]:
    """A collector that was given the items of one consistent list, and that list's version.

    The server works on each page while the collector is given the one before it.
    """

    def request(token: str, limit: int) -> asyncio.Task[Page]:
        query: dict[str, str | int] = {"limit": limit, **selectors, "continue": token}
        return asyncio.create_task(get_page(client, path, query, timeout))

    collector, token, count = new_collector(), "", 0
    next_page = request(token, page_size)
    try:
        while True:
            try:
                page = await next_page
            except ApiError as error:
                if error.code != 410 or not token:
                    raise
                # The list has expired. With fewer pages it may end before the next compaction.
                collector, token, count, page_size = new_collector(), "", 0, page_size * 2
                next_page = request(token, page_size)
                continue
            items, token = page.items or [], page.metadata.next_page
            count += len(items)
            if token:
                next_page = request(
                    token, min(max(count // 10, page_size), _MAX_GROWTH * page_size)
                )
            for start in range(0, len(items), _ITEMS_PER_TURN):
                await asyncio.sleep(0)
                collector.extend(items[start : start + _ITEMS_PER_TURN])
            if not token:
                return collector, page.metadata.resource_version
    finally:
        if not (next_page.cancel() or next_page.cancelled()):
            next_page.exception()  # so that asyncio does not report one that no longer matters
