"""Help for tests of the engine, the queue and plugins in process."""

import pytest

from pyscheduler.framework import Plugin
from pyscheduler.testing import InProcessScheduler


def plugin(name, **hooks):
    """A plugin class from plain functions, which are not given `self`."""
    return type(name, (Plugin,), {hook: staticmethod(each) for hook, each in hooks.items()})


@pytest.fixture
def start():
    """Starts a scheduler with these plugins added, and no preemption to lengthen its messages."""
    started = []

    def start(*plugins, args=None, points=None, settings=None, **options):
        multi_point = {
            "enabled": [{"name": each.name} for each in plugins],
            "disabled": [{"name": "DefaultPreemption"}],
        }
        profile = {
            "plugins": {"multiPoint": multi_point, **(points or {})},
            "pluginConfig": [{"name": name, "args": each} for name, each in (args or {}).items()],
        }
        config = {"profiles": [profile], **(settings or {})}
        started.append(InProcessScheduler(*plugins, config=config, **options))
        return started[-1]

    yield start
    for scheduler in started:
        scheduler.close()
