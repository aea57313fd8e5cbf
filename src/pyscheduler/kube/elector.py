"""Leader election on a Lease, by client-go's rules."""

import asyncio
import math
import random
import socket
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from prometheus_client import CollectorRegistry, Gauge

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.clock import micro_time
from pyscheduler.kube.transport.client import Client, decoded
from pyscheduler.kube.transport.pacing import LogLimiter
from pyscheduler.kube.watch.informer import Informer, InformerOptions
from pyscheduler.model import ApiObject, Resource
from pyscheduler.telemetry.logs import get_logger

_log = get_logger()

_POLL_JITTER = 2.2
_RELEASE_ATTEMPTS = 3


@dataclass(frozen=True)
class LeaseOptions:
    namespace: str
    name: str
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0
    identity: str = field(default_factory=lambda: f"{socket.gethostname()}_{uuid.uuid4()}")


class _Lease(msgspec.Struct):
    """Plain data, so that an update keeps the fields that others have set."""

    metadata: dict[str, Any]
    spec: dict[str, Any] = {}

    @property
    def holder(self) -> str:
        return self.spec.get("holderIdentity") or ""


_decode_lease = msgspec.json.Decoder(_Lease).decode


class _Wakeup(asyncio.Event):
    """A sink that only notes that something has changed."""

    def changed(self, old: ApiObject | None, new: ApiObject | None) -> None:
        self.set()

    def synced(self) -> None:
        pass


class Elector:
    """Campaigns once: after losing the Lease it never leads again.

    `run` and `stop` belong on a loop of their own (see `LoopThread`), where the callbacks are
    called too. It opens its own connections, so `client` may be the one that `valid` fences.
    While `healthy()` is false the Lease is neither taken nor renewed.
    """

    def __init__(
        self,
        client: Client,
        registry: CollectorRegistry,
        options: LeaseOptions,
        *,
        on_started_leading: Callable[[], None],
        healthy: Callable[[], bool] = lambda: True,
    ) -> None:
        self._client = client.separate()
        self._options = options
        self._on_started_leading = on_started_leading
        self._healthy = healthy
        self._resource = Resource(
            "coordination.k8s.io/v1",
            "Lease",
            "leases",
            ApiObject.from_json,
            field_selector=f"metadata.name={options.name}",
            namespace=options.namespace,
        )
        self._path = self._resource.path(options.namespace, options.name)
        self._key = f"{options.namespace}/{options.name}"
        # A hung request is cut with as long again left for another.
        self._attempt_timeout = (options.renew_deadline - options.retry_period) / 2
        self._valid_until = -math.inf
        self._seen: _Lease | None = None
        self._free_at = -math.inf
        """When the holder's claim lapses, by our clock; never by the Lease's own timestamps."""
        self._may_hold = False
        self._campaign: asyncio.Task[None] | None = None
        self._stopped = False
        self._log_limiter = LogLimiter()
        Gauge(
            "leader_election_master_status",
            "1 on the leader and 0 on a standby.",
            ["name"],
            registry=registry,
        ).labels(options.name).set_function(self.valid)

    def valid(self) -> bool:
        """Whether we lead at this instant, even after a freeze. Any thread may ask."""
        return time.monotonic() < self._valid_until

    def until_takeover(self) -> float:
        """How long a standby must still wait if we never renew again. Any thread may ask."""
        margin = self._options.lease_duration - self._options.renew_deadline
        return self._valid_until + margin - time.monotonic()

    async def run(self) -> None:
        """Wait for the Lease and hold it. Returns once it is lost or `stop` is called."""
        if self._stopped:
            return
        self._campaign = asyncio.create_task(self._acquire_and_hold(), name="elector")
        try:
            await self._campaign
        except asyncio.CancelledError:
            if not self._stopped:
                raise

    async def stop(self, *, release: bool = True) -> None:
        """End the campaign, close the connections and, with `release`, hand over at once.

        Do not release while a write of ours may still commit.
        """
        self._stopped = True
        if self._campaign:
            self._campaign.cancel()
            await asyncio.wait([self._campaign])
        for _ in range(_RELEASE_ATTEMPTS):
            if release and self._may_hold:
                await self._attempt(self._release, self._attempt_timeout / 2)
        await self._client.close()

    async def _acquire_and_hold(self) -> None:
        _log.info("Attempting to acquire the leader Lease", lease=self._key)
        started = await self._acquire()
        self._valid_until = started + self._options.renew_deadline
        _log.info("Acquired the leader Lease", lease=self._key, identity=self._options.identity)
        try:
            self._on_started_leading()
            await self._hold(started)
            _log.error("Lost the leader Lease", lease=self._key)
        finally:
            self._valid_until = -math.inf

    async def _acquire(self) -> float:
        """Returns when the attempt that succeeded began."""
        wakeup = _Wakeup()
        informer = Informer(self._client, self._resource, InformerOptions())
        informer.store.attach(wakeup)
        try:
            while True:
                wakeup.clear()
                started = time.monotonic()
                if self._healthy() and await self._attempt(self._take, self._attempt_timeout):
                    if time.monotonic() < started + self._options.renew_deadline:
                        return started
                    continue  # We were frozen meanwhile.
                pause = self._options.retry_period * random.uniform(1, _POLL_JITTER)
                if (until_free := self._free_at - time.monotonic()) > 0:
                    pause = min(pause, until_free)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await wakeup.wait()
        finally:
            informer.task.cancel()
            await asyncio.wait([informer.task])

    async def _hold(self, started: float) -> None:
        options = self._options
        pause = options.retry_period
        while True:
            await asyncio.sleep(min(started + pause, self._valid_until) - time.monotonic())
            if not self.valid():
                return
            started = time.monotonic()
            timeout = min(self._attempt_timeout, self._valid_until - started)
            pause = options.retry_period / 4
            if not self._healthy():
                if self._log_limiter.allows("unhealthy"):
                    _log.error("Not renewing the Lease, since the scheduler is unhealthy")
            elif await self._attempt(self._renew, timeout) and self.valid():
                self._valid_until = started + options.renew_deadline
                pause = options.retry_period

    async def _attempt(self, step: Callable[[], Awaitable[bool]], timeout: float) -> bool:
        try:
            async with asyncio.timeout(timeout):
                return await step()
        except TimeoutError:
            self._client.distrust_open_connections()
            code, problem = 0, f"no reply within {timeout:.1f} s"
        except ApiError as error:
            code, problem = error.code, str(error)
            if code == 404 and problem.startswith("namespaces"):
                problem = f"its namespace {self._options.namespace!r} does not exist"
        if code != 409 and self._log_limiter.allows(code):
            _log.error("Cannot read or write the leader Lease", lease=self._key, err=problem)
        return False

    async def _take(self) -> bool:
        lease = await self._read()
        # Deleting the Lease does not tell its holder to stop, so that claim runs its course too.
        if time.monotonic() < self._free_at:
            return False
        await self._claim(lease)
        return True

    async def _renew(self) -> bool:
        try:
            await self._claim(self._seen)
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            lease = await self._read()
            if lease is not None and lease.holder != self._options.identity:
                self._valid_until = -math.inf
                return False
            await self._claim(lease)
        return True

    async def _release(self) -> bool:
        lease = await self._read()
        if lease is not None and lease.holder == self._options.identity:
            now = micro_time(time.time_ns())
            await self._write(
                lease,
                {
                    "holderIdentity": "",
                    "leaseDurationSeconds": 1,
                    "acquireTime": now,
                    "renewTime": now,
                },
            )
            _log.info("Released the leader Lease", lease=self._key)
        self._may_hold = False
        return True

    async def _claim(self, lease: _Lease | None) -> None:
        now = micro_time(time.time_ns())
        changes: dict[str, Any] = {
            "holderIdentity": self._options.identity,
            "leaseDurationSeconds": math.ceil(self._options.lease_duration),
            "renewTime": now,
        }
        if lease is None or lease.holder != self._options.identity:
            transitions = lease.spec.get("leaseTransitions", 0) + 1 if lease else 0
            changes |= {"acquireTime": now, "leaseTransitions": transitions}
        self._may_hold = True
        await self._write(lease, changes)

    async def _write(self, lease: _Lease | None, changes: dict[str, Any]) -> None:
        """Create the Lease, or update it provided that it is still at `lease`'s version."""
        if lease is None:
            method, path = "POST", self._resource.path(self._options.namespace)
            lease = _Lease({"name": self._options.name})
        else:
            method, path = "PUT", self._path
        body = msgspec.json.encode(_Lease(lease.metadata, lease.spec | changes))
        self._observe(await self._client.request(method, path, body))

    async def _read(self) -> _Lease | None:
        try:
            return self._observe(await self._client.request("GET", self._path))
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    def _observe(self, reply: bytes) -> _Lease:
        lease = decoded(reply, _decode_lease)
        if lease.holder in ("", self._options.identity):
            self._free_at = -math.inf
        elif self._seen is None or self._seen.spec != lease.spec:
            self._free_at = time.monotonic() + lease.spec.get("leaseDurationSeconds", 0)
        self._seen = lease
        return lease
