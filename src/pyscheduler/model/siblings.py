"""Lets the replicas of a workload share their decoded fields, which are most of the cache."""

from msgspec.structs import force_setattr, replace

from pyscheduler.model.meta import Fields, ObjectMeta
from pyscheduler.model.podspec import PodSpec, PodStatus

_OF_METADATA = "namespace", "labels", "annotations", "owner_references"
_OF_STATUS = (
    *("phase", "conditions", "container_statuses", "init_container_statuses"),
    *("resources", "allocated_resources"),
)


def family(metadata: ObjectMeta) -> tuple[str, str]:
    """A guess at a pod's workload. A wrong one costs only the sharing."""
    owners = metadata.owner_references
    return metadata.namespace, owners[0].uid if owners else metadata.name.rpartition("-")[0]


def share_metadata(own: ObjectMeta, sibling: ObjectMeta) -> None:
    _share(own, sibling, _OF_METADATA)


def share_status(own: PodStatus, sibling: PodStatus) -> None:
    _share(own, sibling, _OF_STATUS)


def shared_spec(own: PodSpec, sibling: PodSpec) -> PodSpec | None:
    """None unless they differ only as replicas do: each has its node, token volume and claims."""
    candidate = replace(
        sibling, node_name=own.node_name, volumes=own.volumes, resource_claims=own.resource_claims
    )
    return candidate if candidate == own else None


def _share(own: Fields, sibling: Fields, names: tuple[str, ...]) -> None:
    """In place, which no one can notice, since each field keeps its value."""
    for name in names:
        if (value := getattr(sibling, name)) == getattr(own, name):
            force_setattr(own, name, value)
