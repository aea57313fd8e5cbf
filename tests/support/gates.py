"""Kubernetes 1.34 with the features that later releases switch on, and devices that need them."""

from pyscheduler.testing import ControlPlane
from tests.support.devices import ask, attribute, gpus

ALPHA_GATES = (
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRAPartitionableDevices",
    "NominatedNodeNameForExpectation",
    "StorageCapacityScoring",
)
_TAINT_RULE_API = "--runtime-config=resource.k8s.io/v1alpha3=true"


def gated_control_plane(**options):
    return ControlPlane(feature_gates=ALPHA_GATES, apiserver_args=[_TAINT_RULE_API], **options)


def card(node, name, **fields):
    """A slice with one device, in a pool of its own."""
    manifest = gpus(f"{node}-{name}", nodeName=node)
    manifest["spec"]["devices"] = [{"name": name, **fields}]
    return manifest


def shared_card(node, name="shared", memory="80Gi"):
    return card(node, name, allowMultipleAllocations=True, capacity={"memory": {"value": memory}})


def share(memory):
    return ask(1, "device.allowMultipleAllocations", capacity={"requests": {"memory": memory}})


def partitioned_card(node):
    """Its four blocks can be had as a whole, as halves or as quarters."""

    def counters(blocks):
        return {f"block-{each}": {"value": "1"} for each in blocks}

    manifest = card(node, "partitioned")
    manifest["spec"]["sharedCounters"] = [{"name": "card", "counters": counters("0123")}]
    manifest["spec"]["devices"] = [
        {
            "name": f"blocks-{blocks}",
            "attributes": {"blocks": {"int": len(blocks)}},
            "consumesCounters": [{"counterSet": "card", "counters": counters(blocks)}],
        }
        for blocks in ("0123", "01", "23", "0", "1", "2", "3")
    ]
    return manifest


def partition(blocks):
    return ask(1, f"{attribute('?blocks')}.orValue(0) == {blocks}")
