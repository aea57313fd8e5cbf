"""Decides who may read a path, by asking the API server."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import msgspec

from pyscheduler.framework.backend import ApiError
from pyscheduler.telemetry.logs import get_logger

_log = get_logger()

PostJson = Callable[[str, Mapping[str, Any]], Awaitable[Mapping[str, Any]]]
"""Posts a body to a path of the API server and returns the reply, or raises `ApiError`."""

PROBE_PATHS = ("/healthz", "/readyz", "/livez")

_ANONYMOUS = {"username": "system:anonymous", "groups": ["system:unauthenticated"]}
_CACHE_SIZE = 1024
_CONCURRENT_REVIEWS = 8
_REVIEW_TIMEOUT = 10.0
_LOG_INTERVAL = 30.0


class Refusal(Exception):
    def __init__(self, code: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason


class _Reviews:
    """One kind of review. Its answers are kept for a time, under a digest of the question."""

    def __init__(self, post: PostJson, group: str, kind: str, cache_seconds: float) -> None:
        self._post = post
        self._path = f"/apis/{group}/v1/{kind.lower()}s"
        self._header = {"apiVersion": f"{group}/v1", "kind": kind}
        self._cache_seconds = cache_seconds
        self._cache: OrderedDict[bytes, tuple[float, Mapping[str, Any]]] = OrderedDict()
        self._slots = asyncio.Semaphore(_CONCURRENT_REVIEWS)
        self._quiet_until = 0.0

    async def status_of(self, spec: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """None if the API server gave no answer."""
        key = hashlib.sha256(msgspec.json.encode(spec)).digest()
        if (cached := self._cache.get(key)) and time.monotonic() < cached[0]:
            return cached[1]
        try:
            async with asyncio.timeout(_REVIEW_TIMEOUT), self._slots:
                reply = await self._post(self._path, {**self._header, "spec": spec})
        except (ApiError, TimeoutError) as error:
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _LOG_INTERVAL
                _log.error(f"{self._header['kind']} failed", err=str(error) or "timed out")
            return None
        status: Mapping[str, Any] = reply.get("status") or {}
        self._cache.pop(key, None)
        self._cache[key] = (time.monotonic() + self._cache_seconds, status)
        if len(self._cache) > _CACHE_SIZE:
            self._cache.popitem(last=False)
        return status


class AccessControl:
    """Without `authentication` every caller is anonymous; without `authorization` none is let in,
    but for members of `system:masters`.

    A path in `always_allow_paths` that ends in `*` is a prefix.
    """

    def __init__(
        self,
        authentication: PostJson | None = None,
        authorization: PostJson | None = None,
        always_allow_paths: Iterable[str] = PROBE_PATHS,
        *,
        cache_seconds: float = 10.0,
    ) -> None:
        self._tokens = authentication and _Reviews(
            authentication, "authentication.k8s.io", "TokenReview", cache_seconds
        )
        self._subjects = authorization and _Reviews(
            authorization, "authorization.k8s.io", "SubjectAccessReview", cache_seconds
        )
        paths = ["/" + path.removeprefix("/") for path in always_allow_paths if path]
        self._open_paths = frozenset(paths)
        self._open_prefixes = tuple(path[:-1] for path in paths if path.endswith("*"))

    async def check(self, method: str, path: str, authorization_header: str) -> None:
        """Raises `Refusal` unless the request may go ahead."""
        if path in self._open_paths or path.startswith(self._open_prefixes):
            return
        user = await self._authenticate(authorization_header)
        if "system:masters" in (user.get("groups") or ()):
            return
        verb = method.lower()
        if self._subjects:
            status = await self._subjects.status_of(
                {
                    "user": user.get("username"),
                    **{key: user.get(key) for key in ("uid", "groups", "extra")},
                    "nonResourceAttributes": {"path": path, "verb": verb},
                }
            )
            if status is None:
                raise Refusal(500, "InternalError", "the request could not be authorized")
            if status.get("allowed"):
                return
        message = f'forbidden: User "{user.get("username")}" cannot {verb} path "{path}"'
        raise Refusal(403, "Forbidden", message)

    async def _authenticate(self, header: str) -> Mapping[str, Any]:
        scheme, _, token = header.strip().partition(" ")
        if scheme.lower() != "bearer" or not self._tokens:
            return _ANONYMOUS
        status = await self._tokens.status_of({"token": token.strip()}) if token.isascii() else None
        if not status or not status.get("authenticated"):
            raise Refusal(401, "Unauthorized", "Unauthorized")
        user: Mapping[str, Any] = status.get("user") or {}
        return user
