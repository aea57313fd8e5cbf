"""Manifests for NUMA tests."""

from pyscheduler.testing import make_pod

NIC = "example.com/nic"


def topology(node, *free, size=None, scope="container", policy="single-numa-node", **attributes):
    """Each zone is its free CPUs, or a dict of what is free. `size` is each zone's CPUs."""
    attributes |= {"topologyManagerPolicy": policy, "topologyManagerScope": scope}
    zones = []
    for number, zone in enumerate(free):
        resources = []
        for name, amount in (zone if isinstance(zone, dict) else {"cpu": zone}).items():
            total = str(size if size and name == "cpu" else amount)
            resources.append(
                {"name": name, "capacity": total, "allocatable": total, "available": str(amount)}
            )
        costs = [{"name": f"node-{n}", "value": 10 + 5 * abs(n - number)} for n in range(len(free))]
        zones.append(
            {"name": f"node-{number}", "type": "Node", "resources": resources, "costs": costs}
        )
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": node},
        "attributes": [{"name": name, "value": value} for name, value in attributes.items()],
        "zones": zones,
    }


def container(name, cpu, **fields):
    amounts = {"cpu": str(cpu), "memory": "1Gi"}
    resources = {"requests": amounts, "limits": amounts}
    return {"name": name, "image": "pause", "resources": resources, **fields}


def guaranteed(name, *cpus, **fields):
    containers = [container(f"c{number}", cpu) for number, cpu in enumerate(cpus)]
    return make_pod(name, containers=containers, **fields)
