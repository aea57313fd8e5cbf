"""What the fault tests share with their full-size runs."""

import itertools
from collections import Counter

from pyscheduler.testing import make_node, make_pod, wait_for

# For a Lease that is to run out, with a deadline that a busy machine still meets until then.
LAPSING_LEASE = {"leaseDuration": "9s", "renewDeadline": "8s", "retryPeriod": "500ms"}
FREQUENT_RENEWALS = {"retryPeriod": "500ms"}
RETRY_SECONDS = 0.5
BOUND = "Successfully bound pod to node"


def leads(replica):
    return replica.metric("leader_election_master_status") == 1


def let_the_lease_lapse(client):
    """Spares the wait for the Lease of a leader that has exited."""
    client.patch("Lease", "pyscheduler", {"spec": {"leaseDurationSeconds": 1}})


def wait_until_bound(client, name, timeout=30):
    return wait_for(
        lambda: client.get("Pod", name)["spec"].get("nodeName"), timeout, f"{name} to be bound"
    )


def pods_per_node(client):
    """The pending pods are counted under None."""
    return Counter(pod["spec"].get("nodeName") for pod in client.list("Pod"))


def create_backlog(client, nodes, left_over=1):
    """Four pods fit on each node."""
    client.create_all(make_node(f"n{index}", cpu=1) for index in range(nodes))
    client.create_all(make_pod(f"p{index}", cpu="250m") for index in range(4 * nodes + left_over))


def assert_backlog_fills_every_node_exactly(client, nodes):
    def settled():
        # Two say enough, and listing a backlog over and over would slow it down.
        page = client.request("GET", "/api/v1/pods?fieldSelector=spec.nodeName%3D&limit=2")
        pending = page.json()["items"]
        conditions = [each for pod in pending for each in pod["status"].get("conditions", ())]
        return len(pending) == len(conditions) <= 1

    wait_for(settled, 90, "the backlog to be bound")
    assert pods_per_node(client) == {None: 1} | {f"n{index}": 4 for index in range(nodes)}


def longest_gap(times):
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def renewal_times(proxy):
    return [request.time for request in proxy.seen("PUT", "/leases/")]


def kill_apiserver_in_mid_backlog(cluster, proxy, run_scheduler, nodes):
    create_backlog(cluster.client, nodes)
    proxy.on("POST", "/binding$", times=4 * nodes - 100).delay(0)
    last = proxy.on("POST", "/binding$", times=None).hold()  # or the backlog might end first
    scheduler = run_scheduler(kubeconfig=proxy.kubeconfig, verbosity=2, ready=False)
    wait_for(lambda: BOUND in scheduler.log(), what="the first Binding")
    cluster.apiserver.kill()
    last.release()
    wait_for(lambda: scheduler.log_entries("Repeating a Binding"))
    cluster.restart_apiserver()
    assert_backlog_fills_every_node_exactly(cluster.client, nodes)


def relist_large_pods(client, proxy, start_leader, count, budget_mib):
    """Returns the resident memory in MiB after each of ten relists, and the longest renewal gap."""

    def large_pod(index):
        pod = make_pod(f"p{index}", cpu="10m", node=f"n{index % 50}")
        variables = [{"name": f"SETTING_{n}", "value": f"{index}-" + "x" * 110} for n in range(32)]
        pod["spec"]["containers"][0]["env"] = variables
        return pod

    client.create_all(make_node(f"n{index}") for index in range(50))
    client.create_all(map(large_pod, range(count)))
    assert len(client.request("GET", "/api/v1/namespaces/default/pods/p0").data) > 7000
    leader = start_leader(FREQUENT_RENEWALS, fork=False)  # or less of it would be resident
    client.create(make_pod("first"))
    wait_until_bound(client, "first")

    def resident_mib():
        return leader.metric("process_resident_memory_bytes") / 2**20

    memory = []
    for _ in range(10):
        second_page = proxy.on("GET", "/pods$", watch=False, where=lambda r: "continue" in r.query)
        second_page.delay(0)
        proxy.expire_watches("/pods$")
        second_page.wait()
        wait_for(lambda: proxy.open_watches("/pods$"), 60, "the relist to end")
        memory.append(resident_mib())
        # Keeping each list would add 7 KB a pod each time. Allow the allocator two pages of slack.
        # What a list has used goes back to the system only a little later, so wait for that.
        if len(memory) > 5:
            wait_for(lambda: resident_mib() - max(memory[:5]) < 8, 60, f"less memory than {memory}")
        # News on the new watch, without which each relist would wait out a longer backoff.
        client.create(make_pod(f"after-{len(memory)}"))
        wait_until_bound(client, f"after-{len(memory)}")

    gap = longest_gap(renewal_times(proxy))
    assert all(int(each.query["limit"]) <= 500 for each in proxy.seen("GET", "/pods$", watch=False))
    assert max(memory) < budget_mib, memory
    return memory, gap
