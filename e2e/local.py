"""The local target: a real control plane, on which pyscheduler's pods run as processes."""

import contextlib
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

from e2e import container
from e2e.cluster import Cluster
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
        add_nodes_and_their_scheduler(plane)
        target = LocalTarget(plane, Cluster(plane.kubeconfig, None, scratch))
        target.installer = Installer(target, "pyscheduler:local", scratch)
        with in_the_background(target.run_pods):
            target.installer.apply(".")
            yield target


def add_nodes_and_their_scheduler(plane):
    plane.start_kube_scheduler()
    for name in ("node-a", "node-b", "node-c"):
        plane.client.create(make_node(name, labels={"kubernetes.io/os": "linux"}))


@contextlib.contextmanager
def in_the_background(work):
    """`work` is given an event, which is set when the block ends."""
    stopping = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work, stopping)
        try:
            yield
        finally:
            stopping.set()
            running.result()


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
            pods = {name: pod for name, pod in pods.items() if self._should_run(pod)}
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

    def _should_run(self, pod):
        return is_serving(pod)

    def _environment(self, image):
        return {}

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
        env |= self._environment(only["image"])

        def serve(port):
            flags = ["--bind-address=127.0.0.1", f"--secure-port={port}"]
            process = container.start(self._plane, name, [*args, *flags], env)
            self._processes[name] = process
            process.wait_until(lambda: "Serving securely" in process.log())
            return port

        self._ports[name] = on_free_port(serve)
