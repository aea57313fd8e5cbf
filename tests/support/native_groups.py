"""Kubernetes' own PodGroups."""

from tests.support.batch import gpu_pod

OF_1_36, OF_1_37, ALPHA_OF_1_37 = "v1alpha2", "v1beta1", "v1alpha3"


def native_group(name, min_count=None, version=OF_1_37, namespace="default", **spec):
    """With no `min_count` it is a basic group."""
    policy = {"gang": {"minCount": min_count}} if min_count else {"basic": {}}
    return {
        "apiVersion": f"scheduling.k8s.io/{version}",
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"schedulingPolicy": policy, **spec},
    }


def native_member(group, number, **fields):
    return gpu_pod(f"{group}-{number}", schedulingGroup={"podGroupName": group}, **fields)


def pending(group, count, **fields):
    return [native_member(group, number, **fields) for number in range(count)]


def running(group, nodes, **fields):
    return [native_member(group, number, node=node, **fields) for number, node in enumerate(nodes)]


def min_count(count):
    """A patch."""
    return {"spec": {"schedulingPolicy": {"gang": {"minCount": count}}}}
