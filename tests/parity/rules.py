"""Kubernetes 1.37's rules for devices, by brute force. It shares no code with the scheduler.

A rule can be waived, to learn whether it is what keeps a pod from a node.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import combinations, combinations_with_replacement

from tests.parity.generators.devices import MEANINGS
from tests.support.inventory import Device, Inventory, amount


class Rule(StrEnum):
    SHARES = "shares"
    DEFAULT = "shares: default amount"
    VALID_VALUES = "shares: validValues"
    VALID_RANGE = "shares: validRange"
    STEP = "shares: validRange with a step"
    MINIMUM = "capacity of an unshared device"
    SHARING_SELECTOR = "selector of allowMultipleAllocations"
    ONCE_PER_REQUEST = "one share of a device for a request"
    DISTINCT = "distinctAttribute"
    DISTINCT_VALUES = "distinctAttribute: equal values of two devices"
    COUNTERS = "partitions"
    SHARED_COUNTERS = "partitions that are shared"
    DEVICE_NODES = "per-device node selection"
    TAINTS = "taints"
    TAINT_RULES = "DeviceTaintRule"


@dataclass(frozen=True, eq=False)
class Ask:
    """A request, or one of its subrequests."""

    claim: dict
    name: str
    spec: dict

    @property
    def admin(self):
        return bool(self.spec.get("adminAccess"))

    @property
    def capacity(self):
        return self.spec.get("capacity", {}).get("requests", {})

    @property
    def expressions(self):
        return _expressions(self.spec)

    @property
    def constraints(self):
        names = {self.name, self.name.partition("/")[0]}
        stated = self.claim["spec"]["devices"].get("constraints", ())
        return [each for each in stated if names & set(each.get("requests") or names)]


def requests_of(claims):
    """For each request in turn, the asks of which one must be met."""
    return [
        [Ask(claim, request["name"], request["exactly"])]
        if "exactly" in request
        else [Ask(claim, f"{request['name']}/{s['name']}", s) for s in request["firstAvailable"]]
        for claim in claims
        for request in claim["spec"]["devices"]["requests"]
    ]


@dataclass(frozen=True)
class Rules:
    """On one state of a cluster. `picks` are the pairs of an ask and a device chosen so far."""

    inventory: Inventory
    classes: dict[str, dict]
    taint_rules: list[dict]
    waived: frozenset[Rule] = frozenset()
    withheld: frozenset[Device] = frozenset()
    """Devices that count as taken."""

    @classmethod
    def of(cls, objects):
        """`objects(kind)` lists the cluster's."""
        return cls(
            Inventory(objects("ResourceSlice"), objects("ResourceClaim")),
            {each["metadata"]["name"]: each["spec"] for each in objects("DeviceClass")},
            [each["spec"] for each in objects("DeviceTaintRule")],
        )

    def without(self, *rules):
        return replace(self, waived=self.waived | set(rules))

    def offered(self, node):
        name, labels = node["metadata"]["name"], node["metadata"].get("labels", {})
        anywhere = Rule.DEVICE_NODES in self.waived
        return [
            device
            for device in self.inventory.devices.values()
            if (anywhere and device.reach is device.spec) or reaches(device.reach, name, labels)
        ]

    def can_meet(self, claims, devices):
        requests = requests_of(claims)
        candidates = {ask: self.candidates(ask, devices) for asks in requests for ask in asks}

        def search(position, picks):
            return position == len(requests) or any(
                search(position + 1, more)
                for ask in requests[position]
                for chosen in self._choices(ask, candidates[ask])
                if (more := self._extended(picks, ask, chosen))
            )

        return search(0, [])

    def candidates(self, ask, devices):
        """What `All` stands for: the devices that are selected, and have the capacity left."""
        expressions = _expressions(self.classes[ask.spec["deviceClassName"]]) + ask.expressions
        if Rule.SHARING_SELECTOR in self.waived:
            expressions = [each for each in expressions if "allowMultipleAllocations" not in each]
        return [
            device
            for device in devices
            if all(MEANINGS[each](device.id[0], device.spec) for each in expressions)
            and self._has_capacity([], ask, device)
        ]

    def objection(self, picks, ask, device):
        """Why a candidate cannot be the next pick, if it cannot."""
        if device in self.withheld or self._is_taken(picks, ask, device):
            return "is taken"
        if not self._has_capacity(picks, ask, device):
            return "has too little capacity left"
        if not self._has_counters(picks, device):
            return "overdraws a counter"
        if not self.tolerates(ask, device):
            return "has a taint that is not tolerated"
        broken = (each for each in ask.constraints if not self._keeps(each, picks, ask, device))
        return next((f"breaks {each}" for each in broken), None)

    def share(self, ask, device):
        """What the ask consumes of each capacity. Past a policy's limit, more than any has."""
        return {
            name: self._rounded(ask.capacity.get(name), capacity)
            for name, capacity in device.capacities.items()
        }

    def tolerates(self, ask, device):
        own = () if Rule.TAINTS in self.waived else device.spec.get("taints", ())
        ruled = () if Rule.TAINT_RULES in self.waived else self.ruled_taints(device)
        return all(
            any(_matches(each, taint) for each in ask.spec.get("tolerations", ()))
            for taint in (*own, *ruled)
        )

    def ruled_taints(self, device):
        fields = dict(zip(("driver", "pool", "device"), device.id, strict=True)).items()
        return [r["taint"] for r in self.taint_rules if r["deviceSelector"].items() <= fields]

    def _choices(self, ask, candidates):
        if ask.spec.get("allocationMode") == "All":
            return [candidates] if candidates else []
        usable = [each for each in candidates if not self.objection([], ask, each)]
        repeats = Rule.ONCE_PER_REQUEST in self.waived
        return (combinations_with_replacement if repeats else combinations)(
            usable, ask.spec["count"]
        )

    def _extended(self, picks, ask, devices):
        for device in devices:
            if self.objection(picks, ask, device):
                return None
            picks = [*picks, (ask, device)]
        return picks

    def _is_taken(self, picks, ask, device):
        rivals = [other for other, picked in picks if picked is device]
        if device.shared:
            return ask in rivals and Rule.ONCE_PER_REQUEST not in self.waived
        if ask.admin:
            return any(other.claim is ask.claim for other in rivals)
        return bool(rivals or self.inventory.holders[device.id])

    def _has_capacity(self, picks, ask, device):
        if not device.shared and (not ask.capacity or Rule.MINIMUM in self.waived):
            return True
        total = Counter(self.share(ask, device))
        if device.shared and Rule.SHARES not in self.waived:
            total.update(self.inventory.consumed[device.id])
            for other in (other for other, picked in picks if picked is device):
                total.update(self.share(other, device))
        return ask.capacity.keys() <= device.capacities.keys() and all(
            total[name] <= amount(each["value"]) for name, each in device.capacities.items()
        )

    def _rounded(self, stated, capacity):
        policy = capacity.get("requestPolicy", {})
        if stated is None:
            if "default" in policy and Rule.DEFAULT in self.waived:
                return 0
            return amount(policy.get("default", capacity["value"]))
        wanted = amount(stated)
        if policy_rule(policy) in {None, *self.waived}:
            return wanted
        if "validValues" in policy:
            allowed = [amount(each) for each in policy["validValues"]]
            return min((each for each in allowed if each >= wanted), default=_TOO_MUCH)
        limits = {key: amount(each) for key, each in policy["validRange"].items()}
        excess = max(wanted - limits["min"], 0)
        if "step" in limits:
            excess = math.ceil(excess / limits["step"]) * limits["step"]
        rounded = limits["min"] + excess
        return rounded if rounded <= limits.get("max", rounded) else _TOO_MUCH

    def _has_counters(self, picks, device):
        holders, picked = self.inventory.holders, {each for _, each in picks}
        if not device.counters or Rule.COUNTERS in self.waived:
            return True
        used = Counter(self.inventory.counters)
        # A shared device is charged for its first share. Another is charged again for admin access.
        taken = [*(each for _, each in picks), device]
        first_shares = {each for each in taken if each.shared and not holders[each.id]}
        for each in (*first_shares, *(each for each in taken if not each.shared)):
            used.update(each.counters)
        if Rule.SHARED_COUNTERS in self.waived:
            for each in map(self.inventory.devices.get, holders):
                if each and each.shared and each not in picked | {device}:
                    used.subtract(each.counters)
        return all(used[key] <= self.inventory.counter_limits[key] for key in device.counters)

    def _keeps(self, constraint, picks, ask, device):
        bound = [
            (other, picked)
            for other, picked in picks
            if other.claim is ask.claim and constraint in other.constraints
        ]
        name = constraint.get("matchAttribute") or constraint["distinctAttribute"]
        value, others = _attribute(device, name), [_attribute(each, name) for _, each in bound]
        if "matchAttribute" in constraint:
            return value is not None and all(value == each for each in others)
        if Rule.DISTINCT in self.waived:
            return True
        if Rule.DISTINCT_VALUES in self.waived:
            singles = [picked for other, picked in bound if other.spec["count"] == 1]
            return value is not None and device not in singles
        return value is not None and value not in others


_TOO_MUCH = amount("1E") * 1000


def policy_rule(policy):
    if "validRange" in policy:
        return Rule.STEP if "step" in policy["validRange"] else Rule.VALID_RANGE
    return Rule.VALID_VALUES if "validValues" in policy else None


def reaches(holder, node_name, labels):
    """Of a slice, a device or an allocation. The generators write one term, and only `In`."""
    if "nodeName" in holder:
        return holder["nodeName"] == node_name
    [term] = holder.get("nodeSelector", {}).get("nodeSelectorTerms", [{}])
    fields = labels | {"metadata.name": node_name}
    requirements = [*term.get("matchExpressions", ()), *term.get("matchFields", ())]
    return all(fields.get(each["key"]) in each["values"] for each in requirements)


def _expressions(spec):
    return [each["cel"]["expression"] for each in spec.get("selectors", ())]


def _attribute(device, name):
    return device.spec["attributes"].get(name.removeprefix(f"{device.id[0]}/"))


def _matches(toleration, taint):
    return (
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (
            toleration.get("operator") == "Exists"
            or toleration.get("value", "") == taint.get("value", "")
        )
    )
