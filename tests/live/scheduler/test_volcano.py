"""Volcano's PodGroups on a real API server, with the shipped rights. The test is the controller."""

import json

import pytest

from pyscheduler.testing import wait_for
from tests.support import forked
from tests.support.batch import slots
from tests.support.volcano import API_VERSION, CONFIG, CRDS, volcano_group, worker, workers

GROUP, QUEUE = f"{API_VERSION}/PodGroup", f"{API_VERSION}/Queue"


@pytest.fixture
def kubeconfig(cluster, batch_rights):
    cluster.client.create_all(CRDS)
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    return batch_rights


def test_a_job_through_its_whole_life(cluster, client, pods, start, kubeconfig):
    def wait_for_status(condition=None, **fields):
        def is_shown():
            status = client.get(GROUP, "g").get("status", {})
            messages = [each["message"] for each in status.get("conditions", ())]
            has_condition = condition is None or any(condition in each for each in messages)
            return has_condition and fields.items() <= status.items()

        wait_for(is_shown, 30, f"the status {fields} with {condition!r}")

    def set_phase(phase, *numbers):
        for number in numbers:
            client.patch("Pod", f"g-{number}", {"status": {"phase": phase}}, subresource="status")

    def set_queue(state):
        client.patch(QUEUE, "default", {"status": {"state": state}}, subresource="status")

    client.create({"apiVersion": API_VERSION, "kind": "Queue", "metadata": {"name": "default"}})
    set_queue("Closed")
    client.create_all([*slots(*"abc"), volcano_group("g", 4)])
    scheduler = start(CONFIG, kubeconfig=kubeconfig)
    wait_for_status('queue "default" is closed', phase="Pending")
    set_queue("Open")
    wait_for_status(phase="Inqueue")

    client.create_all(workers("g", 4))
    wait_for_status("3 of 4 fit", phase="Inqueue")
    assert not any(pods.node_of(f"g-{number}") for number in range(4))
    client.create_all(slots("d"))
    wait_for_status(phase="Running")
    set_phase("Running", *range(4))
    set_phase("Failed", 0)
    wait_for_status(running=3, failed=1)

    # The arg's watches of ended pods add none to an offline run.
    config = cluster.write_scheduler_config(CONFIG)
    options = ["--from-cluster", "--kubeconfig", cluster.kubeconfig, "--config", config]
    simulated = forked.output("simulate", *options, "-o", "json")
    assert sorted(pod["name"] for pod in json.loads(simulated)["pods"]) == ["g-1", "g-2", "g-3"]

    # To restart a Job, its controller deletes the pods and the group, and makes the group again.
    for number in range(4):
        client.delete("Pod", f"g-{number}")
    client.delete(GROUP, "g")
    client.create(volcano_group("g", 4))
    wait_for_status(phase="Inqueue")
    client.create_all(worker("g", number) for number in range(4))
    wait_for_status(phase="Running")
    set_phase("Succeeded", *range(4))
    wait_for_status(phase="Completed", running=0, succeeded=4, failed=0)
    assert not scheduler.log_entries("Could not write a PodGroup's status")
