"""Notes on Queues that a cluster accepts, but whose promises its nodes cannot keep."""

from collections.abc import Collection, Iterator, Sequence

from pyscheduler.framework import Node
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.queues import decoded_queues
from pyscheduler.plugins.dynamic_resources.extended import CLASS_PREFIX
from pyscheduler.plugins.fair_share.amounts import Amounts
from pyscheduler.plugins.fair_share.objects import OwnQueue
from pyscheduler.plugins.fair_share.tree import Queue, Tree
from pyscheduler.plugins.fair_share.wording import figure


def capacity_notes(objects: Sequence[Manifest]) -> list[str]:
    nodes = {
        each["metadata"]["name"]: Node.from_dict(each) for each in objects if each["kind"] == "Node"
    }
    if not nodes:
        return []
    tree = Tree(decoded_queues(objects))
    on_nodes = {name for node in nodes.values() for name in node.allocatable}
    classes = (each.get("spec", {}) for each in objects if each["kind"] == "DeviceClass")
    by_claims = {each.get("extendedResourceName", "") for each in classes}
    pools = {top: _pool_of(top, nodes) for top in tree.tops}
    without_nodes = [top.name for top, pool in pools.items() if not pool]
    return [
        *note(
            "These Queues name a resource that no node offers",
            _unoffered(tree, on_nodes | by_claims),
        ),
        *note("The nodeSelector of these Queues matches no node", without_nodes),
        *_overpromised(pools, nodes, on_nodes - by_claims),
    ]


def _pool_of(top: Queue, nodes: dict[str, Node]) -> frozenset[str]:
    selector = top.selector
    return frozenset(n for n in nodes if selector is None or selector.matches(nodes[n].labels))


def _unoffered(tree: Tree, offered: Collection[str]) -> list[str]:
    """A cluster accepts `gpu` for `nvidia.com/gpu`, and then the amount has no effect."""
    return [
        f"{queue.name} ({name})"
        for queue in tree
        if isinstance(queue.source, OwnQueue)  # KAI's always name GPUs
        for name in {**queue.spec.guaranteed, **queue.spec.limit}
        if name not in offered and not name.startswith(CLASS_PREFIX)
    ]


def _overpromised(
    pools: dict[Queue, frozenset[str]], nodes: dict[str, Node], resources: Collection[str]
) -> Iterator[str]:
    """Each pool, and the whole cluster, must hold the guarantees of the trees within it."""
    for pool in dict.fromkeys([*pools.values(), frozenset(nodes)]):
        tops = [top for top, own in pools.items() if own and own <= pool]
        promised = Amounts.sum_of(top.guaranteed for top in tops)
        for name in sorted(each for each in promised if each in resources):
            offered = sum(nodes[each].allocatable.get(name, 0) for each in pool)
            if round(promised[name], 4) > offered:
                yield from note(
                    f"These Queues are guaranteed {figure(name, promised[name])} {name} in all, "
                    f"but their nodes have {figure(name, offered)}",
                    [top.name for top in tops if top.guaranteed[name]],
                )
