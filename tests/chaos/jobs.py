"""Teams whose gangs ask for more than their pool has, and a controller that replaces members."""

import itertools
from pathlib import Path

from pyscheduler.testing import make_node, make_pod
from tests.chaos import racks
from tests.support import history
from tests.support.batch import BATCH_PLUGINS, GROUP_LABEL, pod_group, quota

POOL = "batch"
NODES = [make_node(f"{POOL}-{index}", cpu=4, labels={"pool": POOL}) for index in range(6)]
MIN = {"team-a": 10, "team-b": 8, "team-c": 6}
"""In CPUs, of which each pod takes one. Together they are the whole pool."""
MAX = 14
LIVE_JOBS = 10
_ARGS = {"reserveAfterSeconds": 10, "releaseBrokenAfterSeconds": 10, "topologyLevels": racks.LEVELS}


def profiles(beside):
    """The queue has one order, so the profile without gangs must sort as the others do."""
    order = {"queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]}}
    config = [{"name": "Coscheduling", "args": _ARGS}]
    return [
        {"schedulerName": name, "plugins": plugins, "pluginConfig": config}
        for name, plugins in {beside: order, POOL: BATCH_PLUGINS, racks.POOL: BATCH_PLUGINS}.items()
    ]


def member(job, team, size, number, **fields):
    labels = {"group": job, GROUP_LABEL: job, "size": str(size)}
    spec = {"schedulerName": POOL, "nodeSelector": {"pool": POOL}, **fields}
    return make_pod(f"{job}-{number}", namespace=team, labels=labels, cpu="1", **spec)


class Jobs:
    def __init__(self, cluster, random):
        self._client = cluster.client
        self._random = random
        self._serial, self._pods = itertools.count(), itertools.count()
        self._wanted = {}
        cluster.kubectl("apply", "-k", Path(__file__).parents[2] / "deploy" / "batch" / "crds")
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        self._client.create_all(NODES)
        for team, at_least in MIN.items():
            self._client.create({"kind": "Namespace", "metadata": {"name": team}})
            spec = {"min": {"cpu": str(at_least)}, "max": {"cpu": str(MAX)}}
            self._client.create(quota(team, 0) | {"spec": spec})

    def submit_or_end_one(self, priorities):
        random = self._random
        if len(self._wanted) < LIVE_JOBS:
            job = random.choice(list(MIN)), random.choice([1, 2, 4, 6]), random.choice(priorities)
            self._wanted[f"job{next(self._serial)}"] = job
        else:
            del self._wanted[random.choice(list(self._wanted))]

    def reconcile(self):
        client = self._client
        pods = client.list("Pod", labels=GROUP_LABEL)
        groups = {history.name_of(each): each for each in client.list("PodGroup")}
        for each in (*pods, *groups.values()):
            job, metadata = history.labels_of(each).get("group"), each["metadata"]
            if (job or metadata["name"]) not in self._wanted:
                client.delete("Pod" if job else "PodGroup", metadata["name"], metadata["namespace"])
        present = history.by_gang(pods)
        for job, (team, size, priority) in self._wanted.items():
            if job not in groups:
                client.create(pod_group(job, size, team))
            for _ in range(size - len(present.get(job, ()))):
                client.create(member(job, team, size, next(self._pods), priorityClassName=priority))
