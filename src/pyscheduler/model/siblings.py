"""Lets the replicas of a workload share their decoded fields, which are most of the cache."""

from typing import TypeVar

from msgspec.structs import replace

from pyscheduler.model.meta import ObjectMeta
from pyscheduler.model.podspec import PodSpec, PodStatus

S = TypeVar("S", ObjectMeta, PodStatus)

_OF_STATUS = (
    *("phase", "conditions", "container_statuses", "init_container_statuses"),
    *("resources", "allocated_resources"),
)


def family(metadata: ObjectMeta) -> tuple[str, str]:
    """A guess at a pod's workload. A wrong one costs only the sharing."""
    owners = metadata.owner_references
    return metadata.namespace, owners[0].uid if owners else metadata.name.rpartition("-")[0]


def shared_metadata(own: ObjectMeta, sibling: ObjectMeta) -> ObjectMeta:
    return _sharing(own, sibling, ("namespace", "labels", "annotations", "owner_references"))


def shared_status(own: PodStatus, sibling: PodStatus) -> PodStatus:
    if own == sibling:
        return sibling
    return _sharing(own, sibling, _OF_STATUS)


def shared_spec(own: PodSpec, sibling: PodSpec) -> PodSpec | None:
    """None unless they differ only as replicas do: each has its node, token volume and claims."""
    candidate = replace(
        sibling, node_name=own.node_name, volumes=own.volumes, resource_claims=own.resource_claims
    )
    return candidate if candidate == own else None


def _sharing(own: S, sibling: S, names: tuple[str, ...]) -> S:
    equal = {
        name: value for name in names if (value := getattr(sibling, name)) == getattr(own, name)
    }
    return replace(own, **equal)
