"""The objects of `resource.k8s.io/v1`. Fields of alpha features are read only to be refused."""

from typing import Any

from pyscheduler.framework import ApiObject, Fields, NodeSelector, Quantity, Resource

FINALIZER = "resource.kubernetes.io/delete-protection"
MAX_DEVICES_PER_CLAIM = 32
MAX_CONSUMERS_PER_CLAIM = 256

DeviceId = tuple[str, str, str]
"""Driver, pool and device."""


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


class Capacity(Fields):
    value: Quantity = 0


class DeviceTaint(Fields):
    effect: str = ""


class Reachable(Fields):
    """With neither field, all nodes have access."""

    node_name: str = ""
    node_selector: NodeSelector | None = None


class DeviceSpec(Reachable):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    taints: tuple[DeviceTaint, ...] = ()
    consumes_counters: tuple[Any, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False
    allow_multiple_allocations: bool = False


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


class ResourceSlice(ApiObject):
    spec: ResourceSliceSpec = ResourceSliceSpec()


class ExactRequest(Fields):
    """Also one of the subrequests of `firstAvailable`, which have a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Any, ...] = ()
    capacity: dict[str, Any] | None = None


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
    binding_conditions: tuple[str, ...] = ()


class AllocatedDevices(Fields, omit_defaults=True):
    results: tuple[Result, ...] = ()
    config: tuple[Config, ...] = ()


class Allocation(Fields, omit_defaults=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None

    @property
    def taken(self) -> list[DeviceId]:
        """Admin access takes a device from no one."""
        results = self.devices.results
        return [(each.driver, each.pool, each.device) for each in results if not each.admin_access]

    def is_same(self, other: "Allocation | None") -> bool:
        return other is not None and self.devices.results == other.devices.results


class Consumer(Fields, omit_defaults=True):
    resource: str
    name: str
    uid: str
    api_group: str = ""


class ResourceClaimStatus(Fields):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(ApiObject):
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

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
