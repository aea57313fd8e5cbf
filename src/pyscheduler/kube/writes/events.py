"""Writes events.k8s.io/v1 Events, folding repeats into a series."""

import socket
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from pyscheduler.framework.backend import ApiError, PodEvent
from pyscheduler.kube.clock import micro_time
from pyscheduler.kube.transport.client import PATCH_TYPES, Client
from pyscheduler.kube.transport.pacing import LogLimiter
from pyscheduler.kube.transport.slots import Slot
from pyscheduler.kube.writes.write_queue import WriteQueue
from pyscheduler.model import Pod
from pyscheduler.telemetry.logs import get_logger, printable

_log = get_logger()

_NOTE_BYTES = 1024
_ELLIPSIS = " ..."
_NAME_PREFIX_LENGTH = 236  # With a dot and 16 digits, the 253 that a name may have.
_INSTANCE_LENGTH = 128
_SERIES_GAP = 360.0
_SERIES_PER_POD = 8
_MAX_ATTEMPTS = 12


class _Reference(msgspec.Struct, frozen=True, gc=False):
    namespace: str
    name: str
    uid: str


class _Content(msgspec.Struct, frozen=True, gc=False):
    """Events that agree in all of this are repeats."""

    regarding: _Reference
    related: _Reference | None
    controller: str
    type: str
    reason: str
    action: str
    note: str


@dataclass(slots=True, eq=False)
class _Series:
    content: _Content
    pod_version: str
    first_ns: int
    last_ns: int
    count: int = 1
    written_count: int = 0


class EventWriter:
    def __init__(
        self,
        client: Client,
        give_way: Callable[[], bool],
        *,
        max_delay: float,
        limit: int,
        series_interval: float,
    ) -> None:
        self._client = client
        self._limit = limit
        self._series_interval = series_interval
        self._hostname = socket.gethostname()
        self._recent: OrderedDict[str, dict[_Content, _Series]] = OrderedDict()
        """By the pod's UID. At both levels, what was last recorded comes last."""
        self._last_ns = 0
        self._log_limiter = LogLimiter()
        self.queue: WriteQueue[_Series] = WriteQueue(
            "an event",
            self._write,
            self._abandon,
            lambda series: series.content.regarding.namespace,
            give_way=give_way,
            max_delay=max_delay,
            urgent_length=limit // 2,
            max_attempts=_MAX_ATTEMPTS,
        )

    def record(self, event: PodEvent) -> None:
        if not self._has_room_for(event.pod.namespace):
            if self._log_limiter.allows():
                _log.warning("Dropping events, since too many are waiting", limit=self._limit)
            return
        content = _Content(
            _reference(event.pod),
            _reference(event.related) if event.related else None,
            event.controller,
            event.type,
            event.reason,
            event.action,
            fit_note(event.note),
        )
        # The time is part of the Event's name, so no two may share one.
        now = self._last_ns = max(time.time_ns(), self._last_ns + 1)
        of_pod = self._recent.get(event.pod.uid, {})
        series = of_pod.pop(content, None)
        if series is None or now - series.last_ns > _SERIES_GAP * 1e9:
            series = _Series(content, event.pod.metadata.resource_version, now, now)
        else:
            series.count += 1
            series.last_ns = now
        if event.reason != "Scheduled":  # That never repeats, and would push out those that do.
            of_pod[content] = series
            if len(of_pod) > _SERIES_PER_POD:
                del of_pod[next(iter(of_pod))]
            self._recent[event.pod.uid] = of_pod
            self._recent.move_to_end(event.pod.uid)
            self._forget_old(now)
        self.queue.add(series, self._series_interval if series.written_count > 1 else 0.0)

    def forget(self, uid: str) -> None:
        self._recent.pop(uid, None)

    def _has_room_for(self, namespace: str) -> bool:
        """Past the limit, a namespace with few events waiting does not pay for one with many."""
        unwritten = self.queue.unwritten
        has_few = unwritten[namespace] < self._limit // 100
        return len(unwritten) < (2 * self._limit if has_few else self._limit)

    def _forget_old(self, now: int) -> None:
        recent = self._recent
        ended = now - _SERIES_GAP * 1e9
        while len(recent) > self._limit or all(
            series.last_ns < ended for series in next(iter(recent.values())).values()
        ):
            recent.popitem(last=False)

    def _abandon(self, series: _Series) -> None:
        self._recent.get(series.content.regarding.uid, {}).pop(series.content, None)

    async def _write(self, series: _Series, slot: Slot) -> None:
        pod = series.content.regarding
        collection = f"/apis/events.k8s.io/v1/namespaces/{pod.namespace}/events"
        name = f"{pod.name[:_NAME_PREFIX_LENGTH].rstrip('.-')}.{series.first_ns:x}"
        count = series.count
        if count == series.written_count:
            return
        repeats = (
            {"count": count, "lastObservedTime": micro_time(series.last_ns)} if count > 1 else None
        )
        try:
            if series.written_count:
                path, patch = f"{collection}/{name}", msgspec.json.encode({"series": repeats})
                await self._client.request(
                    "PATCH", path, patch, content_type=PATCH_TYPES["merge"], slot=slot
                )
            else:
                body = self._encode(series, name, repeats)
                await self._client.request("POST", collection, body, slot=slot)
            series.written_count = count
        except ApiError as error:
            if error.reason == "AlreadyExists":  # The reply to an earlier attempt was lost.
                series.written_count = 1
                self.queue.add(series)
            elif error.code == 404 and series.written_count:  # The Event has expired.
                series.written_count = 0
                self.queue.add(series)
            elif error.code != 404 and "is being terminated" not in str(error):
                raise

    def _encode(self, series: _Series, name: str, repeats: dict[str, Any] | None) -> bytes:
        content = series.content
        return msgspec.json.encode(
            {
                "apiVersion": "events.k8s.io/v1",
                "kind": "Event",
                "metadata": {"namespace": content.regarding.namespace, "name": name},
                "eventTime": micro_time(series.first_ns),
                "series": repeats,
                "reportingController": content.controller,
                "reportingInstance": f"{content.controller}-{self._hostname}"[:_INSTANCE_LENGTH],
                "type": content.type,
                "reason": content.reason,
                "action": content.action,
                "note": content.note,
                "regarding": _pod_reference(content.regarding, series.pod_version),
                "related": _pod_reference(content.related, "") if content.related else None,
            }
        )


def fit_note(note: str) -> str:
    """`note` as the API server accepts it: at most 1024 bytes, cut between characters."""
    note = printable(note)
    encoded = note.encode()
    if len(encoded) <= _NOTE_BYTES:
        return note
    return encoded[: _NOTE_BYTES - len(_ELLIPSIS)].decode(errors="ignore") + _ELLIPSIS


def _reference(pod: Pod) -> _Reference:
    return _Reference(pod.namespace, pod.name, pod.uid)


def _pod_reference(pod: _Reference, version: str) -> dict[str, str]:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "namespace": pod.namespace,
        "name": pod.name,
        "uid": pod.uid,
        "resourceVersion": version,
    }
