"""A scheduler to measure, and the ways to measure it."""

import cProfile
import gc
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from pyscheduler.testing import InProcessScheduler, make_node

BATCH_PLUGINS = {
    "multiPoint": {
        "enabled": [{"name": "Coscheduling"}, {"name": "CapacityScheduling"}],
        "disabled": [{"name": "PrioritySort"}, {"name": "DefaultPreemption"}],
    }
}


def cpu_seconds(work: Callable[[], object]) -> float:
    gc.disable()  # a collection would be charged to whatever happened to run
    try:
        started = time.process_time()
        work()
        return time.process_time() - started
    finally:
        gc.enable()


def function_calls(work: Callable[[], object]) -> float:
    """The same on any machine, however busy, so tests use it."""
    with cProfile.Profile() as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())


@dataclass(frozen=True)
class Run:
    scale: float
    meter: Callable[[Callable[[], object]], float]
    repeats: int = 1

    def size(self, full: int) -> int:
        return round(full * self.scale)

    def ratio(self, work: Callable[[], object], baseline: Callable[[], object]) -> float:
        """They take turns, so that both see the machine alike."""
        return median(self.meter(work) / self.meter(baseline) for _ in range(self.repeats))

    def cost(self, work: Callable[[], object]) -> float:
        return min(self.meter(work) for _ in range(self.repeats))


@dataclass(frozen=True)
class Case:
    name: str
    meaning: str
    limit: float
    measure: Callable[[Run], float]


class Cluster:
    """`InProcessScheduler` without its records and checks, which would be most of the cost."""

    def __init__(self, nodes=(), *, batch=False, max_parked=float("inf")):
        config = {"profiles": [{"plugins": BATCH_PLUGINS if batch else {}}]}
        self._scheduler = InProcessScheduler(config=config, max_parked=max_parked)
        self._offline = self._scheduler._offline
        self.store = self._offline.cluster
        self.store.on_event = lambda _: None
        self.observers = self._offline.scheduler.observers
        self.attempts = Counter()
        """By namespace."""
        self.observers[:] = [lambda decision: self.attempts.update([decision.pod.namespace])]
        self.add(*nodes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._scheduler.close()

    def add(self, *manifests):
        for manifest in manifests:
            self.store.put(manifest)
        self.advance(0)

    def delete(self, *manifests):
        for manifest in manifests:
            metadata = manifest["metadata"]
            self.store.remove(manifest["kind"], metadata.get("namespace", ""), metadata["name"])
        self.advance(0)

    def advance(self, seconds):
        self._offline.run_for(seconds)

    def place(self, *pods):
        self.add(*pods)
        for pod in pods:
            stored = self.store.find("Pod", pod["metadata"]["namespace"], pod["metadata"]["name"])
            assert "nodeName" in stored["spec"], f"not placed: {stored.get('status')}"


def plain_nodes(count, **fields):
    return [
        make_node(f"node-{n}", cpu=32, memory="128Gi", zone=f"zone-{n % 3}", **fields)
        for n in range(count)
    ]
