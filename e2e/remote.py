"""The targets that have kubelets: a context that the user names, and a new kind cluster."""

import contextlib
import json
import os
import re
import secrets

from e2e.cluster import Cluster
from e2e.scheduler import NAMESPACE, scheduler_pods
from e2e.tools import CHECKOUT, DEPLOY, locate, run
from pyscheduler.testing.processes import ProcessGroup

_ALL_READY = ["--all", "--for=condition=Ready", "--timeout=5m"]


@contextlib.contextmanager
def kind_target(scratch):
    name = f"pyscheduler-{secrets.token_hex(3)}"
    image, kubeconfig = f"pyscheduler:{name}", scratch / "kubeconfig"
    cluster = [f"--name={name}", f"--kubeconfig={kubeconfig}"]
    run("docker", "build", "--tag", image, CHECKOUT)
    try:
        run("kind", "create", "cluster", *cluster, "--config=e2e/kind.yaml", "--wait=5m")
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
    flags = [f"--context={context}", f"--namespace={NAMESPACE}"]
    if kubeconfig:
        flags.append(f"--kubeconfig={kubeconfig}")
    if image:
        run("kubectl", *flags, "apply", "-k", _overlay(image, scratch))
    run("kubectl", *flags, "rollout", "status", "deployment/pyscheduler", "--timeout=5m")
    with contextlib.closing(ProcessGroup()) as processes:
        yield RemoteTarget(Cluster(kubeconfig, context, scratch), flags, processes)


def _overlay(image, scratch):
    base = os.path.relpath(DEPLOY / "base", scratch)  # kustomize takes no absolute path
    patch = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]
    overlay = {
        "resources": [base],
        "patches": [{"target": {"kind": "Deployment"}, "patch": json.dumps(patch)}],
    }
    (scratch / "kustomization.yaml").write_text(json.dumps(overlay))
    return scratch


class RemoteTarget:
    def __init__(self, cluster, kubectl_flags, processes):
        self.cluster = cluster
        self.spawn = processes.spawn
        self._flags = kubectl_flags
        self._ports = {}
        self._logs = {}

    def port(self, replica):
        """A loopback port that leads to the replica's."""

        def forwarded():
            return re.search(r"Forwarding from 127\.0\.0\.1:(\d+)", forwarder.log())

        if replica not in self._ports or not self._ports[replica][1].running:
            command = [locate("kubectl"), *self._flags, "port-forward", replica, ":10259"]
            forwarder = self.spawn("port-forward", command)
            forwarder.wait_until(forwarded)
            self._ports[replica] = int(forwarded()[1]), forwarder
        return self._ports[replica][0]

    def logs(self):
        """Of a replica that has gone, what was last read."""
        for replica in scheduler_pods(self.cluster):
            self._logs[replica] = run("kubectl", *self._flags, "logs", replica)
        return self._logs
