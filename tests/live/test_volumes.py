"""Volume binding together with kube-controller-manager's own controllers."""

import pytest

from pyscheduler.testing import make_node, make_pod
from pyscheduler.testing.waiting import wait_for
from tests.support.volumes import (
    DRIVER,
    HOST,
    SELECTED_NODE,
    ZONE,
    bound,
    claim,
    inline_user,
    meant_for,
    storage_class,
    user,
    volume,
)

PVC = "PersistentVolumeClaim"
PROMPTLY = 60  # well short of the flush, which would make up for a missing hint


@pytest.fixture
def api(cluster, run_scheduler):
    nodes = [make_node("a", zone="x"), make_node("b", zone="y")]
    cluster.client.create_all([*nodes, storage_class(), storage_class("dynamic", DRIVER, ["y"])])
    run_scheduler()
    return cluster.client


@pytest.fixture
def controllers(cluster, api):
    names = ["persistentvolume-binder-controller", "ephemeral-volume-controller"]
    # A volume whose claim the binder has not seen yet waits for its next round.
    cluster.start_controllers(names, ["--pvclaimbinder-sync-period=1s"])


def node_of(api, pod):
    return api.get("Pod", pod)["spec"].get("nodeName")


def placed(api, pod):
    return wait_for(lambda: node_of(api, pod), PROMPTLY, f"{pod} to be bound")


def told(api, pod, text):
    def notes():
        events = api.list("Event", "default", fields=f"involvedObject.name={pod}")
        return [event for event in events if text in event["message"]]

    wait_for(notes, PROMPTLY, f"{pod} to be told {text!r}")


def selected_node(api):
    def annotation():
        return api.get(PVC, "data")["metadata"].get("annotations", {}).get(SELECTED_NODE)

    return wait_for(annotation, PROMPTLY, "a node to be selected")


@pytest.mark.usefixtures("controllers")
def test_pods_go_to_free_local_volumes_and_the_rest_wait_for_more(api):
    api.create_all([volume("va", 1, on="a"), volume("vb", 5, on="b")])
    api.create_all([claim("big", 5), user("big", "big")])
    assert placed(api, "big") == "b"
    template = {"ephemeral": {"volumeClaimTemplate": {"spec": claim()["spec"]}}}
    api.create(inline_user("scratch", template))
    assert placed(api, "scratch") == "a"

    api.create_all([claim("late"), user("late", "late")])
    told(api, "late", "2 node(s) didn't find available persistent volumes to bind")
    api.create(volume("vc", on="b"))
    assert placed(api, "late") == "b"
    volumes = {each["metadata"]["name"]: each["spec"]["volumeName"] for each in api.list(PVC)}
    assert volumes == {"big": "vb", "scratch-v": "va", "late": "vc"}


@pytest.mark.usefixtures("controllers")
def test_a_pod_waits_for_its_provisioner_and_is_retried_when_that_gives_up(api):
    uid = api.create(claim(of="dynamic"))["metadata"]["uid"]
    api.create(user("p", "data"))
    assert (selected_node(api), node_of(api, "p")) == ("b", None)

    api.patch("Node", "b", {"spec": {"unschedulable": True}})
    api.patch("Node", "a", {"metadata": make_node("a", zone="y")["metadata"]})
    # Claims come by another watch than nodes, so wait until both changes have been seen.
    api.create(make_pod("probe", nodeSelector={ZONE: "y", HOST: "a"}))
    assert placed(api, "probe") == "a"
    api.patch(PVC, "data", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    told(api, "p", 'binding volumes: provisioning failed for PVC "data"')
    assert (selected_node(api), node_of(api, "p")) == ("a", None)

    api.create(volume("new", of="dynamic", on="a", claimRef=meant_for("data", uid=uid)))
    assert placed(api, "p") == "a"
    assert api.get(PVC, "data")["spec"]["volumeName"] == "new"


@pytest.mark.usefixtures("controllers")
def test_pods_that_share_an_immediate_claim_follow_its_binding(api):
    api.create(claim(of=""))
    api.create_all([user("p", "data"), user("q", "data")])
    for pod in "pq":
        told(api, pod, "pod has unbound immediate PersistentVolumeClaims")
    api.create(volume("v", of="", on="b"))
    assert (placed(api, "p"), placed(api, "q")) == ("b", "b")


def test_pods_follow_a_claim_that_is_seen_bound_before_its_volume_is_seen(api):
    api.create(claim(of=""))
    api.create_all([user("p", "data"), user("q", "data")])
    its_volume, as_bound = bound("data", on="b")
    for pod in "pq":
        told(api, pod, "pod has unbound immediate PersistentVolumeClaims")
    api.patch(PVC, "data", {"metadata": as_bound["metadata"], "spec": {"volumeName": "data"}})
    for pod in "pq":
        told(api, pod, 'persistentvolume "data" not found')
    api.create(its_volume)
    assert (placed(api, "p"), placed(api, "q")) == ("b", "b")
