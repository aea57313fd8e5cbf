"""Reads a list in pages, so that neither side holds all of its JSON at once."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

import msgspec

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.transport.client import Client, decoded, with_query
from pyscheduler.model import Fields

PAGE_SIZE = 500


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
    """A collector that was given the items of one consistent list, and that list's version."""
    collector, token = new_collector(), ""
    while True:
        query: dict[str, str | int] = {"limit": page_size, **selectors}
        try:
            page = await get_page(client, path, query | {"continue": token}, timeout)
        except ApiError as error:
            if error.code != 410 or not token:
                raise
            # The list has expired. With fewer pages it may end before the next compaction.
            collector, token, page_size = new_collector(), "", page_size * 2
            continue
        collector.extend(page.items or [])
        token = page.metadata.next_page
        if not token:
            return collector, page.metadata.resource_version
