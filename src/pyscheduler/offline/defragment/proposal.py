"""What a rehearsal of moves came to. As JSON, this is the output of `defragment -o json`."""

import msgspec

from pyscheduler.plugins.fragmentation.census import FreeGpus


class _Record(msgspec.Struct, rename="camel"):
    pass


class Move(_Record):
    namespace: str
    name: str
    source: str = msgspec.field(name="from")
    destination: str = msgspec.field(name="to")


class Staying(_Record):
    """A pod that is in the way, and cannot be moved."""

    namespace: str
    name: str
    node: str
    reason: str


class Job(_Record):
    name: str
    nodes: dict[str, str]
    """Where each of its pods would go after the moves. It is empty if no moves make room."""
    message: str = ""
    """In that case, why it waits."""


class Proposal(_Record):
    config: str
    kubernetes_version: str
    moves: list[Move]
    freed_nodes: list[str]
    before: dict[str, FreeGpus]
    after: dict[str, FreeGpus]
    staying: list[Staying]
    job: Job | None
    notes: list[str]
