"""The elector, which runs on the side thread, as the scheduling loop sees it."""

import asyncio
import os
import threading
from concurrent.futures import Future

from prometheus_client import CollectorRegistry

from pyscheduler.app.health import Health
from pyscheduler.config import LeaderElection
from pyscheduler.kube import Client, Elector, LeaseOptions, LoopThread
from pyscheduler.signals import StopRequest
from pyscheduler.telemetry.logs import get_logger

log = get_logger()

_EXIT_GRACE = 5.0


class Leadership:
    """Until `prepare` is called there is no election, and this replica simply leads."""

    def __init__(
        self, side: LoopThread, client: Client, registry: CollectorRegistry, health: Health
    ) -> None:
        self._side = side
        self._client = client
        self._registry = registry
        self._health = health
        self._loop = asyncio.get_running_loop()
        self._elector: Elector | None = None
        self._campaign: Future[None] | None = None
        self._acquired = asyncio.Event()
        self._leaving = False
        self.lost = asyncio.Event()

    @property
    def is_contested(self) -> bool:
        return self._elector is not None

    def prepare(self, election: LeaderElection, stop: StopRequest) -> None:
        """From now on the client writes only while the Lease is ours."""
        lease = LeaseOptions(
            election.resource_namespace or self._client.credentials.namespace,
            election.resource_name,
            election.lease_duration,
            election.renew_deadline,
            election.retry_period,
        )

        def may_hold() -> bool:
            # One that is told to stop keeps the Lease while it settles, but never takes it.
            return self._health.why_not_live() is None and (elector.valid() or not stop.made)

        self._elector = elector = Elector(
            self._client,
            self._registry,
            lease,
            on_started_leading=lambda: self._set(self._acquired),
            healthy=may_hold,
        )
        self._client.may_write = self._elector.valid
        self._client.until_takeover = self._elector.until_takeover

    async def acquire(self) -> None:
        if self._elector is None:
            return
        if self._campaign is None:
            self._campaign = self._side.submit(self._elector.run())
            self._campaign.add_done_callback(self._campaign_ended)
        await self._acquired.wait()

    async def withdraw(self) -> None:
        """Leave the election, unless this replica has won it already."""
        if not self._acquired.is_set():
            await self.release()

    async def release(self) -> None:
        """Hand over at once. Only for when no write of ours can still commit."""
        await self._stop(release=True)

    async def close(self) -> None:
        await self._stop(release=False)

    async def _stop(self, *, release: bool) -> None:
        if self._elector and not self._leaving:
            self._leaving = True
            await self._side.call(self._elector.stop(release=release))

    def _set(self, event: asyncio.Event) -> None:
        self._loop.call_soon_threadsafe(event.set)

    def _campaign_ended(self, campaign: Future[None]) -> None:
        if self._leaving:
            return
        if not campaign.cancelled() and campaign.exception():
            log.error("The elector failed", exc_info=campaign.exception())
        self._set(self.lost)
        # A plugin that blocks the scheduling loop would keep that from ever being seen.
        backstop = threading.Timer(_EXIT_GRACE, os._exit, [1])
        backstop.daemon = True
        backstop.start()
