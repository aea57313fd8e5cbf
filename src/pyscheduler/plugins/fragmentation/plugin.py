from collections.abc import Mapping
from functools import partial

import numpy as np

from pyscheduler.framework import (
    MAX_NODE_SCORE,
    ArgsError,
    CycleState,
    Floats,
    Ints,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Status,
    is_qualified_name,
)
from pyscheduler.plugins.dynamic_resources.cards import CardChooser, CardsWithRoom
from pyscheduler.plugins.fragmentation.gpus import DEVICES, Ask, Gpus
from pyscheduler.plugins.fragmentation.kept_costs import KeptCosts
from pyscheduler.plugins.fragmentation.metrics import FragmentationMetrics
from pyscheduler.plugins.fragmentation.mix import Mixes
from pyscheduler.plugins.fragmentation.waste import Room, Waste

_NOTHING = Ask(0)
_GPU = 10**9
"""Costs are compared as integers, so that equal ones tie."""
_MOST_GPUS = 10**6  # which keeps those from overflowing, where a resource is counted in bytes
# A node that wastes this much more than the best has half its score. Good nodes differ by
# thousandths of a GPU and bad ones by whole GPUs, so a straight line would round the good together.
_HALF_SCORE = _GPU / 200


class LeastFragmentation(Plugin, CardChooser):
    """Prefers the placement that leaves the least GPU capacity unusable by this cluster's pods."""

    class Args(PluginArgs):
        resources: tuple[str, ...] = ()

        def __post_init__(self) -> None:
            for index, name in enumerate(self.resources):
                if "/" not in name or not is_qualified_name(name):
                    raise ArgsError(f"resources[{index}]", "must be an extended resource's name")

    args: Args

    def __init__(self) -> None:
        self._gpus = Gpus(self.handle, self.args.resources)
        self._mixes = Mixes(self.handle, self._gpus)
        self._kept = KeptCosts()
        FragmentationMetrics(self.handle)

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        self._gpus.look()
        return None if self._gpus.kinds else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        asks = self._asks(pod)
        cpu, memory = pod.requests.get("cpu", 0), pod.requests.get("memory", 0)
        costs = np.zeros(len(nodes), np.int64)
        for kind in self._gpus.kinds:
            waste, ask = self._mixes.by_kind[kind].waste(), asks.get(kind, _NOTHING)
            question = kind, waste, ask, cpu, memory
            compute = partial(self._costs, *question)
            if kind == DEVICES:
                self._kept.follow(self._gpus.state_of_devices())
                costs += self._kept.get(question, compute, nodes)
            else:
                costs += nodes.usage_memo(question, compute)
        return _scores(costs)

    def card_costs(self, pod: Pod, node: NodeInfo) -> Mapping[int, float]:
        ask = self._asks(pod).get(DEVICES, _NOTHING)
        alone = self.handle.nodes.subset(np.array([node.row]))
        costs: dict[int, float] = {}
        for cards in self._gpus.cards_to_share(ask, alone):
            waste = self._mixes.by_kind[DEVICES].waste()
            # The pod has been assumed, so the room is without its CPU and memory already.
            after = _after_sharing(waste, self._gpus.room(DEVICES, alone), ask.cards, cards)
            costs.update(zip(cards.rows.tolist(), after.tolist(), strict=True))
        return costs

    def _asks(self, pod: Pod) -> dict[str, Ask]:
        # PreScore does not run when only one node fits, nor in a profile that enables Score alone.
        self._gpus.look()
        self._mixes.catch_up()
        return self._gpus.asks(pod)

    def _costs(
        self, kind: str, waste: Waste, ask: Ask, cpu: int, memory: int, nodes: Nodes
    ) -> Ints:
        """How much the pod would add to each node's waste of one kind of GPU."""
        before = self._gpus.room(kind, nodes)
        room = before.less(cpu=cpu, memory=memory)
        after = np.full(len(nodes), np.inf)
        for cards in self._gpus.cards_to_share(ask, nodes):
            np.minimum.at(after, cards.positions, _after_sharing(waste, room, ask.cards, cards))
        if (gets_whole_cards := np.isinf(after)).any():
            taken = waste.on_nodes(room.less(whole=ask.cards, gpus=ask.cards))
            after = np.where(gets_whole_cards, taken, after)
        added = (after - waste.on_nodes(before)).clip(-_MOST_GPUS, _MOST_GPUS)
        costs: Ints = np.rint(added * _GPU).astype(np.int64)
        return costs


def _after_sharing(waste: Waste, room: Room, count: int, cards: CardsWithRoom) -> Floats:
    """For each card, its node's waste with the share on it, plus the change in the card's own."""
    room = room.less(gpus=count * cards.share)
    on_used, on_whole = waste.on_nodes(room), waste.on_nodes(room.less(whole=count))
    on_node = np.where(cards.left < 1, on_used[cards.positions], on_whole[cards.positions])
    before, after = (waste.on_cards(cards.terms, cards.left - each) for each in (0, cards.share))
    return on_node + count * (after - before)


def _scores(costs: Ints) -> Ints | int:
    excess = costs - costs.min()
    worst = excess.max()
    if not worst:
        return MAX_NODE_SCORE
    # However small the pod, the worst node gets next to nothing: many small pods add up.
    half = min(_HALF_SCORE, worst / MAX_NODE_SCORE)
    scores: Ints = np.rint(MAX_NODE_SCORE * half / (half + excess)).astype(np.int64)
    return scores
