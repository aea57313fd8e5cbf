"""`pyscheduler queues -f`."""

import gc
import json

import pytest
from click.testing import CliRunner

from pyscheduler.cli.queues import queues as command
from pyscheduler.offline.manifests.queue_fields import SPEC_FIELDS
from pyscheduler.telemetry import logs
from tests.support import docs
from tests.support.batch import GPU
from tests.support.crds import QUEUE_CRD
from tests.support.queues import gpu_nodes, queue, team_pods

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

    found, (refused, uncounted) = standing(queues(given + gpu_nodes(1), "-o", "json"))

    assert found["a"]["jobs"] == []
    assert refused.endswith("does not exist or refuses them: default/typo-0.")
    assert uncounted.endswith("their scheduler lacks FairShare: default/a-0.")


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
