"""The filter and prioritize verbs."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.extenders import wire
from pyscheduler.engine.extenders.chain import Extenders
from pyscheduler.engine.extenders.extender import REJECTOR, Extender
from pyscheduler.framework import MAX_NODE_SCORE, Ints, Nodes, Pod, Status, Verdicts
from pyscheduler.framework.backend import ExtenderError
from pyscheduler.framework.verdicts import Rejection

_MAX_EXTENDER_SCORE = 10
# Scores are not checked against their range, but their sum must not wrap around.
_LARGEST_SCORE = 2**53


async def filter_nodes(extenders: Iterable[Extender], pod: Pod, verdicts: Verdicts) -> None:
    """Each extender is offered the nodes that are still left. Raises `PluginError`."""
    for extender in extenders:
        positions = np.flatnonzero(verdicts.passed)
        if not len(positions):
            return
        nodes = verdicts.nodes.subset(positions)
        offered = {node.name: at for node, at in zip(nodes, positions.tolist(), strict=True)}
        request = wire.nodes_request(pod, nodes, names_only=extender.spec.node_cache_capable)
        try:
            rejections = await extender.call(
                "filter", request, partial(_rejections, extender, offered)
            )
        except ExtenderError as error:
            if not extender.spec.ignorable:
                raise PluginError(extender.describe("filter", error)) from None
        else:
            verdicts.reject(rejections)


def _rejections(extender: Extender, offered: Mapping[str, int], body: bytes) -> list[Rejection]:
    reply = wire.filter_reply(body, names_only=extender.spec.node_cache_capable)
    passed = set(reply.passed)
    if strangers := passed - offered.keys():
        raise wire.BadReply(f'node "{min(strangers)}" was not offered')
    groups: dict[tuple[bool, str], list[int]] = {}
    for name, position in offered.items():
        if name not in passed:
            resolvable = name in reply.failed and name not in reply.unresolvable
            reason = reply.failed[name] if resolvable else reply.unresolvable.get(name, "")
            groups.setdefault((resolvable, reason), []).append(position)
    unexplained = f"node(s) were rejected by extender {extender.name}"
    return [
        Rejection(
            REJECTOR,
            np.array(positions),
            (Status.unschedulable if resolvable else Status.unresolvable)(
                wire.as_text(reason) or unexplained
            ),
        )
        for (resolvable, reason), positions in groups.items()
    ]


async def prioritize(extenders: Extenders, pod: Pod, nodes: Nodes) -> dict[str, Ints]:
    """Weighted scores, under a name for each extender. One that fails adds nothing."""
    asked = extenders.for_pod(pod, "prioritize")
    answers = await asyncio.gather(*(_scores(extender, pod, nodes) for extender in asked))
    columns: dict[str, Ints] = {}
    for extender, scores in zip(asked, answers, strict=True):
        if scores is not None:
            name = f"{REJECTOR} {extender.name}"
            columns[name] = columns.get(name, 0) + scores
    return columns


async def _scores(extender: Extender, pod: Pod, nodes: Nodes) -> Ints | None:
    request = wire.nodes_request(pod, nodes, names_only=extender.spec.node_cache_capable)
    try:
        reply = await extender.call("prioritize", request, wire.prioritize_reply)
    except ExtenderError:
        return None
    scale = extender.spec.weight * (MAX_NODE_SCORE // _MAX_EXTENDER_SCORE)
    totals = {node.name: 0 for node in nodes}
    for host, score in reply:
        if host in totals:
            totals[host] += score * scale
    bounded = [max(-_LARGEST_SCORE, min(total, _LARGEST_SCORE)) for total in totals.values()]
    return np.array(bounded, np.int64)
