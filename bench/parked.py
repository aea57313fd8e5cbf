"""`python -m bench.parked`: what pods that cannot be placed cost the pods that can."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, product
from pathlib import Path
from random import Random
from statistics import median

import click

from bench import probes, report, targets
from bench.bulk import create_many
from bench.command import Bench, bench_command
from bench.contenders import pyscheduler
from bench.legality import violations
from bench.measure import Bindings, RunFailed, refuse, restored, wait_for_events, warm_up
from bench.workloads import Workload
from bench.workloads.manifests import BACKLOG_LABEL, HOST, POOL
from bench.workloads.placement import plain
from pyscheduler.testing.builders import make_node, make_pod
from pyscheduler.testing.client import Client, Manifest

PARKED, APPLICATIONS = 10_000, 400
TICK = 0.1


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
            click.echo(
                f"run {run}, {name}: {result['pods_per_second']:.0f} pods a second", err=True
            )
    medians = {
        name: {key: median(each[key] for each in results) for key in results[0]}
        for name, results in measured.items()
    }
    ratio = medians["with"]["pods_per_second"] / medians["without"]["pods_per_second"]
    size = {"nodes": len(workload.nodes), "pods": len(workload.pending)}
    bench.record("parked", "pyscheduler", {**size, **medians, "ratio": ratio}, runs)
    report.show(report.parked_table(bench.recorded["parked"]))
    if bench.backlogs.scale == 1 and not targets.PARKED.holds(ratio):
        raise click.ClickException("parked pods cost the others too much of their throughput")


def drain(workload: Workload, parked: list[Manifest], snapshot: Path, timeout: float) -> dict:
    def failed_attempts() -> float:
        name = "scheduler_schedule_attempts_total"
        return sum(s.value for s in probes.metric(cluster, process, name, result="unschedulable"))

    with restored(snapshot) as cluster:
        client, backlog = cluster.client, _names(workload.pending)
        process = pyscheduler(cluster, workload)
        warm_up(cluster, process, timeout)
        if parked:
            wait_for_events(client, _names(parked), timeout, "FailedScheduling", patience=30)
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

        joined = [change for change in changes if change.get("kind") == "Node"]
        pods = client.list("Pod", labels=BACKLOG_LABEL)
        refuse(violations(workload.nodes + joined, pods, backlog))
        if bound := client.list("Pod", labels="parked", fields="spec.nodeName!="):
            raise RunFailed(f"bound {len(bound)} pods that fit nowhere")
    return {
        "parked": len(parked),
        "pods_per_second": len(backlog) / (bindings.last_seen - started),
        "cpu_ms_per_pod": 1000 * cpu_seconds / len(backlog),
        "retries": attempts,
        "changes_per_second": changes_per_second,
    }


@contextlib.contextmanager
def churn(client: Client, nodes: list[Manifest]) -> Iterator[list[Manifest]]:
    """Each second ten placed pods come and go, two nodes join and leave, and two are relabelled.

    It yields the growing list of the changes made: what was created, or else a name. Those that
    have begun are finished on leaving, and the first begins at once.
    """
    changes, stop = [], threading.Event()

    def delete(kind: str, name: str) -> None:
        client.delete(kind, name)
        changes.append({"deleted": name})

    def tick(number: int) -> None:
        host = nodes[number % len(nodes)]["metadata"]["name"]
        pod = make_pod(f"churn-{number}", cpu="10m", labels={"app": "churn"}, node=host)
        changes.append(client.create(pod))
        delete("Pod", f"churn-{number}")
        if not number % 5:
            changes.append(client.create(make_node(f"joined-{number}", cpu=16, memory="64Gi")))
            client.patch("Node", host, {"metadata": {"labels": {"revision": str(number)}}})
            changes.append({"relabelled": host})
            delete("Node", f"joined-{number}")

    def keep_time() -> None:
        # Ticks overlap, so that a busy API server does not thin the churn out.
        started, ticks = time.monotonic(), []
        for number in count():
            ticks.append(threads.submit(tick, number))
            if stop.wait(max(0, started + (number + 1) * TICK - time.monotonic())):
                break
        for each in ticks:
            each.result()

    with ThreadPoolExecutor(16) as threads:
        clock = threads.submit(keep_time)
        try:
            yield changes
        finally:
            stop.set()
            clock.result()


def _names(pods: list[Manifest]) -> list[str]:
    return [pod["metadata"]["name"] for pod in pods]


if __name__ == "__main__":
    main()
