"""The runs of several contenders on one backlog."""

from collections import defaultdict
from pathlib import Path

import click

from bench import report
from bench.contenders import CONTENDERS
from bench.measure import RunFailed, measure
from bench.workloads import Workload


def compare(
    name: str,
    workload: Workload,
    snapshot: Path,
    contenders: tuple[str, ...],
    runs: int,
    timeout: float,
) -> dict:
    """The figures of each contender that passed every time, and why each other one failed."""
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
    return {
        "nodes": len(workload.nodes),
        "pods": len(workload.pending),
        "contenders": report.summarize(measurements),
        "failed": failed,
    }
