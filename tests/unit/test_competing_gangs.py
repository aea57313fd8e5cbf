"""Random gangs compete for a few GPUs, through deletions, failed binds and restarts."""

import asyncio
import os
from collections import Counter
from random import Random

import pytest

from pyscheduler.framework import Plugin, Status
from pyscheduler.testing import InProcessScheduler
from tests.support.batch import BATCH_PLUGINS, GROUP_LABEL, gpu_pod, member, pod_group, slots

SEEDS = int(os.environ.get("HISTORY_SEEDS", "30"))
NODES, GPUS = "abc", 2
MULTI_POINT = BATCH_PLUGINS["multiPoint"]
ENABLED = [*MULTI_POINT["enabled"], {"name": "Unreliable"}]
CONFIG = {"profiles": [{"plugins": {"multiPoint": MULTI_POINT | {"enabled": ENABLED}}}]}


class Unreliable(Plugin):
    failure_rate = 0.2

    async def pre_bind(self, state, pod, node_name):
        await asyncio.sleep(self.handle.random.random())
        return Status.error("injected") if self.handle.random.random() < self.failure_rate else None


class World:
    def __init__(self, seed):
        self.rng = Random(seed)
        self.seed = seed
        self.sizes, self.priorities, self.count = {}, {}, 0
        self.start(slots(*NODES, gpus=GPUS))

    def start(self, objects):
        self.scheduler = InProcessScheduler(Unreliable, config=CONFIG, seed=self.seed)
        self.scheduler.add(*objects)

    def pods(self):
        return list(self.scheduler._cluster.objects("Pod"))

    def unique(self, manifest):
        self.count += 1
        manifest["metadata"]["uid"] = f"object-{self.count}"
        return manifest

    def add_gang(self):
        name = f"g{len(self.sizes)}"
        self.sizes[name], self.priorities[name] = self.rng.randint(2, 7), self.rng.choice([0, 0, 5])
        members = [member(name, n, priority=self.priorities[name]) for n in range(self.sizes[name])]
        objects = [pod_group(name, self.sizes[name]), *members]
        self.rng.shuffle(objects)
        for each in objects:
            self.scheduler.add(self.unique(each))

    def add_plain_pod(self):
        self.scheduler.add(self.unique(gpu_pod(f"plain-{self.count}")))

    def end_a_workload(self):
        if pods := self.pods():
            prefix = self.rng.choice(pods)["metadata"]["name"].split("-")[0]
            for pod in pods:
                if pod["metadata"]["name"].startswith(f"{prefix}-"):
                    self.scheduler._cluster.remove("Pod", "default", pod["metadata"]["name"])

    def recreate_a_member(self):
        if members := [pod for pod in self.pods() if GROUP_LABEL in pod["metadata"]["labels"]]:
            group, number = self.rng.choice(members)["metadata"]["name"].split("-")
            self.scheduler.add(self.unique(member(group, number, priority=self.priorities[group])))

    def restart(self):
        cluster = self.scheduler._cluster
        objects = [each for kind in ("Node", "Pod", "PodGroup") for each in cluster.objects(kind)]
        self.scheduler.close()
        self.start(objects)

    def check_settled(self):
        self.scheduler.plugin(Unreliable).failure_rate = 0
        self.scheduler.advance(30)
        self.scheduler.plugin(Unreliable).failure_rate = Unreliable.failure_rate
        assert self.scheduler.metric("scheduler_cache_size", type="assumed_pods") == 0
        pods = self.pods()
        on_node = Counter(pod["spec"]["nodeName"] for pod in pods if "nodeName" in pod["spec"])
        assert max(on_node.values(), default=0) <= GPUS
        waiting = [pod for pod in pods if "nodeName" not in pod["spec"]]
        kept = Counter(pod.get("status", {}).get("nominatedNodeName") for pod in waiting)
        free = sum(max(GPUS - on_node[node] - kept[node], 0) for node in NODES)
        present, missing = (
            Counter(pod["metadata"]["labels"].get(GROUP_LABEL) for pod in some)
            for some in (pods, waiting)
        )
        assert not (free and missing[None]), "a plain pod fits"
        for group, size in self.sizes.items():
            if missing[group] and present[group] == size:
                assert missing[group] > free, f"{group} fits, and is waiting"
        for pod in waiting:
            group = pod["metadata"]["labels"].get(GROUP_LABEL)
            if pod.get("status", {}).get("nominatedNodeName"):
                assert group, f"{pod['metadata']['name']} keeps a node that it could have taken"
                assert present[group] == self.sizes[group] <= len(NODES) * GPUS


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_deadlock_and_no_leak(seed):
    world = World(seed)
    steps = [
        world.add_gang,
        world.add_plain_pod,
        world.end_a_workload,
        world.recreate_a_member,
        world.restart,
    ]
    try:
        for step in range(1, 31):
            world.rng.choices(steps, [4, 2, 4, 2, 1])[0]()
            world.scheduler.advance(world.rng.choice([0, 0.5, 2]))
            if step % 5 == 0:
                world.check_settled()
    finally:
        world.scheduler.close()
