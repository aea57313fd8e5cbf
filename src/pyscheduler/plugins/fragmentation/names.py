"""Which of a cluster's resources are GPUs. Kubernetes does not say, so their names must."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np

from pyscheduler.framework import Categories, Node, Nodes
from pyscheduler.plugins.dynamic_resources.extended import CLASS_PREFIX

_ACCELERATORS = {"gpu", "gpus", "vgpu", "mig", "tpu", "npu", "neuron", "gaudi", "accelerator"}
_PARTS_OF_ONE = {"mem", "memory", "core", "cores", "millicores", "tiles", "monitoring"}


def listed_on(nodes: Nodes) -> Categories[frozenset[str]]:
    """For each node of the cluster, the extended resources that it has some of."""
    return nodes.all.categories(_listed, _listed)


def all_of(listed: Categories[frozenset[str]]) -> set[str]:
    (in_use,) = np.bincount(listed.codes).nonzero()
    return {name for code in in_use.tolist() for name in listed.values[code] or ()}


def find_gpus(
    listed: set[str], served: Mapping[str, str], choose: Callable[[frozenset[str]], Iterable[str]]
) -> tuple[list[str], dict[str, str]]:
    """The resources of device plugins, and by each class of GPUs the resource that it serves.

    `served` has that for every class. `choose` picks the GPUs among names, and a class has two.
    """
    implicit = {name: CLASS_PREFIX + name for name in served}
    gpus = set(choose(frozenset((*listed, *served.values(), *implicit.values()))))
    classes = {name: each for name, each in served.items() if gpus & {each, implicit[name]}}
    return sorted(listed & {*gpus, *classes.values()}), classes


def named_like_gpus(resources: Iterable[str]) -> list[str]:
    """A DeviceClass is given as `CLASS_PREFIX` and its name."""
    return sorted(name for name in set(resources) if _is_extended(name) and _is_accelerator(name))


def worth_packing(resources: Collection[str]) -> list[str]:
    """The GPUs, or if there are none, all extended resources."""
    return named_like_gpus(resources) or sorted(filter(_is_extended, set(resources)))


def _listed(node: Node) -> frozenset[str]:
    return frozenset(name for name, amount in node.allocatable.items() if amount and "/" in name)


def _is_extended(name: str) -> bool:
    return name.startswith(CLASS_PREFIX) or ("/" in name and "kubernetes.io/" not in name)


def _is_accelerator(name: str) -> bool:
    words = set(re.split(r"[^a-z]+", name.lower()))
    return bool(words & _ACCELERATORS) and not words & _PARTS_OF_ONE
