"""`python -m bench`."""

import contextlib
import json
import os
import platform
import sys
from collections import defaultdict
from pathlib import Path
from random import Random

import click
from rich.console import Console

from bench import report
from bench.contenders import CONTENDERS
from bench.measure import Measurement, RunFailed, create_backlog, measure
from bench.workloads import WORKLOADS, Workload
from pyscheduler.testing.binaries import BinariesNotFound, find_binaries
from pyscheduler.testing.processes import ProcessGroup, StartError

POSITIVE = click.FloatRange(0, min_open=True)


@click.command(context_settings={"show_default": True})
@click.option(
    "-w",
    "--workload",
    "workloads",
    multiple=True,
    type=click.Choice(list(WORKLOADS)),
    default=list(WORKLOADS),
    show_default="all",
    help="May be repeated.",
)
@click.option(
    "-c",
    "--contender",
    "contenders",
    multiple=True,
    type=click.Choice(list(CONTENDERS)),
    default=list(CONTENDERS),
    show_default="all",
    help="May be repeated.",
)
@click.option("--runs", type=click.IntRange(1), default=3, help="Runs to take the median of.")
@click.option("--scale", type=POSITIVE, default=1.0, help="0.1 is a tenth of the nodes and pods.")
@click.option("--seed", default=1, help="Seed of the workloads.")
@click.option("--timeout", type=POSITIVE, default=600.0, help="Seconds that one run may take.")
@click.option(
    "--json", "json_file", type=click.Path(dir_okay=False, path_type=Path), help="Save every run."
)
def main(
    workloads: tuple[str, ...],
    contenders: tuple[str, ...],
    runs: int,
    scale: float,
    seed: int,
    timeout: float,
    json_file: Path | None,
) -> None:
    """Drain the same backlog with each contender, each time on a fresh control plane."""
    if sys.platform != "linux":
        raise click.ClickException("the benchmark reads /proc, so it needs Linux")
    if json_file and not json_file.parent.is_dir():
        raise click.BadParameter(f"there is no folder {json_file.parent}", param_hint="--json")
    machine = {"cpus": len(os.sched_getaffinity(0)), "python": platform.python_version()}
    results = {"machine": machine, "runs": runs, "scale": scale, "seed": seed, "workloads": {}}
    console = Console()
    failures = []
    try:
        if "kube-scheduler" in contenders:
            find_binaries().path("kube-scheduler")
        for name in workloads:
            workload = WORKLOADS[name](Random(seed), scale)
            measurements, failed = compare(name, workload, contenders, runs, timeout)
            failures += [f"{contender} on {name}" for contender in failed]
            results["workloads"][name] = {
                "nodes": len(workload.nodes),
                "pods": len(workload.pending),
                "contenders": report.summarize(measurements),
                "failed": failed,
            }
            console.print(report.table(name, results["workloads"][name]))
            if json_file:
                json_file.write_text(json.dumps(results, indent=2) + "\n")
    except (BinariesNotFound, StartError) as error:
        raise click.ClickException(str(error)) from None
    console.print(f"Median of {runs}, on {machine['cpus']} CPUs. {report.METHOD}", highlight=False)
    if failures:
        raise click.ClickException(f"failed: {', '.join(failures)}")


def compare(
    name: str, workload: Workload, contenders: tuple[str, ...], runs: int, timeout: float
) -> tuple[dict[str, list[Measurement]], dict[str, str]]:
    """The runs of each contender that passed every time, and why each other one failed."""
    measurements, failed = defaultdict(list), {}
    contenders = tuple(each for each in contenders if workload.gangs or each != "without-gangs")
    with contextlib.closing(ProcessGroup()) as scratch:
        snapshot = scratch.directory / "backlog"
        click.echo(f"{name}: creating the backlog", err=True)
        create_backlog(workload, snapshot)
        # Taking turns spreads any drift in the machine's speed over all the contenders.
        for run in range(1, runs + 1):
            for contender in (each for each in contenders if each not in failed):
                try:
                    result = measure(CONTENDERS[contender], workload, snapshot, timeout)
                except RunFailed as error:
                    measurements.pop(contender, None)
                    outcome = failed[contender] = str(error)
                else:
                    measurements[contender].append(result)
                    outcome = f"{result.seconds:.2f} s, {result.cpu_ms_per_pod:.2f} ms CPU a pod"
                click.echo(f"{name}, run {run}, {contender}: {outcome}", err=True)
    return measurements, failed


if __name__ == "__main__":
    main()
