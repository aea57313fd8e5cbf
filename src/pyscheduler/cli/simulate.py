"""`pyscheduler simulate`: place pods, and try changes, with no cluster."""

import difflib
import os
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from pyscheduler.cli import offline, options, scenario
from pyscheduler.config.errors import quote, shorten
from pyscheduler.loader import load_plugins
from pyscheduler.offline import simulate as package
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.simulate import what_ifs
from pyscheduler.offline.simulate.text import render
from pyscheduler.offline.tables.cells import count
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operators import is_operated, kind_of
from pyscheduler.offline.world.pods import Key, controller_of, key_of
from pyscheduler.offline.world.workloads import is_workload

EXAMPLE = Path(package.__file__).with_name("example.yaml")
_PENDING_EXIT_CODE = 3


@click.command()
@scenario.options_of_the_cluster("Start from a small example cluster.", "the default plugins")
@click.option(
    "--fit",
    metavar="FILE|NAME",
    help="Count how many more copies fit of a pod or workload: in a file, or named in the input.",
)
@scenario.options_of_the_run
@click.option(
    "--fail-on-pending",
    is_flag=True,
    help="Exit with 3 if a pod stays pending, or a workload's pods cannot be simulated.",
)
@options.output_option
@click.option("-v", "--v", "verbosity", type=click.IntRange(0), default=0, help="Log verbosity.")
def simulate(**flags: Any) -> None:
    """Place pods with the engine and plugins that `run` uses. Nothing is written anywhere.

    Try: pyscheduler simulate --example --drain-zone zone-b
    """
    scenario.check(flags)
    with offline.plain_errors():
        setups = scenario.load_setups(flags, load_plugins(flags["plugin_dirs"]))
        source, setups = scenario.read_source(flags, setups, EXAMPLE)
        inputs = source.inputs()
        fit = flags["fit"] and _model(flags["fit"], inputs, flags["namespace"])
        changes = what_ifs.WhatIfs(flags["add_nodes"], flags["drain"], flags["drain_zone"], fit)
        with scenario.progress_bar("Placing pods") as on_progress:
            outcomes = [
                what_ifs.run(inputs, setup, changes, flags["seed"], on_progress) for setup in setups
            ]
    outcome, *others = outcomes
    outcome.compared = next(iter(others), None)
    if flags["output"] == "json":
        offline.print_json(outcome)
    else:
        offline.print_blocks(partial(render, outcome))
    if flags["fail_on_pending"]:
        if number := len(outcome.skipped_workloads):
            workloads = count(number, "workload")
            click.echo(f"Error: the pods of {workloads} were not simulated", err=True)
        if number or any(each.pending for each in outcomes):
            sys.exit(_PENDING_EXIT_CODE)


def _model(argument: str, inputs: Inputs, namespace: str) -> Manifest:
    def has_copies(each: Manifest) -> bool:
        is_pod = kinds.type_of(each) == ("v1", "Pod")
        return is_pod or (is_workload(each) and each["kind"] != "DaemonSet")

    if os.path.exists(argument) and not os.path.isdir(argument):
        found = list(filter(has_copies, read_manifests([Path(argument)], namespace=namespace)))
        if len(found) != 1:
            message = f"--fit needs one pod or workload, and {argument} has {len(found)}"
            raise what_ifs.WhatIfError(message)
        return found[0]
    known = [each for each in (*inputs.pods, *inputs.objects) if has_copies(each)]
    stated, _, name = argument.rpartition("/")
    key = stated or namespace, name
    found = [each for each in known if key_of(each) == key]
    if not found:
        message = f"--fit: no file, pod or workload is named {quote(argument)}"
        raise what_ifs.WhatIfError(message + _suggestion(key, map(key_of, known)))
    # A LeaderWorkerSet has the name of its StatefulSet.
    found = [each for each in found if not controller_of(each)] or found
    if len(found) > 1 and any(map(is_operated, found)):
        both = " and a ".join(map(kind_of, found))
        raise what_ifs.WhatIfError(f"--fit: {quote(argument)} names a {both}; give one in a file")
    return found[-1]


def _suggestion(key: Key, known: Iterable[Key]) -> str:
    """Only names are compared, since a shared namespace would make any two look alike."""
    namespace, name = key
    homes = {each: at for at, each in sorted(known, key=lambda each: each[0] == namespace)}
    close = difflib.get_close_matches(shorten(name).lower(), homes, n=1, cutoff=0.7)
    return f"; did you mean {quote(f'{homes[close[0]]}/{close[0]}')}?" if close else ""
