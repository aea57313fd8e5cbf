from e2e.flow_control import assert_only_the_lease_has_priority
from e2e.scheduler import NAMESPACE


def lease(cluster):
    return cluster.get("Lease", "pyscheduler", NAMESPACE)["spec"]


def test_the_replicas_are_on_different_nodes_and_one_may_be_disrupted(cluster, scheduler, sandbox):
    def allowed():
        status = cluster.get("PodDisruptionBudget", "pyscheduler", NAMESPACE)["status"]
        return status["currentHealthy"] == 2 and status["disruptionsAllowed"]

    assert len({pod["spec"]["nodeName"] for pod in scheduler.pods().values()}) == 2
    assert sandbox.wait(allowed, "the budget to count both replicas") == 1


def test_probes_are_open_and_the_rest_needs_permission(scheduler):
    for replica, pod in scheduler.pods().items():
        (container,) = pod["spec"]["containers"]
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert container[probe]["httpGet"]["scheme"] == "HTTPS"
            assert scheduler.get(replica, container[probe]["httpGet"]["path"]).status == 200
    leader = scheduler.leader()
    assert scheduler.get(leader, "/metrics").status == 403
    assert scheduler.get(leader, "/metrics", "not-a-token").status == 401
    assert scheduler.get(leader, "/metrics", scheduler.token).status == 200
    assert scheduler.get(leader, "/configz", scheduler.token).status == 403


def test_the_lease_has_priority_at_the_api_server(cluster, scheduler):
    assert_only_the_lease_has_priority(cluster, "pyscheduler", NAMESPACE)


def test_a_standby_takes_over_and_knows_what_the_old_leader_bound(cluster, scheduler, sandbox):
    node = sandbox.nodes[0]
    # Room for one of these, and not for two even when the leader's own pod has left the node.
    millicores = sandbox.free[node] * 9 // 10
    sandbox.pod("before", millicores, nodes=[node])
    sandbox.running("before")
    old_leader, old_lease = scheduler.leader(), lease(cluster)

    cluster.delete("Pod", old_leader, NAMESPACE)
    sandbox.workload("Deployment", "during", 4, sandbox.pod_spec(nodes=sandbox.nodes[1:]))
    sandbox.wait(
        lambda: lease(cluster).get("holderIdentity") not in (None, "", old_lease["holderIdentity"]),
        "a new holder of the Lease",
    )
    sandbox.pod("too-many", millicores, nodes=[node])
    sandbox.pod("after", nodes=sandbox.nodes[1:])

    sandbox.running("during", 4)
    sandbox.running("after")
    sandbox.refused("too-many", "1 Insufficient cpu")
    assert scheduler.leader() != old_leader
