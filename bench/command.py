"""The options and the error handling that the benchmark's commands share."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import click

from bench import results
from bench.backlogs import Backlogs
from bench.measure import RunFailed
from pyscheduler.testing.binaries import BinariesNotFound, find_binaries
from pyscheduler.testing.processes import StartError

POSITIVE = click.FloatRange(0, min_open=True)
OPTIONS = [
    click.option("--scale", type=POSITIVE, default=1.0, help="0.1 is a tenth of the full size."),
    click.option("--seed", default=1, help="Seed of the workloads."),
    click.option("--timeout", type=POSITIVE, default=600.0, help="Seconds that one run may take."),
    click.option(
        "--backlogs",
        type=click.Path(file_okay=False, path_type=Path),
        help="Keep each backlog's etcd snapshot here, and reuse it.",
    ),
    click.option("--prepare", is_flag=True, help="Only create the snapshots in --backlogs."),
    click.option(
        "--json",
        "json_file",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Merge the results into this file.",
    ),
]


@dataclass
class Bench:
    backlogs: Backlogs
    prepare: bool
    timeout: float
    json_file: Path | None
    recorded: dict = field(default_factory=dict)
    """This invocation's results, in the form of the file."""

    def record(self, section: str, name: str, result: dict, runs: int = 1) -> None:
        how = {"runs": runs, "scale": self.backlogs.scale, "seed": self.backlogs.seed}
        result = {**how, "machine": results.machine(), **result}
        self.recorded.setdefault(section, {})[name] = result
        if self.json_file:
            results.merge(self.json_file, section, name, result)


def bench_command(function: Callable[..., None]) -> click.Command:
    """Make a command of a function that takes a `Bench`, and then any options of its own."""

    @functools.wraps(function)
    def run(scale, seed, timeout, backlogs, prepare, json_file, **own):
        if sys.platform != "linux":
            raise click.ClickException("the benchmark reads /proc, so it needs Linux")
        if prepare and not backlogs:
            raise click.UsageError("--prepare needs --backlogs, a folder to keep them in")
        if json_file and not json_file.parent.is_dir():
            raise click.BadParameter(f"there is no folder {json_file.parent}", param_hint="--json")
        if json_file and json_file.exists():
            results.load(json_file)  # refuse it now, not after the first run
        try:
            if backlogs:
                backlogs.mkdir(parents=True, exist_ok=True)
            find_binaries().path("kube-scheduler")
            function(Bench(Backlogs(backlogs, seed, scale), prepare, timeout, json_file), **own)
        except (BinariesNotFound, StartError, RunFailed, OSError) as error:
            raise click.ClickException(str(error)) from None

    for option in reversed(OPTIONS):
        run = option(run)
    return click.command(context_settings={"show_default": True})(run)
