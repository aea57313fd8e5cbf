"""Brings each PodGroup's and ElasticQuota's status into line, after a change to it or its pods."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from pyscheduler.controller.custom_resources import Served
from pyscheduler.controller.pods import PodFacts, PodIndex
from pyscheduler.controller.status import Json, pod_group_changes, quota_changes
from pyscheduler.framework.backend import ApiError
from pyscheduler.kube import ClusterApi
from pyscheduler.kube.transport.pacing import LogLimiter
from pyscheduler.plugins.coscheduling.groups import GroupRef
from pyscheduler.telemetry.logs import get_logger

log = get_logger()

# Long enough that a burst of pods makes one write.
_GATHER_TIME = 0.25
_RETRY_DELAY = 3.0
_CONCURRENCY = 16


class _Key(NamedTuple):
    kind: Served
    namespace: str
    name: str


class StatusWriter:
    def __init__(self, api: ClusterApi, pods: PodIndex) -> None:
        self._api = api
        self._pods = pods
        self._objects: dict[_Key, Json] = {}
        self._counting: dict[GroupRef | str, set[_Key]] = defaultdict(set)
        """The objects that count the pods of a group, or of a namespace."""
        self._due: dict[str, dict[_Key, None]] = defaultdict(dict)
        """By namespace."""
        self._wakeup = asyncio.Event()
        self._log_limiter = LogLimiter()

    def pod_changed(self, pod: PodFacts) -> None:
        for key in self._counting.get(pod.metadata.namespace, ()):
            self._mark(key)
        if pod.group:
            for key in self._counting.get(pod.group, ()):
                self._mark(key)

    def object_changed(self, kind: Served, body: Json, deleted: bool) -> None:
        key = _Key(kind, body["metadata"].get("namespace", ""), body["metadata"]["name"])
        if deleted:
            self._forget(key)
        else:
            self._objects[key] = body
            self._counting[_subject(key)].add(key)
            self._mark(key)

    def forget_objects(self) -> None:
        self._objects.clear()
        self._counting.clear()
        self._due.clear()  # or it would grow for ever on a standby

    async def run(self) -> None:
        """Each namespace has a task of its own, since a webhook can hold up its writes alone."""
        busy: set[str] = set()

        async def work_through(namespace: str, due: Iterator[_Key]) -> None:
            while batch := list(islice(due, _CONCURRENCY)):
                await asyncio.gather(*map(self._reconcile, batch))
            busy.remove(namespace)
            self._wakeup.set()

        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._wakeup.wait()
                await asyncio.sleep(_GATHER_TIME)
                self._wakeup.clear()
                for namespace in self._due.keys() - busy:
                    busy.add(namespace)
                    tasks.create_task(work_through(namespace, iter(self._due.pop(namespace))))

    def _mark(self, key: _Key) -> None:
        self._due[key.namespace][key] = None
        self._wakeup.set()

    def _forget(self, key: _Key) -> None:
        if self._objects.pop(key, None):
            subject = _subject(key)
            self._counting[subject].remove(key)
            if not self._counting[subject]:
                del self._counting[subject]

    async def _reconcile(self, key: _Key) -> None:
        body = self._objects.get(key)
        if body is None:
            return
        try:
            if changes := self._changes(key, body):
                await self._write(key, body, changes)
        except ApiError as error:
            if error.code == 404 and error.reason == "NotFound":
                if self._objects.get(key) is body:  # kopf has missed the deletion
                    self._forget(key)
            elif error.code != 409:  # after a conflict, the newer version's event brings us back
                self._complain(key, error)
                asyncio.get_running_loop().call_later(_RETRY_DELAY, self._mark, key)
        except (TypeError, AttributeError) as error:  # someone's CRD admits any shape
            self._complain(key, error)

    def _changes(self, key: _Key, body: Json) -> dict[str, Any]:
        subject = _subject(key)
        if isinstance(subject, GroupRef):
            members = self._pods.members.get(subject, {}).values()
            return pod_group_changes(body, members, datetime.now(UTC))
        return quota_changes(body, self._pods.by_namespace.get(subject, {}))

    async def _write(self, key: _Key, body: Json, changes: dict[str, Any]) -> None:
        # The changes hold only for the version that they were worked out from.
        guard = {"resourceVersion": body["metadata"]["resourceVersion"]}
        await self._api.patch(
            key.kind.resource,
            key.namespace,
            key.name,
            {"metadata": guard, "status": changes},
            subresource="status" if key.kind.has_status_subresource else "",
        )

    def _complain(self, key: _Key, error: Exception) -> None:
        if self._log_limiter.allows(key.kind):
            log.error(
                "Cannot update a status",
                kind=key.kind.resource.kind,
                namespace=key.namespace,
                name=key.name,
                err=str(error),
            )


def _subject(key: _Key) -> GroupRef | str:
    if key.kind.resource.kind == "PodGroup":
        return GroupRef(key.kind.resource.group, f"{key.namespace}/{key.name}")
    return key.namespace
