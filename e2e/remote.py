"""The targets that have kubelets: a context that the user names, and a new kind cluster."""

import contextlib
import re
import secrets

import pytest

from e2e.cluster import Cluster
from e2e.installer import Installer
from e2e.scheduler import NAMESPACE, is_serving, pods_under_test
from e2e.tools import CHECKOUT, locate, run
from pyscheduler.testing.binaries import DEFAULT_VERSION
from pyscheduler.testing.processes import ProcessGroup

_ALL_READY = ["--all", "--for=condition=Ready", "--timeout=5m"]

# Those of the kind release that tools.py names. A tag alone is built anew for other releases.
_NODE_IMAGE_DIGESTS = {
    "1.31.14": "6f86cf509dbb42767b6e79debc3f2c32e4ee01386f0489b3b2be24b0a55aac2b",
    "1.32.11": "5fc52d52a7b9574015299724bd68f183702956aa4a2116ae75a63cb574b35af8",
    "1.33.7": "d26ef333bdb2cbe9862a0f7c3803ecc7b4303d8cea8e814b481b09949d353040",
    "1.34.3": "08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48",
    "1.35.0": "452d707d4862f52530247495d180205e029056831160e22870e37e3f6c1ac31f",
}


def pinned_node_image(version):
    """`version` is such as 1.34 or 1.34.3. Without one it is the local target's."""
    for release, digest in _NODE_IMAGE_DIGESTS.items():
        if (version or DEFAULT_VERSION) in (release, release.rpartition(".")[0]):
            return f"kindest/node:v{release}@sha256:{digest}"
    raise pytest.UsageError(
        f"no node image is pinned for Kubernetes {version}; "
        f"choose one of {', '.join(_NODE_IMAGE_DIGESTS)}, or set NODE_IMAGE"
    )


@contextlib.contextmanager
def kind_target(node_image, scratch):
    name = f"pyscheduler-{secrets.token_hex(3)}"
    image, kubeconfig = f"pyscheduler:{name}", scratch / "kubeconfig"
    cluster = [f"--name={name}", f"--kubeconfig={kubeconfig}"]
    nodes = ["--config=e2e/kind.yaml", f"--image={node_image}"]
    run("docker", "build", "--tag", image, CHECKOUT)
    try:
        run("kind", "create", "cluster", *cluster, *nodes, "--wait=5m")
        run("kubectl", f"--kubeconfig={kubeconfig}", "wait", "nodes", *_ALL_READY)
        run("kind", "load", "docker-image", f"--name={name}", image)
        with context_target(f"kind-{name}", image, scratch, kubeconfig) as target:
            yield target
    finally:
        run("kind", "delete", "cluster", *cluster)
        run("docker", "rmi", image)


@contextlib.contextmanager
def context_target(context, image, scratch, kubeconfig=None):
    """With `image` it installs deploy/, and leaves it. Without, it tests what is installed."""
    cluster = Cluster(kubeconfig, context, scratch)
    with contextlib.closing(ProcessGroup()) as processes:
        target = RemoteTarget(cluster, processes)
        if image:
            target.installer = Installer(target, image, scratch)
            target.installer.apply(".")
        else:
            status = ["rollout", "status", "deployment/pyscheduler", "--timeout=5m"]
            cluster.kubectl(*status, "-n", NAMESPACE)
        yield target


class RemoteTarget:
    def __init__(self, cluster, processes):
        self.cluster = cluster
        self.spawn = processes.spawn
        self._ports = {}
        self._logs = {}

    def port(self, pod):
        """A loopback port that leads to the pod's."""

        def forwarded():
            return re.search(r"Forwarding from 127\.0\.0\.1:(\d+)", forwarder.log())

        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        if name not in self._ports or not self._ports[name][1].running:
            port = pod["spec"]["containers"][0]["ports"][0]["containerPort"]
            kubectl = [locate("kubectl"), *self.cluster.flags(), "-n", namespace]
            forwarder = self.spawn("port-forward", [*kubectl, "port-forward", name, f":{port}"])
            forwarder.wait_until(forwarded)
            self._ports[name] = int(forwarded()[1]), forwarder
        return self._ports[name][0]

    def logs(self):
        """Of a pod that has gone, what was last read."""
        for pod in filter(is_serving, pods_under_test(self.cluster)):
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            self._logs[name] = self.cluster.kubectl("logs", name, "-n", namespace)
        return self._logs

    def running(self):
        """The names of our pods whose containers may have yet to end."""
        return {pod["metadata"]["name"] for pod in pods_under_test(self.cluster)}
