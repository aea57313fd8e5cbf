"""What must hold once the faults have ended. Each check returns its complaints."""

import statistics
import time
from collections import Counter, defaultdict

from pyscheduler.testing import make_pod
from tests.chaos import jobs, racks
from tests.support import history
from tests.support.batch import GROUP_LABEL

MEMORY_GROWTH_MIB = 6


def once_settled(check, timeout):
    """What `check` still finds after the time that recovery may take."""
    deadline = time.monotonic() + timeout
    while (problems := check()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return problems


def stranded_pods(client):
    """Among those that have no gang and no claim, and so may be judged by their nodes alone."""
    pods = client.list("Pod")
    lone = [pod for pod in pods if history.node_of(pod) or _needs_only_a_node(pod)]
    return history.pending_though_they_fit(lone, client.list("Node"))


def partial_gangs(pods):
    return [
        f"{gang} runs with {running} of {size} members"
        for gang, members in history.by_gang(filter(_is_in_a_gang, pods)).items()
        if 0 < (running := _running(members)) < (size := int(history.labels_of(members[0])["size"]))
    ]


def owed_teams(pods):
    """Whichever of a team's waiting gangs is first, there must be no room for it within its min."""
    used, largest = Counter(), Counter()
    for members in history.by_gang(filter(_is_member, pods)).values():
        team, running = members[0]["metadata"]["namespace"], _running(members)
        used[team] += running
        largest[team] = max(largest[team], len(members) - running)
    return [
        f"{team} uses {used[team]} of its min of {jobs.MIN[team]}, and waits for {missing}"
        for team, missing in (+largest).items()
        if used[team] + missing <= jobs.MIN[team]
    ]


def teams_past_their_max(events):
    running, problems = defaultdict(set), []
    for event in (each for each in events if _is_member(each["object"])):
        metadata = event["object"]["metadata"]
        team = running[metadata["namespace"]]
        team.discard(metadata["uid"])
        if history.is_running_after(event):
            team.add(metadata["uid"])
            if len(team) > jobs.MAX:
                problems.append(f"{metadata['namespace']} has {len(team)} with {metadata['name']}")
    return problems


def _needs_only_a_node(pod):
    return not (_is_in_a_gang(pod) or "resourceClaims" in pod["spec"])


def _is_in_a_gang(pod):
    return _is_member(pod) or racks.is_member(pod)


def _is_member(pod):
    return GROUP_LABEL in history.labels_of(pod)


def _running(members):
    return sum(bool(history.node_of(pod)) for pod in members)


def leaked_reservations(client, timeout):
    """Ask for exactly the CPU that is free on each node. Room that is still held is refused."""
    for pod in client.list("Pod", fields="spec.nodeName="):
        client.delete("Pod", history.name_of(pod), pod["metadata"]["namespace"])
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
