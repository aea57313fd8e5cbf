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
