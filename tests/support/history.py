"""Judges placements from the API server's record alone, with none of the scheduler's code.

It knows the rules that the fault tests' pods use: CPU, node selectors, cordons, anti-affinity by
host and spread by zone. The last two select the pod's own `group` label.
"""

import json
import math
from collections import Counter, defaultdict

ZONE = "topology.kubernetes.io/zone"


def read_history(client, kind, since, last_name):
    """Every event after the resourceVersion `since`, until an object named `last_name` appears."""
    path = f"{client.path(kind, None, None)}?watch=true&timeoutSeconds=300&resourceVersion={since}"
    response = client.request("GET", path, stream=True)
    try:
        for line in response:
            event = json.loads(line)
            assert event["type"] != "ERROR", event
            if name_of(event["object"]) == last_name:
                return
            yield event
    finally:
        response.close()
    raise AssertionError(f"the history ended before {last_name}")


def broken_rules(events, nodes):
    """Replay pod events, and judge each pod as it lands. A node's size and labels never change."""
    nodes = {name_of(node): node for node in nodes}
    zones = {labels_of(node).get(ZONE) for node in nodes.values()}
    placed = defaultdict(dict)
    problems = []
    for event in events:
        pod = event["object"]
        if not (host := node_of(pod)):
            continue
        uid = pod["metadata"]["uid"]
        before = placed[host].pop(uid, None)
        if event["type"] == "DELETED" or has_ended(pod):
            continue
        if before is None:
            found = list(_objections(pod, nodes[host], placed[host].values()))
            if _spreads(pod):
                # Bindings commit in any order, so the skew may be larger for a while. But no
                # order of legal placements gives a zone more than its share of the whole group.
                share = math.ceil(int(labels_of(pod)["size"]) / len(zones))
                others = [other for pods in placed.values() for other in pods.values()]
                if _by_zone(pod, others, nodes)[labels_of(nodes[host])[ZONE]] >= share:
                    found.append("spread is broken")
            problems += [f"{problem}: {name_of(pod)} on {host}" for problem in found]
        placed[host][uid] = pod
    return problems


def is_running_after(event):
    """Whether its pod is bound, and not on its way out."""
    pod = event["object"]
    is_leaving = event["type"] == "DELETED" or "deletionTimestamp" in pod["metadata"]
    return bool(node_of(pod)) and not is_leaving


def pending_though_they_fit(pods, nodes):
    nodes = {name_of(node): node for node in nodes}
    placed = [pod for pod in pods if node_of(pod) and not has_ended(pod)]

    def fits(pod, node):
        neighbours = [other for other in placed if node_of(other) == name_of(node)]
        if node["spec"].get("unschedulable") or any(_objections(pod, node, neighbours)):
            return False
        if not _spreads(pod):
            return True
        counts = _by_zone(pod, placed, nodes)
        zones = {labels_of(each)[ZONE] for each in nodes.values() if _selects(pod, each)}
        return counts[labels_of(node)[ZONE]] == min(counts[zone] for zone in zones)

    return [
        f"{name_of(pod)} is pending but fits {hosts[0]}"
        for pod in pods
        if not node_of(pod) and (hosts := [name for name in nodes if fits(pod, nodes[name])])
    ]


def by_gang(pods):
    """Those that are not terminating, by their `group` label."""
    gangs = defaultdict(list)
    for pod in pods:
        if "deletionTimestamp" not in pod["metadata"]:
            gangs[labels_of(pod)["group"]].append(pod)
    return gangs


def free_millicores(node, pods):
    used = sum(_cpu(pod) for pod in pods if node_of(pod) == name_of(node) and not has_ended(pod))
    return _millicores(node["status"]["allocatable"]["cpu"]) - used


def name_of(item):
    return item["metadata"]["name"]


def labels_of(item):
    return item["metadata"].get("labels", {})


def node_of(pod):
    return pod["spec"].get("nodeName")


def has_ended(pod):
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _objections(pod, node, neighbours):
    if _cpu(pod) > free_millicores(node, neighbours):
        yield "the node is overfilled"
    if not _selects(pod, node):
        yield "the node selector is broken"
    if "affinity" in pod["spec"] and any(_same_group(pod, other) for other in neighbours):
        yield "anti-affinity is broken"


def _by_zone(pod, others, nodes):
    return Counter(
        labels_of(nodes[node_of(other)])[ZONE]
        for other in others
        if _same_group(pod, other) and "deletionTimestamp" not in other["metadata"]
    )


def _spreads(pod):
    return "topologySpreadConstraints" in pod["spec"]


def _selects(pod, node):
    return pod["spec"].get("nodeSelector", {}).items() <= labels_of(node).items()


def _same_group(pod, other):
    return labels_of(pod)["group"] == labels_of(other).get("group")


def _cpu(pod):
    return _millicores(
        pod["spec"]["containers"][0]["resources"].get("requests", {}).get("cpu", "0")
    )


def _millicores(quantity):
    return int(quantity[:-1]) if quantity.endswith("m") else int(quantity) * 1000
