"""`python -m bench.replay FOLDER`: `pyscheduler replay` on Microsoft's ITP traces.

They are in data/raw-traces.tar.gz of https://github.com/microsoft/elasticflow-traces, under the
MIT licence, and were published with "ElasticFlow" (ASPLOS 2023).
"""

import csv
import json
import subprocess
import sys
import tempfile
from math import ceil, isnan, nan
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import click

from pyscheduler.testing.builders import make_node

GPU, GPUS_PER_NODE, HOUR = "nvidia.com/gpu", 8, 3600
LARGE_JOB_GPUS = 32
MOST_OF_STRICTS_WAIT = 0.6
POLICIES = ("Strict", "Greedy", "Backfill")
RUN_TIMES = {"true": 1, "threefold": 3, "none": None}
"""What a job states, as a multiple of its duration."""

# A process's peak memory is never below its parent's, so the parent must not hold the traces.
MEASURE = """
import resource, subprocess, sys, time

started = time.perf_counter()
status = subprocess.call(sys.argv[2:], stdout=open(sys.argv[1], "w"))
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status)
"""


class Job(NamedTuple):
    submitted: float
    name: str
    duration: float
    gpus: int


class Run(NamedTuple):
    report: dict
    seconds: float
    cpu_seconds: float
    peak_mib: float


class Waits(NamedTuple):
    """Means, in hours."""

    overall: float
    large_jobs: float


def read_jobs(paths):
    """Those of all the files, in order of submission."""
    jobs = []
    for path in paths:
        try:
            for row in csv.DictReader(path.read_text().splitlines()):
                submitted, duration = float(row["submission_time"]), float(row["duration"])
                jobs.append(Job(submitted, row["job_id"], duration, int(row["num_gpu"])))
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise click.ClickException(f"cannot read {path} as an ITP trace: {error}") from None
    if not jobs:
        raise click.ClickException("found no jobs: the folder should hold cluster01.csv and so on")
    return sorted(jobs)


def first_part(jobs, fraction):
    return jobs[: ceil(len(jobs) * fraction)]


def write_jobs(path, jobs, overstated):
    """A job that is larger than a node is a gang of pods that each fill one."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["name", "submitted", "duration", "expected", "pods", GPU])
        for job in jobs:
            expected = job.duration * overstated if overstated else ""
            pods, gpus = ceil(job.gpus / GPUS_PER_NODE), min(job.gpus, GPUS_PER_NODE)
            writer.writerow([job.name, job.submitted, job.duration, expected, pods, gpus])


def write_cluster(path, nodes, dequeue):
    queue = {
        "apiVersion": "pyscheduler.io/v1alpha1",
        "kind": "Queue",
        "metadata": {"name": "default"},
        "spec": {"namespaces": ["*"], "dequeue": dequeue},
    }
    items = [make_node(f"node-{number}", resources={GPU: GPUS_PER_NODE}) for number in range(nodes)]
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [*items, queue]}))


def run_command(jobs, nodes, dequeue, overstated):
    with tempfile.TemporaryDirectory() as directory:
        cluster, trace, output = (Path(directory, each) for each in ("in.json", "jobs.csv", "out"))
        write_cluster(cluster, nodes, dequeue)
        write_jobs(trace, jobs, overstated)
        command = [sys.executable, "-m", "pyscheduler", "replay", "-f", cluster, "--jobs", trace]
        measured = [sys.executable, "-c", MEASURE, output, *command, "-o", "json"]
        process = subprocess.run(measured, stdout=subprocess.PIPE, check=False)
        report = None if process.returncode else json.loads(output.read_bytes())
    if not report or report["overall"]["finished"] != len(jobs):
        raise click.ClickException(f"replay did not finish all {len(jobs):,} jobs")
    seconds, cpu_seconds, peak = map(float, process.stdout.split())
    return Run(report, seconds, cpu_seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))


def mean_waits(report):
    large = [job for job in report["jobs"] if job["requests"][GPU] >= LARGE_JOB_GPUS]
    of_large = mean(job["started"] - job["submitted"] for job in large) if large else nan
    return Waits(report["overall"]["waits"]["mean"] / HOUR, of_large / HOUR)


def misses(strict, backfill):
    if backfill.overall > MOST_OF_STRICTS_WAIT * strict.overall:
        yield f"Backfill's mean wait is more than {MOST_OF_STRICTS_WAIT} of Strict's"
    if backfill.large_jobs > strict.large_jobs:
        yield "large jobs wait longer under Backfill than under Strict"


def print_row(*cells):
    click.echo(f"| {' | '.join(cells)} |")


def print_titles(*titles):
    print_row(*titles)
    click.echo("|---" * len(titles) + "|")


def compare_policies(jobs, nodes, run_times):
    """Returns the targets that were missed, which hold for true run times."""
    click.echo(f"{len(jobs):,} jobs on {nodes} nodes of {GPUS_PER_NODE} GPUs:\n")
    print_titles(
        *("Stated run times", "Policy", "Mean wait", f"Jobs of {LARGE_JOB_GPUS} GPUs or more"),
        *("95th percentile", "Utilisation", "Seconds", "CPU seconds"),
    )
    missed = []
    for stated in run_times:
        waits = {}
        for policy in POLICIES:
            run = run_command(jobs, nodes, policy, RUN_TIMES[stated])
            waits[policy] = mean_waits(run.report)
            hours = [*waits[policy], run.report["overall"]["waits"]["p95"] / HOUR]
            print_row(
                stated,
                policy,
                *("-" if isnan(each) else f"{each:.1f} h" for each in hours),
                f"{run.report['utilisation'][GPU]:.0%}",
                f"{run.seconds:.1f}",
                f"{run.cpu_seconds:.1f}",
            )
        if stated == "true":
            missed += misses(waits["Strict"], waits["Backfill"])
    click.echo()
    return missed


def measure_growth(jobs, nodes):
    def costs(some):
        run = run_command(some, nodes, "Backfill", RUN_TIMES["true"])
        return run.cpu_seconds, run.peak_mib

    click.echo(f"On {nodes} nodes under Backfill. Figures per job are above a run of one job:\n")
    print_titles("Jobs", "CPU seconds", "CPU per job", "Peak MiB", "Memory per job")
    least_cpu, least_peak = costs(jobs[:1])
    for fraction in (1 / 8, 1 / 4, 1 / 2, 1):
        some = first_part(jobs, fraction)
        cpu, peak = costs(some)
        print_row(
            f"{len(some):,}",
            f"{cpu:.1f}",
            f"{(cpu - least_cpu) / len(some) * 1000:.1f} ms",
            f"{peak:,.0f}",
            f"{(peak - least_peak) / len(some) * 1024:.1f} KiB",
        )


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(["policies", "growth"]), help="Print one table.")
@click.option("--cluster", default="cluster06", help="The trace that the policies are compared on.")
@click.option("--nodes", type=click.IntRange(1), default=15, help="For the policies.")
@click.option(
    "--run-times",
    type=click.Choice(list(RUN_TIMES)),
    multiple=True,
    default=list(RUN_TIMES),
    help="What the jobs state, for the policies. May be repeated.",
)
@click.option("--growth-nodes", type=click.IntRange(1), default=200, help="For all traces merged.")
@click.option(
    "--scale",
    type=click.FloatRange(0, 1, min_open=True),
    default=1.0,
    help="Play only this first part of the jobs.",
)
def main(folder, only, cluster, nodes, run_times, growth_nodes, scale):
    """FOLDER holds cluster01.csv to cluster10.csv of github.com/microsoft/elasticflow-traces.

    Each figure comes from a process of its own. It fails unless, with true run times, Backfill's
    mean wait is at most 0.6 of Strict's, and its large jobs wait no longer than Strict's.
    """
    missed = []
    if only != "growth":
        jobs = first_part(read_jobs([folder / f"{cluster}.csv"]), scale)
        missed = compare_policies(jobs, nodes, run_times)
    if only != "policies":
        measure_growth(first_part(read_jobs(folder.glob("cluster*.csv")), scale), growth_nodes)
    if missed:
        raise click.ClickException("; ".join(missed))


if __name__ == "__main__":
    main()
