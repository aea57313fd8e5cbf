"""Real GET requests for a run in virtual time."""

import asyncio

from pyscheduler.framework.backend import ApiError, HttpRequest
from pyscheduler.kube.transport.http_get import http_get


class OfflineHttp:
    """Time stands still during a request. Each is sent once, as an hour may pass in no time."""

    def __init__(self) -> None:
        self._outcomes: dict[HttpRequest, bytes | ApiError] = {}

    async def get(self, request: HttpRequest) -> bytes:
        if request not in self._outcomes:
            self._outcomes[request] = await asyncio.to_thread(_send, request)
        outcome = self._outcomes[request]
        if isinstance(outcome, ApiError):
            raise outcome
        return outcome


def _send(request: HttpRequest) -> bytes | ApiError:
    try:
        return asyncio.run(http_get(request))
    except ApiError as error:
        return error
