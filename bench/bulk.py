"""Creates many objects at little cost to the machine that the API server shares."""

import asyncio
import ssl
from collections.abc import Iterator

import aiohttp
import msgspec
import uvloop

from pyscheduler.testing.client import ApiError, Manifest
from pyscheduler.testing.control_plane import ControlPlane

CONCURRENCY = 32
# With gigabytes of pods, etcd now and then stalls for longer than a request may take.
ATTEMPTS = 5


def create_many(cluster: ControlPlane, kind: str, manifests: list[Manifest]) -> None:
    """Create them in no set order. A pod's status takes a second write, as from its kubelet."""

    async def write(session: aiohttp.ClientSession, method: str, url: str, body: Manifest) -> None:
        subtype = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{subtype}"}
        data = msgspec.json.encode(body)
        for attempt in range(ATTEMPTS):
            async with session.request(method, url, data=data, headers=headers) as response:
                reply, status = await response.read(), response.status
            if response.ok or (attempt and method == "POST" and status == 409):
                return  # a write that timed out may have been made all the same
            if status < 500:
                break
        raise ApiError(f"{method} {url}", status, reply)

    async def work_through(session: aiohttp.ClientSession, queue: Iterator[Manifest]) -> None:
        for manifest in queue:
            path = cluster.client.path(kind, None, manifest["metadata"].get("namespace", "default"))
            await write(session, "POST", path, manifest)
            if kind == "Pod" and "status" in manifest:
                url = f"{path}/{manifest['metadata']['name']}/status?fieldManager=kubelet"
                await write(session, "PATCH", url, {"status": manifest["status"]})

    async def create() -> None:
        queue, context = iter(manifests), ssl.create_default_context(cafile=cluster.ca_file)
        # Nobody reads the replies, so the shortest form of them will do.
        accept = "application/vnd.kubernetes.protobuf,application/json"
        async with aiohttp.ClientSession(
            cluster.url,
            headers={"Authorization": f"Bearer {cluster.token}", "Accept": accept},
            connector=aiohttp.TCPConnector(ssl=context),
        ) as session:
            await asyncio.gather(*(work_through(session, queue) for _ in range(CONCURRENCY)))

    uvloop.run(create())
