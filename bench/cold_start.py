"""`python -m bench.cold_start`: the time to the first Binding in a cluster of large pods."""

import os
from functools import partial

import click

from bench import report, targets
from bench.command import Bench, bench_command
from bench.comparison import compare
from bench.memory import lifelike

SCHEDULERS = ("pyscheduler", "kube-scheduler")
PLACED_PER_NODE = 30
# etcd keeps both writes of each pod until it compacts, which outgrows its default of 2 GiB.
ETCD_QUOTA_BYTES = 8 << 30


@bench_command
@click.option("--runs", type=click.IntRange(1), default=1, help="Runs to take the median of.")
def main(bench: Bench, runs: int) -> None:
    """Start each scheduler on 5,000 nodes that hold 150,000 pods of about 7 KB, with 1,000 pending.

    Fails if a run does, or if at full size pyscheduler's first Binding is the later one.
    """
    os.environ.setdefault("ETCD_QUOTA_BACKEND_BYTES", str(ETCD_QUOTA_BYTES))
    workload = bench.backlogs.build(partial(lifelike, placed_per_node=PLACED_PER_NODE))
    with bench.backlogs.snapshot("cold-start", workload) as snapshot:
        if bench.prepare:
            return
        result = compare("cold-start", workload, snapshot, SCHEDULERS, runs, bench.timeout)
    bench.record("cold-start", "lifelike", {**result, "placed": len(workload.placed)}, runs)
    recorded = bench.recorded["cold-start"]
    report.show(report.cold_start_table(recorded))
    if targets.verdict([targets.FIRST_BINDING], recorded["lifelike"]) in targets.FAILING:
        raise click.ClickException("a run failed, or kube-scheduler bound its first pod sooner")


if __name__ == "__main__":
    main()
