"""python -m tests.parity"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click

from tests.parity import reproduction
from tests.parity.runner import control_plane_for, play, run_alone
from tests.parity.tally import Tally

_POSITIVE = click.IntRange(min=1)
_COUNTS = {"default": 10_000, "alpha": 5000}


@click.command(context_settings={"show_default": True})
@click.option(
    "--run",
    "runs",
    multiple=True,
    type=click.Choice(list(_COUNTS)),
    default=list(_COUNTS),
    show_default="both",
    help="kube-scheduler as it comes, or with the alpha gates of later releases' features.",
)
@click.option("--seed", default=0, help="Chooses the clusters and the pods.")
@click.option(
    "--count",
    type=_POSITIVE,
    help="Decisions in each run.  [default: 10000, and 5000 with the gates]",
)
@click.option("--per-cluster", default=125, type=click.IntRange(1, 1000), help="Pods per cluster.")
@click.option("--jobs", default=2, type=_POSITIVE, help="Control planes that work at once.")
@click.option("--shrink", default=60, help="Seconds to spend on shrinking the first disagreement.")
@click.option(
    "--output",
    default=".parity",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for reproductions.",
)
@click.option(
    "--replay",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Ask both schedulers again about a saved reproduction.",
)
def main(runs, seed, count, per_cluster, jobs, shrink, output, replay):
    """Compare pyscheduler's decisions with kube-scheduler's."""
    if replay:
        scenario = reproduction.load(replay)
        with control_plane_for(alpha=scenario.alpha) as control_plane:
            found = play(control_plane, scenario, Tally())
        click.echo("\n".join(found.differences) if found else "The schedulers agree.")
        sys.exit(1 if found else 0)

    failures = []
    for name in runs:
        click.echo(f"The {name} run")
        alpha, total = name == "alpha", count or _COUNTS[name]
        plan = [
            (
                f"{'alpha' if alpha else 'seed'}-{seed}-cluster-{number}",
                min(per_cluster, total - done),
            )
            for number, done in enumerate(range(0, total, per_cluster))
        ]
        tally, disagreements = _compare(plan, jobs, alpha)
        if disagreements:
            _report(disagreements, alpha, shrink, output)
            where = f"{len(disagreements)} of {len(plan)} clusters"
            failures.append(f"In the {name} run the schedulers disagreed in {where}.")
        elif missing := tally.missing():
            lacks = f"It had 0 {', 0 '.join(missing)}."
            failures.append(f"The {name} run was too small to prove anything. {lacks}")
    if failures:
        sys.exit("\n".join(failures))
    click.echo("No disagreement.")


def _compare(plan, jobs, alpha):
    started, tally, disagreements = time.monotonic(), Tally(), []
    shares = [plan[job::jobs] for job in range(min(jobs, len(plan)))]
    with ProcessPoolExecutor(jobs) as processes:
        for part, found in processes.map(partial(run_alone, alpha=alpha), shares):
            tally.merge(part)
            disagreements += found
    click.echo(f"{tally}, in {time.monotonic() - started:.0f} s\n")
    return tally, disagreements


def _report(disagreements, alpha, seconds, output):
    with control_plane_for(alpha=alpha) as control_plane:
        for position, each in enumerate(disagreements):
            smaller = reproduction.shrink(control_plane, each, 0 if position else seconds)
            click.echo(reproduction.report(smaller, output, with_objects=not position))


if __name__ == "__main__":
    main()
