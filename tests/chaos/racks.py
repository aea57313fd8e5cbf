"""Gangs with no PodGroup that each need one rack, and a controller that replaces their pods."""

import itertools
from collections import Counter, defaultdict

from pyscheduler.testing import make_node
from tests.support import history
from tests.support.jobs import SIZE, owner, pod_of
from tests.support.racks import BLOCK, RACK, REQUIRED

POOL = "racks"
LEVELS = [BLOCK, RACK]
RACK_OF = {f"{POOL}-{index}": (f"b{index // 4}", f"r{index // 2 % 2}") for index in range(8)}
"""Two blocks of two racks of two nodes. The racks' names repeat."""
NODES = [
    make_node(name, cpu=3, labels={"pool": POOL, BLOCK: block, RACK: rack})
    for name, (block, rack) in RACK_OF.items()
]
LIVE_JOBS = 9


def member(job, size, number, **fields):
    """It takes one CPU."""
    labels = {"group": job, "size": str(size), "pool": POOL}
    spec = {"schedulerName": POOL, "nodeSelector": {"pool": POOL}, "cpu": "1", "gpus": 0, **fields}
    annotations = {SIZE: str(size), REQUIRED: RACK}
    controller = owner("apps/v1", "ReplicaSet", job)  # the kubelet would complete a Job's pods
    return pod_of(controller, f"{job}-{number}", labels, annotations, **spec)


def is_member(pod):
    return history.labels_of(pod).get("pool") == POOL


class Racks:
    def __init__(self, client, random):
        self._client = client
        self._random = random
        self._serial, self._pods = itertools.count(), itertools.count()
        self._wanted = {}
        client.create_all(NODES)

    def submit_or_end_one(self, priorities):
        random = self._random
        if len(self._wanted) < LIVE_JOBS:
            job = random.choice([2, 3, 4, 6]), random.choice(priorities)
            self._wanted[f"racked{next(self._serial)}"] = job
        else:
            del self._wanted[random.choice(list(self._wanted))]

    def lose_a_pod(self, position):
        """The one at this fraction of the list."""
        if pods := self.pods():
            self._client.delete("Pod", history.name_of(pods[int(position * len(pods))]))

    def reconcile(self):
        client = self._client
        present = history.by_gang(self.pods())
        for job in present.keys() - self._wanted.keys():
            for pod in present[job]:
                client.delete("Pod", history.name_of(pod))
        for job, (size, priority) in self._wanted.items():
            for _ in range(size - len(present.get(job, ()))):
                client.create(member(job, size, next(self._pods), priorityClassName=priority))

    def pods(self):
        return self._client.list("Pod", labels=f"pool={POOL}")


def stranded(pods):
    """Whichever of the waiting gangs is first, no rack must have room for it."""
    free = Counter()
    for node in NODES:
        free[RACK_OF[history.name_of(node)]] += history.free_millicores(node, pods) // 1000
    gangs = history.by_gang(pods).values()
    waiting = [len(members) for members in gangs if not any(map(history.node_of, members))]
    return [
        f"gangs of up to {max(waiting)} wait, but {'/'.join(rack)} has room for {room}"
        for rack, room in free.items()
        if waiting and room >= max(waiting)
    ]


def split_gangs(events):
    """Replays the pods' events, and judges a gang after each of its own."""
    running, problems = defaultdict(dict), set()
    for event in (each for each in events if is_member(each["object"])):
        pod, metadata = event["object"], event["object"]["metadata"]
        gang = metadata["labels"]["group"]
        running[gang].pop(metadata["uid"], None)
        if history.is_running_after(event):
            running[gang][metadata["uid"]] = "/".join(RACK_OF[history.node_of(pod)])
        if len(racks := set(running[gang].values())) > 1:
            problems.add(f"{gang} ran in {' and '.join(sorted(racks))}")
    return sorted(problems)
