import json

import pytest

from pyscheduler.engine.state import history
from pyscheduler.testing import make_node, make_pod


@pytest.fixture
def scheduler(pyscheduler_in_process):
    return pyscheduler_in_process()


def record(scheduler, name):
    # As JSON, which no array or view would survive.
    return json.loads(json.dumps(scheduler._offline.scheduler.pod_record("default", name)))


def test_a_pods_story_from_rejection_to_its_winning_scores(scheduler):
    scheduler.add(make_node("small", cpu=1), make_pod("p", cpu=2))
    queued = record(scheduler, "p")["queue"]
    assert (queued["tier"], queued["rejectedBy"]) == ("unschedulable", ["NodeResourcesFit"])
    scheduler.advance(60)
    scheduler.add(make_node("large", cpu=8), make_node("medium", cpu=4))
    story = record(scheduler, "p")
    assert (story["node"], story["queue"]) == ("large", None)
    failed, bound = story["attempts"]
    assert (failed["result"], failed["rejectedBy"]) == ("unschedulable", ["NodeResourcesFit"])
    assert (failed["time"], failed["message"][:3]) == ("2025-01-01T00:00:00.000Z", "0/1")
    assert (bound["result"], bound["wokenBy"], bound["feasibleNodes"]) == (
        "scheduled",
        "NodeAdd",
        2,
    )
    scores = scheduler.attempts("p")[1].scores
    assert bound["scores"] == {plugin: by_node["large"] for plugin, by_node in scores.items()}


def test_only_the_last_attempts_are_kept(pyscheduler_in_process):
    scheduler = pyscheduler_in_process(max_parked=1)
    scheduler.add(make_node("n", cpu=1), make_pod("p", cpu=2))
    scheduler.advance(400)
    last = len(scheduler.attempts("p"))
    assert last > history.MAX_ATTEMPTS
    numbers = [each["number"] for each in record(scheduler, "p")["attempts"]]
    assert numbers == list(range(last - history.MAX_ATTEMPTS + 1, last + 1))


def test_bound_pods_push_out_each_other_but_no_pending_pod(scheduler, monkeypatch):
    monkeypatch.setattr(history, "MAX_PODS", 2)
    scheduler.add(make_node("n"), make_pod("stuck", cpu=9))
    scheduler.add(*map(make_pod, "abc"))
    assert [bool(record(scheduler, name)) for name in "abc"] == [False, True, True]
    assert record(scheduler, "stuck")["attempts"]


def test_a_new_pod_does_not_inherit_the_record_of_its_name(scheduler):
    scheduler.add(make_node("n"), make_pod("p"))
    scheduler.delete("Pod", "p")
    assert record(scheduler, "p")["exists"] is False
    scheduler.add(make_pod("p", schedulingGates=[{"name": "g"}]))
    story = record(scheduler, "p")
    assert (story["queue"]["tier"], story["attempts"]) == ("gated", [])
    scheduler.patch("Pod", "p", {"spec": {"schedulingGates": None}})
    assert len(record(scheduler, "p")["attempts"]) == 1


def test_the_queue_comes_in_pages(scheduler, monkeypatch):
    monkeypatch.setattr(history, "PAGE_SIZE", 2)
    scheduler.add(make_node("n"), *(make_pod(name, cpu=9) for name in "abc"))
    of_queue = scheduler._offline.scheduler.history.of_queue
    first = of_queue(0)
    second = of_queue(first["nextOffset"])
    assert [each["name"] for each in first["pods"] + second["pods"]] == ["a", "b", "c"]
    assert (first["counts"]["unschedulable"], second["nextOffset"]) == (3, None)
