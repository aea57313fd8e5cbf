"""Chooses the target. The tests are the same for all three."""

import contextlib

import pytest

from e2e.local import local_target
from e2e.remote import context_target, kind_target, pinned_node_image
from e2e.sandbox import Sandbox
from e2e.scheduler import Scheduler
from pyscheduler.testing import wait_for


def pytest_addoption(parser):
    group = parser.getgroup("e2e")
    group.addoption("--kubernetes-version", help="of the local or kind cluster, such as 1.31")
    group.addoption("--kind", action="store_true", help="run on a new kind cluster")
    group.addoption("--node-image", help="with --kind: in place of a pinned one")
    group.addoption("--context", help="run on this context of your kubeconfig")
    group.addoption("--image", help="with --context: first install deploy/ with this image")


def pytest_collection_modifyitems(config, items):
    """Without an image, the installation is the user's own, and no test may change it."""
    if config.getoption("context", None) and not config.getoption("image"):
        installing = [item for item in items if "installer" in item.fixturenames]
        config.hook.pytest_deselected(items=installing)
        items[:] = [item for item in items if item not in installing]


@pytest.fixture(scope="package")
def target(pytestconfig, tmp_path_factory):
    option, scratch = pytestconfig.option, tmp_path_factory.mktemp("target")
    if option.kind:
        chosen = kind_target(
            option.node_image or pinned_node_image(option.kubernetes_version), scratch
        )
    elif option.context:
        chosen = context_target(option.context, option.image, scratch)
    else:
        chosen = local_target(option.kubernetes_version or None, scratch)
    with chosen as target:
        yield target


@pytest.fixture(scope="package")
def cluster(target):
    return target.cluster


@pytest.fixture(scope="package")
def installer(target):
    return target.installer


@pytest.fixture(scope="package")
def scheduler(target, cluster):
    with contextlib.closing(Sandbox(cluster)) as home:
        home.create("ServiceAccount", "scraper")
        home.create_global(
            "ClusterRoleBinding",
            home.name,
            roleRef={"kind": "ClusterRole", "name": "pyscheduler-metrics-reader"},
            subjects=[{"kind": "ServiceAccount", "name": "scraper", "namespace": home.name}],
        )
        # The scheduler would remember a refusal that came before the binding was in force.
        user = f"system:serviceaccount:{home.name}:scraper"
        wait_for(lambda: cluster.may_get("/metrics", user), 90, "the right to read metrics")
        scheduler = Scheduler(target, cluster.token("scraper", home.name))
        scheduler.leader()
        yield scheduler


@pytest.fixture
def sandboxes(cluster, scheduler):
    """For a test that changes the installation first."""
    return lambda: contextlib.closing(Sandbox(cluster))


@pytest.fixture
def sandbox(sandboxes):
    with sandboxes() as sandbox:
        yield sandbox


@pytest.fixture(autouse=True)
def nothing_is_forbidden(target):
    yield
    lines = [f"{name}: {line}" for name, log in target.logs().items() for line in log.splitlines()]
    print(*lines[-60:], sep="\n")  # shown if the test failed
    assert [line for line in lines if "forbidden" in line.lower()] == []
