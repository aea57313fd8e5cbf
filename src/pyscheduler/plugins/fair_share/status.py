"""A Queue's status: what the leader writes there, and how a report is read back from it."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec

from pyscheduler.framework import ApiError, Handle
from pyscheduler.plugins.fair_share.amounts import Amounts
from pyscheduler.plugins.fair_share.history import History
from pyscheduler.plugins.fair_share.objects import QUEUES, OwnQueue
from pyscheduler.plugins.fair_share.report import QueueReport
from pyscheduler.plugins.fair_share.wording import figure

_FIGURES = "guaranteed", "share", "used", "borrowed", "waiting"
_WRITES_PER_SECOND = 10
_PAUSE_AFTER_AN_ERROR = 10.0
_NOT_FOUND = 404
# Past use is written when it has moved this far, and this often in a half-life.
_PAST_USE_STEP, _PAST_USE_WRITES = 0.01, 20


class StatusWriter:
    """Queues take turns, and each is written as it stands when its turn comes."""

    def __init__(self, handle: Handle, history: History | None) -> None:
        self._handle, self._history = handle, history
        self._reports: Mapping[str, QueueReport] = {}
        self._to_check: dict[str, None] = {}
        self._last_error: int | None = None
        self._queues = handle.watch(QUEUES, self._queue_changed)

    def update(self, reports: Mapping[str, QueueReport]) -> None:
        changed = (n for n in reports if self._history or reports[n] != self._reports.get(n))
        self._to_check |= dict.fromkeys(changed)
        self._reports = reports

    async def write_for(self, seconds: float) -> None:
        """What is left waits for the next call."""
        writes = 0
        while self._to_check and writes < seconds * _WRITES_PER_SECOND:
            name = next(iter(self._to_check))
            del self._to_check[name]
            queue, report = self._queues.get(name), self._reports.get(name)
            if (
                queue
                and report
                and (patch := _difference(queue.status, self._status(queue, report)))
            ):
                await self._write(name, patch)
                await asyncio.sleep(1 / _WRITES_PER_SECOND)
                writes += 1
        await asyncio.sleep(max(seconds - writes / _WRITES_PER_SECOND, 0))

    def _queue_changed(self, _old: OwnQueue | None, new: OwnQueue | None) -> None:
        """It may have been replaced, or have got a write that was made from an old view of it."""
        if new and new.name in self._reports:
            self._to_check[new.name] = None

    async def _write(self, name: str, patch: dict[str, Any]) -> None:
        try:
            await self._handle.api.patch(QUEUES, "", name, {"status": patch}, subresource="status")
            self._last_error = None
        except ApiError as error:
            if error.code == _NOT_FOUND:
                return
            if error.code != self._last_error:
                self._handle.log.warning(
                    "Could not write a Queue's status", queue=name, err=str(error)
                )
            self._last_error, self._to_check[name] = error.code, None
            await asyncio.sleep(_PAUSE_AFTER_AN_ERROR)

    def _status(self, queue: OwnQueue, report: QueueReport) -> dict[str, Any]:
        status: dict[str, Any] = {
            field: {name: figure(name, amount) for name, amount in getattr(report, field).items()}
            for field in _FIGURES
        }
        summary = {field: status[field].get(report.resource, "0") for field in _FIGURES}
        return status | {
            "summary": summary | {"resource": report.resource},
            "waitingJobs": report.waiting_jobs,
            "conditions": [self._condition(queue, report.problem)],
            "pastUse": self._past_use(queue),
        }

    def _condition(self, queue: OwnQueue, problem: str) -> dict[str, Any]:
        before, status = _ready(queue.status), "False" if problem else "True"
        since = before.get("lastTransitionTime") if before.get("status") == status else None
        return {
            "type": "Ready",
            "status": status,
            "reason": "Misconfigured" if problem else "Open",
            **({"message": problem} if problem else {}),
            "lastTransitionTime": since or f"{self._handle.clock.now():%Y-%m-%dT%H:%M:%SZ}",
            "observedGeneration": queue.metadata.generation,
        }

    def _past_use(self, queue: OwnQueue) -> object:
        history, written = self._history, queue.status.get("pastUse")
        if history is None or (past := history.of(queue.name)) is None:
            return written
        stored = history.stored(queue.name)
        age = (past.time - stored.time).total_seconds() if stored else history.half_life
        before = stored.fraction if stored else 0
        is_old = age >= history.half_life / _PAST_USE_WRITES and max(past.fraction, before) > 1e-9
        is_due = is_old or abs(past.fraction - before) >= _PAST_USE_STEP
        return msgspec.to_builtins(past) if is_due else written


def report_from_status(manifest: Mapping[str, Any]) -> QueueReport:
    queue = OwnQueue.from_json(msgspec.json.encode(manifest))
    spec, status = queue.read(), queue.status
    report = QueueReport(queue.name, spec.parent, weight=spec.weight, limit=dict(spec.limit))
    for field in _FIGURES:
        setattr(report, field, dict(Amounts.parse(status.get(field))))
    report.resource = status.get("summary", {}).get("resource", "")
    report.waiting_jobs = status.get("waitingJobs", 0)
    unseen = "no scheduler with FairShare has written its status"
    report.problem = _ready(status).get("message", "") if status else unseen
    return report


def _ready(status: Mapping[str, Any]) -> Mapping[str, Any]:
    return next((each for each in status.get("conditions") or () if each["type"] == "Ready"), {})


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """As a merge patch, with each field that has changed whole."""
    return {
        field: dict.fromkeys(old.get(field) or ()) | value if isinstance(value, dict) else value
        for field, value in new.items()
        if value != old.get(field, {} if isinstance(value, dict) else None)
    }
