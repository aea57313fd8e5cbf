import pytest

from tests.support.batch import slots
from tests.support.jobs import INFER_CONFIG


@pytest.fixture
def start(pyscheduler_in_process):
    def start(gpus, config=INFER_CONFIG):
        scheduler = pyscheduler_in_process(config=config, graceful_deletion=True)
        scheduler.add(*slots("node", gpus=gpus))
        return scheduler

    return start
