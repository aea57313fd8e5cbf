"""Keeps a store current by listing and then watching one resource."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Generic

import msgspec

from pyscheduler.framework.backend import ApiError, T
from pyscheduler.kube.transport.client import Client, with_query
from pyscheduler.kube.transport.errors import Silence, error_from
from pyscheduler.kube.transport.pacing import LogLimiter, backoff
from pyscheduler.kube.watch.discovery import Discovery, is_unserved
from pyscheduler.kube.watch.paging import PAGE_SIZE, get_page, read_list
from pyscheduler.kube.watch.store import Relisting, Store, stamp_of
from pyscheduler.model import Fields, Resource
from pyscheduler.telemetry.logs import get_logger, verbose

_log = get_logger()

# The server sends a bookmark two seconds before a watch's timeout, so this is the quickest.
_BOOKMARK_WATCH_SECONDS = 3


@dataclass(frozen=True)
class InformerOptions:
    page_size: int = PAGE_SIZE
    watch_seconds: int = 18
    """The server ends each watch within this time, so a longer silence is a dead connection."""
    long_watch_seconds: int = 480
    """The same for resources other than pods and nodes, to spare the audit log."""
    silence_grace: float = 3.0
    first_backoff: float = 0.2
    longest_backoff: float = 5.0
    absent_interval: float = 30.0
    """How often to look for a resource that the server lacks."""
    idle_check_interval: float = 60.0
    """How long a watch may bring nothing before we check that its version still exists."""
    quick_list_size: int = 10_000
    """Up to this many objects, listing is the quickest way to catch up."""


class _WatchEvent(Fields):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_WatchEvent).decode


@dataclass
class _CatchUp:
    done: asyncio.Future[None]
    version: str = ""
    """The server's version at some time after the call, once known."""


class Informer(Generic[T]):
    def __init__(
        self,
        client: Client,
        resource: Resource[T],
        options: InformerOptions,
        *,
        discovery: Discovery | None = None,
        on_silence: Callable[[], None] = lambda: None,
    ) -> None:
        self.store = Store(resource)
        self._client = client
        self._discovery = discovery or Discovery(client, options.absent_interval)
        self._on_silence = on_silence
        self._resource = resource
        self._options = options
        self._path = resource.path(resource.namespace)
        self._version = ""
        """All changes up to this resourceVersion have been delivered. If empty, a list is due."""
        self._heard_at = 0.0
        self._version_in_doubt = False
        self._failures = 0
        self._absent = False
        self._catch_ups: list[_CatchUp] = []
        self._interruption: asyncio.Timeout | None = None
        self._log_limiter = LogLimiter()
        self.task = asyncio.create_task(self._run(), name=f"informer for {resource.plural}")

    async def catch_up(self) -> None:
        """Return once every change committed before the call has been delivered.

        Only two things prove that: a consistent list begun after the call, or a watch that has
        reached a version read after the call. Comparing pending pods does not, since a pod may
        have been both created and bound unseen.
        """
        request = _CatchUp(asyncio.get_running_loop().create_future())
        self._catch_ups.append(request)
        self._interrupt()
        await asyncio.wait([request.done, self.task], return_when=asyncio.FIRST_COMPLETED)

    def reconnect(self) -> None:
        """Resume the watch on a new connection, since this one may have gone silent."""
        if not self._absent:
            self._version_in_doubt = True
            self._interrupt()

    def _interrupt(self) -> None:
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)

    async def _run(self) -> None:
        while True:
            try:
                await self._list_or_watch()
            except Exception as error:
                self._note_failure(error)
                options = self._options
                await asyncio.sleep(
                    backoff(self._failures, options.first_backoff, options.longest_backoff)
                )

    async def _list_or_watch(self) -> None:
        if self._catch_ups and self._version:
            await self._catch_up_by_watching()
        if self._catch_ups or not self._version:
            await self._list()
        idle = time.monotonic() - self._heard_at > self._options.idle_check_interval
        if self._version and (self._version_in_doubt or idle):
            await self._current_version()
        if self._catch_ups:
            return
        try:
            async with asyncio.timeout(None) as self._interruption:
                if self._absent:
                    await self._discovery.wait_for(self._resource)
                else:
                    longest = self._options.watch_seconds
                    await self._watch(random.randint(max(longest // 3, 1), longest))
        except TimeoutError:
            pass
        finally:
            self._interruption = None

    def _note_failure(self, error: Exception) -> None:
        self._failures += 1
        self._version_in_doubt = True
        if isinstance(error, Silence):
            self._on_silence()
        name = self._resource.plural
        if not isinstance(error, ApiError):
            self._version = ""
            _log.error("Failed to watch", resource=name, exc_info=error)
        elif error.code in (404, 410) or "Too large resource version" in str(error):
            self._version = ""
            if verbose(2):
                _log.info("Listing again", resource=name, cause=str(error))
        elif self._log_limiter.allows(error.code):
            _log.warning("Failed to watch", resource=name, err=str(error))

    @property
    def _patience(self) -> float:
        """A server that is too slow for the usual timeout gets longer, up to its own limit."""
        return self._client.timeout * min(1 + self._failures // 2, 3)

    async def _list(self) -> None:
        satisfied = list(self._catch_ups)
        try:
            relisting, version = await read_list(
                self._client,
                self._path,
                self._resource.selectors,
                lambda: Relisting(self.store),
                page_size=self._options.page_size,
                timeout=self._patience,
            )
            if not version:
                raise ApiError(0, "the list has no resourceVersion to watch from")
        except ApiError as error:
            if not await self._is_absent(error):
                raise
            relisting, version = Relisting(self.store), ""
        await relisting.deliver()
        if not version and not self._absent and verbose(1):
            _log.info("The API server does not serve this resource", resource=self._resource.label)
        self._absent = not version
        self._version = version
        self._version_in_doubt = False
        self._heard_at = time.monotonic()
        self._finish(satisfied)

    async def _is_absent(self, error: ApiError) -> bool:
        """Whether to believe a 404. Every API server has the core group; a proxy may say 404.

        A server also forbids what it lacks, and no role needs a rule for that.
        """
        if error.code == 403:
            return await is_unserved(self._client, self._resource)
        if error.code != 404 or not self._resource.group:
            return False
        if self.store.objects:
            await self._client.request("GET", "/api/v1")
        return True

    async def _current_version(self) -> str:
        """Read the server's version, and see that it has not gone back, as after a restore.

        A watch from a version that is yet to come is accepted, and reports nothing until then.
        """
        # Other selectors make the server search, but permission may be limited to one name.
        selector = self._resource.field_selector
        selector = selector if selector.startswith("metadata.name=") else ""
        page = await get_page(
            self._client, self._path, {"limit": 1, "fieldSelector": selector}, self._patience
        )
        version = page.metadata.resource_version
        if _precedes(version, self._version):
            raise ApiError(410, f"resourceVersion went back from {self._version} to {version}")
        self._version_in_doubt = False
        self._heard_at = time.monotonic()
        return version

    async def _catch_up_by_watching(self) -> None:
        """Spare a long list if a bookmark or a later event shows that nothing is missing."""
        if len(self.store.objects) <= self._options.quick_list_size:
            return
        waiting = list(self._catch_ups)
        version = await self._current_version()
        for request in waiting:
            request.version = version
        self._finish_reached()
        if self._catch_ups:
            await self._watch(_BOOKMARK_WATCH_SECONDS, until_caught_up=True)

    def _finish_reached(self) -> None:
        self._finish(
            [
                request
                for request in self._catch_ups
                if request.version == self._version or _precedes(request.version, self._version)
            ]
        )

    def _finish(self, requests: list[_CatchUp]) -> None:
        for request in requests:
            self._catch_ups.remove(request)
            request.done.set_result(None)

    async def _watch(self, seconds: int, *, until_caught_up: bool = False) -> None:
        url = with_query(
            self._path,
            {
                "watch": "true",
                "resourceVersion": self._version,
                "allowWatchBookmarks": "true",
                "timeoutSeconds": seconds,
                **self._resource.selectors,
            },
        )
        started = time.monotonic()
        async with aclosing(self._client.lines(url, seconds + self._options.silence_grace)) as feed:
            async for lines in feed:
                for line in lines:
                    if line:
                        self._apply(line)
                        self._failures = 0
                self._heard_at = time.monotonic()
                if until_caught_up:
                    self._finish_reached()
                    if not self._catch_ups:
                        return
        lasted = time.monotonic() - started
        self._version_in_doubt |= lasted < seconds - 0.5  # the server may be restarting
        if lasted < min(seconds - 0.5, self._options.longest_backoff):
            # A server that ends every watch must not spin us.
            self._failures += 1
            options = self._options
            await asyncio.sleep(
                backoff(self._failures, options.first_backoff, options.longest_backoff)
            )
        else:
            self._failures = 0

    def _apply(self, line: bytes) -> None:
        try:
            event = _decode_event(line)
        except ValueError as error:
            raise ApiError(410, f"the watch sent a line that is no event: {error}") from None
        if event.type in ("ADDED", "MODIFIED"):
            version = self.store.update(event.object)
        elif event.type == "ERROR":
            raise error_from(bytes(event.object))
        else:
            stamp = stamp_of(event.object)
            version = stamp.resource_version
            if event.type == "DELETED":
                self.store.remove((stamp.namespace, stamp.name))
        self._version = version or self._version


def _precedes(version: str, other: str) -> bool:
    """False unless both are numbers, as they are wherever etcd is the store."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)
