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
from pyscheduler.offline.simulate.what_ifs import WhatIfs, node_changes
from pyscheduler.offline.world.setup import Setup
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
    "--compare-add-nodes",
    multiple=True,
    metavar="NODE=COUNT",
    callback=scenario.node_counts,
    help="Run again with these copies of a node too, and show both.",
)
@click.option(
    "--compare-drain",
    multiple=True,
    metavar="NODE|SELECTOR",
    help="Run again with these nodes drained too, and show both.",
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
        shipped = like_the_shipped_profile(registry, [SHIPPED_PROFILE], SHIPPED_PROFILE)
        setups = scenario.load_setups(flags, registry, shipped)
        source, setups = scenario.read_source(flags, setups, EXAMPLE_CLUSTER)
        changes = WhatIfs(flags["add_nodes"], flags["drain"], flags["drain_zone"])
        first = Replay(
            source.inputs(), setups[0], trace, changes, flags["namespace"], flags["seed"]
        )
        sides = [first, *_other_side(flags, first, source, setups[-1])]
        node_changes(sides[-1].inputs, sides[-1].changes)  # for a mistake to show before the wait
        with scenario.progress_bar("Playing jobs") as on_progress:
            results = [side.play(on_progress) for side in sides]
    show(summarize(*results))


def _other_side(
    flags: scenario.Flags, first: Replay, source: scenario.Source, setup: Setup
) -> list[Replay]:
    files, added, drained = (flags[f"compare_{each}"] for each in ("with", "add_nodes", "drain"))
    differences = [
        *(f"{path} applied" for path in files),
        *(f"{number} more of {node}" for node, number in added),
        *(f"{nodes} drained" for nodes in drained),
    ]
    if not (differences or flags["compare"]):
        return []
    inputs, changes = source.inputs(files) if files else first.inputs, first.changes
    if differences:
        setup = replace(setup, name=f"{setup.name} ({', '.join(differences)})")
    changes = replace(
        changes, add_nodes=[*changes.add_nodes, *added], drain=[*changes.drain, *drained]
    )
    return [replace(first, inputs=inputs, setup=setup, changes=changes)]


def _printer(output: str) -> Callable[[Report], None]:
    """It is chosen first, so that no one waits for a page that cannot be drawn."""
    if output == "json":
        return offline.print_json
    if output == "text":
        return lambda report: offline.print_blocks(partial(render, report))
    try:
        from pyscheduler.offline.replay.report.page import render_page
    except ModuleNotFoundError:
        message = "-o html needs the extra `charts`: run `pip install '.[charts]'` in the checkout"
        raise click.ClickException(message) from None
    return lambda report: click.echo(render_page(report).encode())
