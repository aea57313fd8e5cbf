"""What `simulate`, `replay` and `defragment` share: a cluster, changes to it, configurations."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from threading import Timer
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress

from pyscheduler.cli import offline, options
from pyscheduler.framework import Resource
from pyscheduler.kube import Credentials
from pyscheduler.kube.auth.kubeconfig import default_namespace
from pyscheduler.loader import Registry
from pyscheduler.offline.manifests.hints import config_hints
from pyscheduler.offline.manifests.inputs import Inputs, newest_kubelet_version
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.simulate.stage import OnProgress
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.setup import Setup

_MAX_ADDED_NODES = 100_000
_SECONDS_WITHOUT_A_BAR = 3.0

Flags = dict[str, Any]
_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def node_counts(_context: object, _option: object, values: Sequence[str]) -> list[tuple[str, int]]:
    pairs = [value.partition("=")[::2] for value in values]
    for _, number in pairs:
        if not (number.isdecimal() and len(number) < 10 and int(number) <= _MAX_ADDED_NODES):
            raise click.BadParameter(f"write NODE=COUNT, with a count up to {_MAX_ADDED_NODES}")
    return [(name, int(number)) for name, number in pairs]


def _all_of(*decorators: _Decorator) -> _Decorator:
    return lambda command: reduce(lambda so_far, each: each(so_far), decorators[::-1], command)


def options_of_the_cluster(example_help: str, default_config: str) -> _Decorator:
    return _all_of(
        options.files_option,
        click.option("--example", is_flag=True, help=example_help),
        click.option(
            "--from-cluster", is_flag=True, help="Start from the live cluster. It is only read."
        ),
        options.kubeconfig_option,
        options.context_option,
        click.option(
            "-n", "--namespace", help="For objects that name none: default, or the live context's."
        ),
        options.config_option_defaulting_to(default_config),
        options.plugin_dir_option,
        options.kubernetes_version_option("the live API server's, or else the newest kubelet's"),
        click.option(
            "--add-nodes",
            multiple=True,
            metavar="NODE=COUNT",
            callback=node_counts,
            help="Add copies of a node. May be repeated.",
        ),
        click.option(
            "--drain",
            multiple=True,
            metavar="NODE|SELECTOR",
            help="Drain a node, or those that a selector such as rack=r3 matches. May be repeated.",
        ),
        click.option(
            "--drain-zone", multiple=True, metavar="ZONE", help="Drain a zone. May be repeated."
        ),
    )


seed_option = click.option("--seed", type=int, default=0, help="Decides ties between nodes.")
options_of_the_run = _all_of(
    click.option(
        "--compare",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        help="Run again with this configuration, and show both.",
    ),
    seed_option,
)


def check(flags: Flags) -> None:
    """It also sets up the log."""
    if not (flags["files"] or flags["example"] or flags["from_cluster"]):
        raise click.UsageError("give the cluster with -f, --from-cluster or --example")
    if (flags["kubeconfig"] or flags["context"]) and not flags["from_cluster"]:
        raise click.UsageError("--kubeconfig and --context go with --from-cluster")
    offline.configure_logs(flags["verbosity"])


def load_setups(flags: Flags, registry: Registry, default: Setup | None = None) -> list[Setup]:
    first = default if default and not flags["config"] else Setup.load(flags["config"], registry)
    setups = [first, *([Setup.load(flags["compare"], registry)] if flags.get("compare") else [])]
    for setup in setups:
        for warning in setup.configuration.warnings:
            offline.warn(warning)
    return setups


@dataclass(frozen=True)
class Source:
    """The cluster's objects, as they were read."""

    manifests: list[Manifest]
    resources: list[Resource[Any]]
    namespace: str
    has_config: bool

    def inputs(self, more_files: Sequence[Path] = ()) -> Inputs:
        more = read_manifests(more_files, self.resources, self.namespace, offline.warn)
        manifests = [*self.manifests, *more]
        inputs = Inputs.of(manifests, self.resources, self.namespace)
        inputs.notes.extend(config_hints(manifests, self.resources, has_config=self.has_config))
        return inputs


def read_source(flags: Flags, setups: list[Setup], example: Path) -> tuple[Source, list[Setup]]:
    """Also gives the setups, now following the version that goes with the input."""
    if flags["from_cluster"] and not flags["namespace"]:
        flags["namespace"] = default_namespace(flags["kubeconfig"], flags["context"])
    flags["namespace"] = flags["namespace"] or "default"
    files = [*([example] if flags["example"] else []), *flags["files"]]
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
    has_config = bool(flags["config"] or flags.get("compare"))
    return Source(manifests, resources, flags["namespace"], has_config), setups


@contextmanager
def progress_bar(title: str) -> Iterator[OnProgress | None]:
    """It appears with the first report or after a while, so a short run shows none."""
    if not sys.stderr.isatty():
        yield None
        return
    progress = Progress(console=Console(stderr=True), transient=True, refresh_per_second=4)
    task = progress.add_task(title, total=None)
    timer = Timer(_SECONDS_WITHOUT_A_BAR, progress.start)
    timer.start()

    def report(done: int, total: int) -> None:
        progress.start()
        progress.update(task, completed=done, total=total)

    try:
        yield report
    finally:
        timer.cancel()
        timer.join()
        progress.stop()
