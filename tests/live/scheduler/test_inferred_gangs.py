"""Gangs with no PodGroup, with the real Job controller and the shipped rights."""

from functools import partial

import pytest

from pyscheduler.testing import wait_for
from tests.support.batch import BATCH_PLUGINS, GPU, gpu_pod, slots
from tests.support.jobs import INFER_CONFIG, SIZE
from tests.support.racks import LEVELS, RACK, REQUIRED, racks


@pytest.fixture
def wait_for_pods(cluster, client):
    cluster.start_controllers(["job"])

    def names(count, bound):
        live = (
            p for p in client.list("Pod") if p["status"]["phase"] not in ("Succeeded", "Failed")
        )
        found = [pod["metadata"]["name"] for pod in live if ("nodeName" in pod["spec"]) == bound]
        return len(found) == count and found

    def wait_for_pods(count, *, bound):
        return wait_for(partial(names, count, bound), 30, f"{count} pods with bound={bound}")

    return wait_for_pods


def test_an_annotated_job_starts_whole_in_one_rack_and_a_replacement_returns_there(
    client, pods, start, batch_rights, wait_for_pods
):
    def racks_of(names):
        return {pods.node_of(name).rpartition("-")[0] for name in names}

    # Seven nodes are free, and four of them are in a rack that is called r1.
    client.create_all([*racks(b1_r1=2, b2_r1=2, b1_r3=4), gpu_pod("other", node="b1-r3-0")])
    plugin_config = [{"name": name, "args": args} for name, args in LEVELS.items()]
    config = {"profiles": [{"plugins": BATCH_PLUGINS, "pluginConfig": plugin_config}]}
    scheduler = start(config, kubeconfig=batch_rights)
    template = {
        "metadata": {"annotations": {SIZE: "4", REQUIRED: RACK}},
        "spec": gpu_pod("worker", restartPolicy="Never")["spec"],
    }
    spec = {"parallelism": 4, "completions": 4, "completionMode": "Indexed", "template": template}
    client.create({"kind": "Job", "metadata": {"name": "train"}, "spec": spec})
    members = wait_for_pods(4, bound=False)
    for name in members:
        pods.wait_until_pending(name, "needs 4 nodes in one rack; the best, b1/r3, has 3 free")
    assert wait_for_pods(1, bound=True) == ["other"]

    client.delete("Pod", "other")
    assert racks_of(wait_for_pods(4, bound=True)) == {"b1-r3"}

    # A new scheduler knows the rack only by the other members. The failed one's node is closed.
    scheduler.kill()
    node = pods.node_of(members[0])
    client.patch("Node", node, {"spec": {"unschedulable": True}})
    client.patch("Pod", members[0], {"status": {"phase": "Failed"}}, subresource="status")
    start(config, kubeconfig=batch_rights)
    (replacement,) = wait_for_pods(1, bound=False)
    pods.wait_until_pending(replacement, "beside its other members, but rack b1/r3 has 0 free")
    client.patch("Node", node, {"spec": {"unschedulable": False}})
    assert pods.wait_until_bound(replacement) == node


def test_a_job_starts_whole_and_its_last_wave_starts_after_a_restart(
    client, pods, start, batch_rights, wait_for_pods
):
    client.create_all(slots("a", "b"))
    scheduler = start(INFER_CONFIG, kubeconfig=batch_rights)
    template = {"spec": gpu_pod("worker", restartPolicy="Never")["spec"]}
    spec = {"parallelism": 3, "completions": 4, "template": template}
    client.create({"kind": "Job", "metadata": {"name": "train"}, "spec": spec})
    for name in wait_for_pods(3, bound=False):
        pods.wait_until_pending(name, f'gang "train" waits: 2 of 3 fit: 1 lacks {GPU}')
    client.create_all(slots("c"))
    first_wave = wait_for_pods(3, bound=True)

    # Nothing but the Job's status is left to say that three have succeeded.
    scheduler.kill()
    for name in first_wave:
        client.patch("Pod", name, {"status": {"phase": "Succeeded"}}, subresource="status")
    wait_for(lambda: client.get("Job", "train")["status"].get("succeeded") == 3, 30)
    for name in first_wave:
        client.delete("Pod", name)
    (last,) = wait_for_pods(1, bound=False)
    start(INFER_CONFIG, kubeconfig=batch_rights)
    pods.wait_until_bound(last)
