"""The expected start in `queues`, `explain`, `simulate` and snapshots."""

import gc
import json
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from pyscheduler import config as config_file
from pyscheduler.cli.explain import _print
from pyscheduler.cli.queues import queues
from pyscheduler.cli.simulate import simulate
from pyscheduler.loader import with_built_ins
from pyscheduler.offline.explain.question import Question, Target
from pyscheduler.offline.explain.report import PromisedRoom
from pyscheduler.offline.manifests.run_times import run_time_notes
from pyscheduler.offline.manifests.snapshot import scrub
from pyscheduler.offline.queues.published import published_queues
from pyscheduler.offline.tables.times import how_soon, timestamp
from pyscheduler.offline.world.setup import Setup
from pyscheduler.telemetry import logs
from tests.support.batch import gpu_pod
from tests.support.queues import gang_in, gpu_nodes, in_queue, queue, sharing_config

RUNTIME = "pyscheduler.io/expected-runtime"
HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
CONFIG = json.dumps(HEADER | sharing_config())
REGISTRY = with_built_ins(())
SETUP = Setup("config", config_file.parse(CONFIG, "config", REGISTRY.catalog), REGISTRY.classes)
# `explain` goes by the real clock.
BEGAN = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=30)
END, TOLD = BEGAN + timedelta(hours=2), BEGAN + timedelta(hours=5)


def pod(name, gpus, runtime=None, team="a", **fields):
    manifest = in_queue(team, gpu_pod(name, gpus, **fields))
    manifest["metadata"]["annotations"] = {RUNTIME: runtime} if runtime else {}
    return manifest


def running(name="old", gpus=2, runtime="2h", node="node-0", team="a"):
    return pod(name, gpus, runtime, team, node=node) | {"status": {"startTime": timestamp(BEGAN)}}


def told(manifest, start):
    words = f"Expected to start at {timestamp(start)}. " if start else ""
    message = f"No room. {words}1st in queue a, which uses 2 of its share of 4 gpu."
    condition = {"type": "PodScheduled", "status": "False", "message": message}
    return manifest | {"status": {"conditions": [condition]}}


def cluster(*more, dequeue="Backfill", nodes=1, runtime="2h", **spec):
    """Half of the first node is taken until `END`."""
    own = queue("a", dequeue=dequeue, **spec)
    return [*gpu_nodes(nodes, 4), own, running(runtime=runtime), *more]


@pytest.fixture
def run(tmp_path):
    (config := tmp_path / "config.json").write_text(CONFIG)

    def run(command, objects, output="json"):
        args = "-f", "-", "--config", str(config), "-o", output
        result = CliRunner().invoke(command, args, json.dumps(objects), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if output == "json" else result.stdout

    threshold = gc.get_threshold()
    yield run
    gc.set_threshold(*threshold)
    logs.structlog.reset_defaults()


def starts(answer):
    jobs = (job for each in answer["queues"] for job in each["jobs"] if job["expectedStart"])
    return {job["name"]: datetime.fromisoformat(job["expectedStart"]) for job in jobs}


def explain(objects, name, kind=""):
    return Question(SETUP, Target(name, kind=kind), "default").about_cluster(objects)


def lines(report, capsys):
    _print(report, "text")
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        (cluster(pod("big", 4), pod("next", 4)), {"big": END}),
        (cluster(pod("big", 4), pod("next", 4), dequeue="Strict"), {"big": END}),
        (cluster(*gang_in("a", "gang", 2, gpus=4), nodes=2), {"gang": END}),
        (cluster(pod("huge", 8), pod("big", 4)), {"big": END}),
        (cluster(pod("big", 4), dequeue="Greedy"), {}),
        (cluster(pod("big", 4), runtime=None), {}),
        (cluster(pod("small", 1)), {}),
        (cluster(queue("b", 4, dequeue="Backfill"), pod("owed", 4, team="b")), {}),
    ],
)
def test_files_give_the_start_of_the_first_job_that_must_wait(run, objects, expected):
    assert starts(run(queues, objects)) == expected


def test_room_is_promised_only_to_the_queue_that_is_owed_more(run):
    owed = pod("owed", 4, team="b", preemptionPolicy="Never")
    objects = cluster(queue("b", 4, dequeue="Backfill"), pod("big", 4), owed)

    assert starts(run(queues, objects)) == {"owed": END}


def test_a_terminating_pod_ends_at_its_deletion_time(run):
    leaving = running("leaving", runtime=None)
    leaving["metadata"]["deletionTimestamp"] = timestamp(TOLD)

    assert starts(run(queues, cluster(leaving, pod("big", 4)))) == {"big": TOLD}


def test_working_it_out_moves_nothing_in_the_report(run):
    answer = run(queues, cluster(queue("b", 4, dequeue="Backfill"), pod("owed", 4, team="b")))

    jobs = [(job["name"], job["running"]) for each in answer["queues"] for job in each["jobs"]]
    assert jobs == [("old", 1), ("owed", 0)]


def test_the_column_is_there_only_with_a_start_and_a_note_gives_the_clock(run):
    text = run(queues, cluster(pod("big", 4)), "text")

    assert "Waiting  Expected start\n" in text
    assert f"4        {timestamp(END)}\n" in text
    assert f"take the time to be {timestamp(BEGAN + timedelta(seconds=1))}" in text
    assert "Expected" not in run(queues, cluster(pod("big", 4), runtime=None), "text")


@pytest.mark.parametrize("spec", [{}, {"minRuntime": "3h"}])
def test_the_time_that_simulate_lets_pass_does_not_move_the_start(run, spec):
    answer = run(simulate, cluster(pod("big", 4), pod("long", 2, "3h"), runtime="1m", **spec))

    assert starts(answer) == {"big": (start := BEGAN + timedelta(minutes=1))}
    assert f"Expected to start at {timestamp(start)}." in answer["pods"][0]["message"]
    assert any("take the time to be" in each for each in answer["notes"])


@pytest.mark.parametrize("start", [TOLD, None])
def test_what_the_scheduler_has_told_the_pod_wins(run, start):
    objects = cluster(big := told(pod("big", 4), start))

    (published,) = published_queues([queue("a")], [big], ["pyscheduler"]).queues
    report = explain(objects, "big")

    assert starts(run(queues, objects)).get("big") == start
    assert published.jobs[0].expected_start == report.expected_start == start
    assert timestamp(END) not in report.message


def test_a_job_that_is_added_ahead_takes_over_the_promise(run):
    ahead = pod("urgent", 4, priority=10, preemptionPolicy="Never")

    assert starts(run(queues, cluster(told(pod("big", 4), TOLD), ahead))) == {"urgent": END}


@pytest.mark.parametrize(
    ("waiting", "kind", "name"),
    [
        ([pod("big", 4), pod("other", 4, team="none")], "", "big"),
        (gang_in("a", "gang", 2, gpus=2), "", "gang-1"),
        (gang_in("a", "gang", 2, gpus=2), "podgroup", "gang"),
    ],
)
def test_explain_gives_the_start_on_a_line_of_its_own(capsys, waiting, kind, name):
    report = explain(cluster(*waiting), name, kind)

    assert (report.expected_start, report.promised_room) == (END, None)
    (line,) = (each for each in lines(report, capsys) if "xpected" in each)
    assert line.startswith(f"Expected to start at {timestamp(END)} (in ")


def test_a_gangs_own_promise_is_no_rule_against_it():
    objects = cluster(*gang_in("a", "gang", 2, gpus=2))

    assert explain(objects, "gang", "podgroup").gangs[0].waiting[0].fitting_nodes == 1
    assert [rule.plugin for rule in explain(objects, "gang-0").rules] == ["Coscheduling"]


@pytest.mark.parametrize(
    ("waiting", "kind"),
    [
        ([pod("long", 2, "3h")], ""),
        ([pod("long", 2)], ""),
        (gang_in("a", "long", 2), "podgroup"),
    ],
)
def test_a_long_job_is_told_to_whom_the_room_is_promised(capsys, waiting, kind):
    report = explain(cluster(pod("big", 4), *waiting), "long", kind)

    assert (report.result, report.expected_start, report.change) == ("unschedulable", None, None)
    assert report.promised_room == PromisedRoom("default/big", "a", END)
    text = "\n".join(lines(report, capsys))
    assert f"default/big of queue a, which is expected to start at {timestamp(END)}" in text
    assert "A job that ends by then" in text


def test_the_rest_of_a_limit_may_be_what_is_promised():
    report = explain(cluster(pod("big", 4), pod("long", 2, "3h"), nodes=3, limit=4), "long")

    assert report.promised_room == PromisedRoom("default/big", "a", END)


def test_a_short_job_fits_in_promised_room():
    report = explain(cluster(pod("big", 4), pod("short", 2, "1h")), "short")

    assert (report.result, report.expected_start, report.promised_room) == ("fits", None, None)


@pytest.mark.parametrize(
    "objects",
    [
        cluster(pod("big", 4), pod("next", 4)),
        cluster(pod("big", 4), pod("next", 1, "1m"), dequeue="Strict"),
        cluster(pod("small", 1), pod("next", 4)),
    ],
)
def test_a_job_that_is_not_first_gets_no_time_and_no_false_hope(objects):
    report = explain(objects, "next")

    assert report.result == "unschedulable"
    assert (report.expected_start, report.promised_room) == (None, None)
    assert "Expected" not in report.message


def test_a_first_job_that_can_preempt_gets_its_victims_and_no_time():
    objects = cluster(pod("big", 4, priority=10), pod("short", 2, "1h"))

    first, second = explain(objects, "big"), explain(objects, "short")

    assert (first.result, len(first.victims), first.expected_start) == ("preempts", 1, None)
    assert (second.result, second.victims) == ("fits", [])


def test_a_snapshot_keeps_what_a_start_is_worked_out_from():
    old = running()
    old["spec"]["activeDeadlineSeconds"] = 60
    old["metadata"]["deletionTimestamp"] = timestamp(END)
    saved = json.loads(json.dumps(pods := [old, told(pod("big", 4), END)]))

    scrub(saved)

    assert saved == pods


def job(own=None, template=None, deadline=None, scheduler="pyscheduler"):
    pods = {"metadata": template or {}, "spec": pod("x", 1)["spec"] | {"schedulerName": scheduler}}
    spec = {"template": pods} | ({"activeDeadlineSeconds": deadline} if deadline else {})
    metadata = {"name": "x", "namespace": "default", "annotations": own or {}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (pod("x", 1, "2 hours"), "no duration such as 90m or 2h: Pod default/x."),
        (job(template={"annotations": {RUNTIME: "1d"}}), "no duration such as 90m or 2h: Job"),
        (job(template={"annotations": {"pyscheduler.io/expected-run-time": "1h"}}), "is spelt"),
        (job(template={"labels": {RUNTIME: "1h"}}), "must be an annotation"),
        (job({RUNTIME: "1h"}), "belongs on their pod template: Job default/x."),
        (job(deadline=60), "does not reach their pods"),
        (job(deadline=60, scheduler="default-scheduler"), None),
        (job({RUNTIME: "1h"}, {"annotations": {RUNTIME: "1h"}}, 60), None),
        (job(template={"annotations": {"example.com/expected-runtime": "1h"}}), None),
    ],
)
def test_a_run_time_that_is_not_read_is_pointed_out(given, words):
    notes = run_time_notes([given], SETUP.configuration)

    assert [words in each for each in notes] == [True] * bool(words)


def test_each_command_points_it_out(run):
    objects = cluster(pod("x", 1, "2 hours"))

    of_each = [run(queues, objects), run(simulate, objects), {"notes": explain(objects, "x").notes}]

    assert all("no duration such as" in "".join(each["notes"]) for each in of_each)


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (4800, "in 1 h 20 min"),
        (3599, "in 1 h"),
        (180_000, "in 2 d 2 h"),
        (20, "in under a minute"),
        (-20, "due now"),
        (-300, "overdue by 5 min"),
    ],
)
def test_how_far_off_it_is(seconds, words):
    assert how_soon(END + timedelta(seconds=seconds), END) == words
