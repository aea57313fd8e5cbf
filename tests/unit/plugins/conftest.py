import copy

import pytest

from pyscheduler.testing import InProcessScheduler
from tests.support.batch import BATCH_PLUGINS


@pytest.fixture
def start_batch():
    """Starts a scheduler with gangs and quotas. Victims stay until the test deletes them."""
    started = []

    def start(*plugins, args=None, seed=0, **options):
        enabled = copy.deepcopy(BATCH_PLUGINS)
        enabled["multiPoint"]["enabled"] += [{"name": each.name} for each in plugins]
        config = [{"name": name, "args": each} for name, each in (args or {}).items()]
        profile = {"plugins": enabled, "pluginConfig": config}
        started.append(
            InProcessScheduler(
                *plugins,
                config={"profiles": [profile]},
                seed=seed,
                graceful_deletion=True,
                **options,
            )
        )
        return started[-1]

    yield start
    for scheduler in started:
        scheduler.close()
