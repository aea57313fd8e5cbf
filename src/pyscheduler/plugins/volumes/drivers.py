"""Which nodes lack a CSI driver that asks for its pods to be kept off such nodes."""

from collections.abc import Iterable

from pyscheduler.framework import Handle, Mask, Nodes
from pyscheduler.framework.storage import CSI_DRIVERS, CSI_NODES, CSINode
from pyscheduler.plugins.volumes.claims import Groups


class Drivers:
    def __init__(self, handle: Handle) -> None:
        self._nodes_with = Groups[str, str]()
        self._revision = 0
        self._drivers = handle.watch(CSI_DRIVERS)
        handle.watch(CSI_NODES, self._csi_node_changed)

    def required(self, names: Iterable[str]) -> list[str]:
        """Those of these drivers that must be installed on a pod's node, in order."""
        known = filter(None, map(self._drivers.get, set(names)))
        return sorted(each.name for each in known if each.spec.prevent_pod_scheduling_if_missing)

    def is_installed(self, driver: str, node_name: str) -> bool:
        return node_name in self._nodes_with.of(driver)

    def missing(self, driver: str, nodes: Nodes) -> Mask:
        installed = self._nodes_with.of(driver)
        return nodes.memo((self, self._revision, driver), lambda every: ~every.named(installed))

    def _csi_node_changed(self, old: CSINode | None, new: CSINode | None) -> None:
        if (csi_node := new or old) and installed_on(old) != installed_on(new):
            self._revision += 1
            for driver in installed_on(old):
                self._nodes_with.discard(driver, csi_node.name)
            for driver in installed_on(new):
                self._nodes_with.add(driver, csi_node.name)


def installed_on(csi_node: CSINode | None) -> set[str]:
    return {driver.name for driver in (csi_node and csi_node.spec.drivers) or ()}
