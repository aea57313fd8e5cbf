"""`python -m bench.parked`: what pods that cannot be placed cost the pods that can."""

import contextlib
import signal
import time
from itertools import product
from pathlib import Path
from random import Random
from statistics import median

import click

from bench import probes, report, targets
from bench.bulk import create_many
from bench.changes import churn, joined_nodes
from bench.command import Bench, bench_command
from bench.contenders import pyscheduler
from bench.legality import violations
from bench.measure import Bindings, RunFailed, names, refuse, restored, wait_for_events, warm_up
from bench.workloads import Workload
from bench.workloads.manifests import BACKLOG_LABEL, HOST, POOL
from bench.workloads.placement import plain
from pyscheduler.testing.builders import make_pod
from pyscheduler.testing.client import Manifest
from pyscheduler.testing.control_plane import ControlPlane
from pyscheduler.testing.processes import Process

PARKED, APPLICATIONS = 10_000, 400
BURST = 250


def ordinary(rng: Random, scale: float) -> Workload:
    """The plain backlog, with one node in fifty in a tainted pool."""
    workload = plain(rng, scale)
    for node in workload.nodes[1::50]:
        node["metadata"]["labels"][POOL] = "reserved"
        node["spec"] = {"taints": [{"key": POOL, "value": "reserved", "effect": "NoSchedule"}]}
    return workload


def parked_pods(scale: float) -> list[Manifest]:
    """A quarter each: too big, selecting no node, stopped by a taint, and awaiting a peer."""
    pods, applications = [], max(4, round(APPLICATIONS * scale))
    for index in range(max(4, round(PARKED * scale))):
        number = index % applications
        peer = {"labelSelector": {"matchLabels": {"app": f"absent-{number}"}}, "topologyKey": HOST}
        cause = [
            {"cpu": 64 + number},
            {"nodeSelector": {POOL: f"absent-{number}"}},
            {"nodeSelector": {POOL: "reserved"}},
            {
                "affinity": {
                    "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [peer]}
                }
            },
        ][number % 4]
        spec = {"cpu": f"{100 + number}m", "memory": "256Mi", **cause}
        labels = {"app": f"parked-{number}", "parked": "true"}
        pods.append(make_pod(f"parked-{index}", labels=labels, **spec))
    return pods


@bench_command
# The limit is narrower than the noise of a shared machine, which three runs do not average out.
@click.option("--runs", type=click.IntRange(1), default=7, help="Runs to take the median of.")
def main(bench: Bench, runs: int) -> None:
    """Drain 5,000 plain pods under churn, without and with 10,000 parked pods in turn."""
    workload = bench.backlogs.build(ordinary)
    crowds = {"without": [], "with": parked_pods(bench.backlogs.scale)}
    measured = {name: [] for name in crowds}
    with contextlib.ExitStack() as stack:
        snapshots = {
            name: stack.enter_context(
                bench.backlogs.snapshot(f"{name}-parked", Workload(workload.nodes, parked))
            )
            for name, parked in crowds.items()
        }
        if bench.prepare:
            return
        for run, name in product(range(1, runs + 1), crowds):
            result = drain(workload, crowds[name], snapshots[name], bench.timeout)
            measured[name].append(result)
            pace, cpu = result["pods_per_second"], result["cpu_ms_per_pod"]
            click.echo(
                f"run {run}, {name}: {pace:.0f} pods a second, {cpu:.2f} ms CPU a pod", err=True
            )
    medians = {
        name: {key: median(each[key] for each in results) for key in results[0]}
        for name, results in measured.items()
    }
    size = {"nodes": len(workload.nodes), "pods": len(workload.pending)}
    bench.record("parked", "pyscheduler", {**size, **medians}, runs)
    report.show(report.parked_table(bench.recorded["parked"]))
    ratio = targets.parked_ratios(medians)[targets.PARKED.ratio]
    if bench.backlogs.scale == 1 and not targets.PARKED.holds(ratio):
        raise click.ClickException("parked pods add too much to the CPU that each other pod takes")


def drain(workload: Workload, parked: list[Manifest], snapshot: Path, timeout: float) -> dict:
    def failed_attempts() -> float:
        name = "scheduler_schedule_attempts_total"
        return sum(s.value for s in probes.metric(cluster, process, name, result="unschedulable"))

    with restored(snapshot) as cluster:
        client, backlog = cluster.client, names(workload.pending)
        process = pyscheduler(cluster, workload)
        warm_up(cluster, process, timeout)
        _bind_a_burst(cluster, process, workload, timeout)
        if parked:
            wait_for_events(client, names(parked), timeout, "FailedScheduling", patience=30)
        attempts, cpu_seconds = failed_attempts(), probes.cpu_seconds(process)

        # Creating pods is slower than binding them, and would hide the scheduler's own pace.
        process.send_signal(signal.SIGSTOP)
        create_many(cluster, "Pod", workload.pending)
        with Bindings(client, len(backlog)) as bindings, churn(client, workload.nodes) as changes:
            process.send_signal(signal.SIGCONT)
            started = time.monotonic()
            bindings.wait(process, timeout)
        changes_per_second = len(changes) / (time.monotonic() - started)
        attempts = failed_attempts() - attempts
        wait_for_events(client, backlog, timeout)
        cpu_seconds = probes.cpu_seconds(process) - cpu_seconds

        pods = client.list("Pod", labels=BACKLOG_LABEL)
        refuse(violations(workload.nodes + joined_nodes(changes), pods, backlog))
        if bound := client.list("Pod", labels="parked", fields="spec.nodeName!="):
            raise RunFailed(f"bound {len(bound)} pods that fit nowhere")
    return {
        "parked": len(parked),
        "pods_per_second": len(backlog) / (bindings.last_seen - started),
        "cpu_ms_per_pod": 1000 * cpu_seconds / len(backlog),
        "retries": attempts,
        "changes_per_second": changes_per_second,
    }


def _bind_a_burst(
    cluster: ControlPlane, process: Process, workload: Workload, timeout: float
) -> None:
    """A first burst of writes costs extra, which parked pods would pay before the clock starts."""
    size = min(BURST, len(workload.pending))
    pods = [make_pod(f"burst-{index}", cpu="1m", labels={"burst": ""}) for index in range(size)]
    process.send_signal(signal.SIGSTOP)
    create_many(cluster, "Pod", pods)
    process.send_signal(signal.SIGCONT)
    wait_for_events(cluster.client, names(pods), timeout)
    for name in names(pods):
        cluster.client.delete("Pod", name)


if __name__ == "__main__":
    main()
