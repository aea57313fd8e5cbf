"""Changes that are made to the cluster while a backlog drains.

Each context manager yields the growing list of the changes made: what was created, or else a name.
The first change begins at once, and those that have begun are finished on leaving.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import TypeVar

from pyscheduler.testing.builders import make_node, make_pod
from pyscheduler.testing.client import Client, Manifest

T = TypeVar("T")

CHURN_TICKS_PER_SECOND = 10
DELETIONS_PER_SECOND = 50


@contextlib.contextmanager
def churn(
    client: Client, nodes: list[Manifest], services: bool = False
) -> Iterator[list[Manifest]]:
    """Each second ten placed pods come and go, two nodes join and leave, and two are relabelled.

    With `services`, two Services come and go as well.
    """
    changes = []

    def delete(kind: str, name: str) -> None:
        client.delete(kind, name)
        changes.append({"deleted": name})

    def tick(number: int) -> None:
        host = nodes[number % len(nodes)]["metadata"]["name"]
        pod = make_pod(f"churn-{number}", cpu="10m", labels={"app": "churn"}, node=host)
        changes.append(client.create(pod))
        delete("Pod", f"churn-{number}")
        if not number % 5:
            changes.append(client.create(make_node(f"joined-{number}", cpu=16, memory="64Gi")))
            client.patch("Node", host, {"metadata": {"labels": {"revision": str(number)}}})
            changes.append({"relabelled": host})
            delete("Node", f"joined-{number}")
            if services:
                changes.append(client.create(_service(f"service-{number}")))
                delete("Service", f"service-{number}")

    with _paced(tick, count(), CHURN_TICKS_PER_SECOND):
        yield changes


@contextlib.contextmanager
def deletions(client: Client, pods: list[str]) -> Iterator[list[Manifest]]:
    """The pods are deleted one by one, for as long as they last."""
    changes = []

    def delete(name: str) -> None:
        client.delete("Pod", name)
        changes.append({"deleted": name})

    with _paced(delete, pods, DELETIONS_PER_SECOND):
        yield changes


def joined_nodes(changes: list[Manifest]) -> list[Manifest]:
    return [change for change in changes if change.get("kind") == "Node"]


def deleted_names(changes: list[Manifest]) -> set[str]:
    return {change["deleted"] for change in changes if "deleted" in change}


@contextlib.contextmanager
def _paced(action: Callable[[T], None], items: Iterable[T], per_second: float) -> Iterator[None]:
    stop = threading.Event()

    def keep_time() -> None:
        # Actions overlap, so that a busy API server does not thin them out.
        started, begun = time.monotonic(), []
        for item in items:
            begun.append(threads.submit(action, item))
            if stop.wait(max(0, started + len(begun) / per_second - time.monotonic())):
                break
        for each in begun:
            each.result()

    with ThreadPoolExecutor(16) as threads:
        clock = threads.submit(keep_time)
        try:
            yield
        finally:
            stop.set()
            clock.result()


def _service(name: str) -> Manifest:
    spec = {"selector": {"app": "churn"}, "ports": [{"port": 80}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}
