"""The fields of a pod's spec and status that scheduling reads."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec

from pyscheduler.model.meta import Fields
from pyscheduler.model.node import Taint
from pyscheduler.model.quantity import Quantity
from pyscheduler.model.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, as_int64

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class ResourceRequirements(Fields):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class ContainerPort(Fields):
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class ContainerRestartRule(Fields):
    action: str = ""


class VolumeMount(Fields):
    """Without its name, which differs among replicas and would keep them from sharing a spec."""

    bind_mount_options: tuple[str, ...] = ()


class Container(Fields):
    name: str = ""
    image: str = ""
    resources: ResourceRequirements = msgspec.field(default_factory=ResourceRequirements)
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[ContainerRestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """For an init container: whether it keeps running beside the ordinary ones."""
        return self.restart_policy == "Always"


class Toleration(Fields):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("", "Equal"):
            return self.value == taint.value
        if self.operator in ("Gt", "Lt"):
            value, bound = _plain_integer(taint.value), _plain_integer(self.value)
            if value is None or bound is None:
                return False
            return value > bound if self.operator == "Gt" else value < bound
        return self.operator == "Exists"


def _plain_integer(text: str) -> int | None:
    """Unlike a label that is compared, it may have no plus sign and no leading zero."""
    number = as_int64(text)
    return number if str(number) == text else None


def is_tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


class PreferredSchedulingTerm(Fields):
    weight: int
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinityTerms(Fields):
    required: NodeSelector | None = msgspec.field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredSchedulingTerm, ...] = msgspec.field(default=(), name=_PREFERRED)


class PodAffinityTerm(Fields):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class WeightedPodAffinityTerm(Fields):
    weight: int
    pod_affinity_term: PodAffinityTerm


class PodAffinityTerms(Fields):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(default=(), name=_REQUIRED)
    preferred: tuple[WeightedPodAffinityTerm, ...] = msgspec.field(default=(), name=_PREFERRED)


class Affinity(Fields, cache_hash=True):
    """Replicas share one, and each cycle looks it up several times."""

    node_affinity: NodeAffinityTerms = NodeAffinityTerms()
    pod_affinity: PodAffinityTerms = PodAffinityTerms()
    pod_anti_affinity: PodAffinityTerms = PodAffinityTerms()


class TopologySpreadConstraint(Fields):
    max_skew: int
    topology_key: str
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class ClaimVolumeSource(Fields):
    claim_name: str


class EphemeralVolumeSource(Fields):
    """Its presence is all that counts: the claim is named after the pod and the volume."""


class EmptyDirVolumeSource(Fields):
    medium: str = ""


class HostPathVolumeSource(Fields):
    """Its presence is all that counts."""


class CSIVolumeSource(Fields):
    driver: str = ""


class ImageVolumeSource(Fields):
    reference: str = ""


class DiskSources(Fields):
    """The in-tree kinds of disk, which a pod's volume and a PersistentVolume spell alike."""

    aws_elastic_block_store: dict[str, Any] | None = None
    azure_disk: dict[str, Any] | None = None
    cinder: dict[str, Any] | None = None
    gce_persistent_disk: dict[str, Any] | None = None
    iscsi: dict[str, Any] | None = None
    portworx_volume: dict[str, Any] | None = None
    rbd: dict[str, Any] | None = None


class Volume(DiskSources, kw_only=True):
    name: str
    persistent_volume_claim: ClaimVolumeSource | None = None
    ephemeral: EphemeralVolumeSource | None = None
    csi: CSIVolumeSource | None = None
    image: ImageVolumeSource | None = None
    empty_dir: EmptyDirVolumeSource | None = None
    host_path: HostPathVolumeSource | None = None


class SchedulingGate(Fields):
    name: str


class PodResourceClaim(Fields):
    name: str
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodSpec(Fields):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: dict[str, Quantity] = {}
    host_network: bool = False
    host_users: bool | None = None
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    active_deadline_seconds: int | None = None
    # The links to a native pod group, of Kubernetes 1.35 and 1.36.
    workload_ref: dict[str, Any] | None = None
    scheduling_group: dict[str, Any] | None = None


class PodCondition(Fields):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""


class ContainerStatus(Fields):
    name: str = ""
    resources: ResourceRequirements | None = None
    allocated_resources: dict[str, Quantity] = {}


class PodResourceClaimStatus(Fields):
    name: str
    resource_claim_name: str | None = None


class ExtendedResourceClaimStatus(Fields):
    resource_claim_name: str = ""


class PodStatus(Fields):
    phase: str = "Pending"
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: ResourceRequirements | None = None
    allocated_resources: dict[str, Quantity] | None = None
    resource_claim_statuses: tuple[PodResourceClaimStatus, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None

    def condition(self, kind: str) -> PodCondition | None:
        for condition in self.conditions:
            if condition.type == kind:
                return condition
        return None
