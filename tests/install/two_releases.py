"""A local control plane on which a pod runs 0.1.0 or this checkout, as its image's tag says."""

import contextlib
import json
import os
import subprocess
from http.client import HTTPException

from urllib3.exceptions import HTTPError

from e2e import probes
from e2e.cluster import Cluster
from e2e.local import CONTROLLERS, LocalTarget, add_nodes_and_their_scheduler, in_the_background
from e2e.scheduler import NAMESPACE, OURS
from e2e.tools import CHECKOUT, locate, run
from pyscheduler.testing import ControlPlane, wait_for
from pyscheduler.testing.kubelet import Kubelet

OLD, OLD_COMMIT = "0.1.0", "d23f4ea"
_ACCOUNTS = [f"system:serviceaccount:{NAMESPACE}:pyscheduler{end}" for end in ("", "-controller")]
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "users": _ACCOUNTS}],
}


def unpack_the_old_release(folder):
    run("git", "archive", f"--output={folder / 'source.tar'}", OLD_COMMIT)
    run("tar", "-xf", "source.tar", cwd=folder)
    return folder


@contextlib.contextmanager
def two_releases(old_checkout, scratch, feature_gates=(), apiserver_args=()):
    (scratch / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
    audit = [
        f"--audit-policy-file={scratch / 'audit-policy.json'}",
        f"--audit-log-path={scratch / 'audit.log'}",
    ]
    with ControlPlane(
        kubelet=False,
        controllers=CONTROLLERS,
        feature_gates=feature_gates,
        apiserver_args=[*audit, *apiserver_args],
    ) as plane:
        add_nodes_and_their_scheduler(plane)
        target = TwoReleases(plane, old_checkout, scratch)
        kubelet = _ProbingKubelet(plane.client, target.passes_its_probe)
        kubelet.start()
        try:
            with in_the_background(target.run_pods):
                yield target
        finally:
            kubelet.stop()
            for name, log in target.logs().items():  # shown if the test failed
                print(name, *log.splitlines()[-15:], sep="\n  ")


class _ProbingKubelet(Kubelet):
    """Reports a replica as ready only once it is, so that a rollout goes as it would on nodes."""

    def __init__(self, client, passes_its_probe):
        super().__init__(client)
        self._passes_its_probe = passes_its_probe

    def _run(self, pod):
        metadata = pod["metadata"]
        if metadata["namespace"] == NAMESPACE and not self._passes_its_probe(metadata["name"]):
            self._events.put({"type": "RETRY", "object": pod})
        else:
            super()._run(pod)

    def _next_step(self, pod):
        """A pause before each try, or those of a replica that is not ready would take a core."""
        upcoming = super()._next_step(pod)
        return (0.2, self._run) if upcoming == (0, self._run) else upcoming


class TwoReleases(LocalTarget):
    def __init__(self, plane, old_checkout, scratch):
        super().__init__(plane, Cluster(plane.kubeconfig, None, scratch))
        self.client, self.old_checkout = plane.client, old_checkout
        self._scratch = scratch

    def shell(self, commands, cwd=CHECKOUT):
        """Runs them as an administrator would, and stops at the first that fails."""
        folders = [str(locate(program).parent) for program in ("kubectl", "helm")]
        env = os.environ | {
            "KUBECONFIG": str(self._plane.kubeconfig),
            "KUBECACHEDIR": str(self._scratch / "kubectl"),
            "PATH": os.pathsep.join([*folders, os.environ["PATH"]]),
        }
        result = subprocess.run(
            ["sh", "-ec", commands], cwd=cwd, env=env, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, f"{commands}\n{result.stdout}{result.stderr}"
        return result.stdout

    def replicas(self, component="scheduler"):
        """By name, each one's release."""
        pods = self.client.list("Pod", labels=f"{OURS},app.kubernetes.io/component={component}")
        return {
            pod["metadata"]["name"]: _tag(pod["spec"]["containers"][0]["image"]) for pod in pods
        }

    def wait_until_all_run(self, release):
        def settled():
            replicas = self.replicas() | self.replicas("controller")
            return set(replicas.values()) == {release} and replicas.keys() == self.running()

        wait_for(settled, 120, f"only {release} to run")

    def wait_for_log(self, replica, text):
        """Gives the first line that has it."""

        def lines():
            return [line for line in self.logs().get(replica, "").splitlines() if text in line]

        return wait_for(lines, 90, f"{replica} to log {text!r}")[0]

    def passes_its_probe(self, name):
        port = self._ports.get(name)
        with contextlib.suppress(OSError, HTTPException, HTTPError):
            return port and probes.get(port, "/readyz", None, timeout=5).status == 200

    def requests(self):
        """The API server's record of all that the scheduler and the controller asked of it."""
        whole_lines = (self._scratch / "audit.log").read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    def _should_run(self, pod):
        return "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]

    def _environment(self, image):
        checkout = self.old_checkout if _tag(image) == OLD else CHECKOUT
        return {"PYTHONPATH": str(checkout / "src")}


def _tag(image):
    return image.rpartition(":")[2]
