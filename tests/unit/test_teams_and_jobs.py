"""Gangs, quotas and queues, with volumes and devices, through all that can go wrong."""

import asyncio
import os
from collections import Counter
from dataclasses import dataclass, field
from itertools import count, product
from random import Random

import pytest
from structlog.testing import capture_logs

from pyscheduler.framework import Plugin, Status
from pyscheduler.plugins import DynamicResources, FairShare, VolumeBinding
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support import devices, volumes
from tests.support.batch import BATCH_PLUGINS, GPU, GROUP_LABEL, pod_group, quota
from tests.support.native_groups import OF_1_36, native_group
from tests.support.queues import QUEUE_LABEL, SHARING_PLUGINS, queue
from tests.support.racks import PREFERRED, RACK, REQUIRED

SEEDS = int(os.environ.get("HISTORY_SEEDS", "10"))  # `make seeds` runs more
NODES, GPUS = "wxyz", 3
RACK_OF = dict(zip(NODES, "1122", strict=True))
MIN = {"a": 5, "b": 4, "c": 3}
PV, PVC = "PersistentVolume", "PersistentVolumeClaim"


class Unreliable(Plugin):
    failure_rate = 0.0

    async def pre_bind(self, state, pod, node_name):
        await asyncio.sleep(self.handle.random.random() * self.failure_rate)
        return Status.error("injected") if self.handle.random.random() < self.failure_rate else None


@dataclass(eq=False)
class Job:
    """Its controller replaces each pod as soon as that is terminating or gone."""

    name: str
    team: str
    size: int
    minimum: int
    priority: int
    extra: str
    annotations: dict
    pods: set = field(default_factory=set)


class World:
    """Each team has an ElasticQuota."""

    plugins = BATCH_PLUGINS["multiPoint"]

    def __init__(self, seed):
        self.rng, self.seed, self.serial = Random(seed), seed, count()
        self.version = ("1.34", "1.36", "1.34", "1.37")[seed % 4]
        self.is_native = self.version == "1.36"  # where only the groups state the priority
        self.jobs, self.job_of, self.leave_at = [], {}, {}
        self.now, self.is_calm = 0, False
        self.evictions, self.preemptors, self.started = [], set(), set()
        self.start(
            [
                *(
                    make_node(node, resources={GPU: GPUS}, labels={RACK: rack})
                    for node, rack in RACK_OF.items()
                ),
                *self.guarantees(),
                devices.device_class(),
                *(devices.gpus(node, 2) for node in NODES),
                volumes.storage_class("dynamic", volumes.DRIVER),
            ]
        )

    def guarantees(self):
        return [quota(team, at_least) for team, at_least in MIN.items()]

    def start(self, objects, epoch=None):
        enabled = [*self.plugins["enabled"], {"name": "Unreliable"}]
        self.scheduler = InProcessScheduler(
            Unreliable,
            config={"profiles": [{"plugins": {"multiPoint": self.plugins | {"enabled": enabled}}}]},
            seed=self.seed,
            graceful_deletion=True,
            kubernetes_version=self.version,
        )
        self.cluster, loop = self.scheduler._cluster, self.scheduler._offline.loop
        loop.epoch = epoch or loop.epoch
        for each in objects:
            self.put(each)
        self.cluster.listeners.append(self.changed)
        self.cluster.on_event = self.announced

    def put(self, manifest):
        manifest["metadata"].setdefault("uid", f"object-{next(self.serial)}")
        manifest["metadata"].setdefault("creationTimestamp", self.scheduler.now().isoformat())
        self.cluster.put(manifest)

    def pod(self, name):
        return self.cluster.find("Pod", self.job_of[name].team, name)

    def running(self, job):
        pods = filter(None, map(self.pod, job.pods))
        live = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
        return {pod["metadata"]["name"] for pod in live if "nodeName" in pod["spec"]}

    def used_by(self, team):
        return sum(len(self.running(job)) for job in self.jobs if job.team == team)

    def comes_before(self, started, waiting):
        """Then it may take room that the other has made: at home by priority, or by a guarantee."""
        if started.team == waiting.team:
            return started.priority > waiting.priority
        needs = self.used_by(waiting.team) + waiting.minimum - len(self.running(waiting))
        is_owed = self.used_by(started.team) <= MIN.get(started.team, 0)
        return is_owed and needs > MIN.get(waiting.team, 0)

    # What the scheduler does.

    def changed(self, old, new):
        if not (old and old["kind"] == "Pod"):
            return
        name = old["metadata"]["name"]
        job = self.job_of[name]
        if new and "nodeName" in new["spec"] and len(self.running(job)) >= job.minimum:
            self.started.add(job)
            self.preemptors -= {each for each in self.preemptors if self.comes_before(job, each)}
        if REQUIRED in job.annotations and new:
            racks = {RACK_OF[self.pod(each)["spec"]["nodeName"]] for each in self.running(job)}
            assert len(racks) <= 1, f"{job} is scattered"
        was_staying = "deletionTimestamp" not in old["metadata"]
        if was_staying and new and "deletionTimestamp" in new["metadata"]:
            is_stuck = not self.is_calm and self.rng.random() < 0.15
            self.leave_at[name] = self.now + (200 if is_stuck else self.rng.choice([0, 5, 25]))

    def announced(self, event):
        if event.reason == "Preempted":
            self.evictions.append(self.job_of[event.pod.name])
            self.preemptors.add(self.job_of[event.related.name])

    # What the rest of the cluster does.

    def advance(self, seconds, step=2):
        for _ in range(max(seconds // step, 1)):
            self.run_controllers()
            before, evictions = {job: self.running(job) for job in self.jobs}, len(self.evictions)
            self.scheduler.advance(step if seconds else 0)
            self.now += step if seconds else 0
            for job in set(self.evictions[evictions:]) & before.keys():
                left = self.running(job)
                assert len(left) >= job.minimum or not left & before[job], f"we broke {job}"

    def run_controllers(self):
        for name in [name for name, at in self.leave_at.items() if at <= self.now]:
            self.remove(name)
        for job in self.jobs:
            job.pods = {name for name in job.pods - self.leave_at.keys() if self.pod(name)}
            while len(job.pods) < job.size:
                self.create_pod(job)
        for claim in [
            each for each in self.cluster.objects(PVC) if "volumeName" not in each["spec"]
        ]:
            metadata = claim["metadata"]
            if node := metadata.get("annotations", {}).get(volumes.SELECTED_NODE):
                owner = {key: metadata[key] for key in ("namespace", "name", "uid")}
                self.put(volumes.volume(metadata["name"], 1, "dynamic", on=node, claimRef=owner))
                done = {"metadata": {"annotations": volumes.BIND_COMPLETED}}
                self.cluster.merge(claim, done | {"spec": {"volumeName": metadata["name"]}})

    def create_pod(self, job):
        name, fields = f"{job.name}-{next(self.serial)}", {"annotations": job.annotations}
        job.pods.add(name)
        self.job_of[name] = job
        if job.extra == "volume":
            self.put(volumes.claim(name, of="dynamic", meta={"namespace": job.team}))
            fields["volumes"] = volumes.user(name, name)["spec"]["volumes"]
        elif job.extra == "device":
            claim = devices.claim(name)
            self.put(claim | {"metadata": claim["metadata"] | {"namespace": job.team}})
            fields["resourceClaims"] = devices.user(name, name)["spec"]["resourceClaims"]
        if self.is_native:
            fields["schedulingGroup"] = {"podGroupName": job.name}
        else:
            fields["labels"] = {GROUP_LABEL: job.name} if job.size > 1 else {}
            fields["priority"] = job.priority
        self.put(make_pod(name, namespace=job.team, resources={GPU: 1}, **fields))

    def remove(self, name):
        job = self.job_of[name]
        job.pods.discard(name)
        self.leave_at.pop(name, None)
        for kind in ("Pod", "ResourceClaim", PVC):
            if self.cluster.find(kind, job.team, name):
                self.cluster.remove(kind, job.team, name)

    def submit(self):
        rng, size = self.rng, self.rng.choice([1, 1, 1, 2, 3, 4, 6])
        teams = [*MIN, "free"] if self.seed % 3 == 0 else list(MIN)
        minimum = size - (size > 2 and rng.random() < 0.3)
        extra = rng.choice(["", "", "", "volume", "device"])
        job = Job(
            f"j{next(self.serial)}",
            rng.choice(teams),
            size,
            minimum,
            rng.choice([0, 0, 5, 9]),
            extra,
            rng.choice([{}, {REQUIRED: RACK}, {PREFERRED: RACK}]) if self.seed % 5 > 2 else {},
        )
        self.jobs.append(job)
        if self.is_native:
            spec = {"priority": job.priority, "disruptionMode": rng.choice(["PodGroup", None])}
            self.put(native_group(job.name, minimum, OF_1_36, job.team, **spec))
        else:
            self.put(pod_group(job.name, minimum, job.team))

    def end_a_job(self):
        if self.jobs:
            for name in sorted(self.jobs.pop(self.rng.randrange(len(self.jobs))).pods):
                self.remove(name)

    def delete_a_pod(self):
        if self.jobs and (pods := sorted(self.rng.choice(self.jobs).pods)):
            self.remove(self.rng.choice(pods))

    def restart(self):
        objects = [
            each for kind in list(self.cluster._objects) for each in self.cluster.objects(kind)
        ]
        epoch = self.scheduler.now()
        self.scheduler.close()
        self.start(objects, epoch)

    # What must hold.

    def settle(self):
        self.scheduler.plugin(Unreliable).failure_rate, self.is_calm = 0, True
        for _ in range(8):
            evictions = len(self.evictions)
            self.advance(130, step=10)
            if evictions == len(self.evictions) and not self.leave_at:
                return
        raise AssertionError(f"an eviction loop: {Counter(self.evictions)}")

    def is_owed(self, job, missing):
        return self.used_by(job.team) + missing <= MIN.get(job.team, 0)

    def check_settled(self):
        scheduler = self.scheduler
        assert scheduler.metric("scheduler_cache_size", type="assumed_pods") == 0
        assert not scheduler.plugin(VolumeBinding).handle.ledger("by claim")
        assert not scheduler.plugin(DynamicResources).handle.ledger("holds")
        assert not any(
            p.get("status", {}).get("nominatedNodeName")
            for p in self.cluster.objects("Pod")
            if "nodeName" not in p["spec"]
        )
        running = {job: self.running(job) for job in self.jobs}
        used = Counter(job.team for job, pods in running.items() for _ in pods)
        on_node = Counter(
            self.pod(name)["spec"]["nodeName"] for pods in running.values() for name in pods
        )
        assert max(on_node.values(), default=0) <= GPUS
        for job, pods in running.items():
            missing = job.minimum - len(pods)
            rivals = [other for other in self.jobs if other.team == job.team and other is not job]
            # Room may be kept for a gang of its own team.
            is_first = all(
                len(running[other]) >= other.minimum or other.size == 1 for other in rivals
            )
            needs_more = job.extra or REQUIRED in job.annotations
            if missing > 0 and is_first and not (needs_more or used["free"]):
                assert not self.is_owed(job, missing), f"{job} is owed its room"

        # No deadlock, and no missed event: trying everything again achieves nothing.
        waiting, evictions = scheduler._offline.scheduler.queue, len(self.evictions)
        waiting.activate([queued.pod.uid for queued in waiting])
        self.advance(4)
        assert {job: self.running(job) for job in self.jobs} == running
        assert len(self.evictions) == evictions

    def check_that_evictions_start_something(self):
        self.preemptors, self.started = set(), set()
        self.submit()
        self.settle()
        assert self.preemptors <= self.started


class SharingWorld(World):
    """Each team has a Queue, and two of them a department."""

    plugins = SHARING_PLUGINS["multiPoint"]

    def guarantees(self):
        yield queue("department")
        for team, at_least in MIN.items():
            parent = "" if team == "a" else "department"
            dequeue = "Strict" if team == "c" and self.seed % 2 else "Backfill"
            yield queue(team, at_least, at_least + 4, parent=parent, dequeue=dequeue)
            metadata = {"name": team, "labels": {QUEUE_LABEL: team}}
            yield {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}

    def comes_before(self, started, waiting):
        return started.team == waiting.team and started.priority > waiting.priority

    def is_owed(self, job, missing):
        """A gang that reaches into its guarantee cannot be reclaimed, so only lone pods count."""
        is_first = all(self.running(j) for j in self.jobs if j.team == job.team and j is not job)
        room = len(NODES) * GPUS - sum(map(self.used_by, MIN))
        for team in MIN.keys() - {job.team}:
            lone = sum(len(self.running(j)) for j in self.jobs if j.team == team and j.size == 1)
            surplus = self.used_by(team) - MIN[team]
            if job.team == "a":
                surplus = min(surplus, sum(self.used_by(each) - MIN[each] for each in "bc") // 2)
            room += max(min(lone, surplus), 0)
        department = self.used_by("b") + self.used_by("c") + missing - MIN["b"] - MIN["c"]
        is_within = super().is_owed(job, missing) and (job.team == "a" or department <= 0)
        return is_within and is_first and room >= missing

    def check_settled(self):
        super().check_settled()
        counted = {each.name: each for each in self.scheduler.plugin(FairShare).report()}
        for team, at_least in MIN.items():
            pods = sum(job.size for job in self.jobs if job.team == team)
            assert counted[team].used.get(GPU, 0) == self.used_by(team) <= at_least + 4
            assert counted[team].waiting.get(GPU, 0) == pods - self.used_by(team)


@pytest.mark.parametrize(
    ("kind", "seed"),
    [*product([World], range(SEEDS)), *product([SharingWorld], range(SEEDS // 2))],
)
def test_teams_and_jobs(kind, seed):
    with capture_logs() as logs:
        world = kind(seed)
        steps = [world.submit, world.end_a_job, world.delete_a_pod, world.restart]
        try:
            for _ in range(3):
                world.is_calm = False
                for step in world.rng.choices(steps, [6, 2, 2, 1], k=8):
                    step()
                    world.scheduler.plugin(Unreliable).failure_rate = 0.2
                    world.advance(world.rng.choice([0, 2, 10, 50]))
                world.settle()
                world.check_settled()
                world.check_that_evictions_start_something()
        finally:
            world.scheduler.close()
    assert [entry for entry in logs if entry.get("exc_info")] == []
