"""What must hold once the faults have ended. Each check returns its complaints."""

import statistics
import time

from pyscheduler.testing import make_pod
from tests.support import history

MEMORY_GROWTH_MIB = 6


def once_settled(check, timeout):
    """What `check` still finds after the time that recovery may take."""
    deadline = time.monotonic() + timeout
    while (problems := check()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return problems


def stranded_pods(client):
    return history.pending_though_they_fit(client.list("Pod"), client.list("Node"))


def leaked_reservations(client, timeout):
    """Ask for exactly the CPU that is free on each node. Room that is still held is refused."""
    for pod in client.list("Pod", fields="spec.nodeName="):
        client.delete("Pod", history.name_of(pod))
    pods = client.list("Pod")
    client.create_all(
        make_pod(
            f"rest-of-{history.name_of(node)}",
            cpu=f"{free}m",
            schedulerName=history.labels_of(node)["pool"],
            nodeSelector={"kubernetes.io/hostname": history.name_of(node)},
        )
        for node in client.list("Node")
        if (free := history.free_millicores(node, pods)) > 0
    )
    return once_settled(lambda: stranded_pods(client), timeout)


def memory_growth(samples):
    """From the middle fifth of the run to the last, in MiB. Until then caches may still fill."""
    fifth = max(len(samples) // 5, 1)
    middle = statistics.median(samples[len(samples) // 2 - fifth // 2 :][:fifth])
    return (statistics.median(samples[-fifth:]) - middle) / 2**20


def rising_memory(samples):
    growth = memory_growth(samples)
    return [f"memory grew by {growth:.1f} MiB"] if growth > MEMORY_GROWTH_MIB else []


def crashes(processes):
    return [
        f"process {process.pid} logged: {line[:2000]}"
        for process in processes
        for line in process.log().splitlines()
        if "Traceback" in line
    ]
