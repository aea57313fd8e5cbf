"""GPU nodes, and the pods that fill them."""

from bench.tenants.manifests import GPU, api_object
from pyscheduler.testing import make_node, make_pod

GPUS_PER_NODE = 8


def gpu_nodes(count):
    return [
        make_node(f"node-{n}", cpu=64, memory="512Gi", resources={GPU: GPUS_PER_NODE})
        for n in range(count)
    ]


def gpu_pod(name, **fields):
    return make_pod(name, cpu=1, resources={GPU: 1}, **fields)


def running(nodes, namespace_of=lambda _: "default"):
    """A pod on every GPU."""
    return [
        gpu_pod(f"running-{n}", node=f"node-{n // GPUS_PER_NODE}", namespace=namespace_of(n))
        for n in range(nodes * GPUS_PER_NODE)
    ]


def gang(name, size, namespace="default", **fields):
    """Its PodGroup, and then its members."""
    version, labels = "scheduling.x-k8s.io/v1alpha1", {"scheduling.x-k8s.io/pod-group": name}
    return [
        api_object(version, "PodGroup", name, namespace, spec={"minMember": size}),
        *(
            gpu_pod(f"{name}-{n}", namespace=namespace, labels=labels, **fields)
            for n in range(size)
        ),
    ]
