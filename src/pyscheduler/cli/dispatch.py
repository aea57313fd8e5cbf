"""Finds the command that was asked for, and runs it."""

import errno
import importlib
import os
import sys
from collections.abc import Sequence

import click

from pyscheduler.telemetry import garbage


class _Commands(click.Group):
    """Imports a command only when it is used, so that `run` never loads what the others need."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(
            help="A Kubernetes scheduler that runs beside the default one.",
            context_settings={"help_option_names": ["-h", "--help"]},
        )
        self._names = names

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._names:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__package__}.{cmd_name}"), cmd_name
        )
        return command


def _import_structlog_without_rich() -> None:
    """structlog loads rich if it can, for a renderer that we do not use."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]  # which makes its import fail
        try:
            importlib.import_module("structlog")
        finally:
            del sys.modules["rich"]


def dispatch(prog_name: str, commands: Sequence[str]) -> None:
    # Nothing here multiplies matrices, and idle BLAS threads spin at start-up on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    garbage.collect_rarely()
    _import_structlog_without_rich()
    pyscheduler = click.version_option(package_name="kube-pyscheduler")(_Commands(commands))
    try:
        pyscheduler(prog_name=prog_name)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        sys.exit(f"Error: cannot write: {error.strerror}")
