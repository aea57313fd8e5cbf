"""Turns a plugin's `events()` into what the queue indexes."""

from collections.abc import Iterable
from typing import Any

from pyscheduler.framework import NODES, OWN_POD, Action, ClusterEvent, Resource, Sieve
from pyscheduler.queue import Trigger


def any_change(watched: Iterable[Resource[Any]]) -> list[ClusterEvent]:
    """What a plugin that lists no events is retried on."""
    return [
        ClusterEvent(resource, Action.ALL)
        for resource in dict.fromkeys((OWN_POD, *(each.narrows or each for each in watched)))
    ]


def triggers_of(plugin: str, events: Iterable[ClusterEvent]) -> list[Trigger]:
    registered = list(events)
    node_actions, sieve = Action(0), None
    for event in registered:
        if not isinstance(event, ClusterEvent):
            raise TypeError(f"events() must list ClusterEvent objects, not {event!r:.60}")
        if event.resource is NODES:
            node_actions |= event.action
            sieve = event.sieve if Action.ADD in event.action else sieve
    # A new node starts out tainted as not ready, so it is of use only once its taints change.
    if Action.ADD in node_actions and Action.UPDATE_NODE_TAINT not in node_actions:
        sieve = sieve and Sieve(sieve.shape, local=sieve.local)
        registered.append(ClusterEvent(NODES, Action.UPDATE_NODE_TAINT, sieve=sieve))
    return [Trigger(plugin, event) for event in registered]
