"""Finds users' plugins in folders and installed packages, and checks them before they run."""

from pyscheduler.loader.folders import fingerprint
from pyscheduler.loader.problems import PluginLoadError
from pyscheduler.loader.registry import Registry, load_plugins, with_built_ins

__all__ = ["PluginLoadError", "Registry", "fingerprint", "load_plugins", "with_built_ins"]
