"""Pods that ask for more shares and partitions than the replicated scheduler's cards have."""

import itertools

from tests.support import history
from tests.support.devices import claim, device_class, user
from tests.support.gates import partition, partitioned_card, share, shared_card
from tests.support.inventory import Inventory, amount

GATES = ("DRAConsumableCapacity", "DRAPartitionableDevices")
POOL = "replicated"
HOSTS = [f"{POOL}-{index}" for index in range(3)]
SLICES = [make(host) for host in HOSTS for make in (shared_card, partitioned_card)]
ASKS = {
    **{f"share-{size}": share(f"{size}Gi") for size in (10, 25, 40)},
    **{f"partition-{size}": partition(size) for size in (1, 2, 4)},
}
LIVE_PODS = 24
_LABELS = {"group": "cards"}


class Cards:
    """Each pod has a claim of its own name."""

    def __init__(self, client, random):
        self._client = client
        self._random = random
        self._serial = itertools.count()
        self._wanted = {}
        client.create_all([device_class(), *SLICES])

    def add_and_end_some(self):
        random = self._random
        if len(self._wanted) == LIVE_PODS:
            for name in random.sample(list(self._wanted), 2):
                del self._wanted[name]
        while len(self._wanted) < LIVE_PODS:
            kind = random.choice(list(ASKS))
            self._wanted[f"{kind}-{next(self._serial)}"] = ASKS[kind]

    def reconcile(self):
        client, spec = self._client, {"schedulerName": POOL, "labels": _LABELS}
        for kind, present, make in [
            ("ResourceClaim", client.list("ResourceClaim"), lambda n: claim(n, self._wanted[n])),
            ("Pod", client.list("Pod", labels="group=cards"), lambda n: user(n, n, **spec)),
        ]:
            names = set(map(history.name_of, present))
            for name in names - self._wanted.keys():
                client.delete(kind, name)
            client.create_all(map(make, self._wanted.keys() - names))

    def stranded(self):
        client = self._client
        self.reconcile()
        nodes = (client.get("Node", host) for host in HOSTS)
        open_hosts = {history.name_of(n) for n in nodes if not n["spec"].get("unschedulable")}
        pending = client.list("Pod", labels="group=cards", fields="spec.nodeName=")
        return stranded(map(history.name_of, pending), client.list("ResourceClaim"), open_hosts)


def stranded(pending, claims, hosts):
    inventory = Inventory(SLICES, claims)

    def serves(device, kind, size):
        if kind == "share":
            needed = inventory.consumed[device.id]["memory"] + amount(f"{size}Gi")
            return device.shared and needed <= amount(device.capacities["memory"]["value"])
        blocks = device.counters
        return len(blocks) == int(size) and not any(map(inventory.counters.get, blocks))

    devices = [each for each in inventory.devices.values() if each.slice["nodeName"] in hosts]
    return [
        f"{name} is pending but {free[0]} is free"
        for name in pending
        if (free := [each for each in devices if serves(each, *name.split("-")[:2])])
    ]


def overcommitted(events):
    """Replays the claims' events, and judges the state after each."""
    claims, problems = {}, set()
    for event in events:
        claims[history.name_of(event["object"])] = event["object"]
        if event["type"] == "DELETED":
            del claims[history.name_of(event["object"])]
        problems.update(Inventory(SLICES, claims.values()).overcommitted())
    return sorted(problems)
