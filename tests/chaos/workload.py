"""Pods and nodes that come and go, in about the numbers that keep the cluster full."""

import contextlib
import itertools

from urllib3.exceptions import HTTPError

from pyscheduler.testing import make_node, make_pod
from pyscheduler.testing.client import ApiError
from pyscheduler.testing.kubelet import RUN_SECONDS
from tests.chaos.cards import Cards
from tests.chaos.jobs import Jobs
from tests.chaos.racks import Racks
from tests.support.history import ZONE

POOLS = ("replicated", "single")
"""Each has its own nodes, and a scheduler of the same name."""
PRIORITIES = {"low": 10, "middle": 100, "high": 1000}
NODES_PER_POOL = 12
STABLE_NODES = 6
"""Per pool. They are never deleted, so the zones that pods spread over stay the same."""
LIVE_PODS = 260


def node(pool, index):
    labels = {"pool": pool, "stable": str(index < STABLE_NODES)}
    return make_node(f"{pool}-{index}", cpu=2 + index % 4, zone=f"zone-{index % 3}", labels=labels)


NODES = [node(pool, index) for pool in POOLS for index in range(NODES_PER_POOL)]


def group(name, pool, rule, size, **fields):
    """Pods that are kept "apart" by host, "spread" over zones, or "free"."""
    own = {"matchLabels": {"group": name}}
    spec = {"schedulerName": pool, "nodeSelector": {"pool": pool}}
    if rule == "apart":
        term = {"labelSelector": own, "topologyKey": "kubernetes.io/hostname"}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spec["affinity"] = {"podAntiAffinity": required}
    elif rule == "spread":
        spec["nodeSelector"]["stable"] = "True"
        spec["topologySpreadConstraints"] = [
            {
                "labelSelector": own,
                "topologyKey": ZONE,
                "maxSkew": 1,
                "whenUnsatisfiable": "DoNotSchedule",
            }
        ]
    labels = {"group": name, "size": str(size)}
    return [make_pod(f"{name}-{i}", labels=labels, **spec, **fields) for i in range(size)]


class Workload:
    """Its choices depend on the seed alone, and not on what the cluster answers."""

    def __init__(self, cluster, random):
        self._client = client = cluster.client
        self.jobs = Jobs(cluster, random)
        self.cards = Cards(client, random)
        self.racks = Racks(client, random)
        self._random = random
        self._serial = itertools.count()
        self._pods = []
        self._doomed = []
        client.create_all(NODES)
        client.create_all(
            {"kind": "PriorityClass", "metadata": {"name": name}, "value": value}
            for name, value in PRIORITIES.items()
        )

    def step(self):
        random = self._random
        if random.random() < 0.1:
            self._change_node()
        elif len(self._pods) < LIVE_PODS:
            self._add_group()
        else:
            self._doomed += [self._pods.pop(random.randrange(len(self._pods))) for _ in range(6)]
        if random.random() < 0.3:
            self.jobs.submit_or_end_one(list(PRIORITIES))
        with _unless_refused():
            self.jobs.reconcile()
        if random.random() < 0.3:
            self.racks.submit_or_end_one(list(PRIORITIES))
        with _unless_refused():
            if random.random() < 0.2:
                self.racks.lose_a_pod(random.random())
            self.racks.reconcile()
        self.cards.add_and_end_some()
        with _unless_refused():
            self.cards.reconcile()
        with _unless_refused():
            while self._doomed:  # They outlast an outage here, or the cluster would only grow.
                self._delete(self._doomed[-1])
                self._doomed.pop()

    def _delete(self, name):
        try:
            self._client.delete("Pod", name)
        except ApiError as error:
            if error.code != 404:
                raise

    def _add_group(self):
        random = self._random
        pods = group(
            f"g{next(self._serial)}",
            random.choice(POOLS),
            random.choice(["free", "apart", "spread"]),
            random.choice([3, 6, 9]),
            cpu=random.choice(["100m", "250m", "500m", "1"]),
            priorityClassName=random.choices(list(PRIORITIES), [6, 3, 1])[0],
            annotations={RUN_SECONDS: "5"} if random.random() < 0.2 else {},
        )
        self._pods += [pod["metadata"]["name"] for pod in pods]
        with _unless_refused():
            self._client.create_all(pods)

    def _change_node(self):
        random, client = self._random, self._client
        manifest = random.choice(NODES)
        name = manifest["metadata"]["name"]
        change = random.choice(["cordon", "delete", "restore", "restore", "restore", "restore"])
        with _unless_refused():
            if change == "delete" and manifest["metadata"]["labels"]["stable"] == "False":
                client.delete("Node", name)
            elif client.find("Node", name):
                client.patch("Node", name, {"spec": {"unschedulable": change == "cordon"}})
            else:
                client.create(manifest)


def _unless_refused():
    return contextlib.suppress(ApiError, HTTPError)
