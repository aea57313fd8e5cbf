"""A trace played on a real control plane starts its jobs in the order of its replay.

The live side takes the replay's events one by one, and waits for each to have its effect. Run
times are hours apart, so the seconds that this takes change no comparison between them.
"""

import re
import time
from datetime import datetime

import yaml

from e2e.tools import DEPLOY, kustomize
from pyscheduler.offline.world.shipped import SHIPPED_PROFILE
from pyscheduler.testing import wait_for
from tests.support.batch import GPU, gpu_pod
from tests.support.crds import QUEUE_CRD, install
from tests.support.jobs import owner, pods_of, stating
from tests.support.queues import gpu_nodes, queue
from tests.support.replay_command import HOUR, job, report_of, starts, write_jobs
from tests.support.rules import namespace

RIGHTS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
PROMISE = re.compile(r"Expected to start at (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)\.")
PROMPTLY = 30

# For two nodes of 8 GPUs.
TRACE = {
    name: job(name, 60 * number, hours * HOUR, gpus, pods=pods, expected=hours * HOUR)
    for number, (name, hours, pods, gpus) in enumerate(
        [
            ("first", 4, 1, 8),
            ("gang", 2, 2, 6),
            ("long", 9, 1, 4),  # fits at once, but would delay the gang
            ("short", 1, 1, 4),  # ends before the gang's start
            ("narrow", 20, 1, 2),  # fits beside the gang
        ]
    )
}


def replayed(dequeue, directory):
    objects = [*gpu_nodes(2), queue("default", dequeue=dequeue)]
    return report_of(objects, write_jobs(directory / "jobs.csv", list(TRACE.values())))


def order_of(report):
    return sorted(TRACE, key=starts(report).get)


def events_of(report):
    """At one instant, room is freed and jobs are submitted before any starts."""
    kinds = ("finished", "submitted", "started")
    events = [(each[kind], kind, each["name"]) for kind in kinds for each in report["jobs"]]
    return [(kind, name) for _, kind, name in sorted(events, key=lambda event: event[0])]


class LiveJobs:
    def __init__(self, client):
        self._client = client
        self.started = []

    def submit(self, name):
        """Returns once the scheduler has decided on it."""
        row = TRACE[name]
        annotations = {"pyscheduler.io/expected-runtime": f"{row['expected']}s"}
        fields = {"gpus": row[GPU], "labels": {"job": name}, "annotations": annotations}
        fields |= {"schedulerName": SHIPPED_PROFILE}
        if (size := row["pods"]) > 1:
            pods = stating(size, pods_of(owner("batch/v1", "Job", name), size, **fields))
        else:
            pods = [gpu_pod(name, **fields)]
        self._client.create_all(pods)
        wait_for(lambda: all(map(condition_of, self._pods(name))), PROMPTLY, f"a try of {name}")

    def wait_for_start(self, name):
        wait_for(lambda: name in self.look(), PROMPTLY, f"{name} to start")

    def finish(self, name):
        self.look()
        for pod in self._pods(name):
            done = {"status": {"phase": "Succeeded"}}
            self._client.patch("Pod", pod["metadata"]["name"], done, subresource="status")

    def look(self):
        """The jobs that have started so far, in the order in which that was seen."""
        for name in TRACE:
            pods = [] if name in self.started else self._pods(name)
            if pods and all("nodeName" in pod["spec"] for pod in pods):
                self.started.append(name)
        return self.started

    def wait_for_promise(self, name):
        def promises():
            messages = (condition_of(pod).get("message", "") for pod in self._pods(name))
            found = list(map(PROMISE.search, messages))
            return all(found) and found

        first, *_ = wait_for(promises, PROMPTLY, f"{name} to be told its start")
        return datetime.fromisoformat(first[1]).timestamp()

    def _pods(self, name):
        return [pod for pod in self._client.list("Pod") if pod["metadata"]["labels"]["job"] == name]


def condition_of(pod):
    conditions = pod["status"].get("conditions", ())
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


def start_as_shipped(cluster, run_scheduler):
    """With the rights and the profiles of deploy/gpu."""
    rights = [each for (kind, _), each in kustomize(DEPLOY / "gpu").items() if kind in RIGHTS]
    cluster.client.create(namespace("pyscheduler"))
    cluster.client.create_all(rights)
    token = cluster.service_account_token("pyscheduler", "pyscheduler")
    profiles = yaml.safe_load((DEPLOY / "gpu/config.yaml").read_text())["profiles"]
    run_scheduler({"profiles": profiles}, kubeconfig=cluster.write_kubeconfig(token=token))


def test_jobs_start_in_the_order_of_their_replay(cluster, run_scheduler, tmp_path):
    report = replayed("Backfill", tmp_path)
    order = order_of(report)
    assert order == ["first", "short", "narrow", "gang", "long"]
    assert order not in [order_of(replayed(other, tmp_path)) for other in ("Strict", "Greedy")]

    install(cluster.client, QUEUE_CRD)
    cluster.client.create_all([*gpu_nodes(2), queue("default", dequeue="Backfill")])
    start_as_shipped(cluster, run_scheduler)
    live, began = LiveJobs(cluster.client), time.time()
    steps = {"submitted": live.submit, "started": live.wait_for_start, "finished": live.finish}
    for kind, name in events_of(report):
        steps[kind](name)
        if (kind, name) == ("submitted", "gang"):
            start_of_first = live.wait_for_promise(name) - TRACE["first"]["expected"]
            assert began - 1 <= start_of_first <= time.time() + 1  # times are in whole seconds
        assert live.look() == order[: len(live.started)]
    assert live.started == order
