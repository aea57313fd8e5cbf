"""The local target: a real control plane, on which pyscheduler's pods run as processes."""

import contextlib
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

from e2e import container
from e2e.cluster import HOSTNAME, Cluster
from e2e.installer import Installer
from e2e.scheduler import OURS, is_serving
from pyscheduler.testing import ControlPlane, make_node, wait_for
from pyscheduler.testing.processes import on_free_port

CONTROLLERS = [
    "clusterrole-aggregation",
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
        target = LocalTarget(plane, Cluster(plane.kubeconfig, None, scratch))
        target.installer = Installer(target, "pyscheduler:local", scratch)
        stopping = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            runner = thread.submit(target.run_pods, stopping)
            try:
                target.installer.apply(".")
                yield target
            finally:
                stopping.set()
                runner.result()


class LocalTarget:
    """Does a kubelet's part for our pods: user, arguments, ConfigMaps, token and SIGTERM."""

    def __init__(self, plane, cluster):
        self.cluster = cluster
        self._plane = plane
        self._processes = {}
        self._ports = {}
        self._mounted = {}

    def port(self, pod):
        name = pod["metadata"]["name"]
        return wait_for(lambda: self._ports.get(name), 120, f"{name} to serve")

    def logs(self):
        return {name: process.log() for name, process in self._processes.copy().items()}

    def running(self):
        """The names of our pods whose processes have yet to end."""
        return {name for name, process in self._processes.copy().items() if process.running}

    def spawn(self, name, command):
        return self._plane.spawn(name, command)

    def run_pods(self, stopping):
        client = self._plane.client
        while not stopping.wait(0.2):
            pods = {p["metadata"]["name"]: p for p in client.list("Pod", labels=OURS)}
            pods = {name: pod for name, pod in pods.items() if is_serving(pod)}
            for name in self._processes.keys() - pods.keys():
                assert self._processes[name].stop(timeout=30) == 0, self._processes[name].log()
            config_maps = {
                (each["metadata"]["namespace"], each["metadata"]["name"]): each.get("data")
                for each in client.list("ConfigMap")
            }
            for name, pod in pods.items():
                for volume in pod["spec"].get("volumes", ()):
                    files = config_maps[pod["metadata"]["namespace"], volume["configMap"]["name"]]
                    self._mount(self._plane.directory / name / volume["name"], files)
                if name not in self._processes:
                    self._start(name, pod["metadata"]["namespace"], pod["spec"])

    def _mount(self, folder, files):
        """As the kubelet does: each file is a link through `..data`, which changes in one step."""
        if self._mounted.get(folder) == files:
            return
        self._mounted[folder] = files
        version = folder / f"..{secrets.token_hex(4)}"
        version.mkdir(parents=True)
        for name, content in files.items():
            (version / name).write_text(content)
        (folder / "..data_tmp").symlink_to(version.name)
        (folder / "..data_tmp").replace(folder / "..data")
        for name in files:
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(f"..data/{name}")

    def _start(self, name, namespace, spec):
        (only,) = spec["containers"]
        args = only["args"]
        for mount in only.get("volumeMounts", ()):
            folder = self._plane.directory / name / mount["name"]
            args = [arg.replace(mount["mountPath"], str(folder)) for arg in args]
        token = self._plane.service_account_token(spec["serviceAccountName"], namespace)
        env = {"KUBECONFIG": str(self._plane.write_kubeconfig(token=token, namespace=namespace))}

        def serve(port):
            flags = ["--bind-address=127.0.0.1", f"--secure-port={port}"]
            process = container.start(self._plane, name, [*args, *flags], env)
            self._processes[name] = process
            process.wait_until(lambda: "Serving securely" in process.log())
            return port

        self._ports[name] = on_free_port(serve)
