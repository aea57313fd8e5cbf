"""Options that several commands share."""

from pathlib import Path

import click

plugin_dir_option = click.option(
    "--plugin-dir",
    "plugin_dirs",
    type=click.Path(path_type=Path, file_okay=False, exists=True),
    multiple=True,
    metavar="DIR",
    help="A folder of plugins, such as a mounted ConfigMap. May be repeated.",
)
"""Gives the command `plugin_dirs: tuple[Path, ...]`."""

kubeconfig_option = click.option(
    "--kubeconfig",
    type=click.Path(path_type=Path, dir_okay=False, exists=True),
    help="By default $KUBECONFIG, else ~/.kube/config.",
)
"""Gives the command `kubeconfig: Path | None`."""

context_option = click.option("--context", metavar="NAME", help="A context of the kubeconfig.")
"""Gives the command `context: str | None`."""

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="A KubeSchedulerConfiguration. By default, the default plugins.",
)
"""Gives the command `config: Path | None`."""

output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    default="text",
    help="json is for scripts.",
)
"""Gives the command `output: str`."""
