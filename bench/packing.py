"""`python -m bench.packing FOLDER`: the packing experiment of FGD, through the real engine.

The experiment and its traces were published with "Beware of Fragmentation" (Weng et al., USENIX
ATC 2023). The traces are Alibaba Group's, in data/csv of
https://github.com/hkust-adsl/kubernetes-scheduler-simulator.
"""

import csv
import json
import time
from contextlib import closing
from itertools import chain, count
from pathlib import Path
from random import Random
from statistics import mean, stdev
from typing import NamedTuple

import click
import yaml

from bench.replay import print_row, print_titles
from pyscheduler import config
from pyscheduler.loader import with_built_ins
from pyscheduler.offline.world.scheduler import OfflineScheduler
from pyscheduler.offline.world.shipped import SHIPPED_PROFILE
from pyscheduler.telemetry import garbage, logs
from pyscheduler.testing import make_node, make_pod

SHIPPED_CONFIG = Path(__file__).parents[1] / "deploy/gpu/config.yaml"
OURS, BASELINE = "LeastFragmentation", "MostAllocated"
DRIVER, CARD = "gpu.example.com", 1000
DEMAND = 1.3
"""Pods arrive until they have asked for this multiple of the cluster's GPUs."""
MOST_MS = 3.0


class Target(NamedTuple):
    """Percentages of the GPUs."""

    fgd: float
    least: float


TARGETS = {
    "default": Target(95.39, 95.0),
    "gpushare100": Target(86.90, 86.40),
    "multigpu50": Target(97.18, 96.68),
}


class Machine(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpu: int


class Task(NamedTuple):
    cpu_milli: int
    memory_mib: int
    num_gpu: int
    gpu_milli: int
    """Of each card."""

    @property
    def demand(self):
        return self.num_gpu * self.gpu_milli


class Run(NamedTuple):
    allocated: float
    """As a percentage of the GPUs."""
    ms_per_decision: float


def read_rows(path, kind):
    """`kind`'s fields are the columns to read."""
    try:
        lines = path.read_text().splitlines()
        rows = list(csv.DictReader(lines))
    except (OSError, ValueError, csv.Error) as error:
        raise click.ClickException(f"cannot read {path}: {error}") from None
    for line, row in enumerate(rows, start=2):
        for column in kind._fields:
            if not (row.get(column) or "").isdecimal() or len(row[column]) > 9:
                raise click.ClickException(f"{path}:{line}: {column} must be from 0 to 999999999")
        if row.get("gpu_spec"):
            raise click.ClickException(f"{path}:{line}: gpu_spec is not supported")
    return [kind(*(int(row[column]) for column in kind._fields)) for row in rows]


def read_machines(folder):
    path = folder / "openb_node_list_gpu_node.csv"
    machines = read_rows(path, Machine)
    if not 0 < max((each.gpu for each in machines), default=0) <= 128:
        raise click.ClickException(f"{path} must have nodes with GPUs, and at most 128 on each")
    return machines


def read_tasks(folder, trace):
    path = folder / f"openb_pod_list_{trace}.csv"
    tasks = read_rows(path, Task)
    if not any(each.demand for each in tasks):
        raise click.ClickException(f"{path} has no pod that asks for a GPU")
    return tasks


def arrivals(tasks, capacity, random):
    """All of them shuffled, and then drawn again, until one more would pass the demand."""
    drawn = (random.choice(tasks) for _ in count())
    demand = 0
    for task in chain(random.sample(tasks, len(tasks)), drawn):
        demand += task.demand
        if demand > DEMAND * capacity:
            return
        yield task


def start(policy, seed, fair_share):
    """The shipped profile. Without LeastFragmentation, its MostAllocated decides.

    The experiment has no teams, so FairShare would score nothing, and only keep its accounts.
    """
    file = yaml.safe_load(SHIPPED_CONFIG.read_text())
    (profile,) = (each for each in file["profiles"] if each["schedulerName"] == SHIPPED_PROFILE)
    is_wanted = {OURS: policy == OURS, "FairShare": fair_share}
    plugins = profile["plugins"]["multiPoint"]
    plugins["enabled"] = [each for each in plugins["enabled"] if is_wanted.get(each["name"], True)]
    registry, text = with_built_ins(()), json.dumps(file | {"profiles": [profile]})
    configuration = config.parse(text, str(SHIPPED_CONFIG), registry.catalog)
    return OfflineScheduler(configuration, registry.classes, seed=seed)


def resource(kind, name, spec, **metadata):
    metadata = {"name": name, **metadata}
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def cluster_objects(machines):
    of_driver = {"cel": {"expression": f'device.driver == "{DRIVER}"'}}
    yield resource("DeviceClass", "gpu", {"selectors": [of_driver]})
    card = {"allowMultipleAllocations": True, "capacity": {"milli": {"value": str(CARD)}}}
    for number, machine in enumerate(machines):
        name = f"node-{number}"
        yield make_node(name, cpu=f"{machine.cpu_milli}m", memory=f"{machine.memory_mib}Mi")
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        cards = [{"name": f"gpu-{n}", **card} for n in range(machine.gpu)]
        spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": cards}
        yield resource("ResourceSlice", name, spec)


def task_objects(name, task):
    entries = []
    if task.demand:
        capacity = {"requests": {"milli": str(task.gpu_milli)}}
        exactly = {"deviceClassName": "gpu", "count": task.num_gpu, "capacity": capacity}
        spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
        yield resource("ResourceClaim", name, spec, namespace="default")
        entries = [{"name": "gpu", "resourceClaimName": name}]
    yield make_pod(
        name,
        cpu=f"{task.cpu_milli}m",
        memory=f"{task.memory_mib}Mi",
        resourceClaims=entries,
        schedulerName=SHIPPED_PROFILE,
        preemptionPolicy="Never",
    )


def allocated_milli(cluster):
    """From what the scheduler wrote into the claims, which must not overfill any card."""
    by_card = {}
    for claim in cluster.objects("ResourceClaim"):
        for result in claim["status"]["allocation"]["devices"]["results"]:
            card = result["pool"], result["device"]
            by_card[card] = by_card.get(card, 0) + int(result["consumedCapacity"]["milli"])
    if max(by_card.values(), default=0) > CARD:
        raise click.ClickException("a card was given out beyond its capacity")
    return sum(by_card.values())


def run(machines, tasks, policy, seed, fair_share=False):
    """A pod arrives once the last is decided. One that does not fit is deleted at once."""
    capacity = CARD * sum(each.gpu for each in machines)
    arriving = list(arrivals(tasks, capacity, Random(seed)))
    with logs.silenced(), closing(start(policy, seed, fair_share)) as offline:
        cluster = offline.cluster
        cluster.on_event = lambda _event: None
        for manifest in cluster_objects(machines):
            cluster.put(manifest)
        offline.run_for(0)
        started = time.process_time()
        for number, task in enumerate(arriving):
            name = f"pod-{number}"
            kinds = [cluster.put(manifest)["kind"] for manifest in task_objects(name, task)]
            offline.run_for(0)
            if not cluster.find("Pod", "default", name)["spec"].get("nodeName"):
                for kind in reversed(kinds):
                    cluster.remove(kind, "default", name)
        seconds = time.process_time() - started
        return Run(100 * allocated_milli(cluster) / capacity, 1000 * seconds / (len(arriving) or 1))


def misses(trace, allocated, ms_per_decision):
    if allocated < (least := TARGETS[trace].least):
        yield f"{trace}: {allocated:.2f}% of the GPUs are allocated, which is under {least:.2f}%"
    if ms_per_decision > MOST_MS:
        yield f"{trace}: a decision takes {ms_per_decision:.2f} ms, which is over {MOST_MS:g} ms"


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--trace",
    "traces",
    type=click.Choice(list(TARGETS)),
    multiple=True,
    default=list(TARGETS),
    help="May be repeated.",
)
@click.option("--only", type=click.Choice([OURS, BASELINE]), help="Run one policy.")
@click.option("--seeds", type=click.IntRange(1), default=5, help="How many runs of each.")
@click.option("--first-seed", type=int, default=42)
@click.option("--fair-share", is_flag=True, help="Keep FairShare, and so count its CPU too.")
def main(folder, traces, only, seeds, first_seed, fair_share):
    """FOLDER holds openb_node_list_gpu_node.csv and the openb_pod_list_*.csv files.

    They are in data/csv of github.com/hkust-adsl/kubernetes-scheduler-simulator. It fails unless
    LeastFragmentation allocates 95% of the GPUs on the default trace, is within half a point of
    FGD on the others, and takes at most 3 ms of CPU for each pod.
    """
    machines, missed = read_machines(folder), []
    tasks = {trace: read_tasks(folder, trace) for trace in traces}
    print_titles("Trace", "Policy", "GPUs allocated", "SD", "FGD", "CPU ms per decision")
    for trace in tasks:
        for policy in [only] if only else [OURS, BASELINE]:
            runs = [
                run(machines, tasks[trace], policy, seed, fair_share)
                for seed in range(first_seed, first_seed + seeds)
            ]
            allocated, costs = zip(*runs, strict=True)
            spread = f"{stdev(allocated):.2f}" if seeds > 1 else "-"
            figures = f"{mean(allocated):.2f}%", spread, f"{TARGETS[trace].fgd:.2f}%"
            print_row(trace, policy, *figures, f"{mean(costs):.2f}")
            if policy == OURS:
                missed += misses(trace, mean(allocated), mean(costs))
    if missed:
        raise click.ClickException("; ".join(missed))


if __name__ == "__main__":
    garbage.collect_rarely()  # as every pyscheduler command does
    main()
