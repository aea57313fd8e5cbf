"""The changes that a user may try, each made as an operator would make it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

from pyscheduler.config.errors import did_you_mean, quote
from pyscheduler.model.node import ZONE_LABEL
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.simulate.added_devices import copy_slices, local_slices, naming_labels
from pyscheduler.offline.simulate.outcome import Fit, Outcome
from pyscheduler.offline.simulate.simulation import OnProgress, Simulation
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import Key, as_new, controller_of, key_of
from pyscheduler.offline.world.setup import Setup

_MAX_FIT = 200_000
_LARGEST_BATCH = 512
_MIRROR = "kubernetes.io/config.mirror"
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_NAMED_AFTER_NODE = ("CSINode", "NodeResourceTopology")


class WhatIfError(Exception):
    """The question does not suit the input."""


@dataclass(frozen=True)
class WhatIfs:
    add_nodes: Sequence[tuple[str, int]] = ()
    drain: Sequence[str] = ()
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
    nodes = {each["metadata"]["name"]: each for each in inputs.objects if each["kind"] == "Node"}
    for name in (*what_ifs.drain, *(name for name, _ in what_ifs.add_nodes)):
        if name not in nodes:
            raise WhatIfError(f"there is no node {quote(name)}{did_you_mean(name, nodes)}")
    draining = [*what_ifs.drain, *(n for zone in what_ifs.drain_zones for n in _in(zone, nodes))]
    with closing(Simulation(setup, seed, on_progress)) as simulation:
        simulation.load(inputs)
        simulation.settle()
        if what_ifs.add_nodes:
            for name, copies in what_ifs.add_nodes:
                _add_nodes(simulation, nodes[name], copies)
            simulation.workloads.expand(list(simulation.cluster.objects("DaemonSet", "apps")))
            simulation.settle()
        if draining:
            _drain(simulation, {name: nodes[name] for name in draining})
            simulation.settle()
        outcome = simulation.outcome()
        if what_ifs.fit:
            outcome.fit = _fit(simulation, what_ifs.fit)
        return outcome


def _in(zone: str, nodes: dict[str, Manifest]) -> list[str]:
    zones = {name: n["metadata"].get("labels", {}).get(ZONE_LABEL) for name, n in nodes.items()}
    if zone not in zones.values():
        known = ", ".join(sorted(set(filter(None, zones.values()))))
        why = f"the zones are: {known}" if known else f"no node has the label {ZONE_LABEL}"
        raise WhatIfError(f"no node is in the zone {quote(zone)}; {why}")
    return [name for name in nodes if zones[name] == zone]


def _add_nodes(simulation: Simulation, node: Manifest, copies: int) -> None:
    """A copy is healthy, has pulled no image yet, and lacks the addresses that load is found by."""
    cluster, original = simulation.cluster, node["metadata"]["name"]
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


def _drain(simulation: Simulation, nodes: dict[str, Manifest]) -> None:
    cluster = simulation.cluster
    for node in nodes.values():
        taints = [*node.get("spec", {}).get("taints", ()), _CORDON]
        cluster.merge(node, {"spec": {"unschedulable": True, "taints": taints}})
    for pod in list(cluster.objects("Pod")):
        if (
            pod["spec"].get("nodeName") in nodes
            and controller_of(pod).get("kind") != "DaemonSet"
            and _MIRROR not in pod["metadata"].get("annotations", ())
        ):
            simulation.drain_pod(pod)


def _fit(simulation: Simulation, model: Manifest) -> Fit:
    simulation.ensure_namespace(model["metadata"]["namespace"])
    copies, nodes, size = _copies(simulation, model), Counter[str](), 1
    message = ""
    while not message:
        batch = []
        for pod in islice(copies, size):
            spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
            simulation.pods.create(pod | {"spec": spec | {"preemptionPolicy": "Never"}})
            batch.append(key_of(pod))
        simulation.settle(partial(_all_placed, simulation, batch))
        placements = [simulation.placement(key) for key in batch]
        nodes.update(each.node for each in placements if each.node)
        # That copies do not preempt is our doing, and no news to the user.
        refusal = next((each.message for each in placements if not each.node), "")
        message = refusal.partition(" preemption: ")[0].removesuffix(",")
        if not message and nodes.total() >= _MAX_FIT:
            message = "More may fit, but counting stops here."
        size = min(size * 2, _LARGEST_BATCH)
    return Fit(nodes.total(), dict(sorted(nodes.items())), message)


def _all_placed(simulation: Simulation, pods: Sequence[Key]) -> bool:
    return all(simulation.placement(key).node for key in pods)


def _copies(simulation: Simulation, model: Manifest) -> Iterator[Manifest]:
    if model["kind"] != "Pod":
        return simulation.workloads.more_pods(simulation.cluster.put(model))
    namespace, name = key_of(model)
    names = (f"{name}-copy-{number}" for number in count(1))
    return (as_new(model, each) for each in names if not simulation.pods.exists(namespace, each))
