"""The configuration file: a KubeSchedulerConfiguration, read, checked and merged."""

from pyscheduler.config.args import ArgsError, Duration, PluginArgs
from pyscheduler.config.catalog import POINTS, Catalog, PluginSpec
from pyscheduler.config.configuration import Configuration, MissingFile, Profile
from pyscheduler.config.errors import ConfigError
from pyscheduler.config.loader import load, parse
from pyscheduler.config.schema import ClientConnection, Extender, LeaderElection

__all__ = [
    "POINTS",
    "ArgsError",
    "Catalog",
    "ClientConnection",
    "ConfigError",
    "Configuration",
    "Duration",
    "Extender",
    "LeaderElection",
    "MissingFile",
    "PluginArgs",
    "PluginSpec",
    "Profile",
    "load",
    "parse",
]
