"""The local target: a real control plane, on which the scheduler's pods run as processes."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from e2e.cluster import HOSTNAME, Cluster
from e2e.scheduler import NAMESPACE, scheduler_pods
from e2e.tools import DEPLOY
from pyscheduler.testing import ControlPlane, make_node, wait_for
from pyscheduler.testing.processes import on_free_port

CONTROLLERS = [
    "deployment",
    "disruption",
    "job",
    "namespace",
    "persistentvolume-binder",
    "replicaset",
    "serviceaccount",
    "statefulset",
]


@contextlib.contextmanager
def local_target(version, scratch):
    with ControlPlane(controllers=CONTROLLERS, version=version) as plane:
        plane.start_kube_scheduler()
        for name in ("node-a", "node-b", "node-c"):
            node = make_node(name)
            labels = node["metadata"].setdefault("labels", {})
            labels |= {HOSTNAME: name, "kubernetes.io/os": "linux"}
            plane.client.create(node)
        plane.kubectl("apply", "--warnings-as-errors", "-k", DEPLOY)
        target = LocalTarget(plane, Cluster(plane.kubeconfig, None, scratch))
        stopping = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            runner = thread.submit(target.run_pods, stopping)
            try:
                yield target
            finally:
                stopping.set()
                runner.result()


class LocalTarget:
    """Does a kubelet's part for the scheduler's pods: arguments, ConfigMaps, token and SIGTERM."""

    def __init__(self, plane, cluster):
        self.cluster = cluster
        self._plane = plane
        self._processes = {}
        self._ports = {}

    def port(self, replica):
        return wait_for(lambda: self._ports.get(replica), 60, f"{replica} to serve")

    def logs(self):
        return {name: process.log() for name, process in self._processes.copy().items()}

    def spawn(self, name, command):
        return self._plane.spawn(name, command)

    def run_pods(self, stopping):
        while not stopping.wait(0.2):
            pods = scheduler_pods(self.cluster)
            for name in self._processes.keys() - pods.keys():
                assert self._processes[name].stop(timeout=30) == 0, self._processes[name].log()
            for name in pods.keys() - self._processes.keys():
                self._start(name, pods[name]["spec"])

    def _start(self, name, spec):
        (container,) = spec["containers"]
        args = container["args"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            folder = self._plane.directory / name / mount["name"]
            folder.mkdir(parents=True)
            source = volumes[mount["name"]]["configMap"]["name"]
            for file, content in self.cluster.get("ConfigMap", source, NAMESPACE)["data"].items():
                (folder / file).write_text(content)
            args = [arg.replace(mount["mountPath"], str(folder)) for arg in args]
        token = self.cluster.token(spec["serviceAccountName"], NAMESPACE)
        kubeconfig = self._plane.write_kubeconfig(token=token, namespace=NAMESPACE)

        def serve(port):
            flags = ["--bind-address=127.0.0.1", f"--secure-port={port}"]
            command = [sys.executable, "-m", "pyscheduler", *args, *flags]
            process = self._plane.spawn(name, command, {"KUBECONFIG": str(kubeconfig)})
            self._processes[name] = process
            process.wait_until(lambda: "Serving securely" in process.log())
            return port

        self._ports[name] = on_free_port(serve)
