"""A backlog, the cluster that it waits in, and one legal way to drain it."""

from dataclasses import dataclass, field
from uuid import UUID

from pyscheduler.testing.client import Manifest

DRIVER = "gpu.example.com"
SHARE = {"memory": "16Gi"}
SHARE_GATE = "DRAConsumableCapacity"


@dataclass
class Workload:
    nodes: list[Manifest]
    pending: list[Manifest]
    placed: list[Manifest] = field(default_factory=list)
    priority_classes: list[Manifest] = field(default_factory=list)
    victims: dict[str, list[str]] = field(default_factory=dict)
    """By node, the pods that must go before it takes a pending one."""
    plugin: str = ""
    """One of bench/plugins, which pyscheduler alone runs."""
    refused_by_plugin: set[str] = field(default_factory=set)
    """The nodes that it must leave empty."""
    gangs: list[Manifest] = field(default_factory=list)
    """PodGroups, which only pyscheduler heeds."""
    topology_levels: list[str] = field(default_factory=list)
    """If there are any, each gang must stay in one domain of the last."""
    queues: list[Manifest] = field(default_factory=list)
    """Queues, which only pyscheduler heeds."""
    devices: dict[str, list[Manifest]] = field(default_factory=dict)
    """By kind, the objects of dynamic resource allocation. A claim is named after its pod."""
    feature_gates: list[str] = field(default_factory=list)
    """For the API server and kube-scheduler. pyscheduler needs none."""
    namespaces: list[Manifest] = field(default_factory=list)
    """Those other than the default one. No two pods have the same name, even across them."""
    storage: dict[str, list[Manifest]] = field(default_factory=dict)
    """By kind: CSINodes, and volumes and claims that are already bound to each other."""
    unschedulable: list[Manifest] = field(default_factory=list)
    """Pods that fit nowhere. Each must be told so."""
    gated: list[Manifest] = field(default_factory=list)
    """Pods that must never be tried."""
    departing: list[str] = field(default_factory=list)
    """Placed pods, which are deleted at a steady rate while the backlog drains."""
    churn: bool = False
    """Whether nodes, pods and Services come and go while the backlog drains."""
    planned_nodes: dict[str, str] = field(default_factory=dict)
    """By pod, its node in the floor's plan, where round robin would be illegal."""

    def all_pods(self) -> list[Manifest]:
        return [*self.placed, *self.unschedulable, *self.gated, *self.pending]

    def plan(self) -> list[Manifest]:
        """A legal outcome for the floor: round robin, with each application's pods in a row."""
        by_application = sorted(self.pending, key=lambda pod: pod["metadata"]["labels"]["app"])
        plan = []
        for index, pod in enumerate(by_application):
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            in_turn = self.nodes[index % len(self.nodes)]["metadata"]["name"]
            node = self.planned_nodes.get(name, in_turn)
            victims = self.victims.get(node, [])
            plan.append({"pod": name, "namespace": namespace, "node": node, "victims": victims})
            if self.devices:
                result = {"request": "gpu", "driver": DRIVER, "pool": node}
                plan[-1]["device"] = result | self._device(index)
        return plan

    def _device(self, index: int) -> Manifest:
        if SHARE_GATE in self.feature_gates:
            return {"device": "gpu-0", "shareID": str(UUID(int=index)), "consumedCapacity": SHARE}
        return {"device": f"gpu-{index // len(self.nodes)}"}
