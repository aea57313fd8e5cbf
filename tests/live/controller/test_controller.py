from contextlib import suppress

import yaml

from e2e.tools import CHECKOUT, DEPLOY
from pyscheduler.testing import make_node, make_pod, wait_for
from tests.support.proxy import FaultProxy, status_object
from tests.support.scheduler_process import SchedulerProcess

GROUP = "scheduling.x-k8s.io/v1alpha1/PodGroup"
OLD_GROUP = "scheduling.sigs.k8s.io/v1alpha1/PodGroup"
QUOTA = "scheduling.x-k8s.io/v1alpha1/ElasticQuota"
COST = "controller.kubernetes.io/pod-deletion-cost"
OPTED_IN = {"pyscheduler.io/manage-deletion-cost": "true"}


def custom(kind, name, **spec):
    api_version, _, kind = kind.rpartition("/")
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def member(group, number, **fields):
    labels = {"scheduling.x-k8s.io/pod-group": group}
    return make_pod(f"{group}-{number}", labels=labels, schedulerName="pyscheduler-batch", **fields)


def opted_in_replica(name, node):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "a"}
    pod = make_pod(name, cpu=1, node=node, annotations=OPTED_IN)
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return pod


def set_phase(client, pod, phase):
    client.patch("Pod", pod, {"status": {"phase": phase}}, subresource="status")


def wait_for_status(client, kind, name, **fields):
    def reached():
        return fields.items() <= client.get(kind, name).get("status", {}).items()

    wait_for(reached, 60, what=f"{name} to have {fields}")


def until(has_happened, strike):
    """A watch that is about to end by itself may miss what is done to it."""
    while not has_happened():
        strike()
        with suppress(TimeoutError):
            wait_for(has_happened, 5)


def cost_of(pod):
    return pod["metadata"].get("annotations", {}).get(COST)


def test_a_gang_is_followed_to_its_end_and_nothing_is_left_on_it(controller, client):
    group = custom(GROUP, "job", minMember=2)
    group["metadata"]["finalizers"] = ["kopf.zalando.org/KopfFinalizerMarker"]  # someone else's
    created = client.create(group)
    wait_for_status(client, GROUP, "job", phase="Pending")

    client.create_all(member("job", number, node="a") for number in range(2))
    wait_for_status(client, GROUP, "job", phase="Scheduling")
    set_phase(client, "job-0", "Succeeded")
    set_phase(client, "job-1", "Running")
    wait_for_status(client, GROUP, "job", phase="Running", running=1, succeeded=1)
    set_phase(client, "job-1", "Succeeded")
    wait_for_status(client, GROUP, "job", phase="Finished", running=0, succeeded=2)

    metadata = client.get(GROUP, "job")["metadata"]
    client.patch(GROUP, "job", {"metadata": {"finalizers": None}})
    assert metadata.keys() == created["metadata"].keys()
    assert metadata["finalizers"] == group["metadata"]["finalizers"]
    assert controller.proxy.seen("POST", "/events") == []


def test_a_gang_runs_again_once_its_failed_members_are_replaced(controller, client):
    def start(*numbers):
        for number in numbers:
            client.create(member("retry", number, node="a"))
            set_phase(client, f"retry-{number}", "Running")

    client.create(custom(GROUP, "retry", minMember=2))
    start(0, 1, 2)
    set_phase(client, "retry-0", "Failed")
    wait_for_status(client, GROUP, "retry", phase="Running", running=2, failed=1)
    for name in ("retry-1", "retry-2"):
        set_phase(client, name, "Failed")
    wait_for_status(client, GROUP, "retry", phase="Failed", running=0, failed=3)

    start(3, 4)
    wait_for_status(client, GROUP, "retry", phase="Running", running=2, failed=3)
    for name in ("retry-3", "retry-4"):
        set_phase(client, name, "Succeeded")
    wait_for_status(client, GROUP, "retry", phase="Finished", succeeded=2, failed=3)


def test_status_is_right_after_deletions_that_the_watches_missed(controller, client):
    proxy = controller.proxy
    client.create(custom(QUOTA, "team", min={"cpu": 4}, max={"memory": "8Gi"}))
    client.create_all(custom(GROUP, name, minMember=2) for name in ("kept", "gone"))
    client.create(member("kept", 0, node="a", cpu="500m", memory="1Gi"))
    client.create(member("kept", 1, node="a", cpu=1, resources={"example.com/gpu": 1}))
    for name in ("kept-0", "kept-1"):
        set_phase(client, name, "Running")
    wait_for_status(client, GROUP, "kept", phase="Running", running=2)
    used = {"cpu": "1500m", "memory": "1Gi", "example.com/gpu": "1"}
    wait_for_status(client, QUOTA, "team", used=used)

    # The deletions fall between the end of a watch and the next list.
    lists = proxy.on("GET", "/pod(group)?s$", watch=False, times=None).hold()
    for path in ("/pods$", "/podgroups$"):
        until(
            lambda p=path: any(each.matches("GET", p, None) for each in lists.requests),
            lambda p=path: proxy.expire_watches(p),
        )
    client.delete("Pod", "kept-1")
    client.delete(GROUP, "gone")
    lists.release()

    wait_for_status(client, GROUP, "kept", phase="Pending", running=1)
    wait_for_status(client, QUOTA, "team", used={"cpu": "500m", "memory": "1Gi"})
    client.create(custom(GROUP, "gone", minMember=1))
    wait_for_status(client, GROUP, "gone", phase="Pending")
    client.delete(QUOTA, "team")


def test_a_write_that_fails_is_repeated(controller, client):
    failure = controller.proxy.on("PATCH", "/podgroups/unlucky/status$").respond(500)

    client.create(custom(GROUP, "unlucky", minMember=1))

    wait_for_status(client, GROUP, "unlucky", phase="Pending")
    assert failure.hits == 1


def test_a_watch_error_that_ends_kopf_does_not_end_the_controller(controller, client):
    error = {"type": "ERROR", "object": status_object(500)}

    until(
        lambda: controller.log_entries("The watch of custom resources failed, and starts again"),
        lambda: controller.proxy.inject("x-k8s.io.*/podgroups$", error, end=True),
    )
    client.create(custom(GROUP, "later", minMember=1))

    wait_for_status(client, GROUP, "later", phase="Pending")


def test_a_gang_that_the_shipped_scheduler_cannot_complete_says_so(controller, installed, client):
    client.create_all([make_node("a", cpu=1), custom(GROUP, "split", minMember=2)])
    client.create_all([member("split", 0, cpu=1, node="a"), member("split", 1, cpu=1)])
    installed.kubelet.start()
    config = yaml.safe_load((DEPLOY / "batch" / "config.yaml").read_text())
    token = installed.service_account_token("pyscheduler", "pyscheduler")
    kubeconfig = installed.write_kubeconfig(token=token)
    scheduler = SchedulerProcess(installed, config, kubeconfig=kubeconfig, fork=True)

    wait_for_status(client, GROUP, "split", phase="Unknown", running=1)
    client.create(make_node("b", cpu=1))
    wait_for_status(client, GROUP, "split", phase="Running", running=2)

    assert scheduler.metric("rest_client_requests_total", code="403") == 0
    assert scheduler.stop(60) == 0


def test_an_early_crd_of_the_older_group_may_come_and_go(controller, installed, client):
    crd = yaml.safe_load((DEPLOY / "batch" / "crds" / "podgroups.yaml").read_text())
    name = "podgroups.scheduling.sigs.k8s.io"
    crd["metadata"] = {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved"}}
    crd["spec"]["group"] = "scheduling.sigs.k8s.io"
    del crd["spec"]["versions"][0]["subresources"]

    client.create(crd)
    wait_for(lambda: name in installed.kubectl("api-resources", "-o=name"), 60, "the new CRD")
    client.create(make_pod("old", labels={"pod-group.scheduling.sigs.k8s.io": "old"}))
    client.create(custom(OLD_GROUP, "old", minMember=1))
    wait_for_status(client, OLD_GROUP, "old", phase="Scheduling")

    installed.kubectl("delete", "crd", name)
    client.create(custom(GROUP, "after", minMember=1))
    wait_for_status(client, GROUP, "after", phase="Pending")


def test_a_new_token_reaches_the_watch_of_custom_resources(controller, client):
    proxy, old = controller.proxy, controller.token
    wait_for(lambda: proxy.open_watches("x-k8s.io.*/podgroups$"))

    controller.renew_token()
    proxy.refuse_token(old)
    proxy.cut_watches()
    client.create(custom(GROUP, "rotated", minMember=1))

    wait_for_status(client, GROUP, "rotated", phase="Pending")
    assert {each.token for each in proxy.open_watches("/podgroups$")} <= {controller.token}


def test_no_cost_is_set_from_stale_data_or_on_another_pod_of_the_name(controller, client):
    proxy = controller.proxy
    client.create(make_node("a", cpu=10))
    proof = proxy.on("GET", "/nodes$", watch=False).hold()
    patch = proxy.on("PATCH", "/pods/web/status$").hold()
    client.create(opted_in_replica("web", "a"))
    proof.wait()
    client.patch("Node", "a", {"status": {"allocatable": {"cpu": "1"}}}, subresource="status")
    assert patch.hits == 0

    proof.release()
    patch.wait()
    assert cost_of(patch.requests[0].json()) == "5"
    client.delete("Pod", "web")
    client.create(make_pod("web", node="a"))
    patch.release()

    assert wait_for(lambda: patch.requests[0].status) in (409, 422)
    assert cost_of(client.get("Pod", "web")) is None


def test_writes_that_hang_in_one_namespace_hold_up_no_other(controller, client):
    def in_broken(manifest):
        return manifest | {"metadata": manifest["metadata"] | {"namespace": "broken"}}

    client.create({"kind": "Namespace", "metadata": {"name": "broken"}})
    statuses = controller.proxy.on("PATCH", "/broken/podgroups/", times=None).hold()
    client.create_all(in_broken(custom(GROUP, f"g{n}", minMember=1)) for n in range(40))
    statuses.wait()
    client.create(custom(GROUP, "unhindered", minMember=1))
    wait_for_status(client, GROUP, "unhindered", phase="Pending")
    statuses.release()

    costs = controller.proxy.on("PATCH", "/broken/pods/", times=None).hold()
    client.create_all(in_broken(opted_in_replica(f"p{n}", "a")) for n in range(3))
    client.create(opted_in_replica("unhindered", "a"))
    client.create(make_node("a"))  # last, so that all are in one round
    wait_for(lambda: cost_of(client.get("Pod", "unhindered")))
    costs.release()


def test_a_scale_down_removes_the_pods_on_the_emptiest_node(controller, installed, client):
    def pods():
        return [
            p
            for p in client.list("Pod", labels="app=web")
            if "deletionTimestamp" not in p["metadata"]
        ]

    client.create_all([make_node("full"), make_node("half", cpu=5), make_node("quiet", cpu=8)])
    client.create_all(
        [make_pod("large", cpu=2, node="full"), make_pod("other", cpu=2, node="half")]
    )
    client.create(yaml.safe_load((CHECKOUT / "examples/deletion_cost/deployment.yaml").read_text()))
    manager = installed.start_controllers(["deployment", "replicaset"])
    wait_for(lambda: len(pods()) == 6)
    # Left to itself, the ReplicaSet would begin with the node that has the most of its pods.
    for pod, node in zip(pods(), ["full"] * 3 + ["half"] + ["quiet"] * 2, strict=True):
        name = pod["metadata"]["name"]
        client.post("Pod", name, "binding", {"metadata": {"name": name}, "target": {"name": node}})
    costs = {("full", "5"), ("half", "3"), ("quiet", "1")}
    wait_for(lambda: {(pod["spec"]["nodeName"], cost_of(pod)) for pod in pods()} == costs)
    # Only now, so that a full count shows that the ReplicaSet's controller has seen the costs.
    installed.kubelet.start()
    wait_for(lambda: client.get("Deployment", "web")["status"].get("readyReplicas") == 6)

    client.patch("Deployment", "web", {"spec": {"replicas": 4}})

    wait_for(lambda: len(pods()) == 4)
    assert sorted(pod["spec"]["nodeName"] for pod in pods()) == ["full", "full", "full", "half"]
    assert cost_of(client.get("Pod", "other")) is None
    manager.kill()


def test_a_replica_that_cannot_watch_is_not_ready_and_does_not_stand(installed, start_controller):
    with FaultProxy(installed) as proxy:
        refusal = proxy.on("GET", "/podgroups$", times=None).respond(403)
        replica = start_controller(proxy, ready=False)
        refusal.wait(2)

        wait_for(lambda: "no watch on podgroups" in replica.why_not_ready())
        assert replica.get("/livez").status == 200
        assert proxy.seen(path="/leases") == []

        refusal.remove()
        replica.wait_until_ready()
        wait_for(lambda: proxy.seen(path="/leases"), what="it to stand for the Lease")

        proxy.on("GET", "/elasticquotas$", times=None).respond(403)
        proxy.cut_watches("/elasticquotas$")
        wait_for(lambda: "elasticquotas" in replica.why_not_ready(), 90, "it to notice")
        assert replica.stop(60) == 0


def test_a_replica_that_may_not_write_is_not_ready(installed, start_controller, client):
    def set_rules(rules):
        client.patch("ClusterRole", "pyscheduler-controller", {"rules": rules})

    def is_refused():
        resource = {"verb": "patch", "resource": "podgroups", "subresource": "status"}
        spec = {
            "user": "system:serviceaccount:pyscheduler:pyscheduler-controller",
            "resourceAttributes": resource | {"group": "scheduling.x-k8s.io"},
        }
        review = client.create({"kind": "SubjectAccessReview", "metadata": {}, "spec": spec})
        return not review["status"]["allowed"]

    rules = client.get("ClusterRole", "pyscheduler-controller")["rules"]
    missing = "patch podgroups.scheduling.x-k8s.io/status"
    with FaultProxy(installed) as proxy:
        try:
            set_rules([rule for rule in rules if "podgroups/status" not in rule["resources"]])
            wait_for(is_refused)
            replica = start_controller(proxy, ready=False)
            wait_for(lambda: replica.log_entries("A permission is missing", permission=missing))
            wait_for(lambda: missing in replica.why_not_ready())
        finally:
            set_rules(rules)

        replica.wait_until_ready()
        assert replica.stop(60) == 0


def test_of_two_replicas_one_writes_and_hands_over(controller, installed, start_controller, client):
    with FaultProxy(installed) as proxy:
        standby = start_controller(proxy)
        wait_for(lambda: standby.log_entries("Attempting to acquire the leader Lease"))
        client.create(custom(GROUP, "shared", minMember=1))
        wait_for_status(client, GROUP, "shared", phase="Pending")
        assert proxy.seen("PATCH") == standby.log_entries("Acquired the leader Lease") == []

        assert controller.stop(60) == 0
        client.create(member("shared", 0))

        wait_for_status(client, GROUP, "shared", phase="Scheduling")
        assert controller.log_entries("Released the leader Lease")
        assert standby.stop(60) == 0
        assert standby.forbidden() == []
        assert {entry["level"] for entry in standby.log_entries()} == {"info"}
