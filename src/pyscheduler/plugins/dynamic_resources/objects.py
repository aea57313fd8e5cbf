"""The objects of `resource.k8s.io`. Fields of alpha features are read only to be refused."""

from datetime import datetime
from typing import Any

import msgspec

from pyscheduler.framework import (
    ApiObject,
    Fields,
    NodeSelector,
    Quantity,
    Resource,
    Taint,
    Toleration,
    nano_units,
)

FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
MAX_DEVICES_PER_CLAIM = 32
MAX_CONSUMERS_PER_CLAIM = 256
MAX_SUBREQUESTS = 8

DeviceId = tuple[str, str, str]
"""Driver, pool and device."""


def _check(*quantities: Quantity | None) -> None:
    """While decoding, so that the error names the place in the object."""
    for quantity in quantities:
        if quantity is not None:
            nano_units(quantity)


class CelSelector(Fields):
    expression: str = ""


class DeviceSelector(Fields):
    cel: CelSelector = CelSelector()


class Config(Fields, omit_defaults=True):
    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: dict[str, Any] | None = None


class DeviceClassSpec(Fields):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[Config, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(ApiObject):
    spec: DeviceClassSpec = DeviceClassSpec()


class Attribute(Fields, rename=lambda name: name.removesuffix("_value")):
    int_value: int | None = None
    bool_value: bool | None = None
    string_value: str | None = None
    version_value: str | None = None

    @property
    def value(self) -> int | bool | str | None:
        """Unless it is a version."""
        if self.string_value is not None:
            return self.string_value
        return self.bool_value if self.int_value is None else self.int_value


class Amount(Fields):
    value: Quantity = 0

    def __post_init__(self) -> None:
        _check(self.value)


class ValidRange(Fields):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 0

    def __post_init__(self) -> None:
        _check(self.min, self.max, self.step)


class RequestPolicy(Fields):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None

    def __post_init__(self) -> None:
        _check(self.default, *self.valid_values)


class Capacity(Amount):
    request_policy: RequestPolicy = RequestPolicy()


class CounterSetSpec(Fields):
    name: str = ""
    counters: dict[str, Amount] = {}


class CounterConsumption(Fields):
    counter_set: str = ""
    counters: dict[str, Amount] = {}
    compatibility_groups: Any = None


class Reachable(Fields):
    """With neither field, all nodes have access."""

    node_name: str = ""
    node_selector: NodeSelector | None = None


class DeviceSpec(Reachable):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    taints: tuple[Taint, ...] = ()
    consumes_counters: tuple[CounterConsumption, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False
    allow_multiple_allocations: bool = False
    node_allocatable_resources: Any = None
    node_allocatable_resource_mappings: Any = None


class Pool(Fields):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSliceSpec(Reachable):
    driver: str = ""
    pool: Pool = Pool()
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[DeviceSpec, ...] = ()
    shared_counters: tuple[CounterSetSpec, ...] = ()
    skip_node_operations: Any = None

    def unsupported(self, device: DeviceSpec) -> str:
        """A field that we cannot honour, so that the device must not be given out."""
        fields = {
            "skipNodeOperations": self.skip_node_operations,
            "nodeAllocatableResources": device.node_allocatable_resources,
            "nodeAllocatableResourceMappings": device.node_allocatable_resource_mappings,
            "compatibilityGroups": any(c.compatibility_groups for c in device.consumes_counters),
        }
        return next((name for name, is_set in fields.items() if is_set), "")


class ResourceSlice(ApiObject):
    spec: ResourceSliceSpec = ResourceSliceSpec()


class TaintSelector(Fields):
    driver: str = ""
    pool: str = ""
    device: str = ""
    # Only Kubernetes 1.34 has these two.
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()


class DeviceTaintRuleSpec(Fields):
    taint: Taint
    device_selector: TaintSelector | None = None


class DeviceTaintRule(ApiObject):
    spec: DeviceTaintRuleSpec


class DeviceToleration(Fields, omit_defaults=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        """As on a node, but for the operators that compare numbers."""
        toleration = Toleration(self.key, self.operator, self.value, self.effect)
        return self.operator in ("", "Equal", "Exists") and toleration.tolerates(taint)


class CapacityRequirements(Fields):
    requests: dict[str, Quantity] = {}

    def __post_init__(self) -> None:
        _check(*self.requests.values())

    def __hash__(self) -> int:
        return hash(frozenset(self.requests.items()))


class ExactRequest(Fields):
    """Also one of the subrequests of `firstAvailable`, which have a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: CapacityRequirements = msgspec.field(default_factory=CapacityRequirements)
    derived_attributes: tuple[Any, ...] = ()

    @property
    def unsupported(self) -> str:
        if self.allocation_mode not in ("ExactCount", "All"):
            return f"allocationMode {self.allocation_mode}"
        if any(nano_units(each) < 0 for each in self.capacity.requests.values()):
            return "a negative amount in capacity.requests"
        return "derivedAttributes" if self.derived_attributes else ""


class Request(Fields):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    @property
    def alternatives(self) -> dict[str, ExactRequest]:
        """In order of preference, by the name that an allocation gives each."""
        if self.exactly:
            return {self.name: self.exactly}
        return {f"{self.name}/{each.name}": each for each in self.first_available}

    @property
    def preferences(self) -> dict[str, int]:
        """What each subrequest adds to a node's score, by the same names."""
        names = self.alternatives if self.first_available else ()
        return {name: MAX_SUBREQUESTS - index for index, name in enumerate(names)}


class Constraint(Fields):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Fields):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Config, ...] = ()


class ResourceClaimSpec(Fields):
    devices: DeviceClaim = DeviceClaim()


class Result(Fields, omit_defaults=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}

    def __post_init__(self) -> None:
        if self.consumed_capacity:
            _check(*self.consumed_capacity.values())

    @property
    def device_id(self) -> DeviceId:
        return self.driver, self.pool, self.device


class AllocatedDevices(Fields, omit_defaults=True):
    results: tuple[Result, ...] = ()
    config: tuple[Config, ...] = ()


class Allocation(Fields, omit_defaults=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None
    allocation_timestamp: datetime | None = None

    @property
    def taken(self) -> list[Result]:
        """Admin access takes a device from no one."""
        return [each for each in self.devices.results if not each.admin_access]

    @property
    def has_binding_conditions(self) -> bool:
        return any(each.binding_conditions for each in self.devices.results)

    def is_same(self, other: "Allocation | None") -> bool:
        """The API server respells quantities, so those are not compared."""
        return other is not None and self._identity() == other._identity()

    def _identity(self) -> list[tuple[str, DeviceId, str]]:
        return [(each.request, each.device_id, each.share_id) for each in self.devices.results]


class Consumer(Fields, omit_defaults=True):
    resource: str
    name: str
    uid: str
    api_group: str = ""


class Condition(Fields):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""


class DeviceStatus(Fields):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = msgspec.field(default="", name="shareID")
    conditions: tuple[Condition, ...] | None = None


class ResourceClaimStatus(Fields):
    allocation: Allocation | None = None
    devices: tuple[DeviceStatus, ...] = ()
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(ApiObject):
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

    @property
    def extended_resources_for(self) -> str | None:
        """The UID of the pod for whose extended resources a scheduler made it."""
        owner = self.annotations.get(EXTENDED_RESOURCE_CLAIM) == "true" and self.metadata.controller
        return owner.uid if owner else None

    def other_consumers(self, pod_uid: str) -> list[Consumer]:
        return [each for each in self.status.reserved_for if each.uid != pod_uid]


_GROUP = "resource.k8s.io/v1"
DEVICE_CLASSES = Resource(
    _GROUP,
    "DeviceClass",
    "deviceclasses",
    DeviceClass.from_json,
    namespaced=False,
    event_label="resource.k8s.io/DeviceClass",
)
RESOURCE_SLICES = Resource(
    _GROUP,
    "ResourceSlice",
    "resourceslices",
    ResourceSlice.from_json,
    namespaced=False,
    event_label="resource.k8s.io/ResourceSlice",
)
RESOURCE_CLAIMS = Resource(
    _GROUP,
    "ResourceClaim",
    "resourceclaims",
    ResourceClaim.from_json,
    event_label="resource.k8s.io/ResourceClaim",
)
DEVICE_TAINT_RULES = tuple(
    Resource(
        f"resource.k8s.io/{version}",
        "DeviceTaintRule",
        "devicetaintrules",
        DeviceTaintRule.from_json,
        namespaced=False,
        event_label="resource.k8s.io/DeviceTaintRule",
    )
    for version in ("v1", "v1beta2", "v1alpha3")
)
"""A server may have any of these, or several."""
