"""After every step of a random history, the scheduler's state is what a rebuild would give.

`InProcessScheduler` compares the cache with a rebuild and finds each pending pod in exactly one
place. This adds that no parked pod which fits is left asleep, and that the volume plugins keep
no reservation or count that a fresh look would not give.
"""

import asyncio
import os
from contextlib import contextmanager
from itertools import count
from random import Random

import pytest
from structlog.testing import capture_logs

from pyscheduler.framework import Plugin, Status
from pyscheduler.plugins import NodeVolumeLimits, VolumeBinding
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support import volumes
from tests.support.engine import reload
from tests.support.rules import HOST, ZONE, apart, namespace, near, prefer, spread, term

SEEDS = int(os.environ.get("HISTORY_SEEDS", "40"))
STEPS = 50
APPS = ["web", "db", "cache"]
NODES = ["a", "b", "c", "d"]
NAMESPACES = ["default", "other"]
CLAIMS = ["c0", "c1", "c2", "c3"]
PV, PVC = "PersistentVolume", "PersistentVolumeClaim"


class Mishaps(Plugin):
    """Makes bindings wait, and fail."""

    failures_left = 0

    def events(self):
        return []

    def permit(self, state, pod, node_name):
        if "slow" in pod.annotations:
            self.handle.spawn(self._allow_later(pod))
            return Status.wait(900)
        return None

    async def _allow_later(self, pod):
        await asyncio.sleep(15)
        if waiting := self.handle.waiting_pods.get(pod.uid):
            waiting.allow(self.name)

    def pre_bind(self, state, pod, node_name):
        self.failures_left -= 1
        return Status.error("injected") if self.failures_left >= 0 else None


class History:
    def __init__(self, seed, scheduler):
        self.rng = Random(seed)
        self.scheduler = scheduler
        self.cluster = scheduler._cluster
        self.cluster.graceful_deletion = bool(seed % 2)
        self.mishaps = scheduler.plugin(Mishaps)
        self.uids = count()
        self.has_volumes = seed % 4 >= 2

    def maybe(self, chance):
        return self.rng.random() < chance

    def any_pod(self):
        return self.rng.choice([*self.cluster.objects("Pod")] or [None])

    def a_term(self):
        scope = {"namespaceSelector": {"matchLabels": {"team": "x"}}} if self.maybe(0.25) else {}
        return term(self.rng.choice(APPS), self.rng.choice([HOST, ZONE]), **scope)

    def set_node(self):
        node = make_node(
            self.rng.choice(NODES),
            cpu=self.rng.choice([2, 4]),
            pods=self.rng.choice([2, 110, 110]),
            zone=self.rng.choice(["x", "y", "y", None]),
            labels={"pool": self.rng.choice("pq")},
            taints=["special:NoSchedule"] * self.maybe(0.15),
            unschedulable=self.maybe(0.1),
            images={"pause:latest": 10**8} if self.maybe(0.3) else {},
        )
        self.cluster.put(node)

    def delete_node(self):
        if self.cluster.find("Node", "", name := self.rng.choice(NODES)):
            self.cluster.remove("Node", "", name)

    def create_pod(self):
        """Perhaps under the name of an existing one, which it then replaces."""
        rng = self.rng
        policies = {
            "nodeTaintsPolicy": rng.choice(["Honor", "Ignore"]),
            "minDomains": rng.choice([1, 2]),
        }
        rules = [
            {},
            {"affinity": near(self.a_term())},
            {"affinity": apart(self.a_term())},
            {"affinity": prefer(10, self.a_term())},
            {
                "topologySpreadConstraints": [
                    spread(rng.choice(APPS), rng.choice([HOST, ZONE]), **policies)
                ]
            },
        ]
        pod = make_pod(
            f"pod-{rng.randrange(16)}",
            namespace=rng.choice([*NAMESPACES, "default"]),
            cpu=rng.choice([0.5, 1, 2]),
            labels={"app": rng.choice(APPS)},
            annotations={"slow": ""} if self.maybe(0.15) else {},
            image="pause",
            priority=rng.choice([0, 0, 0, 5, 10]),
            nodeSelector={"pool": "p"} if self.maybe(0.2) else {},
            schedulingGates=[{"name": "gate"}] * self.maybe(0.05),
            **rng.choice(rules),
        )
        if self.maybe(0.15):
            pod["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
        if self.has_volumes and self.maybe(0.6):
            claims = rng.sample(CLAIMS, rng.choice([1, 1, 2]))
            pod["spec"]["volumes"] = volumes.user("", *claims)["spec"]["volumes"]
        if self.maybe(0.2):
            pod["spec"]["schedulerName"] = "another"
            pod["status"] = {"nominatedNodeName": rng.choice([*NODES, ""])}
        pod["metadata"]["uid"] = f"pod-uid-{next(self.uids)}"
        self.cluster.put(pod)

    def update_pod(self):
        if not (pod := self.any_pod()):
            return
        smaller = pod["spec"]["containers"][0] | {"resources": {"requests": {"cpu": "0.5"}}}
        patches = [
            {"metadata": {"labels": {"app": self.rng.choice(APPS)}}},
            {"spec": {"tolerations": [{"operator": "Exists"}], "schedulingGates": None}},
            {"spec": {"containers": [smaller]}},
            {"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}},
            {"status": {"phase": "Succeeded"}},
        ]
        if not pod["spec"].get("nodeName"):
            patches.append({"spec": {"nodeName": self.rng.choice(NODES)}})
        self.cluster.merge(pod, self.rng.choice(patches))

    def delete_pod(self):
        if pod := self.any_pod():
            self.cluster.remove("Pod", pod["metadata"]["namespace"], pod["metadata"]["name"])

    def relabel_namespace(self):
        self.cluster.put(namespace(self.rng.choice(NAMESPACES), team=self.rng.choice("xy")))

    def put_anew(self, manifest):
        manifest["metadata"]["uid"] = f"storage-uid-{next(self.uids)}"
        return self.cluster.put(manifest)

    def create_claim(self, name=None):
        self.put_anew(
            volumes.claim(
                name or self.rng.choice(CLAIMS),
                size=self.rng.choice([1, 2]),
                of=self.rng.choice(["local", "dynamic"]),
                accessModes=[self.rng.choice(["ReadWriteOnce"] * 3 + ["ReadWriteOncePod"])],
            )
        )

    def create_volume(self):
        name, node = f"v{self.rng.randrange(5)}", self.rng.choice([*NODES, None])
        modes = ["ReadWriteOnce", "ReadWriteOncePod"]
        self.put_anew(volumes.volume(name, self.rng.choice([1, 2]), on=node, accessModes=modes))

    def set_limit(self):
        driver = {"name": volumes.DRIVER, "allocatable": {"count": self.rng.choice([0, 1, 1, 2])}}
        name = self.rng.choice(NODES)
        self.cluster.put(volumes.storage_object("CSINode", name, spec={"drivers": [driver]}))

    def attach_volume(self):
        if volume := self.rng.choice([*self.cluster.objects(PV)] or [None]):
            source = {"persistentVolumeName": volume["metadata"]["name"]}
            spec = {"attacher": volumes.DRIVER, "nodeName": self.rng.choice(NODES)}
            name = f"attachment-{self.rng.randrange(2)}"
            self.put_anew(
                volumes.storage_object("VolumeAttachment", name, spec=spec | {"source": source})
            )

    def delete_storage(self):
        kind = self.rng.choice([PV, PVC, "CSINode", "VolumeAttachment"])
        if each := self.rng.choice([*self.cluster.objects(kind)] or [None]):
            metadata = each["metadata"]
            self.cluster.remove(kind, metadata.get("namespace", ""), metadata["name"])

    def run_volume_controller(self):
        """It provisions, or asks for another node, and completes the bindings."""
        for claim in [
            each for each in self.cluster.objects(PVC) if "volumeName" not in each["spec"]
        ]:
            metadata = claim["metadata"]
            if node := metadata.get("annotations", {}).get(volumes.SELECTED_NODE):
                if self.maybe(0.2):
                    refusal = {"annotations": {volumes.SELECTED_NODE: None}}
                    self.cluster.merge(claim, {"metadata": refusal})
                    continue
                owner = volumes.meant_for(metadata["name"], uid=metadata["uid"])
                self.put_anew(
                    volumes.volume(metadata["uid"], 2, "dynamic", on=node, claimRef=owner)
                )
            for volume in self.cluster.objects(PV):
                if volume["spec"].get("claimRef", {}).get("uid") == metadata["uid"]:
                    spec = {"volumeName": volume["metadata"]["name"]}
                    mark = {"annotations": volumes.BIND_COMPLETED}
                    self.cluster.merge(claim, {"metadata": mark, "spec": spec})

    def reload(self):
        """Each plugin is kept or started afresh, as its args happen to stay or change."""
        args = {
            "VolumeBinding": {"bindTimeoutSeconds": self.rng.choice([10, 600])},
            "InterPodAffinity": {"hardPodAffinityWeight": self.rng.choice([1, 2])},
            "PodTopologySpread": {"defaultingType": self.rng.choice(["System", "List"])},
            "DefaultPreemption": {"respectDisruptionBudgets": self.maybe(0.5)},
        }
        reload(
            self.scheduler,
            Mishaps,
            profiles=["pyscheduler", "second"][: self.rng.choice([1, 2])],
            args=[{"name": name, "args": each} for name, each in args.items()],
        )

    def fail_bindings(self):
        self.mishaps.failures_left = 2

    def relist(self):
        with self.watch_down():
            for _ in range(5):
                self.change()
                self.scheduler._offline.run_for(1)

    @contextmanager
    def watch_down(self):
        """Afterwards the scheduler sees only the latest state of each object."""
        missed = {}
        self.cluster._announce = lambda *change: missed.update({change[:-1]: change[-1]})
        yield
        del self.cluster._announce
        for subject, manifest in missed.items():
            self.cluster._announce(*subject, manifest)

    def change(self):
        changes = {
            self.create_pod: 8,
            self.update_pod: 4,
            self.delete_pod: 3,
            self.set_node: 4,
            self.delete_node: 1,
            self.relabel_namespace: 1,
            self.fail_bindings: 1,
        }
        if self.has_volumes:
            changes |= {
                self.create_claim: 2,
                self.create_volume: 3,
                self.set_limit: 2,
                self.attach_volume: 1,
                self.delete_storage: 2,
            }
        self.rng.choices(list(changes), list(changes.values()))[0]()

    def check_volumes(self):
        assumed = self.scheduler._offline.scheduler.cache.assumed
        reservations = self.scheduler.plugin(VolumeBinding)._reservations
        assert all(held.pods <= assumed for held in reservations.by_claim.values())
        assert dict(reservations.claim_by_volume) == {
            held.volume_name: key for key, held in reservations.by_claim.items() if held.volume_name
        }
        attachments = self.scheduler.plugin(NodeVolumeLimits)._attachments
        nodes = self.mishaps.handle.nodes
        for node in nodes:
            for driver, room in attachments.usage(node).room.items():
                assert attachments.room(driver, nodes)[node.row] == room

    def sleepers(self):
        """The parked pods that fit somewhere."""
        offline = self.scheduler._offline
        if offline.scheduler.cache.assumed:
            return []  # a pod that it could join wakes it only once that one is bound
        parked = [
            q.pod for q in offline.scheduler.queue if q.tier.value == "unschedulable" and not q.gate
        ]

        async def fitting():
            offline.scheduler.cache.journal.begin_cycle()
            with self.mishaps.handle.what_if() as what_if:
                return [pod for pod in parked if (await what_if.filter(pod)).passed.any()]

        answer = offline.loop.create_task(fitting())
        offline.run_for(0)
        return [pod for pod in answer.result() if not pod.terminating]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_history(seed, monkeypatch):
    if seed % 4 == 3:  # as if hundreds of pods were parked
        monkeypatch.setattr("pyscheduler.queue.parked._CROWD", 0)
    if seed % 3 == 2:  # as if there were thousands of selectors, terms and pods
        monkeypatch.setattr("pyscheduler.model.selector_index._SHELF_SIZE", 0)
        monkeypatch.setattr("pyscheduler.cache.label_index._FEW_PODS", 0)
        monkeypatch.setattr("pyscheduler.cache.term_index._FEW_GROUPS", 0)
    with InProcessScheduler(Mishaps, seed=seed) as scheduler, capture_logs() as logs:
        history = History(seed, scheduler)
        for _ in range(3):
            history.set_node()
        if history.has_volumes:
            scheduler.add(volumes.storage_class(), volumes.storage_class("dynamic", volumes.DRIVER))
            for name in CLAIMS:
                history.create_claim(name)
                history.create_volume()
                history.set_limit()
        for step in range(STEPS):
            if history.maybe(0.04):
                history.reload()
            if history.maybe(0.7):
                history.run_volume_controller()
            history.relist() if history.maybe(0.05) else history.change()
            scheduler.advance(history.rng.choice([0, 1, 12]))
            assert history.sleepers() == [], f"at step {step}"
            history.check_volumes()
        assert scheduler.metric("scheduler_schedule_attempts_total") > 0
    # The engine survives an exception in a hint or a callback, and only logs it.
    assert [entry for entry in logs if entry.get("exc_info")] == []
