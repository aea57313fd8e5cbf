"""Fixtures that pytest finds wherever pyscheduler is installed.

Every test run in that environment imports this module, so it leaves its own imports until a
fixture is used, and its fixtures' names start with `pyscheduler_`.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pyscheduler.testing import ControlPlane, InProcessScheduler

_CLUSTER = pytest.StashKey["ControlPlane"]()


@pytest.fixture
def pyscheduler_in_process() -> Iterator[Callable[..., "InProcessScheduler"]]:
    """Makes an InProcessScheduler from the same arguments, and closes it after the test."""
    from pyscheduler.config import ConfigError
    from pyscheduler.loader import PluginLoadError
    from pyscheduler.testing import InProcessScheduler

    with ExitStack() as cleanup:

        def start(*plugins: Any, **options: Any) -> InProcessScheduler:
            __tracebackhide__ = True
            try:
                return cleanup.enter_context(InProcessScheduler(*plugins, **options))
            except (ConfigError, PluginLoadError) as error:
                raise error.with_traceback(None) from None  # its text says where the fault is

        yield start


@pytest.fixture
def pyscheduler_cluster(request: pytest.FixtureRequest) -> Iterator["ControlPlane"]:
    """A real etcd and kube-apiserver of the test's own. `start_pyscheduler` adds the scheduler."""
    from pyscheduler.testing import ControlPlane

    with ControlPlane() as cluster:
        request.node.stash[_CLUSTER] = cluster
        yield cluster
        del request.node.stash[_CLUSTER]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Show the scheduler's log beside a failure."""
    report = yield
    if report.failed and _CLUSTER in item.stash:
        for process in item.stash[_CLUSTER].processes:
            if process.name == "pyscheduler":
                report.sections.append(("Log of pyscheduler", process.log_tail(100)))
    return report
