"""A stand-in for every node's kubelet. It runs nothing; it only reports that it did."""

import contextlib
import datetime
import json
import logging
import math
import queue
import threading
import time
from collections.abc import Callable

import urllib3

from pyscheduler.testing.client import ApiError, Client, Manifest

RUN_SECONDS = "testing.pyscheduler.io/run-seconds"
"""Annotation: the pod succeeds after this long. Without it only a Job's pods do, at once."""

TERMINATE_SECONDS = "testing.pyscheduler.io/terminate-seconds"
"""Annotation: a deleted pod takes this long to go, as if its containers were slow to stop."""

_WATCH_BOUND_PODS = "/api/v1/pods?watch=true&resourceVersion=0&fieldSelector=spec.nodeName!%3D"
_RETRY_SECONDS = 0.2

_Step = Callable[[Manifest], None]


class Kubelet:
    """Starts bound pods, completes those that end, and removes those that are terminating."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._watch: urllib3.BaseHTTPResponse | None = None
        self._events: queue.SimpleQueue[Manifest | None] = queue.SimpleQueue()

    def start(self) -> None:
        if self._threads:
            return
        self._stopping.clear()
        self._events = queue.SimpleQueue()
        for work in (self._watch_pods, self._tend_pods):
            self._threads.append(threading.Thread(target=work, name="kubelet", daemon=True))
            self._threads[-1].start()

    def stop(self) -> None:
        self._stopping.set()
        self._events.put(None)
        for thread in self._threads:
            while thread.is_alive():
                if watch := self._watch:
                    with contextlib.suppress(OSError, ValueError, RuntimeError):  # already over
                        watch.shutdown()
                thread.join(0.05)
        self._threads.clear()

    def _watch_pods(self) -> None:
        # From version 0 a watch begins with every pod, so a restart misses nothing. With no
        # version it would wait for the server's cache, which an old etcd never reports as fresh.
        while not self._stopping.is_set():
            with contextlib.suppress(ApiError, urllib3.exceptions.HTTPError, ValueError):
                self._watch = self._client.request("GET", _WATCH_BOUND_PODS, stream=True)
                with self._watch as lines:
                    for line in lines:
                        self._events.put(json.loads(line))
            self._stopping.wait(_RETRY_SECONDS)

    def _tend_pods(self) -> None:
        agenda: dict[str, tuple[float, _Step, Manifest]] = {}  # each pod's next step, by UID
        while not self._stopping.is_set():
            for uid, (due, step, pod) in list(agenda.items()):
                if due <= time.monotonic():
                    del agenda[uid]
                    if not _settles(step, pod):
                        agenda[uid] = (time.monotonic() + _RETRY_SECONDS, step, pod)
            try:
                event = self._events.get(timeout=0.05 if agenda else None)
            except queue.Empty:
                continue
            if event is None or event["type"] == "ERROR":
                continue
            pod = event["object"]
            uid = pod["metadata"]["uid"]
            planned = agenda.pop(uid, None)
            if event["type"] != "DELETED" and (upcoming := self._next_step(pod)):
                delay, step = upcoming
                due = planned[0] if planned and planned[1] == step else time.monotonic() + delay
                agenda[uid] = (due, step, pod)

    def _next_step(self, pod: Manifest) -> tuple[float, _Step] | None:
        metadata, phase = pod["metadata"], pod["status"].get("phase")
        if metadata.get("deletionGracePeriodSeconds"):
            return _seconds(pod, TERMINATE_SECONDS, 0), self._remove
        if "deletionTimestamp" in metadata:  # only finalizers hold it, and they wait for its end
            return None if phase in ("Succeeded", "Failed") else (0, self._fail)
        if phase == "Pending":
            return 0, self._run
        is_job = any(owner["kind"] == "Job" for owner in metadata.get("ownerReferences", ()))
        lifetime = _seconds(pod, RUN_SECONDS, 0 if is_job else math.inf)
        return (lifetime, self._succeed) if phase == "Running" and lifetime < math.inf else None

    def _run(self, pod: Manifest) -> None:
        self._report(pod, "Running", {"running": {"startedAt": _now()}})

    def _succeed(self, pod: Manifest) -> None:
        self._report(pod, "Succeeded", {"terminated": {"exitCode": 0, "reason": "Completed"}})

    def _fail(self, pod: Manifest) -> None:
        self._report(pod, "Failed", {"terminated": {"exitCode": 143, "reason": "Error"}})

    def _remove(self, pod: Manifest) -> None:
        metadata = pod["metadata"]
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        path = self._client.path("Pod", metadata["name"], metadata["namespace"])
        self._client.request("DELETE", path, options)

    def _report(self, pod: Manifest, phase: str, container_state: Manifest) -> None:
        ready = phase == "Running"
        conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
        status = {
            "phase": phase,
            "startTime": pod["status"].get("startTime", _now()),
            "conditions": [
                {"type": kind, "status": str(holds), "lastTransitionTime": _now()}
                for kind, holds in conditions.items()
            ],
            "containerStatuses": [
                {
                    "name": container["name"],
                    "image": container["image"],
                    "ready": ready,
                    "state": container_state,
                }
                for container in pod["spec"]["containers"]
            ],
        }
        metadata = pod["metadata"]
        # A pod that has changed since gives a conflict, and its own event brings us back.
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
        self._client.patch(
            "Pod",
            metadata["name"],
            patch,
            metadata["namespace"],
            subresource="status",
            strategy="strategic",
        )


def _settles(step: _Step, pod: Manifest) -> bool:
    """Take the step. False if it is worth another try."""
    try:
        step(pod)
    except urllib3.exceptions.HTTPError:
        return False
    except ApiError as error:
        if error.code == 429 or error.code >= 500:
            return False
        if error.code not in (404, 409):
            logging.getLogger(__name__).warning("The kubelet stand-in was refused: %s", error)
    return True


def _seconds(pod: Manifest, annotation: str, default: float) -> float:
    value = pod["metadata"].get("annotations", {}).get(annotation, default)
    try:
        return float(value)
    except ValueError:
        logging.getLogger(__name__).warning("%s is %r, not a number", annotation, value)
        return default


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
