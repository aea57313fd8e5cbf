"""The few names that all generators draw on, so that their objects often concern one another."""

from datetime import UTC, datetime, timedelta

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
TOPOLOGY_KEYS = [HOSTNAME, ZONE, "rack"]
NODE_LABELS = {
    ZONE: ["z1", "z2", "z3"],
    REGION: ["east", "west"],
    "rack": ["r1", "r2", "r3", "r4"],
    "disk": ["ssd", "hdd"],
    "cores": ["4", "8", "16", "many"],
}
POD_LABELS = {"app": ["web", "db", "cache", "batch"], "tier": ["front", "back"]}
NAMESPACE_LABELS = {"team": ["red", "blue"]}
NAMESPACES = {"one": {"team": "red"}, "two": {"team": "blue"}, "three": {}}
TAINT_KEYS = ["dedicated", "spot", "example.com/draining"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
GPU, FPGA, HUGEPAGES = "example.com/gpu", "vendor.io/fpga", "hugepages-2Mi"
IMAGES = ["app:1", "app:2", "base:latest", "registry.example:5000/tool:latest", "model:7"]
PRIORITIES = {"lowest": -10, "low": 0, "middle": 100, "high": 1000, "highest": 1_000_000}
RUNTIME_CLASS = "sandboxed"


def manifest(api_version, kind, name, namespace=None, metadata=None, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def timestamp(seconds):
    return f"{datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def pick_namespace(dice):
    return dice.choices(list(NAMESPACES), [7, 2, 1])[0]


def foundations():
    """The objects that every scenario shares. Admission needs them before it accepts a pod."""
    for name, labels in NAMESPACES.items():
        admin_access = {"resource.kubernetes.io/admin-access": "true"}
        yield manifest("v1", "Namespace", name, metadata={"labels": labels | admin_access})
    for name, value in PRIORITIES.items():
        kind = ("scheduling.k8s.io/v1", "PriorityClass")
        yield manifest(*kind, name, value=value)
        yield manifest(*kind, f"{name}-patient", value=value, preemptionPolicy="Never")
    overhead = {"podFixed": {"cpu": "130m", "memory": "120Mi"}}
    yield manifest("node.k8s.io/v1", "RuntimeClass", RUNTIME_CLASS, handler="vm", overhead=overhead)
