import asyncio

from pyscheduler.app.reload import Reloader
from pyscheduler.telemetry.metrics import Metrics


def test_an_unforeseen_failure_leaves_the_scheduler_running():
    class Unreadable:
        registry = version = None

        def version_on_disk(self):
            return None

        def read(self, *, import_again):
            raise RecursionError

    metrics = Metrics()
    reloader = Reloader(Unreadable(), metrics)
    reloader.request()
    asyncio.run(reloader._try(None))
    assert metrics.registry.get_sample_value("scheduler_config_last_reload_successful") == 0
