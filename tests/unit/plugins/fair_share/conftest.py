import pytest

from pyscheduler.testing import InProcessScheduler
from tests.support.queues import sharing_config


@pytest.fixture
def start_sharing():
    """Starts a scheduler with FairShare. Victims stay until the test deletes them."""
    started = []

    def start(*other_profiles, seed=0, **args):
        config = sharing_config(*other_profiles, **args)
        started.append(InProcessScheduler(config=config, seed=seed, graceful_deletion=True))
        return started[-1]

    yield start
    for scheduler in started:
        scheduler.close()


@pytest.fixture
def scheduler(start_sharing):
    return start_sharing()
