"""What `explain` says of a pod in a queue."""

import json

import pytest

from pyscheduler import config as config_file
from pyscheduler.loader import with_built_ins
from pyscheduler.offline.explain.question import Question, Target
from pyscheduler.offline.world.setup import Setup
from tests.support import jobs
from tests.support.batch import GPU, gpu_pod
from tests.support.queues import gpu_nodes, in_queue, queue, sharing_config, team_pods
from tests.support.rules import namespace

HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def question(target, config=None):
    registry = with_built_ins(())
    text = json.dumps(HEADER | (sharing_config() if config is None else config))
    setup = Setup("config", config_file.parse(text, "config", registry.catalog), registry.classes)
    return Question(setup, target, "default")


def ask(target, *objects, config=None):
    return question(target, config).about_cluster([*gpu_nodes(1, 4), *objects])


def running(team, number, node="node-0"):
    return team_pods(team, number, first=100, node=node)


def reasons(report):
    return [rule.reason for rule in report.rules if rule.plugin == "FairShare"]


@pytest.mark.parametrize(("name", "place"), [("a-0", "1st"), ("a-1", "2nd"), ("a-2", "3rd")])
def test_a_waiting_pod_gets_its_place_and_its_queues_numbers(name, place):
    full = [queue("a", 2), queue("b", 2), *running("a", 2), *running("b", 2)]

    report = ask(Target(name), *full, *team_pods("a", 3))

    assert report.message.endswith(f" {place} in queue a, which uses 2 of its share of 2 {GPU}.")
    assert report.notes == []


def test_a_pod_that_is_not_yet_created_goes_last(explain):
    old, new = team_pods("a", 2)
    old["metadata"]["creationTimestamp"] = "2024-01-01T00:00:00Z"

    report = explain(*gpu_nodes(1, 0), queue("a"), old, new, config=sharing_config())

    assert "2nd in queue a" in report.message


def test_a_gang_has_one_place():
    job = jobs.job("train", 2)
    members = [in_queue("a", pod) for pod in jobs.stating(2, jobs.pods_of(job, range(2)))]
    others = [queue("a"), *running("a", 4), *team_pods("a", 1)]

    report = ask(Target("train", kind="job"), *others, job, *members)

    assert report.message == (
        f'gang "train" waits: 0 of 2 fit: 2 lack {GPU}. '
        f"2nd in queue a, which uses 4 of its share of 4 {GPU}."
    )


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        ([], 'queue "a" does not exist'),
        ([queue("a", namespaces=["other"])], 'queue "a" does not list the namespace "default"'),
        (
            [queue("a", limit=2), *running("a", 2)],
            f'queue "a" would pass its limit of {GPU}: 1 asked, 2 used, 2 allowed',
        ),
        (
            [queue("a", dequeue="Strict"), *running("a", 2), *team_pods("a", 1, 4, first=50)],
            'queue "a" is Strict, and an earlier job waits',
        ),
    ],
)
def test_a_pod_that_its_queue_keeps_from_a_free_node_is_told_why(objects, why):
    report = ask(Target("a-0"), *objects, *team_pods("a", 1))

    assert (report.result, reasons(report), report.change) == ("unschedulable", [why], None)
    assert why in report.message


def test_the_first_pod_of_a_strict_queue_is_not_behind_those_of_its_age():
    assert ask(Target("a-0"), queue("a", dequeue="Strict"), *team_pods("a", 3)).result == "fits"


def test_nodes_outside_the_pool_name_its_selector():
    pool = gpu_nodes(1, 1, "h100", labels={"model": "h100"})
    objects = [*pool, queue("a", nodeSelector={"model": "h100"}), *running("a", 1, "h100-0")]

    report = ask(Target("a-0"), *objects, *team_pods("a", 1))

    (rule,) = (each for each in report.rules if each.plugin == "FairShare")
    assert rule.nodes == {"node-0": ['queue "a" has only the nodes with model=h100']}


def test_a_pod_that_may_reclaim_gets_its_victim():
    report = ask(Target("a-0"), queue("a", 2), queue("b", 2), *running("b", 4), *team_pods("a", 1))

    assert (report.result, len(report.victims)) == ("preempts", 1)


def test_without_fair_share_a_note_gives_the_place_that_the_pod_was_told():
    (pod,) = team_pods("a", 1, 8)
    message = f"7th in queue a, which uses 2 of its share of 2 {GPU}."
    pod["status"] = {"conditions": [{"type": "PodScheduled", "message": message}]}

    report = ask(Target("a-0"), pod, config={})

    assert 'ignores the queue "a", in which the pod was last 7th. If' in report.notes[-1]


def test_without_fair_share_a_note_gives_the_queue_of_the_pods_namespace():
    pod, cluster = gpu_pod("new"), [*gpu_nodes(1), in_queue("a", namespace("default"))]

    report = question(Target(), {}).about_file(pod, [pod], cluster)

    assert 'ignores the queue "a". If' in report.notes[-1]


def test_a_note_says_that_the_label_belongs_on_the_pod_template():
    spec = {"template": {"spec": gpu_pod("worker")["spec"]}}
    job = in_queue("a", jobs.owner("batch/v1", "Job", "train", spec))

    report = question(Target()).about_file(job, [job], [*gpu_nodes(1), queue("a")])

    assert report.notes[-1].endswith("it belongs on their pod template: Job default/train.")
