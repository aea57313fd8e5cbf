"""The live `Reporter`: events and status patches, written behind Bindings."""

import asyncio
from collections.abc import Set
from dataclasses import dataclass
from functools import partial

from pyscheduler.framework.backend import PendingStatus, PodEvent
from pyscheduler.kube.writes.api import ClusterApi
from pyscheduler.kube.writes.events import EventWriter
from pyscheduler.kube.writes.pod_status import StatusWriter
from pyscheduler.model import Pod


@dataclass(frozen=True)
class ReporterOptions:
    binding_backlog: int = 512
    """The cycle waits while this many Bindings of prompt namespaces are unsettled.

    The stalled namespaces share as many again, and then only their own pods wait.
    """
    status_backlog: int = 1024
    """The cycle waits while this many status patches are waiting."""
    status_delay: float = 1.0
    """The longest that a status patch gives way to Bindings."""
    nomination_delay: float = 0.25
    """A binding that is over sooner than this costs no patch of `nominatedNodeName`."""
    event_delay: float = 10.0
    """The longest that an event gives way to Bindings."""
    event_limit: int = 30_000
    """With half as many waiting, events stop giving way. With this many, most new ones drop."""
    series_interval: float = 60.0
    """From its third occurrence, an event's count is updated at most this often."""


class ClusterReporter:
    def __init__(self, api: ClusterApi, options: ReporterOptions | None = None) -> None:
        self._options = options = options or ReporterOptions()
        self._binder = api.binder
        self._statuses = StatusWriter(
            api.client,
            api.binder.in_burst,
            max_delay=options.status_delay,
            urgent_length=options.status_backlog // 2,
            nomination_delay=options.nomination_delay,
        )
        new_event_writer = partial(
            EventWriter,
            api.client,
            api.binder.in_burst,
            max_delay=options.event_delay,
            limit=options.event_limit,
            series_interval=options.series_interval,
        )
        self._events = new_event_writer()
        # No later attempt or leader repeats these, so they must not wait behind all the others.
        self._victims_events = new_event_writer()

    def record_event(self, event: PodEvent) -> None:
        writer = self._victims_events if event.reason == "Preempted" else self._events
        writer.record(event)

    def report_status(self, status: PendingStatus) -> None:
        self._statuses.report(status)

    @property
    def has_room(self) -> bool:
        return (
            self._binder.unsettled.of_prompt_namespaces < self._options.binding_backlog
            and self._statuses.queue.pressure < self._options.status_backlog
        )

    @property
    def backed_up_namespaces(self) -> Set[str]:
        unsettled = self._binder.unsettled
        share = self._options.binding_backlog / max(len(unsettled.stalled), 1)
        return {namespace for namespace in unsettled.stalled if unsettled[namespace] >= share}

    def forget(self, pod: Pod) -> None:
        self._events.forget(pod.uid)
        self._victims_events.forget(pod.uid)
        self._statuses.forget(pod.uid)

    async def flush(self, timeout: float, *, for_victims: float = 0.0) -> bool:
        """Write what is waiting, for up to `timeout` seconds. Returns whether none is left.

        While a victim's event is unwritten, it goes on for up to `for_victims` seconds in all.
        """
        victims = asyncio.create_task(self._victims_events.queue.flush())
        others = map(asyncio.create_task, (self._statuses.flush(), self._events.queue.flush()))
        tasks = [victims, *others]
        try:
            await asyncio.wait(tasks, timeout=timeout)
            if not victims.done() and for_victims > timeout:
                await asyncio.wait([victims], timeout=for_victims - timeout)
            return all(task.done() for task in tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def close(self) -> None:
        """Drop what has not been written."""
        await self._statuses.close()
        await self._events.queue.close()
        await self._victims_events.queue.close()
