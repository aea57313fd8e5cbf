import pytest

from pyscheduler.testing import InProcessScheduler, make_node
from tests.support.extenders import InProcessExtender


@pytest.fixture
def extender():
    return InProcessExtender()


@pytest.fixture
def extended(extender):
    """Starts a scheduler on nodes a, b and c, with these entries of `extenders`."""
    started = []

    def extended(*entries, nodes="abc", plugins=(), profile=None):
        defaults = {"urlPrefix": "http://127.0.0.1/x", "nodeCacheCapable": True}
        enabled = {"multiPoint": {"enabled": [{"name": each.name} for each in plugins]}}
        config = {
            "extenders": [defaults | entry for entry in entries],
            "profiles": [profile or {"plugins": enabled}],
        }
        started.append(InProcessScheduler(*plugins, config=config, extenders=extender))
        started[-1].add(*map(make_node, nodes))
        return started[-1]

    yield extended
    for scheduler in started:
        scheduler.close()
    assert extender.open_connections == 0
