"""A signal to stop, at each stage of the start. Each stage is held open until the test says."""

import os
import signal
import subprocess
import sys

import pytest

from e2e import container
from pyscheduler.testing import make_pod, wait_for

HANG = "import time\nprint('hanging', flush=True)\ntime.sleep(600)\n"
SLOW_TO_SET_UP = """
import time
from pyscheduler.framework import Plugin

class Slow(Plugin):
    def __init__(self):
        print("hanging", flush=True)
        time.sleep(600)

    def filter(self, state, pod, node):
        return None
"""
BLOCKS_THE_LOOP = """
import os, time
from pyscheduler.framework import Plugin

class Slow(Plugin):
    def pre_enqueue(self, pod):
        for step in ("first", "second"):
            print("waiting for", step, flush=True)
            while not os.path.exists(os.path.join(pod.annotations["folder"], step)):
                time.sleep(0.01)
"""
WITH_THE_PLUGIN = {"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "Slow"}]}}}]}


@pytest.fixture
def hanging_import(tmp_path):
    """An environment in which the first library that the command imports never loads."""
    (tmp_path / "click.py").write_text(HANG)
    return {"PYTHONPATH": ":".join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))}


@pytest.fixture
def start(cluster):
    def start(command, *args, kubeconfig=cluster.kubeconfig, env=None):
        flags = [f"--kubeconfig={kubeconfig}", "--secure-port=0"]
        return container.start(cluster, command, [command, *flags, *args], env)

    return start


@pytest.fixture
def start_with_plugin(cluster, start, tmp_path):
    def start_with_plugin(source, **options):
        (tmp_path / "slow.py").write_text(source)
        config = cluster.write_scheduler_config(WITH_THE_PLUGIN)
        return start("run", f"--config={config}", f"--plugin-dir={tmp_path}", **options)

    return start_with_plugin


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
@pytest.mark.parametrize("command", ["run", "controller"])
def test_a_signal_during_the_first_import_ends_the_command(start, hanging_import, command, number):
    process = start(command, env=hanging_import)
    process.wait_until(lambda: "hanging" in process.log())

    process.send_signal(number)

    assert process.wait() == 0
    assert process.log() == "hanging\n"


def test_nothing_slow_is_imported_before_the_signals_are_handled():
    code = (
        "import os, signal, sys; before = set(sys.modules); import pyscheduler.cli; "
        "print(*sorted(sys.modules.keys() - before))"
    )

    imported = subprocess.check_output([sys.executable, "-c", code], text=True)

    assert imported.split() == ["pyscheduler", "pyscheduler.cli"]


def test_a_signal_does_not_wait_for_a_plugin_that_is_being_set_up(cluster, start_with_plugin):
    process = start_with_plugin(SLOW_TO_SET_UP)
    process.wait_until(lambda: "hanging" in process.log())

    process.send_signal(signal.SIGTERM)

    assert process.wait() == 0
    assert cluster.client.list("Lease", "default") == []


def test_a_sighup_during_the_start_does_not_end_the_scheduler(cluster, hanging_import):
    command = [sys.executable, "-m", "pyscheduler", "run"]
    process = cluster.spawn("run", command, hanging_import)
    process.wait_until(lambda: "hanging" in process.log())

    process.send_signal(signal.SIGHUP)

    assert process.stop(timeout=30) == 0


def test_a_busy_standby_that_is_told_to_stop_leaves_a_free_lease_alone(
    cluster, proxy, start_with_plugin, tmp_path
):
    def has_seen_it():
        assert proxy.seen("PUT", "/leases/") == []
        watches = proxy.seen("GET", "/leases$", watch=True)
        if any(int(each.query["resourceVersion"]) >= version for each in watches):
            return True
        if proxy.open_watches("/leases$"):
            proxy.cut_watches("/leases$")  # the next one says how far it has come
        return False

    client = cluster.client
    held = {"holderIdentity": "another", "leaseDurationSeconds": 3600}
    client.create({"kind": "Lease", "metadata": {"name": "pyscheduler"}, "spec": held})
    standby = start_with_plugin(BLOCKS_THE_LOOP, kubeconfig=proxy.kubeconfig)
    standby.wait_until(lambda: proxy.open_watches("/leases$"))
    client.create(make_pod("p", annotations={"folder": str(tmp_path)}))
    standby.wait_until(lambda: "waiting for first" in standby.log())
    standby.send_signal(signal.SIGTERM)
    (tmp_path / "first").touch()
    standby.wait_until(lambda: "waiting for second" in standby.log())

    freed = client.patch("Lease", "pyscheduler", {"spec": {"holderIdentity": ""}})
    version = int(freed["metadata"]["resourceVersion"])
    wait_for(has_seen_it, 60, "the standby to see the free Lease")
    (tmp_path / "second").touch()

    assert standby.wait() == 0
    assert client.get("Lease", "pyscheduler")["spec"] == freed["spec"]
