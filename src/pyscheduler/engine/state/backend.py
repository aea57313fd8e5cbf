"""The outside world, as the engine is given it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from pyscheduler.framework import Api, ApiError, Clock
from pyscheduler.framework.backend import ExtenderTransport, HttpRequest, Reporter, Source


def _no_api_client() -> Any:
    raise ApiError(0, "there is no API client offline; use handle.watch or handle.api")


async def _no_http(_request: HttpRequest) -> bytes:
    raise ApiError(0, "this scheduler has no network")


@dataclass(frozen=True)
class Backend:
    source: Source
    api: Api
    reporter: Reporter
    clock: Clock
    random: Random
    api_client: Callable[[], Any] = _no_api_client
    extenders: ExtenderTransport | None = None
    """Without one, every call of an extender fails."""
    http_get: Callable[[HttpRequest], Awaitable[bytes]] = _no_http
