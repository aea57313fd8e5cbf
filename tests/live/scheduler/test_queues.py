"""Teams borrow and take back, with the real Job controller and the shipped rights."""

from collections import Counter

import pytest

from pyscheduler.testing import wait_for
from pyscheduler.testing.kubelet import RUN_SECONDS, TERMINATE_SECONDS
from tests.support.batch import GPU, gpu_pod
from tests.support.crds import KAI_QUEUE_CRD, QUEUE_CRD, VOLCANO_QUEUE_CRD, install
from tests.support.jobs import SIZE
from tests.support.queues import CHARGED_TO, QUEUE_LABEL, gpu_nodes, queue, sharing_config

QUEUE = "pyscheduler.io/v1alpha1/Queue"
TEAMS = {"vision": "research", "nlp": "research", "search": "product", "ads": "product"}
ELECTION = {
    "resourceNamespace": "pyscheduler",
    "leaseDuration": "6s",
    "renewDeadline": "5s",
    "retryPeriod": "200ms",
}


class Teams:
    def __init__(self, client):
        self._client = client
        client.create_all([*gpu_nodes(4), queue("research", 16), queue("product", 16)])
        for team, department in TEAMS.items():
            client.create(queue(team, 8, parent=department, namespaces=[team]))
            metadata = {"name": team, "labels": {QUEUE_LABEL: team}}
            client.create({"kind": "Namespace", "metadata": metadata})

    def submit(self, team, jobs):
        """Gangs of four GPUs, whose pods take a moment to stop."""
        annotations = {SIZE: "2", RUN_SECONDS: "3600", TERMINATE_SECONDS: "2"}
        pod = gpu_pod("worker", gpus=2, restartPolicy="Never")["spec"]
        template = {"metadata": {"annotations": annotations}, "spec": pod}
        spec = {"parallelism": 2, "completions": 2, "template": template}
        # Without this, the controller takes an eviction for a failure and backs off.
        ignored = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
        spec["podFailurePolicy"] = {"rules": [ignored]}
        for number in range(jobs):
            metadata = {"name": f"job-{number}", "namespace": team}
            self._client.create({"kind": "Job", "metadata": metadata, "spec": spec})

    def pods(self):
        pods = self._client.list("Pod", None)
        return [each for each in pods if each["status"]["phase"] in ("Pending", "Running")]

    def wait_for_use(self, **expected):
        def is_settled():
            bound = [each["metadata"] for each in self.pods() if "nodeName" in each["spec"]]
            used = Counter(each["annotations"][CHARGED_TO] for each in bound for _ in range(2))
            return used == expected and not any("deletionTimestamp" in each for each in bound)

        wait_for(is_settled, 90, f"the teams to use {expected}")

    def summary(self, name):
        return self._client.get(QUEUE, name).get("status", {}).get("summary", {})

    def staying(self, team):
        bound = (each["metadata"] for each in self.pods() if "nodeName" in each["spec"])
        return sum(each["namespace"] == team and "deletionTimestamp" not in each for each in bound)

    def wait_for_reclaim(self, text):
        def is_told():
            events = self._client.list("Event", None)
            notes = (each.get("message") or each.get("note") for each in events)
            return any(each.startswith("Reclaimed for ") and text in each for each in notes)

        wait_for(is_told, 30, f"a victim's event with {text!r}")


@pytest.mark.usefixtures("kubelet")
def test_four_teams_in_two_departments_through_a_failover(cluster, client, start, batch_rights):
    def start_replica():
        config = sharing_config() | {"leaderElection": ELECTION}
        return start(config, kubeconfig=batch_rights, leader_elect=True)

    install(client, QUEUE_CRD)
    cluster.start_controllers(["job"])
    teams, leader = Teams(client), start_replica()
    teams.submit("vision", 8)
    teams.wait_for_use(vision=32)
    wait_for(lambda: teams.summary("research").get("borrowed") == "16", 30)
    successor = start_replica()

    teams.submit("search", 4)
    teams.wait_for_use(vision=16, search=16)
    teams.wait_for_reclaim("of queue search: product uses")  # a kill loses unwritten events

    # The leader dies with victims on their way out: all four, or half a gang might stay.
    teams.submit("nlp", 2)
    wait_for(lambda: teams.staying("vision") == 4, 30, "two more of vision's jobs to be evicted")
    leader.kill()
    teams.submit("ads", 2)
    teams.wait_for_use(vision=8, nlp=8, search=8, ads=8)

    def are_replaced():
        jobs = client.list("Job", None)
        members = Counter(each["metadata"]["namespace"] for each in teams.pods())
        return members == Counter(each["metadata"]["namespace"] for each in jobs for _ in range(2))

    wait_for(are_replaced, 90, "the victims to be replaced")
    waiting = [each for each in teams.pods() if "nodeName" not in each["spec"]]
    assert (
        len(
            {
                each["metadata"]["labels"]["job-name"] + each["metadata"]["namespace"]
                for each in waiting
            }
        )
        == 8
    )
    standing = f"in queue vision, which uses 8 of its share of 8 {GPU}"
    wait_for(lambda: standing in str(teams.pods()), 30, "a waiting pod's place")
    wait_for(lambda: teams.summary("vision").get("waiting") == "24", 30)
    teams.wait_for_reclaim("of queue ads: ads uses")
    product = {"queue": "product", "resource": GPU}
    wait_for(lambda: successor.metric("scheduler_fairshare_used", **product) == 16, 30)

    # What falls idle is lent again, within the department first.
    for job in client.list("Job", "ads"):
        client.patch("Job", job["metadata"]["name"], {"spec": {"suspend": True}}, namespace="ads")
    teams.wait_for_use(vision=8, nlp=8, search=16)


def test_past_use_is_stored_and_a_new_process_goes_by_it(client, start, batch_rights):
    def status(name):
        return client.get(QUEUE, name).get("status", {})

    def submit(team):
        client.create_all(gpu_pod(f"{team}-{n}", labels={QUEUE_LABEL: team}) for n in range(8))

    install(client, QUEUE_CRD)
    client.create_all([*gpu_nodes(1), queue("a", minRuntime="1h"), queue("b")])
    submit("a")
    first = start(sharing_config(usageHalfLife="1s"), kubeconfig=batch_rights)
    wait_for(lambda: status("a").get("pastUse", {}).get("fraction", 0) > 0.95, 30)
    first.kill()
    submit("b")
    start(sharing_config(usageHalfLife="100h"), kubeconfig=batch_rights)
    share = wait_for(lambda: status("b").get("share"), 30)
    assert float(share[GPU]) == pytest.approx(6.4, abs=0.1)  # four fifths


def test_the_queues_of_volcano_and_kai_are_read_with_the_shipped_rights(
    client, pods, start, batch_rights
):
    def peer(api_version, name, spec):
        return {
            "apiVersion": api_version,
            "kind": "Queue",
            "metadata": {"name": name},
            "spec": spec,
        }

    install(client, VOLCANO_QUEUE_CRD, KAI_QUEUE_CRD)
    of_volcano = peer("scheduling.volcano.sh/v1beta1", "v", {"capability": {GPU: 1}})
    of_kai = peer("scheduling.run.ai/v2", "k", {"resources": {"cpu": {"limit": 500}}})
    client.create_all([*gpu_nodes(1), of_volcano, of_kai])
    start(sharing_config(), kubeconfig=batch_rights)
    client.create(gpu_pod("v", 2, annotations={"scheduling.volcano.sh/queue-name": "v"}))
    client.create(gpu_pod("k", cpu=1, labels={"kai.scheduler/queue": "k"}))
    pods.wait_until_pending("v", f'queue "v" would pass its limit of {GPU}: 2 asked')
    pods.wait_until_pending(
        "k", 'queue "k" would pass its limit of cpu: 1 asked, 0 used, 500m allowed'
    )
    client.patch("scheduling.volcano.sh/v1beta1/Queue", "v", {"spec": {"capability": {GPU: 2}}})
    pods.wait_until_bound("v")
