"""What a pod asks of a node. The one place that knows about sidecars, overhead and resizing.

During a resize a pod has three sizes: what its spec wants, what the kubelet has *allocated*, and
what the kubelet has *actuated* in its cgroups. It holds the largest. Up to Kubernetes 1.36 they are
compared container by container, and from 1.37 as totals for the whole pod.
"""

from collections.abc import Callable, Mapping

from pyscheduler.model.podspec import Container, ContainerStatus, PodSpec, PodStatus
from pyscheduler.model.quantity import Quantity, amount_of, nano_units, scheduling_amount

_Nanos = dict[str, int]
_Quantities = Mapping[str, Quantity]

# What scoring assumes of a container that states no request, so that such pods still spread.
_NON_ZERO_DEFAULTS = {"cpu": nano_units("100m"), "memory": nano_units("200Mi")}
_NO_STATUS = ContainerStatus()


def pod_requests(
    spec: PodSpec, status: PodStatus, *, non_zero: bool = False, pod_level: bool = True
) -> dict[str, int]:
    """The pod's effective requests: millicores for `cpu`, whole units for the rest.

    `non_zero` applies scoring's defaults. Without `pod_level`, `spec.resources` is ignored.
    A resize is counted as before Kubernetes 1.37, while `Pod.requests` follows the version.
    """
    return _requests(spec, status, non_zero=non_zero, pod_level=pod_level, by_totals=False)


def requests_by_totals(
    spec: PodSpec, status: PodStatus, *, non_zero: bool = False
) -> dict[str, int]:
    """As `pod_requests`, with a resize counted as from Kubernetes 1.37."""
    return _requests(spec, status, non_zero=non_zero, pod_level=True, by_totals=True)


def is_at_rest(spec: PodSpec, status: PodStatus, requests: Mapping[str, int]) -> bool:
    """Whether the status only repeats the spec, so that both ways to count give `requests`."""
    if _is_infeasible(status):
        return False
    if statuses := _by_name(status):
        for container in (*spec.containers, *spec.init_containers):
            for reported in _reported(statuses.get(container.name, _NO_STATUS)):
                if reported and reported != container.resources.requests:
                    return False
    return status.resources is None or not (
        spec.overhead
        or any(
            amount_of(name, quantity) != requests.get(name)
            for reported in _reported(status)
            for name, quantity in reported.items()
        )
    )


def resized_alike(one: PodStatus, other: PodStatus) -> bool:
    """Whether they agree in all that `pod_requests` reads of a status."""
    return one is other or (
        one.container_statuses == other.container_statuses
        and one.init_container_statuses == other.init_container_statuses
        and one.resources == other.resources
        and one.allocated_resources == other.allocated_resources
        and one.condition("PodResizePending") == other.condition("PodResizePending")
    )


def _requests(
    spec: PodSpec, status: PodStatus, *, non_zero: bool, pod_level: bool, by_totals: bool
) -> dict[str, int]:
    stated = _pod_level_requests(spec, status, by_totals) if pod_level else {}
    defaults = _NON_ZERO_DEFAULTS if non_zero else {}
    if stated and defaults:
        real = _requests(spec, status, non_zero=False, pod_level=True, by_totals=by_totals)
        defaults = {name: amount for name, amount in defaults.items() if name not in real}
    total = (_largest_total if by_totals else _total_of_largest)(spec, status, defaults) | stated
    _add(total, _parse(spec.overhead))
    return {name: scheduling_amount(name, nanos) for name, nanos in total.items()}


def _pod_level_requests(spec: PodSpec, status: PodStatus, by_totals: bool) -> _Nanos:
    if spec.resources is None:
        return {}
    stated = _allowed_at_pod_level(_parse(spec.resources.requests))
    if not stated or status.resources is None:
        return stated
    held = _largest(status, stated, *map(_parse, _reported(status)))
    return _allowed_at_pod_level(held) if by_totals else {n: held.get(n, 0) for n in stated}


def _allowed_at_pod_level(amounts: _Nanos) -> _Nanos:
    return {
        name: nanos
        for name, nanos in amounts.items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _total_of_largest(spec: PodSpec, status: PodStatus, defaults: _Nanos) -> _Nanos:
    statuses = _by_name(status)
    for container in spec.init_containers:
        if not container.is_sidecar:  # whose status this way of counting does not read
            statuses.pop(container.name, None)

    def held(container: Container) -> _Nanos:
        wanted = _parse(container.resources.requests)
        actual = statuses.get(container.name, _NO_STATUS)
        if actual.resources is None:
            return wanted
        return _largest(status, wanted, *map(_parse, _reported(actual)))

    return _total(spec, defaults, held)


def _largest_total(spec: PodSpec, status: PodStatus, defaults: _Nanos) -> _Nanos:
    wanted = _total(spec, defaults, lambda container: _parse(container.resources.requests))
    if all(totals := _reported(status)):
        return _largest(status, wanted, *map(_parse, totals))
    statuses, is_infeasible = _by_name(status), _is_infeasible(status)

    def allocated(container: Container) -> _Nanos:
        _, reported = _reported(statuses.get(container.name, _NO_STATUS))
        return _parse(reported if reported or is_infeasible else container.resources.requests)

    def actuated(container: Container) -> _Nanos:
        reported, _ = _reported(statuses.get(container.name, _NO_STATUS))
        return _parse(reported) or allocated(container)

    return _largest(status, wanted, *(_total(spec, defaults, by) for by in (actuated, allocated)))


def _total(spec: PodSpec, defaults: _Nanos, size_of: Callable[[Container], _Nanos]) -> _Nanos:
    running: _Nanos = {}
    peak: _Nanos = {}
    for container in spec.init_containers:
        own = defaults | size_of(container)
        if container.is_sidecar:
            _add(running, own)
        else:
            # It runs alone, but for the sidecars that were started before it.
            _raise_to(peak, {name: nanos + running.get(name, 0) for name, nanos in own.items()})
    for container in spec.containers:
        _add(running, defaults | size_of(container))
    _raise_to(running, peak)
    return running


def _largest(status: PodStatus, wanted: _Nanos, *reported: _Nanos) -> _Nanos:
    """What is wanted does not count if the kubelet has said that it will never grant it."""
    largest = {} if _is_infeasible(status) else dict(wanted)
    for each in reported:
        _raise_to(largest, each)
    return largest


def _is_infeasible(status: PodStatus) -> bool:
    pending = status.condition("PodResizePending")
    return pending is not None and pending.reason == "Infeasible"


def _reported(status: PodStatus | ContainerStatus) -> tuple[_Quantities, _Quantities]:
    """What is actuated, and what is allocated. Either is empty if the kubelet has not said."""
    return status.resources.requests if status.resources else {}, status.allocated_resources or {}


def _by_name(status: PodStatus) -> dict[str, ContainerStatus]:
    return {each.name: each for each in status.container_statuses + status.init_container_statuses}


def _parse(quantities: _Quantities) -> _Nanos:
    return {name: nano_units(quantity) for name, quantity in quantities.items()}


def _add(total: _Nanos, more: _Nanos) -> None:
    for name, nanos in more.items():
        total[name] = total.get(name, 0) + nanos


def _raise_to(total: _Nanos, floor: _Nanos) -> None:
    for name, nanos in floor.items():
        total[name] = max(total.get(name, 0), nanos)
