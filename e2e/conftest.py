"""Chooses the target. The tests are the same for all three."""

import contextlib

import pytest

from e2e.local import local_target
from e2e.remote import context_target, kind_target
from e2e.sandbox import Sandbox
from e2e.scheduler import Scheduler


def pytest_addoption(parser):
    group = parser.getgroup("e2e")
    group.addoption("--kubernetes-version", help="of the local control plane, such as 1.31.4")
    group.addoption("--kind", action="store_true", help="run on a new kind cluster")
    group.addoption("--context", help="run on this context of your kubeconfig")
    group.addoption("--image", help="with --context: first install deploy/ with this image")


@pytest.fixture(scope="package")
def target(pytestconfig, tmp_path_factory):
    option, scratch = pytestconfig.option, tmp_path_factory.mktemp("target")
    if option.kind:
        chosen = kind_target(scratch)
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
def scheduler(target, cluster):
    with contextlib.closing(Sandbox(cluster)) as home:
        home.create("ServiceAccount", "scraper")
        home.create_global(
            "ClusterRoleBinding",
            home.name,
            roleRef={"kind": "ClusterRole", "name": "pyscheduler-metrics-reader"},
            subjects=[{"kind": "ServiceAccount", "name": "scraper", "namespace": home.name}],
        )
        scheduler = Scheduler(target, cluster.token("scraper", home.name))
        scheduler.leader()
        yield scheduler


@pytest.fixture
def sandbox(cluster, scheduler):
    with contextlib.closing(Sandbox(cluster)) as sandbox:
        yield sandbox


@pytest.fixture(autouse=True)
def nothing_is_forbidden(target):
    yield
    lines = [f"{name}: {line}" for name, log in target.logs().items() for line in log.splitlines()]
    print(*lines[-60:], sep="\n")  # shown if the test failed
    assert [line for line in lines if "forbidden" in line.lower()] == []
