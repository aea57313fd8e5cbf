import asyncio

from pyscheduler.app.reload import Reloader
from pyscheduler.telemetry.metrics import Metrics


def test_an_unforeseen_failure_leaves_the_scheduler_running():
    class Unreadable:
        registry = None

        def read(self, *, import_again):
            raise RecursionError

    metrics = Metrics()
    asyncio.run(Reloader(Unreadable(), metrics)._try(None, None, requested=True))
    assert metrics.registry.get_sample_value("scheduler_config_last_reload_successful") == 0
