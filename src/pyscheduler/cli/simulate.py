"""`pyscheduler simulate`: place pods, and try changes, with no cluster."""

import difflib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress

from pyscheduler.cli import offline, options
from pyscheduler.config.errors import quote, shorten
from pyscheduler.kube import Credentials
from pyscheduler.kube.auth.kubeconfig import default_namespace
from pyscheduler.loader import load_plugins
from pyscheduler.offline import simulate as package
from pyscheduler.offline.manifests.hints import config_hints
from pyscheduler.offline.manifests.inputs import Inputs, newest_kubelet_version
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.simulate import what_ifs
from pyscheduler.offline.simulate.simulation import OnProgress
from pyscheduler.offline.simulate.text import render
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operators import is_operated, kind_of
from pyscheduler.offline.world.pods import Key, controller_of, key_of
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.workloads import is_workload

EXAMPLE = Path(package.__file__).with_name("example.yaml")
_PENDING_EXIT_CODE = 3
_MAX_ADDED_NODES = 100_000


def _node_counts(_context: object, _option: object, values: Sequence[str]) -> list[tuple[str, int]]:
    pairs = [value.partition("=")[::2] for value in values]
    for _, number in pairs:
        if not (number.isdecimal() and len(number) < 10 and int(number) <= _MAX_ADDED_NODES):
            raise click.BadParameter(f"write NODE=COUNT, with a count up to {_MAX_ADDED_NODES}")
    return [(name, int(number)) for name, number in pairs]


@click.command()
@options.files_option
@click.option("--example", is_flag=True, help="Start from a small example cluster.")
@click.option("--from-cluster", is_flag=True, help="Start from the live cluster. It is only read.")
@options.kubeconfig_option
@options.context_option
@click.option(
    "-n", "--namespace", help="For objects that name none: default, or the live context's."
)
@options.config_option
@options.plugin_dir_option
@options.kubernetes_version_option("the live API server's, or else the newest kubelet's")
@click.option(
    "--add-nodes",
    multiple=True,
    metavar="NODE=COUNT",
    callback=_node_counts,
    help="Add copies of a node. May be repeated.",
)
@click.option(
    "--drain",
    multiple=True,
    metavar="NODE|SELECTOR",
    help="Drain a node, or those that a label selector such as rack=r3 matches. May be repeated.",
)
@click.option("--drain-zone", multiple=True, metavar="ZONE", help="Drain a zone. May be repeated.")
@click.option(
    "--fit",
    metavar="FILE|NAME",
    help="Count how many more copies fit of a pod or workload: in a file, or named in the input.",
)
@click.option(
    "--compare",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Run again with this configuration, and show both.",
)
@click.option("--seed", type=int, default=0, help="Decides ties between nodes.")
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
    if not (flags["files"] or flags["example"] or flags["from_cluster"]):
        raise click.UsageError("give the cluster with -f, --from-cluster or --example")
    if (flags["kubeconfig"] or flags["context"]) and not flags["from_cluster"]:
        raise click.UsageError("--kubeconfig and --context go with --from-cluster")
    offline.configure_logs(flags["verbosity"])
    with offline.plain_errors():
        registry = load_plugins(flags["plugin_dirs"])
        paths = [flags["config"], *filter(None, [flags["compare"]])]
        setups = [Setup.load(path, registry) for path in paths]
        for setup in setups:
            for warning in setup.configuration.warnings:
                offline.warn(warning)
        if flags["from_cluster"] and not flags["namespace"]:
            flags["namespace"] = default_namespace(flags["kubeconfig"], flags["context"])
        flags["namespace"] = flags["namespace"] or "default"
        inputs, setups = _read_inputs(flags, setups)
        fit = flags["fit"] and _model(flags["fit"], inputs, flags["namespace"])
        changes = what_ifs.WhatIfs(flags["add_nodes"], flags["drain"], flags["drain_zone"], fit)
        with _progress_bar() as on_progress:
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
            click.echo(f"Error: the pods of {number} workload(s) were not simulated", err=True)
        if number or any(each.pending for each in outcomes):
            sys.exit(_PENDING_EXIT_CODE)


def _read_inputs(flags: dict[str, Any], setups: list[Setup]) -> tuple[Inputs, list[Setup]]:
    """Also gives the setups, now following the version that goes with the input."""
    files = [*([EXAMPLE] if flags["example"] else []), *flags["files"]]
    readable = [resource for setup in setups for resource in setup.readable]
    manifests = read_manifests(files, readable, flags["namespace"], offline.warn)
    flag = flags["kubernetes_version"]
    if flags["from_cluster"]:
        credentials = Credentials(flags["kubeconfig"], flags["context"])
        version = offline.live_version(flag, credentials)
    else:
        version = options.version_to_follow(flag or newest_kubelet_version(manifests))
    setups = [setup.following(version) for setup in setups]
    resources = [resource for setup in setups for resource in setup.resources]
    if flags["from_cluster"]:
        manifests[:0] = offline.read_live(credentials, resources)
        offline.configure_logs(flags["verbosity"])
    if not manifests:
        raise click.ClickException("the input holds no objects")
    inputs = Inputs.of(manifests, resources, flags["namespace"])
    has_config = bool(flags["config"] or flags["compare"])
    inputs.notes.extend(config_hints(manifests, resources, has_config=has_config))
    return inputs, setups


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


@contextmanager
def _progress_bar() -> Iterator[OnProgress | None]:
    """It appears with the first report, which a short run never makes."""
    if not sys.stderr.isatty():
        yield None
        return
    progress = Progress(console=Console(stderr=True), transient=True, refresh_per_second=4)
    task = progress.add_task("Placing pods")

    def report(done: int, total: int) -> None:
        progress.start()
        progress.update(task, completed=done, total=total)

    try:
        yield report
    finally:
        progress.stop()
