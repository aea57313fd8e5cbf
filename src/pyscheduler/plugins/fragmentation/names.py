"""Which of a cluster's resources are GPUs. Kubernetes does not say, so their names must."""

import re
from collections.abc import Collection, Iterable

from pyscheduler.plugins.dynamic_resources.extended import CLASS_PREFIX

_ACCELERATORS = {"gpu", "gpus", "vgpu", "mig", "tpu", "npu", "neuron", "gaudi", "accelerator"}
_PARTS_OF_ONE = {"mem", "memory", "core", "cores", "millicores", "tiles", "monitoring"}


def named_like_gpus(resources: Iterable[str]) -> list[str]:
    """A DeviceClass is given as `CLASS_PREFIX` and its name."""
    return sorted(name for name in set(resources) if _is_extended(name) and _is_accelerator(name))


def worth_packing(resources: Collection[str]) -> list[str]:
    """The GPUs, or if there are none, all extended resources."""
    return named_like_gpus(resources) or sorted(filter(_is_extended, set(resources)))


def _is_extended(name: str) -> bool:
    return name.startswith(CLASS_PREFIX) or ("/" in name and "kubernetes.io/" not in name)


def _is_accelerator(name: str) -> bool:
    words = set(re.split(r"[^a-z]+", name.lower()))
    return bool(words & _ACCELERATORS) and not words & _PARTS_OF_ONE
