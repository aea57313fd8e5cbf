"""One contender's run on one backlog."""

import contextlib
import json
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import urllib3

from bench import probes
from bench.bulk import create_many
from bench.changes import churn, deleted_names, deletions, joined_nodes
from bench.contenders import Contender, pyscheduler
from bench.legality import (
    device_violations,
    disturbed,
    scattered_gangs,
    uncharged,
    violations,
    volume_violations,
)
from bench.workloads import Workload
from bench.workloads.manifests import BACKLOG_LABEL
from pyscheduler.testing.builders import make_pod
from pyscheduler.testing.client import ApiError, Client, Manifest
from pyscheduler.testing.control_plane import ControlPlane
from pyscheduler.testing.processes import Process
from pyscheduler.testing.waiting import wait_for

METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
GC_PAUSES = "scheduler_gc_pause_seconds_bucket"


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
    first_binding_seconds: float
    """From process start, like `seconds`, so it is the time of a cold start."""
    settled_mib: float | None = None
    longest_gc_pause: float | None = None
    """An upper bound in seconds, from pyscheduler's histogram."""
    placed_pod_bytes: int | None = None
    """The mean size, as JSON, of a few of the pods that were there before."""


def create_backlog(workload: Workload, snapshot: Path) -> None:
    """Create the objects once. Every run then starts from its own copy of etcd's data."""
    # Nothing watches yet, so the watch cache would only slow the writes.
    with ControlPlane(
        kubelet=False, apiserver_args=["--watch-cache=false"], feature_gates=workload.feature_gates
    ) as cluster:
        client = cluster.client
        client.create_all([*workload.priority_classes, *workload.namespaces])
        if workload.gangs or workload.queues:
            cluster.kubectl("apply", "-k", Path(__file__).parents[1] / "deploy" / "batch" / "crds")
            cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
            client.create_all([*workload.gangs, *workload.queues])
        create_many(cluster, "Node", workload.nodes)
        for kind, manifests in (workload.devices | workload.storage).items():
            create_many(cluster, kind, manifests)
        pods = workload.all_pods()
        if workload.priority_classes:  # admission may take a moment to learn of them
            urgent = next(pod for pod in pods if "priorityClassName" in pod["spec"])
            wait_for(lambda: _admits(client, urgent), what="pods to be admitted")
        create_many(cluster, "Pod", pods)
        cluster.save_snapshot(snapshot)


@contextlib.contextmanager
def restored(snapshot: Path, feature_gates: Sequence[str] = ()) -> Iterator[ControlPlane]:
    """A control plane on a copy of the snapshot, with its caches full."""
    with ControlPlane(kubelet=False, snapshot=snapshot, feature_gates=feature_gates) as cluster:
        wait_for(lambda: _cached_version(cluster.client, "nodes"), 300, "the node cache")
        wait_for(lambda: _cached_version(cluster.client, "pods"), 300, "the pod cache")
        yield cluster


def measure(
    contender: Contender, workload: Workload, snapshot: Path, timeout: float, settle: float = 0
) -> Measurement:
    """`settle` is how many idle seconds pass before memory is read."""
    backlog = names(workload.pending)
    with restored(snapshot, workload.feature_gates) as cluster:
        client = cluster.client
        with Bindings(client, len(backlog)) as bindings:
            process = contender(cluster, workload)
            started, harness_cpu = time.monotonic(), time.process_time()
            with _changes(client, workload) as changes:
                bindings.wait(process, timeout)
            harness_cpu = time.process_time() - harness_cpu

        scheduled = wait_for_events(client, backlog, timeout)
        if workload.unschedulable:
            wait_for_events(client, names(workload.unschedulable), timeout, "FailedScheduling")
        if not process.running:
            raise _failure(process, "bound every pod")
        cpu_seconds = probes.cpu_seconds(process)
        time.sleep(settle)
        peak_mib, settled_mib = probes.resident_mib(process)
        pauses = probes.metric(cluster, process, GC_PAUSES) if contender is pyscheduler else []
        process.kill()

        pods = final_pods(client, workload)
        problems = misplaced(workload, pods, changes)
        if workload.gated:
            tried = set(names(workload.gated)) & set(_pods_with_event(client, "FailedScheduling"))
            problems += [f"{name} was tried in spite of its gate" for name in sorted(tried)]
        if slices := workload.devices.get("ResourceSlice"):
            problems += device_violations(slices, client.list("ResourceClaim"), pods)
        if contender is pyscheduler:
            misused = workload.refused_by_plugin & {pod["spec"].get("nodeName") for pod in pods}
            problems += [f"{workload.plugin} should have refused {node}" for node in misused]
            problems += scattered_gangs(workload.nodes, pods, workload.topology_levels)
            problems += uncharged(pods)
        refuse(problems)
        gone = set(names(workload.all_pods())) - set(names(pods))
        return Measurement(
            seconds=bindings.last_seen - started,
            cpu_ms_per_pod=1000 * cpu_seconds / len(backlog),
            peak_mib=peak_mib,
            scheduled_events=scheduled,
            evictions=len(gone - deleted_names(changes)),
            harness_cpu_seconds=harness_cpu,
            first_binding_seconds=bindings.first_seen - started,
            settled_mib=settled_mib,
            longest_gc_pause=probes.longest_pause(pauses),
            placed_pod_bytes=_placed_pod_bytes(client) if workload.placed else None,
        )


def misplaced(workload: Workload, pods: list[Manifest], changes: list[Manifest]) -> list[str]:
    """What no contender may do, given the pods at the end and the changes made meanwhile."""
    nodes = workload.nodes + joined_nodes(changes)
    problems = violations(nodes, pods, names(workload.pending), workload.namespaces)
    if workload.storage:
        problems += volume_violations(nodes, workload.storage, pods)
    if not workload.victims:
        deleted = deleted_names(changes)
        staying = [pod for pod in workload.placed if pod["metadata"]["name"] not in deleted]
        problems += disturbed([*staying, *workload.unschedulable, *workload.gated], pods)
    return problems


def _changes(
    client: Client, workload: Workload
) -> contextlib.AbstractContextManager[list[Manifest]]:
    if workload.churn:
        return churn(client, workload.nodes, services=True)
    if workload.departing:
        return deletions(client, workload.departing)
    return contextlib.nullcontext([])


def names(pods: list[Manifest]) -> list[str]:
    return [pod["metadata"]["name"] for pod in pods]


def warm_up(cluster: ControlPlane, process: Process, timeout: float) -> None:
    """Wait until the scheduler has read the cluster, which it shows by binding a pod."""
    client = cluster.client
    client.create(make_pod("canary", cpu="1m"))
    process.wait_until(lambda: client.get("Pod", "canary")["spec"].get("nodeName"), timeout)
    client.delete("Pod", "canary")


def final_pods(client: Client, workload: Workload) -> list[Manifest]:
    """A placed pod cannot move, so those are listed only if some pod has gone or must wait."""
    waiting = workload.unschedulable or workload.gated
    if waiting or _count(client, "pods") != len(workload.all_pods()):
        return client.list("Pod")
    return workload.placed + client.list("Pod", labels=BACKLOG_LABEL)


def refuse(problems: list[str]) -> None:
    if problems:
        raise RunFailed("\n".join([f"{len(problems)} illegal placement(s):", *problems[:10]]))


class Bindings:
    """Counts the backlog's bindings from one watch, without decoding its events."""

    def __init__(self, client: Client, expected: int) -> None:
        self.count = 0
        self.last_seen = 0.0
        self.complete = threading.Event()
        self._client = client
        self._resource_version = _cached_version(client, "pods")
        self._seen: list[tuple[bytes, float]] = []
        self._expected = expected

    def __enter__(self) -> "Bindings":
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.complete.set()

    def wait(self, process: Process, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not self.complete.wait(0.5):
            if not process.running or time.monotonic() > deadline:
                raise _failure(process, f"bound {self.count} of {self._expected} pods")

    @property
    def first_seen(self) -> float:
        _line, at = self._seen[0]
        return at

    def times(self) -> dict[str, float]:
        """By pod, when its binding was seen."""
        return {json.loads(line)["object"]["metadata"]["name"]: at for line, at in self._seen}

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
                        self._seen.append((line, self.last_seen))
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


def _placed_pod_bytes(client: Client) -> int | None:
    query = urlencode({"labelSelector": f"!{BACKLOG_LABEL}", "limit": 300})
    page = client.request("GET", f"/api/v1/pods?{query}")
    pods = page.json()["items"]
    return len(page.data) // len(pods) if pods else None


def _count(client: Client, resource: str) -> int:
    page = _list_metadata(client, resource, limit=1)
    return len(page["items"] or ()) + page["metadata"].get("remainingItemCount", 0)


def _pods_with_event(client: Client, reason: str) -> list[str]:
    """A name for each event of that reason."""
    events = _list_metadata(client, "events", fieldSelector=f"reason={reason}")["items"]
    # An event is named for its object, with a suffix after the last dot.
    return [event["metadata"]["name"].rpartition(".")[0] for event in events or ()]


def wait_for_events(
    client: Client, pods: list[str], timeout: float, reason: str = "Scheduled", patience: float = 5
) -> int:
    """Wait until events stop coming, and count those for `reason`. Each pod must have one."""
    count, checked, changed = 0, 0, time.monotonic()
    deadline, missing = changed + timeout, set(pods)
    while (quiet := time.monotonic() - changed) < patience:
        if quiet > 0.5 and count >= len(pods) and count != checked:
            announced = _pods_with_event(client, reason)
            missing.difference_update(announced)
            if not missing:
                return len(announced)
            checked = count
        if time.monotonic() > deadline:
            raise RunFailed(f"was still writing events after {timeout:g} s")
        time.sleep(0.25)
        if (total := _count(client, "events")) != count:
            count, changed = total, time.monotonic()
    short = len(missing) if count == checked else len(pods) - count
    raise RunFailed(f"wrote no {reason} event for at least {short} of {len(pods)} pods")
