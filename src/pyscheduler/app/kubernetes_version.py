"""Which Kubernetes version the live scheduler follows."""

import asyncio
from collections.abc import Awaitable
from itertools import count

from pyscheduler.framework import NODES, ApiError
from pyscheduler.kube import Client
from pyscheduler.kube.server_version import read_server_version
from pyscheduler.kube.transport.errors import is_transient
from pyscheduler.kube.transport.pacing import LogLimiter, backoff
from pyscheduler.model.versions import NEWEST, OLDEST, KubernetesVersion, is_newer_than_known
from pyscheduler.telemetry.logs import get_logger

log = get_logger()

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.2, 5.0


async def choose_version(flag: str | None, server: Awaitable[str | None]) -> KubernetesVersion:
    """With the flag, nothing waits for the server."""
    stated = flag or await server
    if stated is None:
        log.warning("The API server does not say its version; set --kubernetes-version")
    elif flag and is_newer_than_known(flag):
        log.warning("--kubernetes-version is newer than this release knows", newest=str(NEWEST))
    version = KubernetesVersion.nearest(stated) if stated else OLDEST
    source = "--kubernetes-version" if flag else "API server" if stated else "default"
    log.info("Following Kubernetes", version=str(version), source=source)
    return version


async def wait_for_server_version(client: Client) -> str | None:
    """Waits for as long as the server is away. None if it is there, and will not say."""
    limiter, is_serving = LogLimiter(), False
    for failures in count(1):
        try:
            stated = await read_server_version(client)
            break
        except (ApiError, ValueError) as error:
            is_refusal = not (isinstance(error, ApiError) and is_transient(error))
            if is_refusal and is_serving:
                return None
            # A server that is still starting refuses too, as may the proxy before one that is down.
            is_serving = is_refusal and await _lists_nodes(client)
            if limiter.allows():
                log.warning("Cannot read the API server's version", err=str(error))
        await asyncio.sleep(backoff(failures, _FIRST_BACKOFF, _LONGEST_BACKOFF))
    if is_newer_than_known(stated):
        log.warning(
            "The API server is newer than this release knows, so its new features are ignored",
            server=stated,
            newest=str(NEWEST),
        )
    return stated


async def _lists_nodes(client: Client) -> bool:
    try:
        await client.request("GET", f"{NODES.path()}?limit=1")
    except ApiError:
        return False
    return True
