import pytest

from pyscheduler.testing import InProcessScheduler
from tests.support.moves import (
    moving_config,
)


@pytest.fixture
def start():
    started = []

    def start(*plugins, own=(), **options):
        config = moving_config(*plugins, *(each.name for each in own), **options)
        started.append(InProcessScheduler(*own, config=config, graceful_deletion=True))
        return started[-1]

    yield start
    for scheduler in started:
        scheduler.close()


@pytest.fixture(params=[(), ("FairShare",)], ids=["plain", "shared"])
def scheduler(start, request):
    return start(*request.param)
