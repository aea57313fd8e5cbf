"""`Handle.spawn_on_leader`."""

import asyncio

from structlog.testing import capture_logs

from pyscheduler.framework import Plugin, Status
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import reload


def working(work):
    class Works(Plugin):
        def __init__(self):
            self.handle.spawn_on_leader(lambda: work(self.handle.profile_name))

        def permit(self, state, pod, node_name):
            return Status.wait(600) if pod.name == "waits" else None

    return Works


def test_it_runs_once_and_is_handed_over_though_a_pod_keeps_the_old_instance_alive(start):
    async def work(profile):
        history.append(f"{profile} starts")
        try:
            await asyncio.Event().wait()
        finally:
            history.append(f"{profile} stops")

    history, works = [], working(work)
    scheduler = start(works)
    scheduler.add(make_node("a"), make_pod("waits"))
    reload(scheduler, works, profiles=("other", "pyscheduler"))
    assert history == ["pyscheduler starts"]
    reload(scheduler, works, profiles=("other", "third"))
    assert history == ["pyscheduler starts", "pyscheduler stops", "other starts"]


def test_its_failure_is_logged_and_stops_nothing(start):
    with capture_logs() as logs:
        scheduler = start(working(lambda _: 1 / 0))
        scheduler.add(make_node("a"), make_pod("p"))
    assert scheduler.node_of("p") == "a"
    assert "A plugin's background task failed" in [entry["event"] for entry in logs]
