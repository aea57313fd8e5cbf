"""The `pyscheduler` command."""

import errno
import importlib
import os
import sys

import click

from pyscheduler.telemetry import garbage

_COMMANDS = ("run", "controller", "explain", "simulate", "snapshot", "validate", "plugins")


class _Commands(click.Group):
    """Imports a command only when it is used, so that `run` never loads what the others need."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name
        )
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kube-pyscheduler")
def _pyscheduler() -> None:
    """A Kubernetes scheduler that runs beside the default one."""


def _import_structlog_without_rich() -> None:
    """structlog loads rich if it can, for a renderer that we do not use."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]  # which makes its import fail
        try:
            importlib.import_module("structlog")
        finally:
            del sys.modules["rich"]


def main(prog_name: str = "pyscheduler") -> None:
    # Nothing here multiplies matrices, and idle BLAS threads spin at start-up on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    garbage.collect_rarely()
    _import_structlog_without_rich()
    try:
        _pyscheduler(prog_name=prog_name)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        sys.exit(f"Error: cannot write: {error.strerror}")


def kubectl_plugin() -> None:
    main("kubectl pyscheduler")
