"""The live `Source`: one informer per resource, shared by its subscribers.

A quiet watch looks like a dead one until the server is due to end it. So the watches of pods and
nodes are short, and when one of them finds silence, all the long ones start again too.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from pyscheduler.framework.backend import Sink, Subscription, T
from pyscheduler.kube.transport.client import Client
from pyscheduler.kube.watch.discovery import Discovery
from pyscheduler.kube.watch.informer import Informer, InformerOptions
from pyscheduler.model import NODES, PODS, Resource


class _Subscription:
    def __init__(self, end: Callable[[], None]) -> None:
        self._end: Callable[[], None] | None = end

    def close(self) -> None:
        end, self._end = self._end, None
        if end:
            end()


class Informers:
    """Use it on the running event loop. No sink is called before `watch` has returned."""

    def __init__(self, client: Client, options: InformerOptions | None = None) -> None:
        self._client = client
        self._options = options or InformerOptions()
        self._discovery = Discovery(client, self._options.absent_interval)
        self._informers: dict[Resource[Any], Informer[Any]] = {}
        self._subscribers: Counter[Resource[Any]] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()

    def watch(self, resource: Resource[T], sink: Sink[T]) -> Subscription:
        informer = self._informers.get(resource) or self._start(resource)
        self._subscribers[resource] += 1
        attaching = asyncio.get_running_loop().call_soon(informer.store.attach, sink)

        def end() -> None:
            attaching.cancel()
            informer.store.detach(sink)
            self._subscribers[resource] -= 1
            if not self._subscribers[resource]:
                del self._subscribers[resource]
                self._informers.pop(resource).task.cancel()

        return _Subscription(end)

    def synced(self) -> list[Resource[Any]]:
        return [resource for resource, it in self._informers.items() if it.store.synced]

    def unsynced(self) -> list[Resource[Any]]:
        """The watched resources whose first list has yet to be delivered."""
        return [resource for resource, it in list(self._informers.items()) if not it.store.synced]

    async def catch_up(self, resources: Iterable[Resource[Any]] | None = None) -> None:
        """Return once all that was committed before the call has been delivered.

        That holds for those of `resources` that are watched; by default, for all.
        """
        wanted = self._informers.keys() & (self._informers if resources is None else resources)
        await asyncio.gather(*(self._informers[resource].catch_up() for resource in wanted))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._discovery.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, resource: Resource[T]) -> Informer[T]:
        options = self._options
        path = resource.path(resource.namespace)
        is_first = all(path != other.path(other.namespace) for other in self._informers)
        if not (is_first and path in (PODS.path(), NODES.path())):
            options = replace(options, watch_seconds=options.long_watch_seconds)
        informer = self._informers[resource] = Informer(
            self._client, resource, options, discovery=self._discovery, on_silence=self._reconnect
        )
        self._tasks.add(informer.task)
        informer.task.add_done_callback(self._tasks.discard)
        return informer

    def _reconnect(self) -> None:
        for informer in self._informers.values():
            informer.reconnect()
