from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import (
    NODES,
    PODS,
    Action,
    ClusterEvent,
    CycleState,
    Finding,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejections,
    Reuse,
    Sieve,
    Status,
    brief_cache,
)
from pyscheduler.plugins.wording import pod_names, removal

_EVERY_ADDRESS = "0.0.0.0"
_TAKEN = Status.unschedulable("node(s) didn't have free ports for the requested pod ports")


class _HostPort(NamedTuple):
    protocol: str
    port: int
    address: str | None
    """In the index, None holds the port's users on any address."""


class NodePorts(Plugin):
    """Keeps pods that want the same host port apart."""

    def __init__(self) -> None:
        self._users = self.handle.index_pods(_index_keys)

    def events(self) -> list[ClusterEvent]:
        sieve = Sieve(lambda pod: tuple(_host_ports(pod)), local=True)
        return [
            ClusterEvent(PODS, Action.DELETE, _freed_a_port, sieve=sieve),
            ClusterEvent(NODES, Action.ADD, sieve=sieve),
        ]

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        return None if _host_ports(pod) else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        taken = np.zeros(len(nodes), bool)
        for key in _clashing_keys(pod):
            if users := self._users[key]:
                taken |= nodes.count(users) > 0
        yield taken, _TAKEN

    def reuse_for_replicas(self, pod: Pod) -> Reuse | None:
        return None if _host_ports(pod) else Reuse()

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        users: dict[str, list[Pod]] = {}
        for key in _clashing_keys(pod):
            for other in node.pods:
                if key in _index_keys(other):
                    users.setdefault(f"{key.port}/{key.protocol}", []).append(other)
        for port, pods in users.items():
            yield Finding(f"host port {port} is taken by {pod_names(pods)}", removal(pods))


def _host_ports(pod: Pod) -> list[_HostPort]:
    containers = pod.spec.containers
    if pod.spec.init_containers:
        containers += tuple(each for each in pod.spec.init_containers if each.is_sidecar)
    return [
        _HostPort(port.protocol or "TCP", port.host_port, port.host_ip or _EVERY_ADDRESS)
        for container in containers
        for port in container.ports
        if port.host_port > 0
    ]


def _index_keys(pod: Pod) -> list[_HostPort]:
    ports = _host_ports(pod)
    return ports and [key for port in ports for key in (port, port._replace(address=None))]


def _clashing_keys(pod: Pod) -> Iterator[_HostPort]:
    for port in _host_ports(pod):
        if port.address == _EVERY_ADDRESS:
            yield port._replace(address=None)
        else:
            yield from (port, port._replace(address=_EVERY_ADDRESS))


def _freed_a_port(pod: Pod, deleted: Pod, _new: None) -> bool:
    return not _freed_by(deleted).isdisjoint(_clashing_keys(pod))


@brief_cache(maxsize=1)
def _freed_by(deleted: Pod) -> frozenset[_HostPort]:
    """Every parked pod asks about it in turn."""
    return frozenset(_index_keys(deleted))
