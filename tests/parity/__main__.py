"""python -m tests.parity"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from pyscheduler.testing.control_plane import ControlPlane
from tests.parity import reproduction
from tests.parity.runner import play, run_alone
from tests.parity.tally import Tally

_POSITIVE = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=0, help="Chooses the clusters and the pods.")
@click.option("--count", default=10_000, type=_POSITIVE, help="Decisions to compare.")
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
def main(seed, count, per_cluster, jobs, shrink, output, replay):
    """Compare pyscheduler's decisions with kube-scheduler's."""
    started = time.monotonic()
    tally, disagreements = Tally(), []
    if replay:
        with ControlPlane(kubelet=False) as control_plane:
            found = play(control_plane, reproduction.load(replay), tally)
        click.echo("\n".join(found.differences) if found else "The schedulers agree.")
        sys.exit(1 if found else 0)

    plan = [
        (f"seed-{seed}-cluster-{number}", min(per_cluster, count - done))
        for number, done in enumerate(range(0, count, per_cluster))
    ]
    shares = [plan[job::jobs] for job in range(min(jobs, len(plan)))]
    with ProcessPoolExecutor(jobs) as processes:
        for part, found in processes.map(run_alone, shares):
            tally.merge(part)
            disagreements += found
    click.echo(f"{tally}, in {time.monotonic() - started:.0f} s")
    if disagreements:
        with ControlPlane(kubelet=False) as control_plane:
            for position, each in enumerate(disagreements):
                smaller = reproduction.shrink(control_plane, each, 0 if position else shrink)
                click.echo(reproduction.report(smaller, output, with_objects=not position))
        sys.exit(f"The schedulers disagreed in {len(disagreements)} of {len(plan)} clusters.")
    if missing := tally.missing():
        sys.exit(f"The run was too small to prove anything. It had 0 {', 0 '.join(missing)}.")
    click.echo("No disagreement.")


if __name__ == "__main__":
    main()
