"""`explain` for a workload whose pods it makes from a manifest, as with -f."""

from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import msgspec
import pytest
import yaml

from pyscheduler.offline.explain import Report, new_pods
from pyscheduler.offline.explain.named import Subject
from pyscheduler.offline.explain.subject import NoSuchPod
from pyscheduler.offline.world.pods import from_template
from pyscheduler.testing import make_node, make_pod
from tests.support.batch import gpu_pod, member, pod_group, running_gang
from tests.support.explained_jobs import batch, job, nodes, owned, shown, template, workload
from tests.support.rules import priority_class

OPERATORS = Path(__file__).parents[1] / "simulate" / "operators.yaml"


def test_a_new_job_that_is_a_gang_gets_all_its_pods(ask):
    file = [pod_group("g", 3), job(3, group="g", suspend=True)]
    fitting, waiting = ask(None, *nodes(3), file=file), ask(None, *nodes(2), file=file)
    assert (fitting.result, len(fitting.gangs[0].planned)) == ("fits", 3)
    assert "once it is resumed" in fitting.notes[0]
    assert "2 of 3 fit" in waiting.message
    assert msgspec.to_builtins(waiting).keys() > msgspec.to_builtins(Report("", "", "", 0)).keys()


def test_a_file_s_other_pods_are_made_if_they_are_of_the_same_gang(ask):
    file = [pod_group("g", 4), job(2, group="g"), job(1, "head", "g"), member("g", 0)]
    file += [job(9, "other"), gpu_pod("bystander", node="n0")]
    for text in "train", "pg/g":
        (answer,) = ask(text, *nodes(4), file=file).gangs
        assert (answer.result, answer.members) == ("fits", 4)


def test_a_new_job_takes_the_place_of_its_namesake(ask):
    running = owned(job(), *running_gang("g", ["n0", "n1"]))
    report = ask(None, *nodes(2), *running, file=[job(2, group="g")])
    assert (report.result, report.gangs[0].members) == ("fits", 2)


def test_a_new_job_or_deployment_that_is_no_gang_is_one_pod_as_ever(ask, explain):
    spec = {"replicas": 1_000_000, "template": template()}
    for new in job(5), workload("apps/v1", "Deployment", spec=spec):
        assert ask(None, *nodes(1), file=[new]) == explain(*nodes(1), gpu_pod("train"))
    assert ask("job/train", *nodes(1), file=[job(5)]).gangs[0].members == 5


def test_a_new_gang_that_is_too_large_or_would_be_refused_gets_a_message(ask, monkeypatch):
    monkeypatch.setattr(new_pods, "MAX_PODS", 10)
    with pytest.raises(NoSuchPod, match="more than 10 pods"):
        ask(None, file=[job(11, group="g")])
    with pytest.raises(NoSuchPod, match="would refuse the pod"):
        ask("job/train", file=[job(2, template=template(priorityClassName="none"))])


def operated(name, **spec):
    manifests = yaml.safe_load_all(OPERATORS.read_text())
    manifest = next(each for each in manifests if each["metadata"]["name"] == name)
    manifest["metadata"]["namespace"] = "default"
    return manifest | {"spec": manifest["spec"] | spec}


def as_stored(manifest):
    """With all that its operator makes."""
    with closing(new_pods.NewPods([manifest], ["pyscheduler"])) as new:
        new.make_all(Subject.of(manifest), [manifest])
        return new.objects


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("jobset/set", [5]),
        ("lws/llm", [3, 3]),
        ("pytorchjob/torch", [4]),
        ("mpijob/mpi", [3]),
        ("raycluster/ray", [5]),
        ("vcjob/vc", [4]),
    ],
)
def test_each_operator_s_job_is_explained_from_a_file_and_in_the_cluster(ask, text, sizes):
    manifest, profile = operated(text.partition("/")[2]), batch(inferGangs=True)
    room, too_little = (make_node("n", cpu=sum(sizes) - less) for less in (0, 1))
    stored = as_stored(manifest)
    for report in (
        ask(None, room, file=[manifest], profile=profile),
        ask(text, room, *stored, file=[manifest], profile=profile),
        ask(text, room, *stored, profile=profile),
    ):
        assert [(g.result, g.needed, len(g.planned)) for g in report.gangs] == [
            ("fits", size, size) for size in sizes
        ]
    assert ask(text, too_little, *stored, profile=profile).result == "unschedulable"
    pod = next(each["metadata"]["name"] for each in stored if each["kind"] == "Pod")
    note = ask(pod, room, *stored, profile=profile).notes[-1]
    hint = note.removesuffix(" in its place.").split()[-1]
    assert ask(hint, room, *stored, profile=profile).result == "fits"


def test_a_job_set_in_order_gets_an_answer_for_each_stage(ask):
    file = [operated("set", startupPolicy={"startupPolicyOrder": "InOrder"})]

    def with_cpus(cpus):
        return ask(None, make_node("n", cpu=cpus), file=file, profile=batch(inferGangs=True))

    assert [(g.stage, g.result, len(g.planned)) for g in with_cpus(5).gangs] == [
        (1, "fits", 1),
        (2, "fits", 4),
    ]
    stuck = with_cpus(4)
    assert (stuck.result, "4 of 5 fit" in stuck.message) == ("unschedulable", True)
    assert 'more pods are made. Then gang "set" cannot start' in shown(stuck)
    assert "made only once others run" in with_cpus("500m").notes[-1]


@pytest.mark.parametrize(
    ("room", "results", "victims"),
    [(3, ["preempts", "preempts"], 3), (2, ["preempts", "unschedulable"], 2)],
)
def test_the_later_pods_of_a_preemptor_are_answered_too(ask, room, results, victims):
    mpi = operated("mpi", launcherCreationPolicy="WaitForWorkersReady")
    for each in mpi["spec"]["mpiReplicaSpecs"].values():
        each["template"]["spec"]["priorityClassName"] = "high"
    full = [make_node(f"n{n}", cpu=1) for n in range(room)]
    full += [make_pod(f"low{n}", cpu=1, node=f"n{n}") for n in range(room)]
    report = ask(None, *full, file=[priority_class("high", 9), mpi], profile=batch(inferGangs=True))
    assert [each.result for each in report.gangs] == results
    assert sorted(each.pod for each in report.victims) == [
        f"default/low{n}" for n in range(victims)
    ]
    assert not any("would not run yet" in note for note in report.notes)


def test_a_changed_job_set_is_not_made_from_its_namesake_s_jobs(ask):
    changed = operated("set")
    changed["spec"]["replicatedJobs"][1]["template"]["spec"] |= {"parallelism": 3, "completions": 3}
    old = as_stored(operated("set"))
    report = ask(None, *old, file=[changed], profile=batch(inferGangs=True))
    assert report.gangs[0].members == 7


def test_sizes_and_owners_make_gangs_of_new_workloads(ask):
    sized = template(annotations={"pyscheduler.io/gang-size": "3"})
    for new, profile in [
        (job(3, template=sized), batch()),
        (workload("apps/v1", "Deployment", spec={"replicas": 3, "template": sized}), batch()),
        (job(3), batch(inferGangs=True)),
        (workload("batch/v1", "CronJob", spec={"jobTemplate": job(3)}), batch(inferGangs=True)),
    ]:
        assert "2 of 3 fit" in ask(None, *nodes(2), file=[new], profile=profile).message


def test_a_new_job_of_another_scheduler_is_answered_by_the_first_profile(ask):
    report = ask(None, make_node("n"), file=[operated("vc")])
    assert (report.result, 'names the scheduler "volcano"' in report.notes[0]) == ("fits", True)


def test_a_file_s_one_pod_is_still_its_subject_beside_an_operator_s_job(ask):
    report = ask(None, *nodes(1), file=[operated("torch"), gpu_pod("p")])
    assert (report.name, "PyTorchJob torch" in report.notes[0]) == ("p", True)


def test_a_huge_job_is_refused_before_all_its_pods_are_built(ask, monkeypatch):
    spy = Mock(wraps=from_template)
    monkeypatch.setattr("pyscheduler.offline.world.operated.from_template", spy)
    monkeypatch.setattr(new_pods, "MAX_PODS", 5)
    huge = operated("mpi")
    huge["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"] = 1000
    with pytest.raises(NoSuchPod, match="more than 5 pods"):
        ask(None, file=[huge])
    assert spy.call_count == 6


def test_a_deployment_can_be_named_in_a_file_and_in_the_cluster(ask):
    sized = template(annotations={"pyscheduler.io/gang-size": "3"})
    new = workload("apps/v1", "Deployment", spec={"replicas": 3, "template": sized})
    other = workload("apps/v1", "Deployment", "train-b", spec={"template": template()})
    stored = [*as_stored(new), *as_stored(other)]
    del new["metadata"]["namespace"]
    for report in ask("deployment/train", file=[new]), ask("deploy/train", *stored):
        assert (report.namespace, report.kind) == ("default", "Deployment")
        assert [(each.members, each.needed) for each in report.gangs] == [(3, 3)]


def test_a_new_stateful_set_gets_all_its_pods(ask):
    sized = template(annotations={"pyscheduler.io/gang-size": "3"})
    spec = {"replicas": 3, "podManagementPolicy": "Parallel", "template": sized}
    report = ask(None, *nodes(2), file=[workload("apps/v1", "StatefulSet", spec=spec)])
    assert "2 of 3 fit" in report.message


@pytest.mark.parametrize("key", ["gang-size", "required-topology", "preferred-topology"])
def test_a_note_names_the_plugin_that_an_annotation_needs(ask, key):
    annotations = {f"pyscheduler.io/{key}": "2"}
    pod, new = (
        gpu_pod("p", annotations=annotations),
        job(2, template=template(annotations=annotations)),
    )
    for report in (
        ask("p", *nodes(2), pod, profile={}),
        ask(None, *nodes(2), file=[new], profile={}),
    ):
        (note,) = report.notes
        assert f"does not enable Coscheduling, so it ignores pyscheduler.io/{key}." in note
    assert not any("does not enable" in note for note in ask("p", *nodes(2), pod).notes)


def test_a_note_names_an_annotation_that_belongs_on_the_template(ask):
    new = job(2)
    new["metadata"]["annotations"] = {"pyscheduler.io/gang-size": "2"}
    for report in ask(None, *nodes(1), file=[new]), ask("job/train", *as_stored(new)):
        assert report.notes[-1].endswith("belongs on their pod template: Job default/train.")
