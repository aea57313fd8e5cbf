"""`pyscheduler queues -f`."""

import gc
import json

import pytest
from click.testing import CliRunner

from pyscheduler.cli.queues import queues as command
from pyscheduler.offline.manifests.queue_fields import SPEC_FIELDS
from pyscheduler.telemetry import logs
from tests.support import docs, jobs
from tests.support import queues as support
from tests.support.batch import GPU, gpu_pod
from tests.support.crds import QUEUE_CRD
from tests.support.queues import CHARGED_TO, QUEUE_LABEL, gpu_nodes, in_queue, queue
from tests.support.rules import namespace

EXAMPLE = docs.ROOT / "examples" / "queues" / "cluster.yaml"
TREE = """\
Queue      nvidia.com/gpu   Used  Share  Guaranteed  Limit  Borrowed  Waiting
product    #####.....  50%  4     8      8           -      0         4 (1 job)
|- ads     ..........   0%  0     4      4           6      0         4 (1 job)
`- search  ########## 100%  4     4      4           -      0         0
research   ########## 150%  12    8      8           -      4         0
|- speech  -                0     0      4           -      0         0
`- vision  ########## 150%  12    8      4           -      8         0

Queue   Job              Place    Pods  Used  Waiting
ads     ads/clicks       1        0/2   -     4
search  search/ranker    running  1/1   4     -
vision  vision/pretrain  running  2/2   8     -
        vision/sweep     running  1/1   4     -
"""


@pytest.fixture
def queues():
    """Runs the command on a file or on manifests, and undoes what it has set for the process."""

    def queues(given, *args):
        file, stdin = ("-", json.dumps(given)) if isinstance(given, list) else (given, None)
        return CliRunner().invoke(command, ["-f", str(file), *args], stdin, catch_exceptions=False)

    threshold = gc.get_threshold()
    yield queues
    gc.set_threshold(*threshold)
    logs.structlog.reset_defaults()


def team_pods(*args, **fields):
    return support.team_pods(*args, **{"schedulerName": "pyscheduler-gpu"} | fields)


def notes_on(queues, *objects):
    return standing(queues(list(objects), "-o", "json"))[1]


def standing(result):
    assert result.exit_code == 0, result.output
    parsed = json.loads(result.stdout)
    return {each["name"]: each for each in parsed["queues"]}, parsed["notes"]


@pytest.mark.parametrize("args", [[], ["--config", str(docs.ROOT / "deploy/gpu/config.yaml")]])
def test_it_draws_the_example_as_it_stands(queues, args):
    assert queues(EXAMPLE, *args).stdout == TREE


def test_one_queue_is_shown_with_those_below_it(queues):
    found, _ = standing(queues(EXAMPLE, "product", "-o", "json"))

    assert list(found) == ["product", "ads", "search"]
    (job,) = found["ads"]["jobs"]
    assert (job["name"], job["place"], job["asked"]["nvidia.com/gpu"]) == ("clicks", 1, 4)


def test_another_resource_can_be_drawn(queues):
    lines = queues(EXAMPLE, "vision", "--resource", "pods").stdout.splitlines()

    assert lines[0].split()[:3] == ["Queue", "pods", "Used"]
    assert lines[1].split()[3] == "3"


@pytest.mark.parametrize(
    ("args", "why"),
    [
        (["visoin"], 'there is no queue "visoin"; did you mean "vision"?'),
        (["--resource", "gpu"], "they have: nvidia.com/gpu, pods"),
        (["--config", str(docs.ROOT / "deploy/batch/config.yaml")], "enables FairShare"),
        (["--context", "any"], "do not go with -f"),
    ],
)
def test_a_question_with_no_answer_says_why(queues, args, why):
    result = queues(EXAMPLE, *args)

    assert result.exit_code in (1, 2)
    assert why in result.stderr


def test_queues_that_are_set_up_wrongly_are_drawn_with_their_problems(queues):
    given = [queue("a", parent="b"), queue("b", parent="a"), queue("c", parent="gone"), queue("d")]

    text = queues(given).stdout

    assert [line.split()[0] for line in text.splitlines()[1:5]] == ["a", "b", "c", "d"]
    assert "Queue a: it takes no pods, since its parents form a loop: a > b > a" in text
    assert 'Queue c: it takes no pods, since its parent "gone" does not exist' in text


def test_notes_name_the_pods_that_are_in_no_line(queues):
    stray = team_pods("a", 1, schedulerName="default-scheduler")
    given = [queue("a"), *stray, *team_pods("typo", 1, schedulerName="pyscheduler-gpu")]

    found, (refused, uncounted, _) = standing(queues(given + gpu_nodes(1), "-o", "json"))

    assert found["a"]["jobs"] == []
    assert refused.endswith("does not exist or refuses them: default/typo-0.")
    assert uncounted.endswith("their scheduler lacks FairShare: default/a-0.")


@pytest.mark.parametrize("scheduler", ["pyscheduler-batch", "pyscheduler-gpus"])
def test_a_label_alone_does_not_show_that_a_scheduler_has_fair_share(queues, scheduler):
    (pod,) = team_pods("a", 1, schedulerName=scheduler, annotations={CHARGED_TO: "a"})

    found, notes = standing(queues([*gpu_nodes(1), queue("a"), pod], "-o", "json"))

    assert (found["a"]["jobs"], found["a"]["waitingJobs"]) == ([], 0)
    assert notes == [
        "These pods name a queue but count in none, as their scheduler lacks FairShare: "
        "default/a-0.",
        "With no --config, only these profiles are taken to have FairShare: pyscheduler-gpu.",
    ]


@pytest.mark.parametrize("sign", ["charge", "place"])
def test_a_charge_or_a_place_shows_that_a_scheduler_has_fair_share(queues, sign):
    first, second = team_pods("a", 2, schedulerName="ours")
    if sign == "charge":
        first["spec"]["nodeName"], first["metadata"]["annotations"] = "node-0", {CHARGED_TO: "a"}
    else:
        message = f"1st in queue a, which uses 0 of its share of 0 {GPU}."
        first["status"] = {
            "conditions": [{"type": "PodScheduled", "status": "False", "message": message}]
        }

    found, (note,) = standing(queues([*gpu_nodes(1), queue("a"), first, second], "-o", "json"))

    assert [job["name"] for job in found["a"]["jobs"]] == ["a-0", "a-1"]
    assert note.endswith("FairShare: ours, pyscheduler-gpu.")


def test_a_pod_whose_namespace_or_group_names_the_queue_can_be_a_stray(queues):
    group = jobs.owner("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", {"minMember": 1})
    member = gpu_pod("member", labels={"scheduling.x-k8s.io/pod-group": "g"})
    given = [
        in_queue("a", namespace("n")),
        gpu_pod("p", namespace="n"),
        in_queue("a", group),
        member,
    ]

    notes = notes_on(queues, *gpu_nodes(1), queue("a"), *given, gpu_pod("plain"))

    assert notes[0].endswith("lacks FairShare: default/member, n/p.")


def workload(kind, outer, inner=None):
    """`outer` names a queue above the pod template, and `inner` on it."""
    pod = gpu_pod("p", schedulerName="pyscheduler-gpu", labels=inner and {QUEUE_LABEL: inner})
    template = {"metadata": {"labels": pod["metadata"].get("labels", {})}, "spec": pod["spec"]}
    job = {"metadata": {"labels": {QUEUE_LABEL: outer}}, "spec": {"template": template}}
    version, body = {
        "Job": ("batch/v1", job),
        "Deployment": ("apps/v1", job),
        "CronJob": ("batch/v1", {"spec": {"jobTemplate": job}}),
        "JobSet": (
            "jobset.x-k8s.io/v1alpha2",
            {"spec": {"replicatedJobs": [{"name": "r", "template": job}]}},
        ),
        "VolcanoJob": (
            "batch.volcano.sh/v1alpha1",
            job
            | {
                "spec": {
                    "schedulerName": "pyscheduler-gpu",
                    "tasks": [{"replicas": 1, "template": template}],
                }
            },
        ),
    }[kind]
    metadata = body.get("metadata", {}) | {"name": "w"}
    return body | {
        "apiVersion": version,
        "kind": kind.removeprefix("Volcano"),
        "metadata": metadata,
    }


@pytest.mark.parametrize("kind", ["Job", "Deployment", "CronJob", "JobSet"])
@pytest.mark.parametrize("inner", [None, "b"])
def test_a_note_names_a_workload_whose_label_does_not_reach_its_pods(queues, kind, inner):
    (note,) = notes_on(queues, *gpu_nodes(1), queue("a"), queue("b"), workload(kind, "a", inner))

    assert note.endswith(f"it belongs on their pod template: {kind} default/w.")


@pytest.mark.parametrize(
    "given",
    [
        [workload("Job", "a", "a")],
        [workload("Job", "a"), in_queue("a", namespace("default"))],
        [workload("VolcanoJob", "a")],
    ],
)
def test_a_workload_whose_pods_are_in_its_queue_gets_no_note(queues, given):
    found, notes = standing(queues([*gpu_nodes(1), queue("a"), *given], "-o", "json"))

    assert (found["a"]["waitingJobs"], notes) == (1, [])


def test_a_namespace_narrows_the_jobs_but_not_the_numbers(queues):
    found, _ = standing(queues(EXAMPLE, "-n", "ads", "-o", "json"))

    assert [job["name"] for each in found.values() for job in each["jobs"]] == ["clicks"]
    assert found["vision"]["used"]["nvidia.com/gpu"] == 12


H100 = {"model": "h100"}


@pytest.mark.parametrize(
    ("given", "notes"),
    [
        ([queue("a", 8), queue("h", 4, nodeSelector=H100)], []),
        (
            [queue("a", 4, nodeSelector={"model": "h200"})],
            ["The nodeSelector of these Queues matches no node: a."],
        ),
        (
            [
                queue("top"),
                queue("a", 9, parent="top"),
                queue("h", 4, nodeSelector=H100),
                queue("z"),
            ],
            [f"These Queues are guaranteed 13 {GPU} in all, but their nodes have 12: h, top."],
        ),
        (
            [queue("a", 1), queue("h", 5, nodeSelector=H100)],
            [f"These Queues are guaranteed 5 {GPU} in all, but their nodes have 4: h."],
        ),
    ],
)
def test_notes_name_the_promises_that_the_nodes_cannot_keep(queues, given, notes):
    assert notes_on(queues, *gpu_nodes(1), *gpu_nodes(1, 4, "h100", labels=H100), *given) == notes


def test_pods_of_one_age_stand_as_their_scheduler_told_them(queues):
    pods = team_pods("a", 3)
    for pod, place in zip(pods, ["3rd", "1st", "2nd"], strict=True):
        message = f"{place} in queue a, which uses 0 of its share of 0 {GPU}."
        condition = {"type": "PodScheduled", "status": "False", "message": message}
        pod["status"] = {"conditions": [condition]}

    found, _ = standing(queues([queue("a"), *pods], "-o", "json"))

    assert [job["name"] for job in found["a"]["jobs"]] == ["a-1", "a-2", "a-0"]


def test_a_long_line_is_cut_in_the_text_alone(queues):
    given = [*gpu_nodes(1), queue("a"), *team_pods("a", 30)]

    assert "... and 5 more waiting" in queues(given).stdout
    assert len(standing(queues(given, "-o", "json"))[0]["a"]["jobs"]) == 30


def test_users_text_stays_text(queues):
    text = "[red]\x1b[2J\n:smile:"
    of_kai = {"apiVersion": "scheduling.run.ai/v2", "kind": "Queue", "metadata": {"name": text}}
    (pod,) = team_pods("a", 1, namespace=text)

    shown = queues([queue("a"), of_kai | {"spec": {"parentQueue": f"{text}!"}}, pod]).stdout

    assert shown.count(r"[red]\x1b[2J\n:smile:") == 4
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ({"guarantee": {GPU: 1}}, 'spec.guarantee: unknown field; did you mean "guaranteed"?'),
        ({"capability": {GPU: 1}}, "spec.capability: unknown field; the fields are parent, "),
        ({"namespaces": "a, b"}, "spec.namespaces: must be a list"),
        ({"namespaces": ["a, b"]}, 'spec.namespaces[0]: "a, b" is not a name'),
        ({"parent": "Research"}, 'spec.parent: "Research" is not a name'),
        ({"limit": {"memory": "4 GB"}}, '"4 GB" is not a quantity'),
        ({"limit": {"cpu": -1}}, "spec.limit.cpu: must not be negative"),
        ({"limit": {"cpu ": 1}}, '"cpu " is not a resource\'s name'),
        ({"guaranteed": {"cpu": 2}, "limit": {"cpu": "1500m"}}, "more than the limit of 1500m"),
        ({"weight": 0}, "weight must be more than 0"),
        ({"dequeue": "fifo"}, "dequeue must be one of Backfill, Strict, Greedy"),
        ({"minRuntime": "1d"}, "minRuntime: expected a duration"),
        ({"guaranteed": {GPU: 0.5}}, "a fraction must be a string; write 500m"),
        ({"limit": {GPU: 0.0005}}, 'a fraction must be a string; write "0.0005"'),
        ({"parent": "a"}, "spec.parent: a queue cannot be its own parent"),
        ({"parent": "a..b"}, 'spec.parent: "a..b" is not a name'),
        ({"namespaces": ["a.b"]}, 'spec.namespaces[0]: "a.b" is not a name'),
        ({"namespaces": ["a", "b", "a"]}, 'spec.namespaces[2]: "a" is listed twice'),
        ({"nodeSelector": {"model": "H 100"}}, '"H 100" is not a label\'s value'),
        ({"minRuntime": 10}, "spec.minRuntime: needs a unit, such as 10s or 10m"),
        ({"minRuntime": "-5m"}, "spec.minRuntime: must not be negative"),
    ],
)
def test_a_queue_that_the_server_would_refuse_is_an_error(queues, spec, why):
    result = queues([queue("a") | {"spec": spec}])

    assert result.exit_code == 1
    assert why in result.stderr


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"kind": "queue"}, 'kind: must be "Queue"'),
        ({"apiVersion": "v1alpha1"}, 'apiVersion: must be "pyscheduler.io/v1alpha1"'),
        ({"status": {"conditions": [{}]}}, "status.conditions: must be a list, each with"),
    ],
)
def test_a_slip_outside_the_spec_is_an_error_too(queues, fields, why):
    assert why in queues([queue("a") | fields]).stderr


def test_a_note_names_a_resource_that_no_node_offers(queues):
    limit = {GPU: 1, "gpu": 1, "deviceclass.resource.kubernetes.io/any": 1}

    _, notes = standing(queues([*gpu_nodes(1), queue("a", limit=limit)], "-o", "json"))

    assert notes == ["These Queues name a resource that no node offers: a (gpu)."]


def test_a_saved_queue_may_have_a_newer_field_but_no_misspelt_one(queues):
    saved = queue("a") | {"metadata": {"name": "a", "uid": "1"}}

    assert queues([saved | {"spec": {"burst": 1}}]).exit_code == 0
    assert 'did you mean "limit"' in queues([saved | {"spec": {"limits": {}}}]).stderr
    assert "weight: belongs under spec" in queues([saved | {"weight": 2}]).stderr


def test_the_fields_that_are_checked_are_the_crds():
    schema = QUEUE_CRD["spec"]["versions"][0]["schema"]["openAPIV3Schema"]

    assert set(SPEC_FIELDS) == set(schema["properties"]["spec"]["properties"])
