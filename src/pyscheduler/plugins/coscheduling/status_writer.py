"""Writes the status of PodGroups, beside the cycles."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pyscheduler.framework import ApiError, ApiObject, Handle, Resource

G = TypeVar("G", bound=ApiObject)

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_NOT_FOUND, _CONFLICT = 404, 409


@dataclass
class _Backlog:
    """The keys of one namespace's groups that wait for a write, in order."""

    new: dict[str, None] = field(default_factory=dict)
    refused: dict[str, None] = field(default_factory=dict)
    """They share one backoff, since they mostly share the cause."""


class StatusWriter(Generic[G]):
    """Each namespace has one write at a time, so one whose writes hang keeps no other waiting.

    `status_of` gives the fields to write, or None if there is nothing to change. It is asked as
    each write starts, so a group that changes many times meanwhile is written once.
    """

    def __init__(
        self,
        handle: Handle,
        status_of: Callable[[Resource[Any], G], dict[str, Any] | None],
        *,
        subresource: str,
    ) -> None:
        self._handle, self._status_of, self._subresource = handle, status_of, subresource
        self._latest: dict[str, tuple[Resource[Any], G]] = {}
        """By key, as the watch or the last reply has shown it."""
        self._backlogs: dict[str, _Backlog] = {}
        self._last_logged: int | None = None

    def note(self, resource: Resource[Any], group: G) -> None:
        self._latest[group.key] = resource, group

    def forget(self, key: str) -> None:
        self._latest.pop(key, None)

    def latest(self, key: str) -> G | None:
        return self._latest[key][1] if key in self._latest else None

    def update(self, key: str) -> None:
        """What `status_of` says of this group may have changed."""
        if key not in self._latest:
            return
        resource, group = self._latest[key]
        backlog = self._backlogs.get(group.namespace)
        if backlog is None:
            if self._status_of(resource, group) is None:
                return
            backlog = self._backlogs[group.namespace] = _Backlog()
            self._handle.spawn(self._write_all(group.namespace))
        if key not in backlog.refused:
            backlog.new[key] = None

    async def _write_all(self, namespace: str) -> None:
        backlog, clock = self._backlogs[namespace], self._handle.clock
        pause, retry_at = _FIRST_PAUSE, 0.0
        try:
            while waiting := backlog.new or backlog.refused:
                is_retry = waiting is backlog.refused
                if is_retry and clock.monotonic() < retry_at:
                    await asyncio.sleep(_FIRST_PAUSE)  # in steps, so that new ones need not wait
                    continue
                key = next(iter(waiting))
                del waiting[key]
                try:
                    await self._write(key)
                except ApiError as error:
                    if error.code == _CONFLICT:  # the watch is about to show the change
                        backlog.new[key] = None
                    else:
                        self._log_once(key, error, is_retry)
                        backlog.new.pop(key, None)
                        backlog.refused[key] = None
                        retry_at, pause = clock.monotonic() + pause, min(2 * pause, _LONGEST_PAUSE)
                    await asyncio.sleep(_FIRST_PAUSE)
                else:
                    if is_retry:
                        pause, self._last_logged = _FIRST_PAUSE, None
        finally:
            del self._backlogs[namespace]

    async def _write(self, key: str) -> None:
        """The conditions are replaced whole, so the group's version is a precondition."""
        known = self._latest.get(key)
        if known is None or (status := self._status_of(*known)) is None:
            return
        resource, group = known
        patch = {"metadata": {"resourceVersion": group.metadata.resource_version}, "status": status}
        try:
            written = await self._handle.api.patch(
                resource, group.namespace, group.name, patch, subresource=self._subresource
            )
        except ApiError as error:
            if error.code == _NOT_FOUND:
                return
            raise
        if self._latest.get(key) is known:  # else the watch has been quicker
            self.note(resource, written)

    def _log_once(self, key: str, error: ApiError, is_retry: bool) -> None:
        """Not for each group, nor for each try."""
        if not is_retry and error.code != self._last_logged:
            self._last_logged = error.code
            log = self._handle.log
            log.warning("Could not write a PodGroup's status", podGroup=key, err=str(error))
