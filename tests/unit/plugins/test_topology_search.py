"""Gangs of identical members on small random clusters, against a search of every choice."""

import os
from collections import Counter
from itertools import combinations
from random import Random

import pytest

from tests.support.batch import evicted, finish_evictions, gpu_pod
from tests.support.racks import BLOCK, LEVELS, PREFERRED, RACK, REQUIRED, asking, racks, where

SEEDS = range(int(os.environ.get("TOPOLOGY_SEEDS", "30")))
HOST = "kubernetes.io/hostname"


class Case:
    """Some nodes are busy or tainted. One member to a host is a limit that no count foresees."""

    def __init__(self, seed, priorities=(100,)):
        rng = Random(seed)
        sizes = {
            f"b{block}_r{rack}": rng.randint(1, 4)
            for block in range(rng.randint(1, 3))
            for rack in range(rng.randint(1, 3))
        }
        self.nodes, self.gpus = racks(gpus=4, **sizes), rng.choice((1, 2, 2, 4))
        self.is_one_per_host = rng.random() < 0.3
        self.others, self.usable = [], []
        for node in self.nodes:
            name = node["metadata"]["name"]
            for n in range(rng.choice((0, 0, 1, 2, 3, 4) if len(priorities) == 1 else (2, 3, 4))):
                self.others.append(
                    gpu_pod(f"x-{name}-{n}", node=name, priority=rng.choice(priorities))
                )
            if rng.random() < 0.1:
                node["spec"]["taints"] = [{"key": "repair", "effect": "NoSchedule"}]
            else:
                self.usable.append(name)
        self.size = rng.randint(2, max(2, self.room(self.others).total() // rng.randint(1, 3) + 1))

    def room(self, others):
        """For how many members, by rack."""
        busy, room = Counter(pod["spec"]["nodeName"] for pod in others), Counter()
        for name in self.usable:
            copies = (4 - busy[name]) // self.gpus
            room[name.rpartition("-")[0]] += min(copies, 1) if self.is_one_per_host else copies
        return room

    def run(self, start_batch, annotations):
        term = {"labelSelector": {"matchLabels": {"app": "g"}}, "topologyKey": HOST}
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        fields = {"affinity": apart if self.is_one_per_host else {}, "labels": {"app": "g"}}
        scheduler = start_batch(args=LEVELS)
        scheduler.add(*self.nodes, *self.others)
        scheduler.add(*asking("g", self.size, annotations, gpus=self.gpus, priority=50, **fields))
        return scheduler

    def fitting_sets(self):
        room = self.room(self.others)
        every = (each for n in range(len(room)) for each in combinations(room, n + 1))
        return [each for each in every if sum(map(room.get, each)) >= self.size]


def blocks(some_racks):
    return {rack.partition("-")[0] for rack in some_racks}


def span(some_racks):
    """The narrowest level that holds them all, and their number."""
    return (len(some_racks) > 1) + (len(blocks(some_racks)) > 1), len(some_racks)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_required_gang_is_placed_whenever_some_domain_fits(start_batch, seed):
    case, (label, level) = Case(seed), [(RACK, 0), (BLOCK, 1)][seed % 2]
    used = where(case.run(start_batch, {REQUIRED: label}), "g-")
    can_fit = any(span(each)[0] <= level for each in case.fitting_sets())
    assert used.total() == case.size * can_fit
    assert span(used)[0] <= level
    if used and label == RACK and not case.is_one_per_host:
        room = case.room(case.others)
        assert room[min(used)] == min(each for each in room.values() if each >= case.size)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_preferring_gang_takes_the_narrowest_level_and_the_fewest_racks(start_batch, seed):
    case = Case(seed)
    used = where(case.run(start_batch, {PREFERRED: RACK}), "g-")
    sets = case.fitting_sets()
    assert used.total() == case.size * bool(sets)
    assert span(used) == min(map(span, sets), default=(0, 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_preemption_takes_no_higher_priority_than_some_rack_demands(start_batch, seed):
    case = Case(seed, priorities=(1, 2, 3, 100))

    def fits_without(top):
        staying = [pod for pod in case.others if pod["spec"]["priority"] > top]
        return max(case.room(staying).values(), default=0) >= case.size

    scheduler = case.run(start_batch, {REQUIRED: RACK})
    least = next(filter(fits_without, (0, 1, 2, 3)), None)
    victims = [pod for pod in case.others if pod["metadata"]["name"] in evicted(scheduler)]
    assert max((pod["spec"]["priority"] for pod in victims), default=0) == (least or 0)
    finish_evictions(scheduler)
    used = where(scheduler, "g-")
    assert list(used.values()) == ([] if least is None else [case.size])
    assert {pod["spec"]["nodeName"].rpartition("-")[0] for pod in victims} <= used.keys()
