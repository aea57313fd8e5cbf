"""Watches PodGroups and ElasticQuotas with kopf.

kopf has a thread of its own, since it cancels every task on its loop when it ends, and on the main
thread it would take the signals. It only reads, so it leaves nothing on users' objects.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import aclosing
from typing import Any, NamedTuple, cast

import kopf
import msgspec

from pyscheduler.controller.kopf_login import KopfLogin
from pyscheduler.controller.status import Json
from pyscheduler.framework.backend import ApiError
from pyscheduler.kube import Client, LoopThread
from pyscheduler.kube.transport.client import decoded
from pyscheduler.kube.transport.pacing import LogLimiter
from pyscheduler.model import ApiObject, Fields, Resource
from pyscheduler.telemetry.logs import get_logger

log = get_logger()

_API_GROUPS = ("scheduling.x-k8s.io", "scheduling.sigs.k8s.io")
_KINDS = {"podgroups": "PodGroup", "elasticquotas": "ElasticQuota"}
_POLL_INTERVAL = 3.0
# CRDs tend to come together, and with the controller. Once they have settled, it asks less often.
_SETTLED_AFTER = 60.0
_SETTLED_DISCOVERY_INTERVAL = 20.0
# kopf's relist reports no deletions, so it starts afresh now and then to shed what has gone.
_RESYNC_INTERVAL = 600.0
_STOP_TIMEOUT = 5.0
_WATCH_SECONDS = 18
# kopf renews each watch in time, so one that it has not opened for this long has stopped.
_WATCH_OVERDUE = 3 * _WATCH_SECONDS


class Served(NamedTuple):
    resource: Resource[ApiObject]
    has_status_subresource: bool
    """Early CRDs of scheduling.sigs.k8s.io have none."""


OnChange = Callable[[Served, Json, bool], None]
"""Is given the kind, the object, and whether that has been deleted."""


class _Named(Fields):
    name: str


class _Discovery(Fields):
    groups: tuple[_Named, ...] = ()
    resources: tuple[_Named, ...] = ()


_decode_discovery = msgspec.json.Decoder(_Discovery).decode


class CustomResources:
    """Both callbacks come on the caller's loop. After `on_restart` every object is sent again.

    kopf starts again when the served resources or the credentials change, and when it has failed.
    Its own search for new CRDs is off: that needs the right to read them all, and it overlooks one
    that is installed while its watch is down.
    """

    def __init__(self, client: Client, on_change: OnChange, on_restart: Callable[[], None]) -> None:
        self._client = client
        self._on_change = on_change
        self._on_restart = on_restart
        self._served: list[Served] = []
        self._discovered = False
        self._changed_at = self._asked_at = time.monotonic()
        self._watched_at: dict[str, float] = {}
        """By path, when the server last accepted a watch. It outlasts a planned restart."""
        self._log_limiter = LogLimiter()

    @property
    def served(self) -> Sequence[Served]:
        return self._served

    def why_not_watching(self) -> str | None:
        if not self._discovered:
            return "it is not known which custom resources are served"
        overdue = time.monotonic() - _WATCH_OVERDUE
        unwatched = ", ".join(
            resource.label
            for resource, _ in self._served
            if self._watched_at.get(resource.path(), overdue) <= overdue
        )
        return f"there is no watch on {unwatched}" if unwatched else None

    async def run(self) -> None:
        # These two warn that it gets no signals, and add tracebacks to the failure that we report.
        for module in ("running", "orchestration"):
            logging.getLogger(f"kopf._core.reactor.{module}").setLevel(logging.CRITICAL)
        await self._discover()
        while True:
            self._on_restart()
            if self._served:
                await self._watch_until_outdated()
            else:
                await self._poll()

    async def _watch_until_outdated(self) -> None:
        credentials, loop = self._client.credentials, asyncio.get_running_loop()
        served, identity = self._served, credentials.identity
        resync_at = time.monotonic() + _RESYNC_INTERVAL
        stop: Future[None] = Future()

        def deliver(kind: Served, body: Json, deleted: bool) -> None:
            if not stop.done():
                loop.call_soon_threadsafe(self._on_change, kind, body, deleted)

        def note_watch(path: str, accepted: bool) -> None:
            if not stop.done():
                loop.call_soon_threadsafe(self._note_watch, path, accepted)

        # kopf can hang as it ends, so each run has a new loop, and is over once it starts to end.
        thread, ending = LoopThread("kopf"), threading.Event()
        operator = thread.submit(
            _operate(KopfLogin(credentials, note_watch), served, deliver, stop, ending)
        )
        try:
            while self._served == served and credentials.identity is identity:
                if operator.done() or ending.is_set():
                    log.warning("The watch of custom resources failed, and starts again")
                    self._watched_at.clear()
                    break
                if time.monotonic() > resync_at:
                    break
                await self._poll()
        finally:
            stop.set_result(None)
            await asyncio.to_thread(wait, [operator], _STOP_TIMEOUT)
            thread.close(timeout=0)

    def _note_watch(self, path: str, accepted: bool) -> None:
        if accepted:
            self._watched_at[path] = time.monotonic()
        else:
            self._watched_at.pop(path, None)

    async def _poll(self) -> None:
        await asyncio.sleep(_POLL_INTERVAL)
        now = time.monotonic()
        is_settled = now > self._changed_at + _SETTLED_AFTER and not self.why_not_watching()
        if not is_settled or now > self._asked_at + _SETTLED_DISCOVERY_INTERVAL:
            await self._discover()

    async def _discover(self) -> None:
        self._asked_at = time.monotonic()
        try:
            served = await self._read_served()
        except ApiError as error:
            if self._log_limiter.allows():
                log.warning("Cannot tell which custom resources are served", err=str(error))
            return
        self._discovered = True
        if served != self._served:
            names = ", ".join(each.resource.label for each in served)
            log.info("The served custom resources have changed", resources=names)
            self._served, self._changed_at = served, self._asked_at

    async def _read_served(self) -> list[Served]:
        served = []
        # By way of /apis, where a new group shows last, and where kopf will look for it.
        groups = {group.name for group in (await self._get("/apis")).groups}
        for api_version in (f"{group}/v1alpha1" for group in _API_GROUPS if group in groups):
            try:
                names = {each.name for each in (await self._get(f"/apis/{api_version}")).resources}
            except ApiError as error:
                if error.code == 404:
                    continue
                raise
            for plural, kind in _KINDS.items():
                if plural in names:
                    resource = Resource(api_version, kind, plural, ApiObject.from_json)
                    served.append(Served(resource, f"{plural}/status" in names))
        return served

    async def _get(self, path: str) -> _Discovery:
        return decoded(await self._client.request("GET", path), _decode_discovery)


async def _operate(
    login: KopfLogin,
    served: list[Served],
    deliver: OnChange,
    stop: Future[None],
    ending: threading.Event,
) -> None:
    registry = kopf.OperatorRegistry()

    @kopf.on.cleanup(registry=registry)
    async def note_the_end(**_: Any) -> None:
        ending.set()

    for kind in served:
        _forward_events(registry, kind, deliver)
    async with aclosing(login):
        kopf.on.login(registry=registry)(login.open_session)
        try:
            await kopf.operator(
                registry=registry,
                settings=_settings(),
                # Its default has the user's name in it, and the image's user has none.
                identity=cast(Any, "pyscheduler-controller"),
                standalone=True,
                clusterwide=True,
                stop_flag=stop,
            )
        except Exception as error:
            log.warning("kopf ended with an error", err=str(error))


def _forward_events(registry: kopf.OperatorRegistry, kind: Served, deliver: OnChange) -> None:
    # An event handler that returns None is the one kind for which kopf stores nothing.
    @kopf.on.event(kind.resource.api_version, kind.resource.plural, registry=registry)
    async def forward(event: kopf.RawEvent, **_: Any) -> None:
        deliver(kind, event["object"], event["type"] == "DELETED")


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    # kopf removes a finalizer of this name, and the default one may be another operator's.
    settings.persistence.finalizer = "pyscheduler.io/never-set"
    settings.posting.enabled = False
    settings.scanning.disabled = True
    # Or it would kill the process some minutes after each failure.
    settings.process.ultimate_exiting_timeout = None
    settings.networking.connect_timeout = 5
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = (1, 2, 4)
    # The server ends each watch in time, so a longer silence is a dead connection.
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.inactivity_timeout = _WATCH_SECONDS + 3
    settings.watching.chunk_size = 500
    return settings
