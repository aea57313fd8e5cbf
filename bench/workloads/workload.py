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

    def plan(self) -> list[Manifest]:
        """A legal outcome for the floor: round robin, with each application's pods in a row."""
        by_application = sorted(self.pending, key=lambda pod: pod["metadata"]["labels"]["app"])
        plan = []
        for index, pod in enumerate(by_application):
            node = self.nodes[index % len(self.nodes)]["metadata"]["name"]
            victims = self.victims.get(node, [])
            plan.append({"pod": pod["metadata"]["name"], "node": node, "victims": victims})
            if self.devices:
                result = {"request": "gpu", "driver": DRIVER, "pool": node}
                plan[-1]["device"] = result | self._device(index)
        return plan

    def _device(self, index: int) -> Manifest:
        if SHARE_GATE in self.feature_gates:
            return {"device": "gpu-0", "shareID": str(UUID(int=index)), "consumedCapacity": SHARE}
        return {"device": f"gpu-{index // len(self.nodes)}"}
