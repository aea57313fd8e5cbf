"""Wires the live scheduler."""

from pyscheduler.app.main import run
from pyscheduler.app.options import Options, StartupError

__all__ = ["Options", "StartupError", "run"]
