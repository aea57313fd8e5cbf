import runpy
import socket
import subprocess
import sys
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


@pytest.mark.parametrize(
    ("argument", "status", "text"),
    [
        ("--help", 0, "nodes in maintenance"),
        ("http", 2, "invalid int value"),
        ("70000", 2, "cannot listen on port 70000"),
        ("{taken}", 2, "already in use"),
    ],
)
def test_the_command_line_answers_without_a_traceback(argument, status, text):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        argument = argument.format(taken=taken.getsockname()[1])
        command = [sys.executable, HERE / "maintenance_extender.py", argument]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == status
    assert text in result.stdout + result.stderr
