"""How much of a node's free GPU capacity a mix of pods could not use, in GPUs."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from pyscheduler.framework import Floats, Nodes
from pyscheduler.plugins.dynamic_resources.cards import fraction
from pyscheduler.plugins.dynamic_resources.devices import Terms
from pyscheduler.plugins.dynamic_resources.objects import CapacityRequirements

# The weight of pods that take a whole node, a whole card, or their proportional part of a node,
# even if none has been seen. It decides on an empty cluster, and where the mix is indifferent.
_UNSEEN = 0.01
# A leftover that about one pod in this many fits is as likely to be filled further as to stay.
_PATIENCE = 20
_STEPS_PER_CARD = 1000
_MAX_COUNTS, _MAX_SHARES = 6, 64


class Shape(NamedTuple):
    """What one pod asks for."""

    cards: int
    capacity: CapacityRequirements | None
    """Of each card, if it is a device."""
    gpus: float
    cpu: int
    memory: int


class Room(NamedTuple):
    """An entry for each node."""

    total: Floats
    whole: Floats
    """The cards that no one uses."""
    free: Floats
    """Those, and what is left of the others."""
    cpu: Floats
    memory: Floats
    all_cpu: Floats
    all_memory: Floats

    @classmethod
    def on(cls, nodes: Nodes, total: Floats, whole: Floats, free: Floats) -> Self:
        all_cpu, all_memory = (np.maximum(nodes.allocatable(r), 1.0) for r in ("cpu", "memory"))
        cpu: Floats = np.subtract(all_cpu, nodes.requested("cpu"))
        memory: Floats = np.subtract(all_memory, nodes.requested("memory"))
        return cls(total, whole, free, cpu, memory, all_cpu, all_memory)

    def less(self, *, whole: int = 0, gpus: float = 0, cpu: int = 0, memory: int = 0) -> Self:
        return self._replace(
            whole=np.maximum(self.whole - whole, 0.0) if whole else self.whole,
            free=np.maximum(self.free - gpus, 0) if gpus else self.free,
            cpu=self.cpu - cpu if cpu else self.cpu,
            memory=self.memory - memory if memory else self.memory,
        )

    def feeds(self, cpu: float | Floats, memory: float | Floats) -> Floats:
        """How many times over the nodes have that much free."""
        return np.maximum(np.minimum(self.cpu / cpu, self.memory / memory), 0)


class Waste:
    """For one mix, which it sums up so that no cost depends on how many shapes that has."""

    def __init__(self, shapes: Collection[Shape]) -> None:
        self._pods = len(shapes)
        self._per_gpu = _needs(shapes, sum(each.gpus for each in shapes)) if shapes else None
        self._large: list[tuple[int, float, tuple[float, float]]] = []
        """For each common number of whole cards over one: its frequency, and such a pod's needs."""
        large = [each for each in shapes if each.cards > 1 and each.gpus == each.cards]
        for cards, pods in Counter(each.cards for each in large).most_common(_MAX_COUNTS):
            alike = [each for each in large if each.cards == cards]
            self._large.append((cards, pods / self._pods, _needs(alike, pods)))
        self._shares = Counter(each.capacity for each in shapes).most_common(_MAX_SHARES)
        self._leftovers: dict[Terms, Floats] = {}

    def on_nodes(self, room: Room) -> Floats:
        """GPUs without the CPU or memory to go with them, and cards too few for a large pod."""
        in_proportion = room.total * room.feeds(room.all_cpu, room.all_memory)
        is_used = room.whole < room.total
        on_a_used_node = room.free * is_used
        on_used_cards = room.free - room.whole
        unfed = np.maximum(room.free - in_proportion, 0)
        waste: Floats = _UNSEEN * (on_a_used_node + on_used_cards + unfed)
        if self._per_gpu:
            waste += np.maximum(room.free - room.feeds(*self._per_gpu), 0)
        for cards, frequency, (cpu, memory) in self._large:
            copies = np.floor(np.minimum(room.whole / cards, room.feeds(cpu, memory)))
            if_empty = np.minimum(room.all_cpu / cpu, room.all_memory / memory)
            if_empty = np.floor(np.minimum(room.total / cards, if_empty))
            # Or what they leave of each whole node would invite a small pod, and none stay whole.
            is_opened = is_used & (if_empty > 0) & (if_empty * cards < room.total)
            waste += frequency * (room.free - copies * cards + cards * is_opened)
        return waste

    def on_cards(self, terms: Terms, left: Floats) -> Floats:
        """What is likely to stay unused of cards of one model, with those fractions left."""
        if terms not in self._leftovers:
            sizes = Counter[int]()
            for capacity, pods in self._shares:
                if capacity is not None and (size := fraction(terms, capacity)):
                    # Down, so that three thirds fit a card.
                    sizes[max(int(size * _STEPS_PER_CARD + 1e-6), 1)] += pods
            self._leftovers[terms] = _final_leftovers(sizes, self._pods) / _STEPS_PER_CARD
        return self._leftovers[terms].take(np.rint(left * _STEPS_PER_CARD).astype(np.int64))


def _needs(shapes: Collection[Shape], units: float) -> tuple[float, float]:
    """CPU and memory for each unit. Neither is zero, since room is divided by them."""
    cpu, memory = sum(each.cpu for each in shapes), sum(each.memory for each in shapes)
    return max(cpu / units, 1e-9), max(memory / units, 1e-9)


def _final_leftovers(sizes: Counter[int], all_pods: int) -> Floats:
    """For each number of steps left on a card, the number expected to be left in the end.

    The card takes one share after another, drawn from those that fit. The rarer those are, the
    likelier it is to stay as it is.
    """
    final = np.arange(_STEPS_PER_CARD + 1, dtype=float)
    if not sizes:
        return final
    size, frequency = np.array(list(sizes)), np.array(list(sizes.values())) / all_pods
    smallest = min(sizes)
    for start in range(smallest, len(final), smallest):  # each block needs only the earlier ones
        left = np.arange(start, min(start + smallest, len(final)))
        after = left[:, None] - size
        fitting = frequency * (after >= 0)
        filled = (fitting * final[np.maximum(after, 0)]).sum(axis=1)
        goes_on = fitting.sum(axis=1)
        stays = (1 - goes_on) / _PATIENCE
        final[left] = (filled + stays * left) / (goes_on + stays)
    return final
