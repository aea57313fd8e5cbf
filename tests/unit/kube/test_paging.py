"""A list that is read ahead, from a stand-in for the server that can fail between two pages."""

import asyncio
import json
from urllib.parse import parse_qsl, urlsplit

import pytest

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.watch.paging import read_list
from pyscheduler.kube.watch.store import Relisting, Store
from pyscheduler.model import NODES


class Server:
    def __init__(self, count):
        self.versions = {f"n{n}": "1" for n in range(count)}
        self.limits = []

    async def before_page(self, start):
        pass

    async def request(self, _method, path, timeout):
        query = dict(parse_qsl(urlsplit(path).query))
        start, limit = int(query.get("continue", 0)), int(query["limit"])
        self.limits.append(limit)
        await self.before_page(start)
        items = [
            {"metadata": {"name": name, "uid": name, "resourceVersion": version}}
            for name, version in list(self.versions.items())[start : start + limit]
        ]
        token = str(start + limit) if start + limit < len(self.versions) else ""
        page = {"metadata": {"resourceVersion": "9", "continue": token}, "items": items}
        return json.dumps(page).encode()


async def fill(store, server, page_size=2):
    relisting, _ = await read_list(server, "/", {}, lambda: Relisting(store), page_size=page_size)
    await relisting.deliver()


def versions_in(store):
    return {name: node.metadata.resource_version for (_, name), node in store.objects.items()}


async def test_pages_grow_with_the_list_up_to_a_limit():
    store, server = Store(NODES), Server(300)
    await fill(store, server)

    assert versions_in(store) == server.versions
    assert server.limits[:10] == [2] * 10
    assert server.limits == sorted(server.limits)
    assert server.limits[-5:] == [8] * 5


async def test_what_a_first_list_has_delivered_is_corrected_after_it_expires():
    store, server, delivered = Store(NODES), Server(6), []

    async def expire_once(start):
        if start == 4 and not delivered:
            delivered.extend(versions_in(store))
            del server.versions["n0"]
            server.versions["n1"] = "2"
            raise ApiError(410, "expired")

    server.before_page = expire_once
    await fill(store, server)

    assert delivered == ["n0", "n1"]
    assert versions_in(store) == server.versions


async def test_a_later_list_that_fails_midway_changes_nothing():
    store, server = Store(NODES), Server(6)
    await fill(store, server)
    before, server.versions = server.versions, dict.fromkeys(server.versions, "2")

    async def fail(start):
        if start == 4:
            raise ApiError(500, "broken")

    server.before_page = fail
    with pytest.raises(ApiError):
        await fill(store, server)
    assert versions_in(store) == before


async def test_a_list_that_is_cancelled_between_pages_cancels_its_next_request():
    store, server, is_cancelled = Store(NODES), Server(6), asyncio.Event()

    async def hang(start):
        if start:
            listing.cancel()
            try:
                await asyncio.Event().wait()
            finally:
                is_cancelled.set()

    server.before_page = hang
    listing = asyncio.create_task(fill(store, server))
    await asyncio.wait_for(is_cancelled.wait(), 30)
    assert not store.synced
