"""`pyscheduler defragment`: propose moves of pods, and make none."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from pyscheduler.cli import offline, options, scenario
from pyscheduler.loader import load_plugins
from pyscheduler.offline import defragment as package
from pyscheduler.offline.defragment.rehearsal import Rehearsal, with_rules_for_moves
from pyscheduler.offline.defragment.text import render
from pyscheduler.offline.simulate.what_ifs import WhatIfs, node_changes
from pyscheduler.offline.world.shipped import SHIPPED_PROFILE, like_the_shipped_profile

EXAMPLE = Path(package.__file__).with_name("example.yaml")


@click.command()
@scenario.options_of_the_cluster("Start from a small example cluster.", SHIPPED_PROFILE)
@click.option(
    "--for",
    "job",
    metavar="[NAMESPACE/][KIND/]NAME",
    help="Make room for this waiting job, PodGroup or pod, in place of freeing whole nodes.",
)
@click.option("--max-moves", type=click.IntRange(0), metavar="N", help="Propose no more than this.")
@scenario.seed_option
@options.output_option
@click.option("-v", "--v", "verbosity", type=click.IntRange(0), default=0, help="Log verbosity.")
def defragment(**flags: Any) -> None:
    """Propose a few moves of pods that free whole nodes. Nothing is written anywhere.

    Try: pyscheduler defragment --example --for train
    """
    scenario.check(flags)
    with offline.plain_errors():
        registry = load_plugins(flags["plugin_dirs"])
        shipped = like_the_shipped_profile(registry, [SHIPPED_PROFILE], SHIPPED_PROFILE)
        setups = [
            with_rules_for_moves(each) for each in scenario.load_setups(flags, registry, shipped)
        ]
        source, (setup,) = scenario.read_source(flags, setups, EXAMPLE)
        inputs = source.inputs()
        steps = node_changes(
            inputs, WhatIfs(flags["add_nodes"], flags["drain"], flags["drain_zone"])
        )
        with (
            scenario.progress_bar("Trying moves"),
            closing(Rehearsal(setup, flags["seed"])) as rehearsal,
        ):
            proposal = rehearsal.propose(
                inputs, steps, flags["job"], flags["namespace"], flags["max_moves"]
            )
    if flags["output"] == "json":
        offline.print_json(proposal)
    else:
        offline.print_blocks(partial(render, proposal))
