"""Asks the API server whether the controller may do its work.

A standby, or a leader with nothing to write, would otherwise not find out until it mattered.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pyscheduler.controller.custom_resources import Served
from pyscheduler.framework.backend import ApiError
from pyscheduler.kube import Client, LeaseOptions
from pyscheduler.kube.transport.pacing import LogLimiter
from pyscheduler.telemetry.logs import get_logger

log = get_logger()

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_POLL_INTERVAL = 0.5
_RECHECK_GRANTED = 300.0
_RECHECK_MISSING = 3.0


class Permission(NamedTuple):
    """The fields of a review's `resourceAttributes`."""

    verb: str
    group: str
    resource: str
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        resource = ".".join(filter(None, (self.resource, self.group)))
        words = [self.verb, "/".join(filter(None, (resource, self.subresource))), self.name]
        return " ".join(filter(None, words))


def permissions_needed(
    served: Iterable[Served], lease: LeaseOptions | None, *, sets_costs: bool
) -> Iterator[Permission]:
    yield Permission("list", "", "pods")
    yield Permission("watch", "", "pods")
    for resource, has_status_subresource in served:
        subresource = "status" if has_status_subresource else ""
        yield Permission("patch", resource.group, resource.plural, subresource)
    if sets_costs:
        yield Permission("list", "", "nodes")
        yield Permission("watch", "", "nodes")
        yield Permission("patch", "", "pods", "status")
    if lease:
        for verb, name in (("create", ""), ("get", lease.name), ("update", lease.name)):
            yield Permission(verb, "coordination.k8s.io", "leases", "", lease.namespace, name)


class Permissions:
    def __init__(self, client: Client, needed: Callable[[], Iterable[Permission]]) -> None:
        self._client = client
        self._needed = needed
        self._granted: dict[Permission, bool] = {}
        self._due_at: dict[Permission, float] = {}
        self._log_limiter = LogLimiter()

    def why_not_enough(self) -> str | None:
        missing = ", ".join(str(each) for each in self._needed() if not self._granted.get(each))
        return f"these permissions are not confirmed: {missing}" if missing else None

    async def run(self) -> None:
        while True:
            for permission in list(self._needed()):
                if self._due_at.get(permission, 0.0) <= time.monotonic():
                    granted = await self._review(permission)
                    pause = _RECHECK_GRANTED if granted else _RECHECK_MISSING
                    self._due_at[permission] = time.monotonic() + pause
            await asyncio.sleep(_POLL_INTERVAL)

    async def _review(self, permission: Permission) -> bool:
        """If the server gives no answer, its last one stands."""
        review = {"spec": {"resourceAttributes": permission._asdict()}}
        try:
            reply = await self._client.post_json(_REVIEWS, review)
        except ApiError as error:
            if self._log_limiter.allows():
                log.warning("Cannot check a permission", permission=str(permission), err=str(error))
            return False
        self._granted[permission] = granted = bool(reply.get("status", {}).get("allowed"))
        if not granted and self._log_limiter.allows(permission):
            log.error("A permission is missing", permission=str(permission))
        return granted
