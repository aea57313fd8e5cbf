"""One contender's run on one backlog. CPU and memory are read from Linux's /proc."""

import contextlib
import json
import os
import re
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import urllib3

from bench.contenders import Contender, pyscheduler
from bench.legality import violations
from bench.workloads import BACKLOG_LABEL, Workload
from pyscheduler.testing.client import ApiError, Client, Manifest
from pyscheduler.testing.control_plane import ControlPlane
from pyscheduler.testing.processes import Process
from pyscheduler.testing.waiting import wait_for

METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class RunFailed(Exception):
    """The contender did not drain the backlog, or did so illegally."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_ms_per_pod: float
    peak_mib: float
    scheduled_events: int
    evictions: int
    harness_cpu_seconds: float


def create_backlog(workload: Workload, snapshot: Path) -> None:
    """Create the objects once. Every run then starts from its own copy of etcd's data."""
    with ControlPlane(kubelet=False) as cluster:
        client = cluster.client
        client.create_all(workload.priority_classes)
        if workload.gangs:
            cluster.kubectl("apply", "-k", Path(__file__).parents[1] / "deploy" / "batch" / "crds")
            cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
            client.create_all(workload.gangs)
        client.create_all(workload.nodes)
        client.create_all(workload.placed)
        # Admission may take a moment to learn of a new PriorityClass.
        wait_for(lambda: _admits(client, workload.pending[0]), what="pods to be admitted")
        client.create_all(workload.pending)
        cluster.save_snapshot(snapshot)


def measure(
    contender: Contender, workload: Workload, snapshot: Path, timeout: float
) -> Measurement:
    backlog = [pod["metadata"]["name"] for pod in workload.pending]
    with ControlPlane(kubelet=False, snapshot=snapshot) as cluster:
        client = cluster.client
        wait_for(lambda: _cached_version(client, "nodes"), 300, "the API server's node cache")
        version = wait_for(lambda: _cached_version(client, "pods"), 300, "its pod cache")

        with _Bindings(client, version, len(backlog)) as bindings:
            process = contender(cluster, workload)
            started, harness_cpu = time.monotonic(), time.process_time()
            while not bindings.complete.wait(0.5):
                if not process.running or time.monotonic() > started + timeout:
                    raise _failure(process, f"bound {bindings.count} of {len(backlog)} pods")
            harness_cpu = time.process_time() - harness_cpu

        _wait_for_events(client, len(backlog), timeout)
        if not process.running:
            raise _failure(process, "bound every pod")
        cpu_seconds, peak_mib = _usage(process.pid)
        process.kill()

        pods = client.list("Pod")
        problems = violations(workload.nodes, pods, backlog)
        if contender is pyscheduler:
            misused = workload.refused_by_plugin & {pod["spec"].get("nodeName") for pod in pods}
            problems += [f"{workload.plugin} should have refused {node}" for node in misused]
        if problems:
            raise RunFailed("\n".join([f"{len(problems)} illegal placement(s):", *problems[:10]]))
        scheduled = _list_metadata(client, "events", fieldSelector="reason=Scheduled")
        return Measurement(
            seconds=bindings.last_seen - started,
            cpu_ms_per_pod=1000 * cpu_seconds / len(backlog),
            peak_mib=peak_mib,
            scheduled_events=len(scheduled["items"] or ()),
            evictions=len(workload.placed) + len(backlog) - len(pods),
            harness_cpu_seconds=harness_cpu,
        )


class _Bindings:
    """Counts the backlog's bindings from one watch, without decoding its events."""

    def __init__(self, client: Client, resource_version: str, expected: int) -> None:
        self.count = 0
        self.last_seen = 0.0
        self.complete = threading.Event()
        self._client = client
        self._resource_version = resource_version
        self._expected = expected

    def __enter__(self) -> "_Bindings":
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.complete.set()

    def _follow(self) -> None:
        while not self.complete.is_set():  # the API server may end a watch that falls behind
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                self._read_one_watch()
            self.complete.wait(0.01)

    def _read_one_watch(self) -> None:
        query = {
            "watch": "true",
            "resourceVersion": self._resource_version,
            "labelSelector": BACKLOG_LABEL,
            "fieldSelector": "spec.nodeName!=",
        }
        path, accept = f"/api/v1/pods?{urlencode(query)}", METADATA_ONLY.format("")
        latest = None
        try:
            with self._client.request("GET", path, None, {"Accept": accept}, stream=True) as lines:
                for line in lines:
                    if line.startswith(b'{"type":"ADDED"') and line.endswith(b"\n"):
                        latest = line
                        self.count += 1
                        self.last_seen = time.monotonic()
                        if self.count == self._expected:
                            self.complete.set()
                            return
        finally:
            if latest:
                self._resource_version = json.loads(latest)["object"]["metadata"]["resourceVersion"]


def _failure(process: Process, progress: str) -> RunFailed:
    ending = "ran out of time" if process.running else "exited"
    return RunFailed(f"{progress} and {ending}. Its log ends:\n{process.log_tail()}")


def _admits(client: Client, pod: Manifest) -> bool:
    try:
        client.request("POST", f"{client.path('Pod', None, 'default')}?dryRun=All", pod)
    except ApiError as error:
        if error.code != 403:
            raise
        return False
    return True


def _list_metadata(client: Client, resource: str, **query: object) -> Manifest:
    path = f"/api/v1/{resource}?{urlencode(query)}"
    return client.request("GET", path, None, {"Accept": METADATA_ONLY.format("List")}).json()


def _cached_version(client: Client, resource: str) -> str | None:
    """The version of the API server's watch cache, or None while it is still filling."""
    try:
        nothing = _list_metadata(client, resource, resourceVersion=0, labelSelector="no-such-label")
    except ApiError as error:
        if error.code != 429:
            raise
        return None
    return nothing["metadata"]["resourceVersion"]


def _wait_for_events(client: Client, expected: int, timeout: float) -> None:
    """Wait until events stop coming; longer if some are missing, as they may yet be sent."""
    count, changed = 0, time.monotonic()
    deadline = changed + timeout
    while time.monotonic() - changed < (1 if count >= expected else 5):
        if time.monotonic() > deadline:
            raise RunFailed(f"was still writing events {timeout:g} s after its last binding")
        time.sleep(0.25)
        page = _list_metadata(client, "events", limit=1)
        total = len(page["items"] or ()) + page["metadata"].get("remainingItemCount", 0)
        if total != count:
            count, changed = total, time.monotonic()


def _usage(pid: int) -> tuple[float, float]:
    """CPU seconds so far, of all threads and finished children, and peak resident MiB."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    ticks = sum(map(int, after_name[11:15]))
    [peak_kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return ticks / os.sysconf("SC_CLK_TCK"), int(peak_kib) / 1024
