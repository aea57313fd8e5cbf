"""What `explain`, `queues`, `simulate` and `snapshot` share."""

import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import msgspec
from rich.console import Console, RenderableType

from pyscheduler.cli.options import version_to_follow
from pyscheduler.config import ConfigError
from pyscheduler.config.syntax import path_of
from pyscheduler.engine import PluginSetupError
from pyscheduler.framework import NODES, PODS, ApiError, Resource
from pyscheduler.kube import Credentials, CredentialsError
from pyscheduler.loader import PluginLoadError
from pyscheduler.model.versions import OLDEST, KubernetesVersion
from pyscheduler.offline.manifests.live_state import read_cluster, read_version
from pyscheduler.offline.manifests.validation import Invalid, check, left_out
from pyscheduler.offline.queues.overview import QueuesError
from pyscheduler.offline.simulate.what_ifs import WhatIfError
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operator_kinds import OPERATED
from pyscheduler.offline.world.operators import is_operated
from pyscheduler.telemetry import logs

_LOG_ENTRIES = 5
_HIGH_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]")
_UNWRAPPED = 10_000


class MayNotReadCluster(click.ClickException):
    """Nodes or pods may not be listed across the cluster."""


class _FirstEntries(io.StringIO):
    """A plugin that fails is retried, and would say the same thousands of times."""

    _left = _LOG_ENTRIES

    def write(self, entry: str) -> int:
        if self._left >= 0:
            sys.stderr.write(entry if self._left else "Further log entries need --v=1.\n")
            self._left -= 1
        return len(entry)


def configure_logs(verbosity: int) -> None:
    logs.configure(verbosity, "text", None if verbosity else _FirstEntries())


def warn(message: str) -> None:
    click.echo(f"warning: {logs.printable(message)}", err=True)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (ConfigError, PluginLoadError) as error:
        click.echo(str(error), err=True)
        sys.exit(1)
    except (ApiError, CredentialsError, PluginSetupError, QueuesError, WhatIfError) as error:
        raise click.ClickException(logs.printable(str(error))) from None


def print_json(value: object) -> None:
    encoded = msgspec.json.format(msgspec.json.encode(value))
    # JSON lets these stand as they are, but some terminals obey them.
    click.echo(_HIGH_CONTROLS.sub(lambda found: b"\\u%04x" % found[0][-1], encoded))


def print_blocks(render: Callable[..., Iterable[RenderableType]]) -> None:
    """`render` takes `fancy`: whether it may draw with more than ASCII."""
    is_terminal = sys.stdout.isatty()
    console = Console(force_terminal=is_terminal, width=None if is_terminal else _UNWRAPPED)
    with console.capture() as capture:
        for block in render(fancy=is_terminal and not console.options.ascii_only):
            console.print(block)
            console.print()
    text = "\n".join(line.rstrip() for line in capture.get().rstrip().split("\n"))
    click.echo(text.encode(console.encoding, "backslashreplace"))


def live_version(flag: str | None, credentials: Credentials) -> KubernetesVersion:
    """The flag's, else the API server's. It leaves the log silenced."""
    with _reading_cluster():
        stated = flag or read_version(credentials)
    if stated is None:
        warn(f"the API server does not say its version; set --kubernetes-version if not {OLDEST}")
    return version_to_follow(stated)


def read_permitted(
    credentials: Credentials, resources: Iterable[Resource[Any]]
) -> tuple[list[Manifest], list[Resource[Any]]]:
    """The cluster's objects, and the kinds that may not be listed. It leaves the log silenced."""
    forbidden: list[Resource[Any]] = []

    def on_forbidden(resource: Resource[Any]) -> None:
        if resource in (NODES, PODS):
            why = f"you may not list {resource.plural} across the cluster"
            raise MayNotReadCluster(f"cannot read the cluster: {why}")
        forbidden.append(resource)

    with _reading_cluster():
        return read_cluster(credentials, resources, on_forbidden), forbidden


@contextmanager
def _reading_cluster() -> Iterator[None]:
    logs.configure(stream=io.StringIO())  # the client's log would repeat each refusal
    try:
        yield
    except ApiError as error:
        raise ApiError(error.code, f"cannot read the cluster: {error}") from None


def read_live(credentials: Credentials, resources: Iterable[Resource[Any]]) -> list[Manifest]:
    """Warns of the kinds that may not be listed."""
    resources = list(resources)
    objects, forbidden = read_permitted(credentials, resources)
    # No enabled plugin reads the optional kinds, a stored CronJob makes no pods, and those of an
    # operator's workload come with the other pods.
    harmless = (*kinds.OPTIONAL, kinds.CRON_JOBS, *OPERATED)
    missed = {(each.group, each.kind) for each in resources if each not in harmless}
    if names := ", ".join(e.plural for e in forbidden if (e.group, e.kind) in missed):
        warn(f"you may not list these, so results may differ from the cluster's: {names}")
    return [each for each in objects if not is_operated(each) or _is_usable(each)]


def _is_usable(workload: Manifest) -> bool:
    try:
        check(workload, kinds.by_type(OPERATED)[kinds.type_of(workload)])
    except Invalid as error:
        warn(left_out(workload, f"{path_of(error.steps)}: {error}"))
        return False
    return True
