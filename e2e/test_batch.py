"""deploy/batch, applied over deploy."""

import secrets

import pytest

from e2e.flow_control import assert_only_the_lease_has_priority
from e2e.scheduler import NAMESPACE, Deployed

BATCH = "pyscheduler-batch"
OVER_MAX = "more than Max"
COST = "controller.kubernetes.io/pod-deletion-cost"


@pytest.fixture(scope="module", autouse=True)
def batch_install(target, installer, scheduler):
    with installer.crds(), installer.in_place_of_deploy("batch"):
        scheduler.leader()
        Deployed(target, "controller", 1).pods()
        yield


def test_a_gang_starts_whole_and_its_status_follows(sandbox):
    node = sandbox.nodes[0]
    size = sandbox.free[node] * 4 // 10
    sandbox.pod("in-the-way", size, nodes=[node])
    sandbox.running("in-the-way")

    sandbox.gang("train", 2, sandbox.pod_spec(size, nodes=[node], schedulerName=BATCH))

    for member in ("train-0", "train-1"):
        sandbox.refused(member, "1 of 2 fit")
    sandbox.status("PodGroup", "train", phase="Scheduling", running=0)
    assert [pod["spec"].get("nodeName") for pod in sandbox.pods("train")] == [None, None]

    sandbox.delete("Pod", "in-the-way")

    assert sandbox.running("train", 2) == {"train-0": node, "train-1": node}
    sandbox.status("PodGroup", "train", phase="Running", running=2)


def wait_until_the_scheduler_knows_the_quota(sandbox):
    """Quotas and pods come by different watches. These pods fit nowhere either way."""

    def refused_for_it():
        name = f"probe-{secrets.token_hex(3)}"
        sandbox.pod(name, 1000, schedulerName=BATCH, nodeSelector={sandbox.name: "nowhere"})
        return OVER_MAX in sandbox.refused(name, reasons=("Unschedulable", "QuotaExceeded"))

    sandbox.wait(refused_for_it, "the scheduler to know the quota")


def test_a_quota_holds_a_namespace_to_its_max_and_shows_its_use(sandbox):
    sandbox.create("ElasticQuota", "team", spec={"min": {"cpu": "30m"}, "max": {"cpu": "30m"}})
    sandbox.status("ElasticQuota", "team", used={"cpu": "0"})
    wait_until_the_scheduler_knows_the_quota(sandbox)
    sandbox.pod("within", 20, schedulerName=BATCH)
    sandbox.running("within")
    sandbox.status("ElasticQuota", "team", used={"cpu": "20m", "memory": "8Mi"})

    sandbox.pod("beyond", 25, schedulerName=BATCH)
    sandbox.refused("beyond", OVER_MAX, reasons=("QuotaExceeded",))
    sandbox.delete("Pod", "within")

    sandbox.running("beyond")
    sandbox.status("ElasticQuota", "team", used={"cpu": "25m", "memory": "8Mi"})


def test_pods_on_the_fuller_node_cost_more_to_delete(sandbox):
    def costs():
        found = {p["spec"]["nodeName"]: p["metadata"]["annotations"] for p in sandbox.pods("web")}
        return all(COST in each for each in found.values()) and found

    quiet, full = sandbox.nodes[:2]
    sandbox.pod("ballast", sandbox.free[full] * 9 // 10, nodes=[full])
    sandbox.running("ballast")
    spec = sandbox.pod_spec(nodes=[quiet, full], topologySpreadConstraints=[sandbox.apart("web")])
    sandbox.workload("Deployment", "web", 2, spec, {"pyscheduler.io/manage-deletion-cost": "true"})
    sandbox.running("web", 2)

    annotations = sandbox.wait(costs, "both deletion costs")

    assert int(annotations[quiet][COST]) < int(annotations[full][COST])
    assert COST not in sandbox.get("Pod", "ballast")["metadata"].get("annotations", {})


def test_the_controllers_lease_has_priority_at_the_api_server(cluster):
    assert_only_the_lease_has_priority(cluster, "pyscheduler-controller", NAMESPACE)
