"""One real control plane for the whole session, emptied between tests."""

import functools

import pytest

from pyscheduler.testing.control_plane import ControlPlane
from tests.support.proxy import FaultProxy
from tests.support.reset import Baseline
from tests.support.scheduler_process import SchedulerProcess

SPAWNED = pytest.StashKey()


@pytest.fixture(scope="session")
def control_plane():
    with ControlPlane(kubelet=False) as control_plane:
        yield control_plane


@pytest.fixture(scope="session")
def baseline(control_plane):
    return Baseline(control_plane)


@pytest.fixture
def cluster(control_plane, baseline, request):
    """An empty cluster with no kubelet. Processes that a test starts in it end with the test."""
    earlier = len(control_plane.processes)
    request.node.stash[SPAWNED] = lambda: control_plane.processes[earlier:]
    yield control_plane
    baseline.restore()


@pytest.fixture
def kubelet(cluster):
    """Bound pods start, complete and finish terminating."""
    cluster.kubelet.start()
    return cluster.kubelet


@pytest.fixture
def proxy(cluster):
    with FaultProxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def run_scheduler(cluster):
    """Starts `pyscheduler run`; the arguments are SchedulerProcess's."""
    return functools.partial(SchedulerProcess, cluster, fork=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the logs of the processes that a failed test started."""
    report = yield
    if report.failed and SPAWNED in item.stash:
        for process in item.stash[SPAWNED]():
            if process.log_path.exists():
                report.sections.append((f"Log of {process.name}", process.log_tail(100)))
    return report
