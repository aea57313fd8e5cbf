"""A real etcd and kube-apiserver on loopback, for tests, demos and benchmarks."""

import contextlib
import json
import secrets
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import urllib3

from pyscheduler.testing.binaries import find_binaries
from pyscheduler.testing.certificates import write_key, write_loopback_certificate
from pyscheduler.testing.client import ApiError, Client
from pyscheduler.testing.kubelet import Kubelet
from pyscheduler.testing.processes import Process, ProcessGroup, free_port, on_free_port
from pyscheduler.testing.waiting import wait_for

# Each of these waits for a controller or a kubelet that is not here.
_DISABLED_ADMISSION = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"


class ControlPlane:
    """A cluster whose nodes are plain objects: create them with `status.allocatable`.

        with ControlPlane() as cluster:
            cluster.client.create(manifest)

    `kubelet` runs the stand-in that starts, completes and removes bound pods. `controllers`
    are run by kube-controller-manager. `version` is passed to `find_binaries`. `snapshot` is
    a folder from `save_snapshot` to start from. `feature_gates` are switched on in the API server,
    the controllers and kube-scheduler.

    Its processes and files go when the block ends, or when this process dies in any way.
    """

    url: str
    client: Client
    kubelet: Kubelet
    kubeconfig: Path
    directory: Path
    ca_file: Path
    """The serving certificate, which is its own authority."""
    key_file: Path
    etcd: Process
    apiserver: Process

    def __init__(
        self,
        *,
        kubelet: bool = True,
        controllers: Sequence[str] = (),
        apiserver_args: Sequence[str] = (),
        version: str | None = None,
        snapshot: Path | None = None,
        feature_gates: Sequence[str] = (),
    ) -> None:
        self.token = secrets.token_hex(16)
        self.binaries = find_binaries(version)
        self._with_kubelet = kubelet
        self._controllers = controllers
        self._apiserver_args = apiserver_args
        self._snapshot = snapshot
        self._gate_args = [f"--feature-gates={gate}=true" for gate in feature_gates]

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            self._group = ProcessGroup()
            cleanup.callback(self._group.close)
            self._write_files()
            on_free_port(self._start_etcd)
            on_free_port(self._start_apiserver)
            self.kubeconfig = self.write_kubeconfig()
            self.client = Client(self.url, self.token, self.ca_file)
            cleanup.callback(self.client.close)
            self.kubelet = Kubelet(self.client)
            cleanup.callback(self.kubelet.stop)
            if self._with_kubelet:
                self.kubelet.start()
            if self._controllers:
                self.start_controllers(self._controllers)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_exception: object) -> None:
        # First, so that the kubelet cannot be left waiting on a frozen server.
        self.apiserver.kill()
        self._cleanup.close()

    @property
    def processes(self) -> Sequence[Process]:
        """Everything that was started here, whether or not it still runs."""
        return self._group.processes

    def spawn(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        """Start a process that ends with the control plane. `env` adds to our environment."""
        return self._group.spawn(name, command, env)

    def restart_apiserver(self) -> None:
        """Kill it if it still runs, start it on the same port, and wait until it is ready."""
        self.apiserver.kill()
        self._start_apiserver(self._apiserver_port)

    def restart_etcd(self) -> None:
        """Stop it if it still runs, start it on the same data, and wait until it is in use."""
        self.etcd.stop(timeout=2)
        self._start_etcd(self._etcd_port)
        if self.apiserver.running:
            self._wait_for_apiserver()

    def save_snapshot(self, target: Path) -> None:
        """Stop the API server and etcd, and copy the cluster's objects to a new folder."""
        self.apiserver.kill()
        self.etcd.stop()
        shutil.copytree(self.directory / "etcd", target)

    def start_pyscheduler(
        self,
        config: Path | str | Mapping[str, Any] | None = None,
        args: Sequence[str] = (),
        *,
        plugin_dirs: Sequence[Path | str] = (),
    ) -> Process:
        """Start `pyscheduler run` with no leader election, and wait until it is ready.

        `config` is a file, or holds KubeSchedulerConfiguration fields. `args` come last.
        """
        if isinstance(config, Mapping):
            config = self.write_scheduler_config(config)
        command = [
            *(sys.executable, "-m", "pyscheduler", "run"),
            f"--kubeconfig={self.kubeconfig}",
            *([f"--config={config}"] if config else []),
            *(f"--plugin-dir={directory}" for directory in plugin_dirs),
            "--leader-elect=false",
            "--bind-address=127.0.0.1",
            f"--tls-cert-file={self.ca_file}",
            f"--tls-private-key-file={self.key_file}",
        ]

        def start(port: int) -> Process:
            process = self.spawn("pyscheduler", [*command, f"--secure-port={port}", *args])
            self._wait_until_served(process, f"https://127.0.0.1:{port}", "/readyz")
            return process

        return on_free_port(start)

    def wait_until_bound(self, pod: str, namespace: str = "default", timeout: float = 30) -> str:
        """The name of the pod's node, once it has one."""

        def node_name() -> str | None:
            name: str | None = self.client.get("Pod", pod, namespace)["spec"].get("nodeName")
            return name

        return wait_for(node_name, timeout, f"pod {namespace}/{pod} to be bound")

    def start_kube_scheduler(
        self,
        config: Mapping[str, Any] | None = None,
        args: Sequence[str] = (),
        *,
        kubeconfig: Path | None = None,
    ) -> Process:
        """Start kube-scheduler, without waiting for it to sync.

        `config` holds KubeSchedulerConfiguration fields. Unless it says otherwise there is no
        leader election.
        """
        whole = {"leaderElection": {"leaderElect": False}, **(config or {})}
        whole["clientConnection"] = {
            **whole.get("clientConnection", {}),
            "kubeconfig": str(kubeconfig or self.kubeconfig),
        }
        file = self.write_scheduler_config(whole)
        return self._run("kube-scheduler", f"--config={file}", "--secure-port=0", *args)

    def start_controllers(self, controllers: Sequence[str], args: Sequence[str] = ()) -> Process:
        """Start kube-controller-manager with only these controllers."""
        process = self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            f"--flex-volume-plugin-dir={self.directory / 'flex-volumes'}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
            *args,
        )
        process.wait_until(lambda: "Started controller" in process.log())
        return process

    def kubectl(self, *args: str | Path, stdin: str = "") -> str:
        """Run kubectl and return its output. A failure raises RuntimeError with its message."""
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'kubectl'}"]
        command: list[str | Path] = [self.binaries.path("kubectl"), *options, *args]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
        if result.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, args))}: {result.stderr.strip()}")
        return result.stdout

    def service_account_token(self, name: str, namespace: str = "default") -> str:
        reply = self.client.post("ServiceAccount", name, "token", {"spec": {}}, namespace)
        return str(reply["status"]["token"])

    def write_kubeconfig(
        self, *, server: str | None = None, token: str | None = None, namespace: str | None = None
    ) -> Path:
        """Write a new kubeconfig: by default the administrator's, for this API server."""
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "local", "user": "local"}
        if namespace:
            context["namespace"] = namespace
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": context}],
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token or self.token}}],
        }
        return self._write_json("kubeconfig", config)

    def write_scheduler_config(self, fields: Mapping[str, Any]) -> Path:
        """Write a new KubeSchedulerConfiguration file with these fields."""
        header = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
        }
        return self._write_json("scheduler", {**header, **fields})

    def _write_json(self, stem: str, content: Mapping[str, Any]) -> Path:
        path = self.directory / f"{stem}-{secrets.token_hex(4)}.json"
        path.write_text(json.dumps(content, indent=2))
        return path

    def _write_files(self) -> None:
        self.directory = self._group.directory
        self.ca_file = self.directory / "serving.crt"
        self.key_file = self.directory / "serving.key"
        write_loopback_certificate(self.ca_file, self.key_file)
        write_key(self.directory / "service-accounts.key")
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        if self._snapshot:
            shutil.copytree(self._snapshot, self.directory / "etcd")

    def _run(self, program: str, *args: str) -> Process:
        gates = [] if program == "etcd" else self._gate_args
        return self.spawn(program, [self.binaries.path(program), *gates, *args])

    def _start_etcd(self, port: int) -> None:
        self._etcd_port = port
        self.etcd = self._run(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls=http://127.0.0.1:{port}",
            f"--advertise-client-urls=http://127.0.0.1:{port}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
            # A lone member waits out an election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--unsafe-no-fsync",
        )
        # Its log, not its port: after a clash the port would answer for someone else.
        self.etcd.wait_until(lambda: "ready to serve client requests" in self.etcd.log())

    def _start_apiserver(self, port: int) -> None:
        self._apiserver_port = port
        self.url = f"https://127.0.0.1:{port}"
        self.apiserver = self._run(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={self.ca_file}",
            f"--tls-private-key-file={self.key_file}",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.directory / 'service-accounts.key'}",
            f"--service-account-signing-key-file={self.directory / 'service-accounts.key'}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            f"--disable-admission-plugins={_DISABLED_ADMISSION}",
            *self._apiserver_args,
        )
        self.apiserver.wait_until(lambda: "Serving securely" in self.apiserver.log())
        self._wait_for_apiserver()

    def _wait_for_apiserver(self) -> None:
        self._wait_until_served(self.apiserver, self.url, "/readyz", "/api/v1/namespaces/default")

    def _wait_until_served(self, process: Process, url: str, *paths: str) -> None:
        def ready() -> bool:
            try:
                for path in paths:
                    probe.request("GET", path)
            except (ApiError, urllib3.exceptions.HTTPError):
                return False
            return True

        with contextlib.closing(Client(url, self.token, self.ca_file)) as probe:
            process.wait_until(ready)
