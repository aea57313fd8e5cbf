"""`pyscheduler replay`: play days or months of jobs in virtual time, with no cluster."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from pyscheduler.cli import offline, scenario
from pyscheduler.loader import load_plugins
from pyscheduler.offline import replay as package
from pyscheduler.offline.replay.player import Replay
from pyscheduler.offline.replay.report.summary import Report, summarize
from pyscheduler.offline.replay.report.text import render
from pyscheduler.offline.replay.traces.errors import TraceError
from pyscheduler.offline.replay.traces.reader import read_trace
from pyscheduler.offline.simulate.what_ifs import WhatIfs
from pyscheduler.offline.world.shipped import SHIPPED_PROFILE, like_the_shipped_profile

EXAMPLE_CLUSTER = Path(package.__file__).with_name("example.yaml")
EXAMPLE_JOBS = EXAMPLE_CLUSTER.with_suffix(".csv")
_FILE = click.Path(path_type=Path, readable=False, allow_dash=True)


@click.command()
@click.option(
    "--jobs", type=_FILE, metavar="FILE", help="A CSV of jobs, or finished pods from kubectl."
)
@scenario.options_of_the_cluster(
    "Start from a small example cluster, and a week of its jobs.",
    f"the shipped profile {SHIPPED_PROFILE}",
)
@scenario.options_of_the_run
@click.option(
    "--compare-with",
    type=_FILE,
    multiple=True,
    metavar="FILE",
    help="Run again with these objects too, such as changed Queues, and show both.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json", "html"]),
    default="text",
    help="json is for scripts, and html is one page with charts.",
)
@click.option("-v", "--v", "verbosity", type=click.IntRange(0), default=0, help="Log verbosity.")
def replay(**flags: Any) -> None:
    """Play jobs over time with the engine and plugins that `run` uses, and tell how long they wait.

    Nothing is written anywhere.

    Try: pyscheduler replay --example
    """
    scenario.check(flags)
    if not (flags["jobs"] or flags["example"]):
        raise click.UsageError("give the jobs with --jobs")
    if [flags["jobs"], *flags["files"], *flags["compare_with"]].count(Path("-")) > 1:
        raise click.UsageError("only one file can come from standard input")
    show = _printer(flags["output"])
    try:
        trace = read_trace(flags["jobs"] or EXAMPLE_JOBS)
    except TraceError as error:
        raise click.ClickException(str(error)) from None
    with offline.plain_errors():
        registry = load_plugins(flags["plugin_dirs"])
        shipped = like_the_shipped_profile(registry, [SHIPPED_PROFILE], "defaults")
        setups = scenario.load_setups(flags, registry, shipped)
        source, setups = scenario.read_source(flags, setups, EXAMPLE_CLUSTER)
        sides = [(source.inputs(), setups[0])]
        if more := flags["compare_with"]:
            name = f"{setups[-1].name} with {', '.join(map(str, more))}"
            sides.append((source.inputs(more), replace(setups[-1], name=name)))
        elif flags["compare"]:
            sides.append((sides[0][0], setups[1]))
        changes = WhatIfs(flags["add_nodes"], flags["drain"], flags["drain_zone"])
        with scenario.progress_bar("Playing jobs") as on_progress:
            results = [
                Replay(*side, trace, changes, flags["namespace"], flags["seed"]).play(on_progress)
                for side in sides
            ]
    show(summarize(*results))


def _printer(output: str) -> Callable[[Report], None]:
    """It is chosen first, so that no one waits for a page that cannot be drawn."""
    if output == "json":
        return offline.print_json
    if output == "text":
        return lambda report: offline.print_blocks(partial(render, report))
    try:
        from pyscheduler.offline.replay.report.page import render_page
    except ImportError:
        message = "-o html needs the extra `charts`: pip install 'kube-pyscheduler[charts]'"
        raise click.ClickException(message) from None
    return lambda report: click.echo(render_page(report).encode())
