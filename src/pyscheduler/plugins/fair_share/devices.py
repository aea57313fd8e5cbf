"""What claims add to a pod's size. DynamicResources knows the devices, and this the bill."""

from collections.abc import Callable, Iterable
from functools import cached_property

from pyscheduler.framework import Handle, Nodes
from pyscheduler.plugins.dynamic_resources import DynamicResources
from pyscheduler.plugins.dynamic_resources.extended import CLASS_PREFIX
from pyscheduler.plugins.dynamic_resources.tally import Tally
from pyscheduler.plugins.fair_share.amounts import Amounts, Size, size_of
from pyscheduler.plugins.fair_share.jobs import Charge


class Devices:
    """A claim that several pods use is paid for by one of them, a running one if there is any."""

    def __init__(self, handle: Handle, recount: Callable[[Charge], None]) -> None:
        self.are_stale = False
        """Whether the slices have changed, which say what fraction of a device a share is."""
        self._handle = handle
        self._recount = recount
        self._users: dict[str, dict[Charge, None]] = {}
        self._payers: dict[str, Charge] = {}

    @cached_property
    def _tally(self) -> Tally | None:
        plugins = self._handle.plugins_at("filter")
        return next((each.tally for each in plugins if isinstance(each, DynamicResources)), None)

    def look_again(self) -> None:
        """A reload may have replaced DynamicResources."""
        vars(self).pop("_tally", None)

    def claim_changed(self, key: str) -> None:
        if payer := self._payers.get(key):
            self._recount(payer)

    def payers_for(self, charge: Charge) -> list[Charge]:
        """Those in its own queue that pay for its claims, which may be itself."""
        payers = map(self._payers.__getitem__, charge.claim_keys)
        return [each for each in payers if each.queue_name == charge.queue_name]

    def recount_all(self) -> None:
        self.are_stale = False
        for payer in self._payers.values():
            self._recount(payer)

    def size(self, charge: Charge) -> Size:
        pod, tally = charge.pod, self._tally
        if tally is None or not (pod.spec.resource_claims or tally.extended_names):
            return size_of(tuple(pod.requests.items()))
        claims, amounts = tally.of_claims(pod), Amounts(pod.requests)
        self.set_claims(charge, claims)
        for key, by_class in claims.items():
            if self._payers[key] is charge:
                amounts.add({CLASS_PREFIX + name: count for name, count in by_class.items()})
        # Either name asks for the same devices, so neither is a way round a quota on the other.
        for resource, class_name in tally.extended_names.items():
            if both := amounts[resource] + amounts[CLASS_PREFIX + class_name]:
                amounts[resource] = amounts[CLASS_PREFIX + class_name] = both
        return size_of(tuple(amounts.items()))

    def set_claims(self, charge: Charge, keys: Iterable[str]) -> None:
        before, charge.claim_keys = charge.claim_keys, tuple(keys)
        for key in {*before, *charge.claim_keys}:
            users = self._users.setdefault(key, {})
            if key in charge.claim_keys:
                users[charge] = None
            else:
                del users[charge]
            self._choose_payer(key, charge)

    def free(self, resource: str, nodes: Nodes) -> float:
        """On those nodes together, counting each once."""
        tally, names = self._tally, {resource}
        if tally:
            for pair in ({name, CLASS_PREFIX + c} for name, c in tally.extended_names.items()):
                names = pair if resource in pair else names
        free = 0.0
        for name in names:
            free += float(
                (nodes.allocatable(name) - nodes.requested(name)).clip(0).sum(dtype=float)
            )
            if tally and name.startswith(CLASS_PREFIX):
                free += tally.free(name.removeprefix(CLASS_PREFIX), nodes)
        return free

    def _choose_payer(self, key: str, changed: Charge) -> None:
        users, before = self._users[key], self._payers.get(key)
        if not users:
            del self._users[key], self._payers[key]
        elif not (before and before in users and before.is_on_a_node):
            payer = next((each for each in users if each.is_on_a_node), next(iter(users)))
            self._payers[key] = payer
            for each in (before, payer) if before is not payer else ():
                if each and each is not changed:
                    self._recount(each)
