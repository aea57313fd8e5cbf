"""Jobs from the output of `kubectl get pods -o json`."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from pyscheduler.offline.replay.traces import limits
from pyscheduler.offline.replay.traces.errors import TraceError
from pyscheduler.offline.replay.traces.reader import read_trace

ORIGIN = datetime(2024, 3, 1, tzinfo=UTC)
GROUP = {"scheduling.x-k8s.io/pod-group": "ring"}
RESOURCES = {"requests": {"cpu": "2"}}


def at(seconds):
    return f"{ORIGIN + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def ended(start, end):
    return {"terminated": {"exitCode": 0, "startedAt": at(start), "finishedAt": at(end)}}


def pod(name, created=0, start=10, end=100, phase="Succeeded", owner="", spec=(), **metadata):
    if owner:
        metadata["ownerReferences"] = [
            {"apiVersion": "batch/v1", "kind": owner, "name": "own", "uid": "u", "controller": True}
        ]
    container = {"name": "main", "image": "trainer", "resources": RESOURCES}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "ml", "creationTimestamp": at(created), **metadata},
        "spec": {"nodeName": "node-1", "containers": [container], **dict(spec)},
        "status": {
            "phase": phase,
            "startTime": at(start - 2),
            "containerStatuses": [{"name": "main", "state": ended(start, end), "lastState": {}}],
        },
    }


def as_list(pods):
    return json.dumps({"apiVersion": "v1", "items": pods, "kind": "List"}, indent=4)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(*pods, write=as_list):
        (tmp_path / "pods").write_text(write(list(pods)))
        return read_trace((tmp_path / "pods").relative_to(tmp_path))

    return read


def shapes(trace):
    return [(job.name, job.submitted, job.duration, job.pods) for job in trace.jobs]


def as_pod_list(pods):
    items = [{key: each[key] for key in ("metadata", "spec", "status")} for each in pods]
    return json.dumps({"kind": "PodList", "apiVersion": "v1", "items": items})


@pytest.mark.parametrize(
    "write", [as_list, as_pod_list, json.dumps, yaml.dump_all, lambda pods: as_list(pods) * 2]
)
def test_lone_pods_count_from_the_earliest(read, write):
    trace = read(pod("b", 65, 70, 75), pod("a", 5), write=write)
    assert shapes(trace) == [("ml/b", 60, 5, 1), ("ml/a", 0, 90, 1)]
    assert (trace.origin, trace.notes) == (ORIGIN + timedelta(seconds=5), [])
    assert trace.jobs[0].templates[0] is trace.jobs[1].templates[0]


def test_a_template_has_nothing_of_the_past_and_no_secrets(read):
    old = pod(
        "a",
        labels={"app": "x", "pyscheduler.io/queue": "asked", **GROUP},
        annotations={
            "pyscheduler.io/charged-to": "charged",
            "pyscheduler.io/charged-as": "x",
            "pyscheduler.io/expected-runtime": "1h30m",
            "pyscheduler.io/required-topology": "rack",
            "pyscheduler.io/preemptible": "false",
            "kubectl.kubernetes.io/last-applied-configuration": "secret",
        },
        spec={
            "priority": 7,
            "activeDeadlineSeconds": 60,
            "schedulingGates": [{"name": "wait"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
            "resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}],
        },
    )
    old["spec"]["containers"][0] |= {"args": ["secret"], "env": [{"name": "A", "value": "secret"}]}
    trace = read(old)
    (job,) = trace.jobs
    assert (job.queue, job.expected, job.topology) == ("charged", 5400, "rack")
    assert job.templates[0]["metadata"] == {
        "namespace": "ml",
        "labels": {"app": "x"},
        "annotations": {"pyscheduler.io/preemptible": "false"},
    }
    assert job.templates[0]["spec"] == {"priority": 7, "containers": pod("")["spec"]["containers"]}
    assert "volume claims of 1 pod" in trace.notes[0]
    assert "resource claims of 1 pod" in trace.notes[1]


@pytest.mark.parametrize(
    "key",
    ["pyscheduler.io/queue", "kai.scheduler/queue", "runai/queue", "volcano.sh/queue-name"],
)
def test_a_label_names_the_queue(read, key):
    (job,) = read(pod("a", labels={key: "team"})).jobs
    assert (job.queue, job.templates[0]["metadata"]["labels"]) == ("team", {})


def test_the_deadline_stands_in_for_a_bad_expected_runtime(read):
    stated = {"pyscheduler.io/expected-runtime": "soon"}
    trace = read(pod("a", annotations=stated, spec={"activeDeadlineSeconds": 60}), pod("b"))
    assert [job.expected for job in trace.jobs] == [60, None]
    assert "expected-runtime of 1 pod" in trace.notes[0]


NEVER = "1970-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("status", "duration"),
    [
        ({"initContainerStatuses": [{"state": ended(9, 10)}]}, 91),
        ({"containerStatuses": [{"state": ended(50, 100), "lastState": ended(10, 40)}]}, 90),
        ({"containerStatuses": [{"state": ended(50, 100), "restartCount": 3}]}, 92),
        ({"containerStatuses": [{"state": ended(10, 100)}, {"state": ended(12, 130)}]}, 120),
        ({"containerStatuses": [{"state": ended(10, 9)}]}, 0),
        (
            {
                "containerStatuses": [
                    {"state": {"terminated": {"startedAt": NEVER, "finishedAt": at(11)}}}
                ]
            },
            3,
        ),
    ],
)
def test_duration(read, status, duration):
    old = pod("a")
    old["status"] |= status
    assert read(old).jobs[0].duration == duration


def test_pods_that_did_not_run_to_an_end_are_counted(read):
    refused, lost = pod("refused"), pod("lost", phase="Failed")
    refused["status"] = {"phase": "Failed", "reason": "OutOfcpu", "startTime": at(1)}
    unknown = {"reason": "ContainerStatusUnknown", "startedAt": None, "finishedAt": None}
    lost["status"]["containerStatuses"][0]["state"] = {"terminated": unknown}
    trace = read(pod("a"), pod("b", phase="Running"), refused, lost)
    assert shapes(trace) == [("ml/a", 0, 90, 1)]
    assert trace.notes == [
        "pods: left out 1 pod that had not finished",
        "pods: left out 2 pods that never ran, or whose times were not recorded",
    ]


@pytest.mark.parametrize(
    ("tie", "name"),
    [
        ({"labels": GROUP}, "ml/ring"),
        ({"spec": {"schedulingGroup": {"podGroupName": "ring"}}}, "ml/ring"),
        ({"owner": "Workflow", "annotations": {"pyscheduler.io/gang-size": "2"}}, "ml/own"),
        ({"owner": "Job"}, "ml/own"),
    ],
)
def test_a_gang_is_one_job(read, tie, name):
    trace = read(pod("a", **tie), pod("b", 1, 12, 110, **tie))
    assert shapes(trace) == [(name, 0, 100, 2)]
    assert list(trace.jobs[0].templates) == [*read(pod("lone")).jobs[0].templates] * 2


def test_another_controller_or_namespace_makes_no_gang(read):
    owned = [pod(name, owner="Workflow") for name in "ab"]
    grouped = [pod("c", labels=GROUP, namespace=name) for name in "ab"]
    assert [job.pods for job in read(*owned, *grouped).jobs] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("lives", "expected"),
    [
        pytest.param([(0, 1, 9, "Failed"), (20, 21, 50)], [(0, 8, 1), (20, 29, 1)], id="retry"),
        pytest.param(
            [(0, 1, 9), (0, 1, 30), (10, 11, 40)],
            [(0, 8, 1), (0, 29, 1), (10, 29, 1)],
            id="successive completions",
        ),
        pytest.param([(0, 1, 9), (0, 10, 20)], [(0, 8, 1), (0, 10, 1)], id="one waited"),
        pytest.param(
            [(0, 1, 9, "Failed"), (0, 1, 50), (20, 21, 60)], [(0, 59, 2)], id="replaced member"
        ),
        pytest.param(
            [(0, 1, 9, "Failed"), (0, 1, 9, "Failed"), (20, 21, 60), (20, 21, 60)],
            [(0, 8, 2), (20, 39, 2)],
            id="retry of all",
        ),
    ],
)
def test_the_pods_of_a_job(read, lives, expected):
    trace = read(*(pod(f"p{index}", *life, owner="Job") for index, life in enumerate(lives)))
    assert [shape[1:] for shape in shapes(trace)] == expected


def test_a_group_that_is_used_again_and_has_not_finished(read):
    trace = read(
        *(pod(name, labels=GROUP) for name in "ab"),
        pod("c", 200, 210, 220, labels=GROUP),
        pod("d", 200, phase="Running", labels=GROUP),
    )
    assert shapes(trace) == [("ml/ring", 0, 90, 2)]
    assert "pods: left out 1 pod whose gang had not finished" in trace.notes


@pytest.mark.parametrize(
    ("pods", "message"),
    [
        ([], "there are no finished pods: expected the output of kubectl get pods"),
        ([{"kind": "Job"}], "there are no finished pods: expected the output of kubectl get pods"),
        ([pod("a", phase="Pending")], "no finished pods: left out 1 pod that had not finished"),
        ([3], r"pods:4: items\[0\]: expected pods"),
        ([pod("a", creationTimestamp="noon")], r"pods:10: items\[0\].metadata.creationTimestamp"),
        ([pod("a", spec={"containers": 1})], "spec.containers: expected a list"),
        ([pod("a", labels={"runai/queue": "a\nb"})], r'"ml/a": "a\\nb" is not a queue'),
        ([pod("a", namespace="ML")], '"ML" is not a namespace'),
        ([pod("a") | {"kind": "pod"}], 'kind: must be "Pod", got "pod"'),
        ([pod("a", end=4e9)], "more than 100 years"),
    ],
)
def test_bad_input(read, pods, message):
    with pytest.raises(TraceError, match=message):
        read(*pods)


def test_a_gang_past_the_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PODS_PER_JOB", 1)
    with pytest.raises(TraceError, match="the gang has more than 1 "):
        read(pod("a", labels=GROUP), pod("b", labels=GROUP))
