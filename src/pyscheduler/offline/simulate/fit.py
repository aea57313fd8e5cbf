"""Counts the copies of a pod or a workload that still fit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, islice

from pyscheduler.config import Configuration
from pyscheduler.offline.manifests.gang_annotations import asks_of, mistake_notes
from pyscheduler.offline.simulate.gangs import is_gang
from pyscheduler.offline.simulate.outcome import Fit
from pyscheduler.offline.simulate.simulation import Simulation
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operators import is_operated
from pyscheduler.offline.world.pods import Key, as_new, key_of
from pyscheduler.offline.world.templates import pod_templates
from pyscheduler.offline.world.workloads import as_new_run, as_owner

_MAX_PODS = 200_000
_LARGEST_BATCH = 512


def count_copies(simulation: Simulation, model: Manifest, configuration: Configuration) -> Fit:
    """A copy is one pod, but of a gang or an operator's workload it is all of its pods."""
    batch: list[Key] = []

    def as_copy(pod: Manifest) -> Manifest:
        batch.append(key_of(pod))
        spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
        return pod | {"spec": spec | {"preemptionPolicy": "Never"}}

    simulation.ensure_namespace(model["metadata"]["namespace"])
    simulation.pods.amend = as_copy
    is_whole = model["kind"] != "Pod" and (is_operated(model) or is_gang(model, configuration))
    models = _workloads(simulation, model) if is_whole else _pods(simulation, model)
    create = simulation.workloads.add if is_whole else simulation.pods.create
    copies, nodes, size, message = 0, Counter[str](), 1, ""
    while not message:
        batch.clear()
        for each in islice(models, size):
            create(each)
        if not batch:
            return Fit(0, {}, "It makes no pods.")
        simulation.settle(partial(_all_placed, simulation, batch))
        placements = [simulation.placement(key) for key in batch]
        refusal = next((each.message for each in placements if not each.node), "")
        placed = [] if is_whole and refusal else [each.node for each in placements if each.node]
        nodes.update(placed)
        copies += bool(placed) if is_whole else len(placed)
        # That copies do not preempt is our doing, and no news to the user.
        message = refusal.partition(" preemption: ")[0].removesuffix(",")
        if not message and nodes.total() >= _MAX_PODS:
            message = "More may fit, but counting stops here."
        size = 1 if is_whole else min(size * 2, _LARGEST_BATCH)
    return Fit(copies, dict(sorted(nodes.items())), message)


def notes_on_copies(
    simulation: Simulation, model: Manifest, configuration: Configuration
) -> list[str]:
    """Why the copies of a workload are not the gangs that it asks for."""
    asking = [(as_owner(model), each) for _, each in pod_templates(model) if asks_of(each)]
    return mistake_notes([model], configuration) + simulation.gang_notes(asking)


def _all_placed(simulation: Simulation, pods: Sequence[Key]) -> bool:
    return all(simulation.placement(key).node for key in pods)


def _names(model: Manifest) -> Iterator[str]:
    return (f"{key_of(model)[1]}-copy-{number}" for number in count(1))


def _pods(simulation: Simulation, model: Manifest) -> Iterator[Manifest]:
    if model["kind"] != "Pod":
        return simulation.workloads.more_pods(simulation.cluster.put(model))
    exists = partial(simulation.pods.exists, key_of(model)[0])
    return (as_new(model, name) for name in _names(model) if not exists(name))


def _workloads(simulation: Simulation, model: Manifest) -> Iterator[Manifest]:
    exists = partial(simulation.cluster.find, model["kind"], key_of(model)[0])
    return (as_new_run(model, name) for name in _names(model) if not exists(name))
