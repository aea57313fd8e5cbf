"""Cluster events, by which a plugin says what could make a pod that it rejected schedulable."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from pyscheduler.model import Pod, Resource
from pyscheduler.model.selectors import Selector

OWN_POD = Resource("v1", "Pod", "pods", Pod, event_label="UnschedulablePod")
"""In a `ClusterEvent`, the waiting pod itself. `PODS` stands for the pods on nodes."""


class Action(Flag):
    __hash__ = object.__hash__  # Enum's own is written in Python, and each event is looked up

    ADD = auto()
    DELETE = auto()
    UPDATE_NODE_ALLOCATABLE = auto()
    UPDATE_NODE_LABEL = auto()
    UPDATE_NODE_TAINT = auto()
    """Also a node being uncordoned."""
    UPDATE_NODE_CONDITION = auto()
    UPDATE_NODE_ANNOTATION = auto()
    UPDATE_POD_LABEL = auto()
    UPDATE_POD_SCALE_DOWN = auto()
    UPDATE_POD_TOLERATION = auto()
    UPDATE_POD_SCHEDULING_GATES_ELIMINATED = auto()
    UPDATE_POD_GENERATED_RESOURCE_CLAIM = auto()
    UPDATE_OTHER = auto()
    """An update that is none of the above, which is every update of other resources."""
    UPDATE_POD_OVERDUE = auto()
    """A terminating pod has outstayed its grace period."""
    UPDATE_NODE_DECLARED_FEATURE = auto()

    UPDATE = (
        UPDATE_NODE_ALLOCATABLE
        | UPDATE_NODE_LABEL
        | UPDATE_NODE_TAINT
        | UPDATE_NODE_CONDITION
        | UPDATE_NODE_ANNOTATION
        | UPDATE_NODE_DECLARED_FEATURE
        | UPDATE_POD_LABEL
        | UPDATE_POD_SCALE_DOWN
        | UPDATE_POD_TOLERATION
        | UPDATE_POD_SCHEDULING_GATES_ELIMINATED
        | UPDATE_POD_GENERATED_RESOURCE_CLAIM
        | UPDATE_OTHER
        | UPDATE_POD_OVERDUE
    )
    ALL = ADD | DELETE | UPDATE


@dataclass(frozen=True)
class Sieve:
    """For when hundreds of pods wait on one event, and asking about each would be slow."""

    shape: Callable[[Pod], Hashable]
    """All that `may_help` reads of a pod. It is asked about one pod of each shape."""
    may_help: Callable[[Pod, Any, Any], bool] | None = None
    """The event's hint by default. It may be stricter, to spare a crowd a hopeless retry."""
    local: bool = False
    """The plugin judges each node by itself, so a change on one node can help only there.

    It is for events of nodes, and of pods that are deleted or scaled down. The pod stays parked
    if another of its rejectors would refuse that node, going by its local sieve for new nodes.
    """
    after: "Sieve | None" = None
    """A sieve with fewer shapes, which is asked first. For an event without `concerns`."""


@dataclass(frozen=True, eq=False)
class ClusterEvent:
    """A change to retry on. Naming a resource here makes the scheduler watch it."""

    resource: Resource[Any]
    action: Action
    hint: Callable[[Pod, Any, Any], bool] | None = None
    """`hint(pod, old, new)` says whether the change may help that pod. With none, it always may.

    An add has no `old` and a deletion has no `new`. The cache already shows the change.
    """
    concerns: Callable[[Pod], Iterable[Selector | str]] | None = None
    """The only objects that can matter to a pod: selectors, or keys (`namespace/name`).

    Parked pods are indexed by these, so a change to any other object costs them nothing.
    """
    sieve: Sieve | None = None
