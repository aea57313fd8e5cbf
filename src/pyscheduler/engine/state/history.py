"""The running scheduler's record of recent attempts, and of what its queue holds.

It is always on, so an attempt only appends a record of plain values. Readers do the rest.
"""

from collections import OrderedDict
from collections.abc import Mapping
from datetime import timedelta
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pyscheduler.framework import Clock, Pod
from pyscheduler.queue import QueuedPod, SchedulingQueue

MAX_PODS = 5000
"""Of those that were bound, and again of the others, so that a rollout pushes out no stuck pod."""
MAX_DELETED = 500
"""These are kept apart, so that pods which come and go push out none that still exists."""
MAX_ATTEMPTS = 8
MAX_MESSAGE = 1024
PAGE_SIZE = 500


class Entry(Struct, frozen=True, gc=False):
    number: int
    ended: float
    woken_by: str
    result: str
    node: str
    feasible_nodes: int
    scores: dict[str, int] | None
    rejectors: frozenset[str]
    message: str


def _sharing(entry: Entry, last: Entry) -> Entry:
    """A stuck pod fails in the same words each time, and those are most of an entry."""
    rejectors = last.rejectors if last.rejectors == entry.rejectors else entry.rejectors
    return replace(entry, message=last.message, rejectors=rejectors)


class History:
    def __init__(self, clock: Clock, queue: SchedulingQueue) -> None:
        self._clock = clock
        self._queue = queue
        # By `namespace/name`: the pod's UID and its entries. The least recent comes first.
        self._bound: OrderedDict[str, tuple[str, tuple[Entry, ...]]] = OrderedDict()
        self._unbound: OrderedDict[str, tuple[str, tuple[Entry, ...]]] = OrderedDict()
        self._deleted: OrderedDict[str, tuple[str, tuple[Entry, ...]]] = OrderedDict()

    def add(self, pod: Pod, entry: Entry) -> None:
        key = pod.key
        known = self._unbound.pop(key, None) or self._bound.pop(key, None)
        earlier = known[1][1 - MAX_ATTEMPTS :] if known and known[0] == pod.uid else ()
        if earlier and (last := earlier[-1]).message == entry.message:
            entry = _sharing(entry, last)
        kept = self._bound if entry.result == "scheduled" else self._unbound
        kept[key] = pod.uid, (*earlier, entry)
        if len(kept) > MAX_PODS:
            kept.popitem(last=False)

    def mark_deleted(self, pod: Pod) -> None:
        key = pod.key
        if known := self._unbound.pop(key, None) or self._bound.pop(key, None):
            self._deleted[key] = known
            self._deleted.move_to_end(key)
            if len(self._deleted) > MAX_DELETED:
                self._deleted.popitem(last=False)

    def of_pod(self, key: str, pods: Mapping[str, Pod]) -> dict[str, Any] | None:
        """None if the pod is neither queued nor remembered. `pods` are those that exist."""
        pod = pods.get(key)
        known = self._unbound.get(key) or self._bound.get(key) or self._deleted.get(key)
        uid, entries = known or ("", ())
        if pod and pod.uid != uid:  # the record is of an earlier pod of that name
            uid, entries = pod.uid, ()
        queued = self._queue.get(uid)
        if not (queued or entries):
            return None
        namespace, _, name = key.partition("/")
        return {
            "namespace": namespace,
            "name": name,
            "uid": uid,
            "exists": pod is not None,
            "node": (pod and pod.spec.node_name) or None,
            "queue": self._queued(queued) if queued else None,
            "attempts": [self._attempt(entry) for entry in entries],
        }

    def of_queue(self, offset: int) -> dict[str, Any]:
        """One page, in order of arrival, so that a long queue does not hold up the loop."""
        page = list(islice(self._queue, offset, offset + PAGE_SIZE + 1))
        return {
            "counts": self._queue.sizes(),
            "pods": [
                {"namespace": each.pod.namespace, "name": each.pod.name, **self._queued(each)}
                for each in page[:PAGE_SIZE]
            ],
            "nextOffset": offset + PAGE_SIZE if len(page) > PAGE_SIZE else None,
        }

    def _queued(self, queued: QueuedPod) -> dict[str, Any]:
        gate = queued.gate
        return {
            "tier": queued.place,
            "profile": queued.policy.name,
            "priority": queued.pod.priority,
            "attempts": queued.attempts,
            "since": self._time((queued.gang or queued).timestamp),
            "lastEvent": (queued.gang or queued).last_event,
            "rejectedBy": sorted(queued.rejectors),
            "gate": {"plugin": gate.plugin, "message": gate.message} if gate else None,
            "nominatedNode": queued.pod.status.nominated_node_name or None,
        }

    def _attempt(self, entry: Entry) -> dict[str, Any]:
        return {
            "number": entry.number,
            "time": self._time(entry.ended),
            "wokenBy": entry.woken_by,
            "result": entry.result,
            "node": entry.node or None,
            "feasibleNodes": entry.feasible_nodes,
            "scores": entry.scores or {},
            "rejectedBy": sorted(entry.rejectors),
            "message": entry.message,
        }

    def _time(self, monotonic: float) -> str:
        then = self._clock.now() - timedelta(seconds=self._clock.monotonic() - monotonic)
        return then.isoformat(timespec="milliseconds").replace("+00:00", "Z")
