"""`python -m bench`."""

import click

from bench import report, results, targets
from bench.command import Bench, bench_command
from bench.comparison import compare
from bench.contenders import CONTENDERS
from bench.workloads import WORKLOADS

RUNS = 3
RUNS_OF_CROWDED = 1  # each takes minutes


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
    "--runs",
    type=click.IntRange(1),
    show_default=f"{RUNS}, and {RUNS_OF_CROWDED} of crowded",
    help="Runs to take the median of.",
)
def main(
    bench: Bench, workloads: tuple[str, ...], contenders: tuple[str, ...], runs: int | None
) -> None:
    """Drain the same backlog with each contender, each time on a fresh control plane.

    Fails if a run does, or if a workload at full size misses its limits.
    """
    for name in workloads:
        workload = bench.backlogs.build(WORKLOADS[name])
        its_runs = runs or (RUNS_OF_CROWDED if name == "crowded" else RUNS)
        with bench.backlogs.snapshot(name, workload) as snapshot:
            if bench.prepare:
                continue
            result = compare(name, workload, snapshot, contenders, its_runs, bench.timeout)
        bench.record("workloads", name, result, its_runs)
        report.show(report.workload_table(name, result))
    if bench.prepare:
        return
    everything = results.load(bench.json_file) if bench.json_file else bench.recorded
    report.show(report.summary_table(everything["workloads"]))
    short = [
        name
        for name, result in bench.recorded["workloads"].items()
        if targets.verdict(targets.TARGETS[name], result) in targets.FAILING
    ]
    if short:
        raise click.ClickException(f"failed or short of its limits: {', '.join(short)}")


if __name__ == "__main__":
    main()
