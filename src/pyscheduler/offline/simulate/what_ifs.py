"""The changes that a user may try, each made as an operator would make it."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count, islice

from pyscheduler.config.errors import did_you_mean, quote
from pyscheduler.model.node import ZONE_LABEL
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.simulate.added_devices import copy_slices, local_slices, naming_labels
from pyscheduler.offline.simulate.fit import count_copies, notes_on_copies
from pyscheduler.offline.simulate.label_query import parse_selector
from pyscheduler.offline.simulate.outcome import Outcome
from pyscheduler.offline.simulate.queue_notes import queue_notes_on_copies
from pyscheduler.offline.simulate.simulation import Simulation
from pyscheduler.offline.simulate.stage import OnProgress, Stage
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import controller_of
from pyscheduler.offline.world.setup import Setup

_BARE_WORD = re.compile(r"[\w./-]+")
_MIRROR = "kubernetes.io/config.mirror"
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_NAMED_AFTER_NODE = ("CSINode", "NodeResourceTopology")


class WhatIfError(Exception):
    """The question does not suit the input."""


@dataclass(frozen=True)
class WhatIfs:
    add_nodes: Sequence[tuple[str, int]] = ()
    drain: Sequence[str] = ()
    """Names of nodes, or label selectors."""
    drain_zones: Sequence[str] = ()
    fit: Manifest | None = None
    """A pod, or a workload other than a DaemonSet."""


def run(
    inputs: Inputs,
    setup: Setup,
    what_ifs: WhatIfs,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> Outcome:
    """The cluster settles, and again after each step: add nodes, drain, fit copies."""
    steps = node_changes(inputs, what_ifs)
    with closing(Simulation(setup, seed, on_progress)) as simulation:
        simulation.load(inputs)
        simulation.settle()
        for step in steps:
            step(simulation)
            simulation.settle()
        outcome = simulation.outcome()
        if what_ifs.fit:
            outcome.fit = count_copies(simulation, what_ifs.fit, setup.configuration)
            notes = notes_on_copies(simulation, what_ifs.fit, setup.configuration)
            notes += queue_notes_on_copies(simulation.cluster, setup.configuration, what_ifs.fit)
            outcome.notes += [each for each in notes if each not in outcome.notes]
        return outcome


def node_changes(inputs: Inputs, what_ifs: WhatIfs) -> list[Callable[[Stage], None]]:
    """Raises `WhatIfError`."""
    nodes = {each["metadata"]["name"]: each for each in inputs.objects if each["kind"] == "Node"}
    for name, _ in what_ifs.add_nodes:
        if name not in nodes:
            raise _no_such_node(name, nodes)
    draining = [name for each in what_ifs.drain for name in _selected(each, nodes)]
    draining += [name for zone in what_ifs.drain_zones for name in _in(zone, nodes)]

    def add(stage: Stage) -> None:
        for name, copies in what_ifs.add_nodes:
            _add_nodes(stage, nodes[name], copies)
        stage.workloads.expand(list(stage.cluster.objects("DaemonSet", "apps")))

    def drain(stage: Stage) -> None:
        _drain(stage, {name: nodes[name] for name in draining})

    return [step for step, is_asked in ((add, what_ifs.add_nodes), (drain, draining)) if is_asked]


def _no_such_node(name: str, known: Collection[str]) -> WhatIfError:
    return WhatIfError(f"there is no node {quote(name)}{did_you_mean(name, known)}")


def _selected(text: str, nodes: dict[str, Manifest]) -> list[str]:
    """A bare word is a node's name before it is a label's key."""
    if text in nodes:
        return [text]
    labels = {name: node["metadata"].get("labels", {}) for name, node in nodes.items()}
    keys = {key for each in labels.values() for key in each}
    if _BARE_WORD.fullmatch(text) and text not in keys:
        raise _no_such_node(text, [*nodes, *keys])
    try:
        selector = parse_selector(text)
    except ValueError as error:
        raise WhatIfError(f"--drain {quote(text)} is no label selector: {error}") from None
    if selected := [name for name in nodes if selector.matches(labels[name])]:
        return selected
    wanted = {each.key for each in selector.requirements if not each.accepts(None)}
    key = min(wanted - keys, default="")
    why = f": none has the label {quote(key)}{did_you_mean(key, keys)}" if key else ""
    raise WhatIfError(f"no node matches the selector {quote(text)}{why}")


def _in(zone: str, nodes: dict[str, Manifest]) -> list[str]:
    zones = {name: n["metadata"].get("labels", {}).get(ZONE_LABEL) for name, n in nodes.items()}
    if zone not in zones.values():
        known = ", ".join(sorted(set(filter(None, zones.values()))))
        why = f"the zones are: {known}" if known else f"no node has the label {ZONE_LABEL}"
        raise WhatIfError(f"no node is in the zone {quote(zone)}; {why}")
    return [name for name in nodes if zones[name] == zone]


def _add_nodes(stage: Stage, node: Manifest, copies: int) -> None:
    """A copy is healthy, has pulled no image yet, and lacks the addresses that load is found by."""
    cluster, original = stage.cluster, node["metadata"]["name"]
    taints = node.get("spec", {}).get("taints", ())
    spec = {
        "taints": [each for each in taints if not each["key"].startswith("node.kubernetes.io/")]
    }
    status = {k: v for k, v in node.get("status", {}).items() if k not in ("images", "addresses")}
    labels = node["metadata"].get("labels", {})
    slices = local_slices(cluster.objects("ResourceSlice"), node)
    names = (f"{original}-copy-{number}" for number in count(1))
    for name in islice((name for name in names if not cluster.find("Node", "", name)), copies):
        metadata = {
            "name": name,
            "labels": labels | dict.fromkeys(naming_labels(node), name),
            "annotations": node["metadata"].get("annotations", {}),
        }
        cluster.put(node | {"metadata": metadata, "spec": spec, "status": status})
        for each in copy_slices(slices, name):
            cluster.put(each)
        for kind in _NAMED_AFTER_NODE:
            if companion := cluster.find(kind, "", original):
                annotations = companion["metadata"].get("annotations", {})
                cluster.put(companion | {"metadata": {"name": name, "annotations": annotations}})


def _drain(stage: Stage, nodes: dict[str, Manifest]) -> None:
    cluster = stage.cluster
    for node in nodes.values():
        taints = [*node.get("spec", {}).get("taints", ()), _CORDON]
        cluster.merge(node, {"spec": {"unschedulable": True, "taints": taints}})
    for pod in list(cluster.objects("Pod")):
        if (
            pod["spec"].get("nodeName") in nodes
            and controller_of(pod).get("kind") != "DaemonSet"
            and _MIRROR not in pod["metadata"].get("annotations", ())
        ):
            stage.evict(pod, "Drained")
