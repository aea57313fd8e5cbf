"""Why a request failed, and what that says about its effect."""

import os
import socket
import ssl

import aiohttp
import msgspec

from pyscheduler.framework.backend import ApiError
from pyscheduler.model import Fields


class NotSent(ApiError):
    """The request never left, so it has had no effect."""

    def __init__(self, message: str) -> None:
        super().__init__(0, message)


class Fenced(NotSent):
    """A write was held back because this replica does not hold the Lease."""

    def __init__(self) -> None:
        super().__init__("not sent, since this replica is not the leader")


class Silence(ApiError):
    """The request left, and nothing came for too long."""


class _Status(Fields):
    code: int = 0
    message: str = ""
    reason: str = ""


_decode_status = msgspec.json.Decoder(_Status).decode


def error_from(body: bytes, code: int = 0) -> ApiError:
    """The error in a reply. The body is a Status, unless a proxy on the way wrote it."""
    try:
        status = _decode_status(body)
    except ValueError:
        status = _Status()
    code = code or status.code
    message = status.message or f"HTTP {code}: {body[:200].decode(errors='replace').strip()}"
    return ApiError(code, message, status.reason)


def cannot_connect(error: aiohttp.ClientConnectorError) -> str:
    """aiohttp's own text speaks of "ssl" whatever the scheme, and may leave out the cause."""
    cause = getattr(error, "certificate_error", None) or error.os_error
    if isinstance(cause, ssl.SSLError | socket.gaierror):  # their numbers are not the system's
        why = cause.strerror
    else:
        why = os.strerror(cause.errno) if cause.errno else None
    host = f"[{error.host}]" if ":" in error.host else error.host
    return f"Cannot connect to {host}:{error.port}: {why or str(cause) or type(cause).__name__}"


def is_transient(error: ApiError) -> bool:
    return error.code in (0, 401, 408, 429) or error.code >= 500


def is_refusal(error: ApiError) -> bool:
    """Whether the server said no, for a reason other than the object being gone or changed."""
    return error.code >= 400 and error.code not in (404, 409)


def is_throttling(error: ApiError) -> bool:
    """Whether the server is too busy. A budget's or a webhook's 429 is about one object."""
    message = str(error)
    is_a_denial = "disruption budget" in message or message.startswith("admission webhook")
    return error.code == 429 and not is_a_denial


def may_have_committed(error: ApiError) -> bool:
    if isinstance(error, NotSent):
        return False
    # Admission comes before storage, so a webhook's refusal is definite whatever its code.
    message = str(error)
    if "failed calling webhook" in message or message.startswith("admission webhook"):
        return False
    return error.code in (0, 408) or error.code >= 500
