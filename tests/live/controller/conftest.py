"""One controller for a module, with the shipped arguments and RBAC, behind the fault proxy."""

import json

import pytest
import yaml

from e2e import container
from e2e.tools import DEPLOY
from pyscheduler.testing import wait_for
from pyscheduler.testing.processes import on_free_port
from tests.support.proxy import FaultProxy
from tests.support.scheduler_process import SchedulerProcess


class ControllerProcess(SchedulerProcess):
    """Has the scheduler's probes and logs, and a proxy and a token of its own."""

    def __init__(self, cluster, proxy, *, ready=True):
        self._cluster, self.proxy = cluster, proxy
        kubeconfig = cluster.write_kubeconfig(server=proxy.url, namespace="pyscheduler")
        self._token_file = kubeconfig.with_suffix(".token")
        self.renew_token()
        config = json.loads(kubeconfig.read_text())
        config["users"][0]["user"] = {"tokenFile": str(self._token_file)}
        kubeconfig.write_text(json.dumps(config))
        *_, deployment = yaml.safe_load_all((DEPLOY / "batch" / "controller.yaml").read_text())
        args = [
            *deployment["spec"]["template"]["spec"]["containers"][0]["args"],
            f"--kubeconfig={kubeconfig}",
            "--bind-address=127.0.0.1",
            "--deletion-cost-interval=200ms",
            "--logging-format=json",
        ]

        def start(port):
            self.port = port
            self.process = container.start(cluster, "controller", [*args, f"--secure-port={port}"])
            self.process.wait_until(self.is_ready if ready else self.is_serving)

        on_free_port(start)

    def is_serving(self):
        return self.log_entries("Serving securely")

    def why_not_ready(self):
        response = self.get("/readyz")
        return "" if response.status == 200 else response.data.decode()

    def renew_token(self):
        self.token = self._cluster.service_account_token("pyscheduler-controller", "pyscheduler")
        self._token_file.write_text(self.token)

    def forbidden(self):
        return [(each.method, each.path) for each in self.proxy.requests if each.status == 403]


@pytest.fixture(scope="module")
def installed(control_plane, baseline):
    control_plane.kubectl("apply", "-k", DEPLOY / "batch" / "crds")
    control_plane.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=90s")
    control_plane.kubectl("apply", "-k", DEPLOY / "batch")
    yield control_plane
    control_plane.kubectl("delete", "-k", DEPLOY / "batch" / "crds")
    control_plane.kubectl("delete", "flowschema", "-l", "app.kubernetes.io/name=pyscheduler")
    baseline.restore()


@pytest.fixture(scope="module")
def start_controller(installed):
    return lambda proxy, **options: ControllerProcess(installed, proxy, **options)


@pytest.fixture(scope="module")
def started(installed):
    with FaultProxy(installed) as proxy:
        yield proxy, []


@pytest.fixture
def controller(started, start_controller):
    """The leader. It serves the next test too, unless this one stops it."""
    proxy, controllers = started
    if not (controllers and controllers[-1].running):
        controllers.append(start_controller(proxy))
        wait_for(lambda: proxy.open_watches("/nodes$"), 60, "it to lead")
    controller = controllers[-1]
    earlier = len(controller.log())
    yield controller
    print(controller.log()[earlier:])
    assert controller.forbidden() == []


@pytest.fixture
def client(installed):
    """Pods and nodes end with the test."""
    client = installed.client
    yield client
    installed.kubelet.stop()
    for kind in ("Pod", "Node"):
        for each in client.list(kind):
            client.delete(kind, each["metadata"]["name"], each["metadata"].get("namespace"))
