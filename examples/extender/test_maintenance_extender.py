import runpy
import threading
from contextlib import closing
from pathlib import Path

import pytest

from pyscheduler.testing import InProcessScheduler, OfflineExtenders, make_node, make_pod

HERE = Path(__file__).parent


@pytest.fixture
def scheduler():
    make_server = runpy.run_path(HERE / "maintenance_extender.py")["make_server"]
    with make_server(0) as server, closing(OfflineExtenders()) as extenders:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        config = (HERE / "config.yaml").read_text().replace("8888", str(server.server_port))
        try:
            with InProcessScheduler(config=config, extenders=extenders) as scheduler:
                yield scheduler
        finally:
            server.shutdown()


def test_a_pod_waits_until_maintenance_ends(scheduler):
    scheduler.add(make_node("a", labels={"example.com/maintenance": "true"}), make_pod("p"))
    assert "1 node(s) were in maintenance" in scheduler.message("p")
    scheduler.add(make_node("a"))
    assert scheduler.node_of("p") == "a"


def test_the_preferred_node_wins_although_it_is_fuller(scheduler):
    scheduler.add(make_node("a"), make_node("b", labels={"example.com/preference": "10"}))
    scheduler.add(make_pod("other", cpu=2, node="b"), make_pod("p", cpu=1))
    assert scheduler.node_of("p") == "b"
