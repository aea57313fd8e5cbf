"""The live side of `Handle.http_get`."""

import asyncio
import os
import socket
import ssl
from functools import lru_cache
from pathlib import Path

import aiohttp

from pyscheduler.framework.backend import ApiError, HttpRequest
from pyscheduler.kube.credentials import Pem, tls_context
from pyscheduler.kube.kubeconfig import CredentialsError

_MAX_REPLY = 64 * 2**20


async def http_get(request: HttpRequest) -> bytes:
    """No error quotes the URL or the token, since either may hold a secret."""
    try:
        async with asyncio.timeout(request.timeout):
            return await _exchange(request)
    except TimeoutError:
        message = f"no reply within {request.timeout:g}s"
    except aiohttp.ClientConnectorError as error:
        message = cannot_connect(error)
    except CredentialsError as error:
        message = str(error)
    except (aiohttp.ClientError, ValueError) as error:
        message = f"the request failed: {type(error).__name__}"
    except OSError as error:
        message = str(error)
    raise ApiError(0, message)


def cannot_connect(error: aiohttp.ClientConnectorError) -> str:
    """aiohttp's own text speaks of "ssl" whatever the scheme, and may leave out the cause."""
    cause = getattr(error, "certificate_error", None) or error.os_error
    if isinstance(cause, ssl.SSLError | socket.gaierror):  # their numbers are not the system's
        why = cause.strerror
    else:
        why = os.strerror(cause.errno) if cause.errno else None
    host = f"[{error.host}]" if ":" in error.host else error.host
    return f"Cannot connect to {host}:{error.port}: {why or str(cause) or type(cause).__name__}"


async def _exchange(request: HttpRequest) -> bytes:
    headers = {"User-Agent": "pyscheduler"}
    if request.token:
        headers["Authorization"] = f"Bearer {request.token}"
    uses_tls = request.url.lower().startswith("https:")
    tls = await asyncio.to_thread(_tls, request) if uses_tls else True
    async with (
        aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout()) as session,
        session.get(request.url, ssl=tls, allow_redirects=False) as response,
    ):
        if response.status != 200:
            raise ApiError(response.status, f"HTTP status {response.status}")
        reply = bytearray()
        async for chunk in response.content.iter_any():
            reply += chunk
            if len(reply) > _MAX_REPLY:
                raise ApiError(0, f"the reply is over {_MAX_REPLY} bytes long")
        return bytes(reply)


def _tls(request: HttpRequest) -> ssl.SSLContext:
    """The file is read each time, since certificates are rotated in place."""
    authority = Path(request.ca_file).read_bytes() if request.ca_file else b""
    if request.ca_file and not authority:  # or the system's would be trusted instead
        raise CredentialsError("the certificate authority's file is empty")
    return _context(Pem(authority, b"", b""), request.insecure)


_context = lru_cache(maxsize=8)(tls_context)
