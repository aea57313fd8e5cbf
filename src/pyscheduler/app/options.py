"""What the command line says."""

from dataclasses import dataclass
from pathlib import Path

from pyscheduler.server import ServingOptions


class StartupError(Exception):
    """The scheduler cannot start. The message is for the user."""


@dataclass(frozen=True)
class Options:
    config: Path | None
    plugin_dirs: tuple[Path, ...]
    kubeconfig: Path | None
    leader_elect: bool | None
    """None leaves it to the configuration."""
    serving: ServingOptions
    authentication_kubeconfig: Path | None
    authorization_kubeconfig: Path | None
    always_allow_paths: tuple[str, ...]
    max_parked: float
    kubernetes_version: str | None
    """None leaves it to the API server."""
