"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from pyscheduler.model.versions import (
    NEWEST,
    OLDEST,
    KubernetesVersion,
    is_newer_than_known,
    release_of,
)

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _version(text: str) -> str:
    release_of(text)
    return text


def kubernetes_version_option(default: str) -> Callable[[_Command], _Command]:
    """Gives the command `kubernetes_version: str | None`. `default` is for the help."""
    return click.option(
        "--kubernetes-version",
        type=_version,
        metavar="VERSION",
        help=f"The Kubernetes release to follow, from {OLDEST} to {NEWEST}. By default, {default}.",
    )


def version_to_follow(stated: str | None) -> KubernetesVersion:
    """For the commands that have no log."""
    if stated and is_newer_than_known(stated):
        release = "{}.{}".format(*release_of(stated))
        message = f"Kubernetes {release} is newer than this release knows, so {NEWEST} is followed"
        click.echo(f"warning: {message}", err=True)
    return KubernetesVersion.nearest(stated) if stated else OLDEST


plugin_dir_option = click.option(
    "--plugin-dir",
    "plugin_dirs",
    type=click.Path(path_type=Path, file_okay=False, exists=True),
    multiple=True,
    metavar="DIR",
    help="A folder of plugins, such as a mounted ConfigMap. May be repeated.",
)
"""Gives the command `plugin_dirs: tuple[Path, ...]`."""

files_option = click.option(
    "-f",
    "--filename",
    "files",
    type=click.Path(path_type=Path, readable=False, allow_dash=True),
    multiple=True,
    metavar="FILE|DIR|-",
    help="Manifests or a snapshot. May be repeated.",
)
"""Gives the command `files: tuple[Path, ...]`."""

kubeconfig_option = click.option(
    "--kubeconfig",
    type=click.Path(path_type=Path, dir_okay=False, exists=True),
    help="By default $KUBECONFIG, else ~/.kube/config.",
)
"""Gives the command `kubeconfig: Path | None`."""

context_option = click.option("--context", metavar="NAME", help="A context of the kubeconfig.")
"""Gives the command `context: str | None`."""


def config_option_defaulting_to(default: str) -> Callable[[_Command], _Command]:
    """Gives the command `config: Path | None`."""
    return click.option(
        "--config",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        help=f"A KubeSchedulerConfiguration. By default, {default}.",
    )


config_option = config_option_defaulting_to("the default plugins")

output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    default="text",
    help="json is for scripts.",
)
"""Gives the command `output: str`."""
