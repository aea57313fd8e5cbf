"""What a pod asks of a node. The one place that knows about sidecars, overhead and resizing."""

from collections.abc import Mapping

from pyscheduler.model.podspec import Container, ContainerStatus, PodSpec, PodStatus
from pyscheduler.model.quantity import Quantity, nano_units, scheduling_amount

_Nanos = dict[str, int]

# What scoring assumes of a container that states no request, so that such pods still spread.
_NON_ZERO_DEFAULTS = {"cpu": nano_units("100m"), "memory": nano_units("200Mi")}


def pod_requests(
    spec: PodSpec, status: PodStatus, *, non_zero: bool = False, pod_level: bool = True
) -> dict[str, int]:
    """The pod's effective requests: millicores for `cpu`, whole units for the rest.

    `non_zero` applies scoring's defaults. Without `pod_level`, `spec.resources` is ignored.
    """
    stated = _pod_level_requests(spec) if pod_level else {}
    defaults = _NON_ZERO_DEFAULTS if non_zero else {}
    if stated and defaults:
        real = pod_requests(spec, status)
        defaults = {name: amount for name, amount in defaults.items() if name not in real}
    total = _container_total(spec, status, defaults) | stated
    _add(total, _parse(spec.overhead))
    return {name: scheduling_amount(name, nanos) for name, nanos in total.items()}


def resized_alike(one: PodStatus, other: PodStatus) -> bool:
    """Whether they agree in all that `pod_requests` reads of a status."""
    return one is other or (
        one.container_statuses == other.container_statuses
        and one.init_container_statuses == other.init_container_statuses
        and one.condition("PodResizePending") == other.condition("PodResizePending")
    )


def _pod_level_requests(spec: PodSpec) -> _Nanos:
    if spec.resources is None:
        return {}
    return {
        name: nanos
        for name, nanos in _parse(spec.resources.requests).items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _container_total(spec: PodSpec, status: PodStatus, defaults: _Nanos) -> _Nanos:
    actual = {
        each.name: each
        for each in (*status.container_statuses, *status.init_container_statuses)
        if each.resources is not None
    }
    running: _Nanos = {}
    peak: _Nanos = {}
    for container in spec.init_containers:
        if container.is_sidecar:
            _add(running, defaults | _resized(container, actual.get(container.name), status))
        else:
            # It runs alone, but for the sidecars that were started before it.
            own = defaults | _parse(container.resources.requests)
            _raise_to(peak, {name: nanos + running.get(name, 0) for name, nanos in own.items()})
    for container in spec.containers:
        _add(running, defaults | _resized(container, actual.get(container.name), status))
    _raise_to(running, peak)
    return running


def _resized(container: Container, actual: ContainerStatus | None, status: PodStatus) -> _Nanos:
    """During a resize a container holds the most of what it has and what it may get."""
    requests = _parse(container.resources.requests)
    if actual is not None and actual.resources is not None:
        pending = status.condition("PodResizePending")
        if pending and pending.reason == "Infeasible":
            requests = {}
        _raise_to(requests, _parse(actual.resources.requests))
        _raise_to(requests, _parse(actual.allocated_resources))
    return requests


def _parse(quantities: Mapping[str, Quantity]) -> _Nanos:
    return {name: nano_units(quantity) for name, quantity in quantities.items()}


def _add(total: _Nanos, more: _Nanos) -> None:
    for name, nanos in more.items():
        total[name] = total.get(name, 0) + nanos


def _raise_to(total: _Nanos, floor: _Nanos) -> None:
    for name, nanos in floor.items():
        total[name] = max(total.get(name, 0), nanos)
