"""`python -m bench`."""

from collections import defaultdict
from pathlib import Path

import click

from bench import report, results, targets
from bench.command import Bench, bench_command
from bench.contenders import CONTENDERS
from bench.measure import Measurement, RunFailed, measure
from bench.workloads import WORKLOADS, Workload


@bench_command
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
@click.option(
    "--runs", type=click.IntRange(1), default=3, help="Runs to take the median of; crowded has one."
)
def main(bench: Bench, workloads: tuple[str, ...], contenders: tuple[str, ...], runs: int) -> None:
    """Drain the same backlog with each contender, each time on a fresh control plane.

    Fails if a run does, or if a workload at full size misses its limits.
    """
    for name in workloads:
        workload = bench.backlogs.build(WORKLOADS[name])
        its_runs = 1 if name == "crowded" else runs
        with bench.backlogs.snapshot(name, workload) as snapshot:
            if bench.prepare:
                continue
            measured, failed = compare(
                name, workload, snapshot, contenders, its_runs, bench.timeout
            )
        result = {
            "nodes": len(workload.nodes),
            "pods": len(workload.pending),
            "contenders": report.summarize(measured),
            "failed": failed,
        }
        bench.record("workloads", name, result, its_runs)
        report.show(report.workload_table(name, result))
    if bench.prepare:
        return
    everything = results.load(bench.json_file) if bench.json_file else bench.recorded
    report.show(report.summary_table(everything["workloads"]))
    short = [
        name
        for name, result in bench.recorded["workloads"].items()
        if targets.verdict(name, result) in ("NO", "run failed")
    ]
    if short:
        raise click.ClickException(f"failed or short of its limits: {', '.join(short)}")


def compare(
    name: str,
    workload: Workload,
    snapshot: Path,
    contenders: tuple[str, ...],
    runs: int,
    timeout: float,
) -> tuple[dict[str, list[Measurement]], dict[str, str]]:
    """The runs of each contender that passed every time, and why each other one failed."""
    measurements, failed = defaultdict(list), {}
    applies = {"without-gangs": workload.gangs, "without-queues": workload.queues}
    contenders = tuple(each for each in contenders if applies.get(each, True))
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
