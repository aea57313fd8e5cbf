"""The Queues of pyscheduler, Volcano and KAI, each read into one `Spec`."""

from abc import abstractmethod
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import msgspec

from pyscheduler.framework import ApiObject, Duration, Fields, Quantity, Resource
from pyscheduler.plugins.fair_share.amounts import Amounts

QUEUE_LABEL = "pyscheduler.io/queue"
PREEMPTIBLE = "pyscheduler.io/preemptible"
CHARGED_TO = "pyscheduler.io/charged-to"
CHARGED_AS = "pyscheduler.io/charged-as"
"""A pod gets these two with its Binding, so that no later label moves its charge."""
DEFAULT_QUEUE = "default"
ALL_NAMESPACES = "*"

_VOLCANO_ROOT = "root"
_KAI_UNITS = {"cpu": ("cpu", 1), "memory": ("memory", 10**6), "gpu": ("nvidia.com/gpu", 1)}
_NEXT_TO_NOTHING = 1e-6


class Dequeue(StrEnum):
    BACKFILL = "Backfill"
    STRICT = "Strict"
    GREEDY = "Greedy"


@dataclass(frozen=True)
class Spec:
    parent: str = ""
    namespaces: frozenset[str] = frozenset([ALL_NAMESPACES])
    guaranteed: Amounts = field(default_factory=Amounts)
    limit: Amounts = field(default_factory=Amounts)
    weight: float = 1
    node_selector: dict[str, str] = field(default_factory=dict)
    min_runtime: float | None = None
    dequeue: Dequeue = Dequeue.BACKFILL
    is_reclaimable: bool = True
    defect: str = ""
    """Why it takes no new pods."""


class AnyQueue(ApiObject):
    def read(self) -> Spec:
        try:
            return self._read()
        except ValueError as error:
            return Spec(defect=f"its spec is invalid: {error}")

    @abstractmethod
    def _read(self) -> Spec:
        """Raises `ValueError`."""


class _OwnSpec(Fields):
    parent: str = ""
    namespaces: list[str] | str | None = None
    guaranteed: dict[str, Quantity] | None = None
    limit: dict[str, Quantity] | None = None
    weight: float = 1
    node_selector: dict[str, str] | None = None
    min_runtime: str = ""
    dequeue: str = Dequeue.BACKFILL.value


class OwnQueue(AnyQueue):
    spec: _OwnSpec = msgspec.field(default_factory=_OwnSpec)
    status: dict[str, Any] = {}

    def _read(self) -> Spec:
        spec, namespaces = self.spec, self.spec.namespaces or []
        if not spec.weight > 0:
            raise ValueError("weight must be more than 0")
        if spec.dequeue not in list(Dequeue):
            raise ValueError(f"dequeue must be one of {', '.join(Dequeue)}")
        if spec.parent and spec.node_selector:
            raise ValueError("only a queue with no parent may have a nodeSelector")
        return Spec(
            spec.parent,
            frozenset([namespaces] if isinstance(namespaces, str) else namespaces),
            Amounts.parse(spec.guaranteed),
            Amounts.parse(spec.limit),
            spec.weight,
            spec.node_selector or {},
            _seconds("minRuntime", spec.min_runtime),
            Dequeue(spec.dequeue),
        )


class _VolcanoGuarantee(Fields):
    resource: dict[str, Quantity] | None = None


class _VolcanoSpec(Fields):
    parent: str = ""
    weight: int = 1
    deserved: dict[str, Quantity] | None = None
    guarantee: _VolcanoGuarantee | None = None
    capability: dict[str, Quantity] | None = None
    reclaimable: bool | None = None
    dequeue_strategy: str = ""


class _VolcanoStatus(Fields):
    state: str = ""


class VolcanoQueue(AnyQueue):
    spec: _VolcanoSpec = msgspec.field(default_factory=_VolcanoSpec)
    status: _VolcanoStatus = _VolcanoStatus()

    @property
    def is_root(self) -> bool:
        """It stands for the whole cluster."""
        return self.name == _VOLCANO_ROOT

    def _read(self) -> Spec:
        spec, deserved = self.spec, Amounts.parse(self.spec.deserved)
        deserved.add(
            Amounts.parse(spec.guarantee.resource if spec.guarantee else None).beyond(deserved)
        )
        return Spec(
            "" if spec.parent == _VOLCANO_ROOT else spec.parent,
            guaranteed=deserved,
            limit=Amounts.parse(spec.capability),
            weight=max(spec.weight, 1),
            dequeue=Dequeue.STRICT if spec.dequeue_strategy == "fifo" else Dequeue.BACKFILL,
            is_reclaimable=spec.reclaimable is not False,
            defect="it is closed" if self.status.state in ("Closing", "Closed") else "",
        )


class _KaiResource(Fields):
    """A negative amount stands for any."""

    quota: float = 0
    limit: float = 0
    over_quota_weight: float = 0


class _KaiSpec(Fields):
    parent_queue: str = ""
    resources: dict[str, _KaiResource] | None = None
    reclaim_min_runtime: str | None = None


class KaiQueue(AnyQueue):
    spec: _KaiSpec = msgspec.field(default_factory=_KaiSpec)

    def _read(self) -> Spec:
        stated, guaranteed, limit = self.spec.resources or {}, Amounts(), Amounts()
        for key, (name, unit) in _KAI_UNITS.items():
            resource = stated.get(key, _KaiResource())
            if resource.quota > 0:
                guaranteed[name] = resource.quota * unit
            if resource.limit >= 0:
                limit[name] = resource.limit * unit
        weighed = stated.get("gpu") or stated.get("cpu") or _KaiResource()
        return Spec(
            self.spec.parent_queue,
            guaranteed=guaranteed,
            limit=limit,
            weight=max(weighed.over_quota_weight, _NEXT_TO_NOTHING),
            min_runtime=_seconds("reclaimMinRuntime", self.spec.reclaim_min_runtime),
        )


def _seconds(name: str, duration: str | None) -> float | None:
    try:
        return Duration.parse(duration) if duration else None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


QUEUES = Resource(
    "pyscheduler.io/v1alpha1", "Queue", "queues", OwnQueue.from_json, namespaced=False
)
QUEUE_RESOURCES: list[Resource[AnyQueue]] = [
    QUEUES,
    Resource(
        "scheduling.volcano.sh/v1beta1", "Queue", "queues", VolcanoQueue.from_json, namespaced=False
    ),
    Resource("scheduling.run.ai/v2", "Queue", "queues", KaiQueue.from_json, namespaced=False),
]
"""If several have a Queue of one name, the first counts."""


def respecified(old: AnyQueue | None, new: AnyQueue | None) -> bool:
    if isinstance(old, OwnQueue) and isinstance(new, OwnQueue):
        return old.spec != new.spec and old.read() != new.read()  # mostly it is our own status
    return old is None or new is None or old.read() != new.read()
