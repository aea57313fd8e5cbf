"""The live side of `Handle.http_get`."""

import asyncio
import ssl
from functools import lru_cache
from pathlib import Path

import aiohttp

from pyscheduler.framework.backend import ApiError, HttpRequest
from pyscheduler.kube.auth.credentials import Pem, tls_context
from pyscheduler.kube.auth.kubeconfig import CredentialsError
from pyscheduler.kube.transport.errors import cannot_connect
from pyscheduler.kube.transport.replies import ReplyTooLong, read_at_most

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
    except (CredentialsError, ReplyTooLong) as error:
        message = str(error)
    except (aiohttp.ClientError, ValueError) as error:
        message = f"the request failed: {type(error).__name__}"
    except OSError as error:
        message = str(error)
    raise ApiError(0, message)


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
        return await read_at_most(response, _MAX_REPLY)


def _tls(request: HttpRequest) -> ssl.SSLContext:
    """The file is read each time, since certificates are rotated in place."""
    authority = Path(request.ca_file).read_bytes() if request.ca_file else b""
    if request.ca_file and not authority:  # or the system's would be trusted instead
        raise CredentialsError("the certificate authority's file is empty")
    return _context(Pem(authority, b"", b""), request.insecure)


_context = lru_cache(maxsize=8)(tls_context)
