"""Asks the API server which Kubernetes version it behaves as."""

import msgspec

from pyscheduler.kube.transport.client import Client
from pyscheduler.model import Fields
from pyscheduler.model.versions import is_version


class _Info(Fields):
    major: str = ""
    minor: str = ""
    emulation_major: str = ""
    emulation_minor: str = ""
    git_version: str = ""


async def read_server_version(client: Client) -> str:
    """Such as `1.36+`. Raises `ApiError`, or `ValueError` if the reply states no version."""
    info = msgspec.json.decode(await client.request("GET", "/version"), type=_Info)
    # With --emulated-version, a server has an earlier release's features, and not its binary's.
    emulated = f"{info.emulation_major}.{info.emulation_minor}"
    for stated in (emulated, f"{info.major}.{info.minor}", info.git_version):
        if is_version(stated):
            return stated
    raise ValueError("/version states no Kubernetes version")
