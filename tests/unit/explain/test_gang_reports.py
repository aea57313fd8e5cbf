"""`explain` for a workload or a PodGroup that is in the cluster."""

from pathlib import Path

import msgspec
import pytest

from pyscheduler.framework import Plugin, Status
from pyscheduler.offline.explain import Report
from pyscheduler.offline.explain.subject import NoSuchPod
from pyscheduler.testing import make_node, make_pod
from tests.support.batch import (
    BATCH_PLUGINS,
    GPU,
    born,
    gang,
    gpu_pod,
    member,
    pod_group,
    running_gang,
)
from tests.support.explained_jobs import batch, job, nodes, owned, shown, workload
from tests.support.moves import moving_config, scattered
from tests.support.queues import gpu_nodes
from tests.support.racks import BLOCK, RACK, REQUIRED, asking, busy, in_one_rack, racks

MANUAL = Path(__file__).parents[3] / "docs" / "explain.md"
VOLCANO_GROUP = "scheduling.volcano.sh/v1beta1"


@pytest.mark.parametrize(
    "word",
    ["job", "jobs", "Job", "job.batch", "jobs.v1.batch", "pg", "podgroups.scheduling.x-k8s.io"],
)
def test_a_gang_that_fits_is_answered_once_by_any_of_its_names(ask, word):
    report = ask(f"{word}/train", *nodes(3), *owned(job(), *gang("train", 3)))
    (answer,) = report.gangs
    assert (report.result, answer.members, answer.needed, answer.placed) == ("fits", 3, 3, {})
    assert sorted(answer.planned.values()) == ["n0", "n1", "n2"]
    assert "default/train fits: 3 members, 3 needed, 0 placed." in shown(report)


def test_a_gang_that_waits_gets_the_schedulers_words_and_rules_for_each_kind(ask):
    workers = [member("g", number) for number in range(3)]
    head = member("g", "head", nodeSelector={"disk": "ssd"})
    objects = *nodes(2), make_node("plain"), pod_group("g", 4), *workers, head
    report = ask("pg/g", *objects)
    assert report.result == "unschedulable"
    assert report.message.startswith('gang "g" waits: 2 of 4 fit')
    assert report.message in ask("g-0", *objects).message
    assert [
        (each.count, each.fitting_nodes, {rule.plugin for rule in each.rules})
        for each in report.gangs[0].waiting
    ] == [(3, 2, {"NodeResourcesFit"}), (1, 0, {"NodeResourcesFit", "NodeAffinity"})]
    assert report.change is None
    assert shown(report).count("Failing rules") == 2


def test_victims_are_named_only_if_the_whole_gang_would_then_fit(ask):
    low = [gpu_pod(f"low-{number}", node=f"n{number}") for number in range(2)]
    report = ask("pg/g", *nodes(2), *low, *gang("g", 2, priority=5))
    assert (report.result, len(report.gangs[0].planned)) == ("preempts", 2)
    assert "default/low-1 (priority 0) from n1" in shown(report)
    too_large = ask("pg/g", *nodes(2), *low, *gang("g", 3, priority=5))
    assert (too_large.result, too_large.victims) == ("unschedulable", [])


def test_each_pod_that_is_in_no_gang_needs_a_victim_of_its_own(ask):
    low = [gpu_pod(f"low-{number}", node=f"n{number}") for number in range(2)]
    pods = [gpu_pod(f"p{number}", priority=5) for number in range(3)]
    (answer,) = ask("job/train", *nodes(2), *low, *owned(job(), *pods)).gangs
    assert sorted(answer.planned.values()) == ["n0", "n1"]
    assert (len(answer.victims), answer.waiting[0].count) == (2, 1)


def test_nodes_that_are_only_kept_for_a_gang_are_no_preemption(ask):
    members = [born(each, 0) for each in gang("g", 2)]
    late = born(gpu_pod("late", node="n0"), 9)
    report = ask("pg/g", *nodes(2), *members, late, profile=batch(reserveAfterSeconds=0))
    assert report.message.endswith("nodes are kept for it")
    assert (report.result, report.gangs[0].waiting[0].fitting_nodes) == ("unschedulable", 1)


def test_a_running_gang_says_where_and_why_its_spare_members_wait(ask):
    spares = [member("g", number) for number in (2, 3, 4)]
    report = ask("pg/g", *nodes(3), *running_gang("g", ["n0", "n1"]), *spares)
    (answer,) = report.gangs
    assert (report.result, answer.placed) == ("bound", {"g-0": "n0", "g-1": "n1"})
    assert answer.planned == {"g-2": "n2"}
    assert f"g-3 and 1 like it would wait: 0/3 nodes are available: 3 Insufficient {GPU}" in shown(
        report
    )


def test_a_broken_gang_says_why_its_replacement_waits_or_that_it_has_none(ask):
    failed = member("g", 7, node="n1") | {"status": {"phase": "Failed"}}
    broken = *nodes(1), *running_gang("g", ["n0"], minimum=2), failed
    assert ask("pg/g", *broken).message == "It is 1 short, and no replacement is pending."
    report = ask("pg/g", *broken, member("g", 1))
    assert "1 of 2 fit" in report.message
    assert "cannot start: 2 members, 2 needed, 1 placed." in shown(report)


def test_gangs_are_not_promised_the_same_room_and_the_text_stays_short(ask):
    objects = [each for number in range(30) for each in gang(f"g{number}", 2)]
    report = ask("job/train", *nodes(5), *owned(job(), *objects))
    assert [each.result for each in report.gangs] == ["fits"] * 2 + ["unschedulable"] * 28
    text = shown(report)
    assert "has 30 gangs: 2 fit; 28 cannot start." in text
    assert (text.count("Failing rules"), text.count('Gang "')) == (1, 6)


def test_a_gated_gang_is_answered_as_without_its_gate(ask):
    report = ask("pg/g", *nodes(2), *gang("g", 2, schedulingGates=[{"name": "kueue"}]))
    assert (report.result, report.gangs[0].gated) == ("fits", 2)
    assert "Without the gate, it fits" in shown(report)


def test_all_that_was_reserved_is_unreserved(ask):
    calls = []

    class Books(Plugin):
        def reserve(self, state, pod, node_name):
            calls.append(1)
            return Status.success()

        def unreserve(self, state, pod, node_name):
            calls.append(-1)

    profile = {"plugins": BATCH_PLUGINS | {"reserve": {"enabled": [{"name": "Books"}]}}}
    ask("pg/g", *nodes(3), *gang("g", 2), member("g", 2), profile=profile, plugins=[Books])
    assert calls == [1, 1, 1, -1, -1, -1]


@pytest.mark.parametrize(("profile", "cause"), [({}, "pass its --config"), (batch(), "inferGangs")])
def test_pods_that_are_no_gang_are_still_answered_once(ask, profile, cause):
    pods = [gpu_pod("p0", node="n0"), *(gpu_pod(f"p{number}") for number in range(1, 5))]
    report = ask("job/train", *nodes(2), *owned(job(), *pods), profile=profile)
    text = shown(report)
    assert (report.result, report.gangs[0].name) == ("unschedulable", None)
    assert "has 5 pods: 1 placed, 1 would get a node, 3 would wait." in text
    assert (cause in text, text.count("Failing rules")) == (True, 1)


@pytest.mark.parametrize(
    ("text", "objects", "why"),
    [
        ("job/train", [job(suspend=True)], "It is suspended"),
        (
            "job/train",
            [job() | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}],
            "It has finished.",
        ),
        ("job/train", [job() | {"status": {"conditions": [None, 3]}}], "has made none"),
        ("pg/g", [pod_group("g", 2)], "No pending or running pod names it."),
        ("pg/train", [workload(VOLCANO_GROUP, "PodGroup")], "writeVolcanoPhases"),
        (
            "pg/train",
            [workload(VOLCANO_GROUP, "PodGroup", status={"phase": "Inqueue"})],
            "No pending or running pod",
        ),
    ],
)
def test_a_subject_with_no_pods_says_why(ask, text, objects, why):
    report = ask(text, *objects)
    assert (report.result, why in shown(report)) == ("empty", True)


def test_a_volcano_job_is_told_of_its_pod_group(ask):
    owner = workload("batch.volcano.sh/v1alpha1", "Job")
    _, stand_in = owned(owner, make_pod("train-123"))
    group = stand_in | {"apiVersion": VOLCANO_GROUP, "kind": "PodGroup", "spec": {}}
    assert 'PodGroup "train-123" is not Inqueue' in ask("vcjob/train", owner, group).message


def test_a_namespace_that_is_called_as_a_kind_is_still_one(ask):
    pod, new = make_pod("train", namespace="job"), make_pod("train")
    del new["metadata"]["namespace"]
    for report in ask("job/train", pod), ask("job/train", file=[new]):
        assert (type(report), report.namespace) == (Report, "job")
    assert ask("job/train", pod, job()).kind == "Job"
    with pytest.raises(NoSuchPod, match='no Job "train" in namespace "other"'):
        ask("job/train", pod, namespace="other")
    with pytest.raises(NoSuchPod, match='namespace "job" has no pod "x", and there is no Job "x"'):
        ask("job/x", pod)


@pytest.mark.parametrize(
    ("text", "namespace", "meant"),
    [
        ("jobs/trian", None, '"jobs/train"'),
        ("job/train", "other", "-n default"),
        ("jobset/train", None, '"job/train"'),
    ],
)
def test_a_wrong_name_gets_a_suggestion(ask, text, namespace, meant):
    with pytest.raises(NoSuchPod, match=f"did you mean {meant}"):
        ask(text, *owned(job(), gpu_pod("p")), namespace=namespace)


def test_a_member_is_told_how_to_ask_for_its_gang(ask):
    assert "explain podgroup/g" in ask("g-0", *nodes(2), *gang("g", 2)).notes[0]


def test_a_gang_that_no_rack_has_room_for_says_what_it_lacks(ask):
    objects = *racks(b1_r1=2, b1_r3=6, b2_r3=5), *in_one_rack("g", 8)
    report = ask("pg/g", *objects, profile=batch(topologyLevels=[BLOCK, RACK]))
    assert "needs 8 nodes in one rack; the best, b1/r3, has 6 free" in shown(report)
    assert (report.change, report.gangs[0].planned) == (None, {})


def test_a_gang_that_no_block_is_large_enough_for_blames_no_node(ask):
    objects = *racks(b1_r1=2, b1_r2=2, b2_r1=3), *asking("g", 6, {REQUIRED: BLOCK})
    profile = batch(topologyLevels=[BLOCK, RACK])
    report = ask("pg/g", *objects, profile=profile)
    assert "needs 6 nodes in one block; the best, b1, has 4 free" in report.message
    assert (
        "Taken singly, g-0 and 5 like it would fit on any node. "
        "It is the gang as a whole that waits, for the reason above."
    ) in shown(report)
    assert [rule.reason for rule in ask("g-0", *objects, profile=profile).rules] == [report.message]


def test_the_manual_shows_what_a_job_that_waits_for_a_rack_is_told(ask):
    taken = busy("b1-r1-0", "b1-r1-1", "b1-r1-2", "b1-r3-0", "b1-r3-1")
    objects = *racks(b1_r1=8, b1_r3=8), *taken, *owned(job(), *in_one_rack("train", 8))
    profile = batch(topologyLevels=[BLOCK, RACK])
    report = ask("job/train", *objects, profile=profile)
    manual = " ".join(MANUAL.read_text().split())
    assert " ".join(shown(report).split()) in manual
    assert ask("train-0", *objects, profile=profile).rules[1:] == report.rules


def test_spare_members_stay_in_the_rack_that_the_gang_would_get(ask):
    objects = *racks(b1_r1=3, b1_r2=1), *in_one_rack("g", 4, minimum=2)
    (answer,) = ask("pg/g", *objects, profile=batch(topologyLevels=[BLOCK, RACK])).gangs
    assert sorted(answer.planned.values()) == ["b1-r1-0", "b1-r1-1", "b1-r1-2"]
    refused = {rule.plugin: set(rule.nodes) for rule in answer.waiting[0].rules}
    assert refused["Coscheduling"] == {"b1-r2-0"}


def test_moves_are_told_from_preemptions(ask):
    (profile,) = moving_config()["profiles"]
    cluster = *gpu_nodes(3), *scattered(3), *gang("train", 2, gpus=8), gpu_pod("alone", 8)
    text = shown(ask("podgroup/train", *cluster, profile=profile))
    assert "does not fit now, but defragmentation would make room" in text
    assert "Defragmentation would move 2 pods" in text
    assert "default/web-0 (priority 0) from node-0 to node-2" in text

    (victim,) = msgspec.to_builtins(ask("alone", *cluster, profile=profile))["victims"]
    assert victim["movedTo"] in {"node-1", "node-2"}
