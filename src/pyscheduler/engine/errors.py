"""How a plugin's failure travels through the engine."""


class PluginError(Exception):
    """A plugin's or an extender's failure, which ends one pod's attempt."""


class PluginSetupError(Exception):
    """A plugin could not be started."""
