"""`simulate` with FairShare."""

import json

import pytest

from tests.support import docs
from tests.support.batch import GPU
from tests.support.queues import gpu_nodes, in_queue, queue, sharing_config, team_pods

EXAMPLE = docs.ROOT / "examples" / "queues"
HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
LATER = "2031-05-01T10:00:00Z"


@pytest.fixture
def sharing(tmp_path):
    def sharing(**args):
        path = tmp_path / "config.json"
        path.write_text(json.dumps(HEADER | sharing_config(**args)))
        return "--config", path

    return sharing


def used(outcome, resource=GPU):
    return {each["name"]: each["used"].get(resource, 0) for each in outcome["queues"]}


def replicas(team, number, **fields):
    (pod,) = team_pods(team, 1, **fields)
    template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
    spec = {"replicas": number, "selector": {"matchLabels": pod["metadata"]["labels"]}}
    header = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": team}}
    return header | {"spec": spec | {"template": template}}


def stored(manifest, created=LATER, **status):
    """As a snapshot has it."""
    metadata = {"uid": f"uid-of-{manifest['metadata']['name']}", "creationTimestamp": created}
    return manifest | {"metadata": manifest["metadata"] | metadata, "status": status}


@pytest.mark.parametrize("config", [EXAMPLE / "config.yaml", docs.ROOT / "deploy/gpu/config.yaml"])
@pytest.mark.parametrize(
    ("change", "teams", "evicted"),
    [
        ([], {"vision": 8, "speech": 0, "search": 4, "ads": 4}, ["sweep-0"]),
        (["more-for-research.yaml"], {"vision": 12, "speech": 0, "search": 4, "ads": 0}, []),
    ],
)
def test_the_example_does_what_it_says(invoke, config, change, teams, evicted):
    files = [f"--filename={EXAMPLE / name}" for name in ["cluster.yaml", *change]]

    outcome = json.loads(invoke("--config", config, *files, "-o", "json").stdout)

    assert teams.items() <= used(outcome, "nvidia.com/gpu").items()
    assert [each["name"] for each in outcome["evictions"]] == evicted
    assert outcome["notes"] == []


def test_without_fair_share_there_are_no_queues_and_a_note_says_why(simulate):
    outcome = simulate([*gpu_nodes(1), queue("a", limit=1), *team_pods("a", 2)])

    assert "queues" not in outcome
    assert all(pod["node"] for pod in outcome["pods"].values())
    assert "To have Queue read, pass a --config that enables FairShare." in outcome["notes"]


def test_input_with_no_queues_shares_one_default_queue(simulate, sharing):
    (pod,) = team_pods("", 1)

    assert used(simulate([*gpu_nodes(1), pod], *sharing())) == {"default": 1}


@pytest.mark.parametrize("min_runtime", ["10m", "720h"])
def test_it_waits_out_the_min_runtime_of_a_snapshots_pods(simulate, sharing, min_runtime):
    running = [stored(pod, startTime=LATER) for pod in team_pods("a", 8, node="node-0")]
    queues = [queue("a", 4, minRuntime=min_runtime), queue("b", 4)]

    outcome = simulate([*gpu_nodes(1), *queues, *running, replicas("b", 6)], *sharing())

    assert used(outcome) == {"a": 4, "b": 4}
    assert len(outcome["evictions"]) == 4
    assert any("have run for minRuntime" in note for note in outcome["notes"])


@pytest.mark.parametrize("half_life", [None, "30s", "24h"])
def test_teams_do_not_take_turns_for_ever(simulate, sharing, half_life):
    queues = [queue(name, minRuntime="48h") for name in "ab"]
    work = [replicas("a", 8, node="node-0"), replicas("b", 8)]

    outcome = simulate([*gpu_nodes(1), *queues, *work], *sharing(usageHalfLife=half_life))

    assert used(outcome) == {"a": 4, "b": 4}
    assert len(outcome["evictions"]) == 4


def test_a_changed_queue_keeps_its_past_use(simulate, sharing):
    greedy = stored(queue("a"), pastUse={"fraction": 1, "time": LATER})
    work = [replicas("a", 10), replicas("b", 10)]
    objects = [*gpu_nodes(1, 10), greedy, queue("b"), *work, queue("a", limit=9)]

    assert used(simulate(objects, *sharing(usageHalfLife="1h"))) == {"a": 2, "b": 8}


def test_the_oldest_queues_keep_their_guarantees_whichever_are_given_again(simulate, sharing):
    first = stored(queue("z", 4, parent="top"), "2030-01-01T00:00:00Z")
    second = stored(queue("y", 4, parent="top"))
    changes = [queue("new", 4, parent="top"), queue("z", 6, parent="top")]

    outcome = simulate([*gpu_nodes(1), queue("top", 8), first, second, *changes], *sharing())

    guaranteed = {each["name"]: each["guaranteed"].get(GPU, 0) for each in outcome["queues"]}
    assert guaranteed == {"top": 8, "z": 6, "y": 2, "new": 0}


def test_a_new_pod_goes_behind_those_that_wait_in_a_snapshot(simulate, sharing):
    old, new = team_pods("a", 2)

    outcome = simulate([*gpu_nodes(1, 1), queue("a"), new, stored(old)], *sharing())

    assert [name for name, pod in outcome["pods"].items() if pod["node"]] == ["a-0"]


def test_pods_that_differ_only_in_their_place_are_listed_together(simulate, sharing):
    outcome = simulate([*gpu_nodes(1), queue("a"), replicas("a", 38)], *sharing())

    ((message, pods),) = outcome["workloads"][0]["pending"].items()
    assert pods == 30
    assert message.endswith(f" 1st in queue a, which uses 8 of its share of 8 {GPU}.")
    assert sum("30th in queue a" in pod["message"] for pod in outcome["pods"].values()) == 1


def test_copies_stop_at_the_limit(simulate, sharing):
    objects = [*gpu_nodes(1), queue("a", limit=5), replicas("a", 2)]

    outcome = simulate(objects, *sharing(), "--fit", "a")

    assert (outcome["fit"]["copies"], used(outcome)) == (3, {"a": 2})
    assert "would pass its limit" in outcome["fit"]["message"]


def test_a_comparison_has_a_table_for_the_side_with_queues(invoke, sharing):
    objects = [*gpu_nodes(1), queue("a"), replicas("a", 2)]

    text = invoke("-f", "-", "--compare", sharing()[1], stdin=json.dumps(objects)).stdout

    assert text.count("Queue with ") == 1


SHIPPED = "--config", docs.ROOT / "deploy/gpu/config.yaml"


@pytest.mark.parametrize("scheduler", ["default-scheduler", "pyscheduler-batch", "typo"])
def test_a_note_names_the_pods_whose_scheduler_ignores_their_queue(simulate, scheduler):
    objects = [*gpu_nodes(1), queue("a", limit=1), replicas("a", 2, schedulerName=scheduler)]

    (note,) = simulate(objects, *SHIPPED)["notes"]

    assert note.endswith("their scheduler lacks FairShare: default/a-0, default/a-1.")


def test_a_note_names_the_pods_that_are_in_a_queue_only_by_the_first_profile(simulate, sharing):
    outcome = simulate(
        [*gpu_nodes(1), queue("a"), replicas("a", 1, schedulerName="typo")], *sharing()
    )

    assert used(outcome) == {"a": 1}
    (note,) = outcome["notes"]
    assert note.endswith("were given to its first profile: default/a-0.")


def test_a_note_names_a_workload_that_has_the_label_in_place_of_its_pods(simulate, sharing):
    work = replicas("", 2)
    work["metadata"]["name"] = "web"

    (note,) = simulate([*gpu_nodes(1), queue("a"), in_queue("a", work)], *sharing())["notes"]

    assert note.endswith("it belongs on their pod template: ReplicaSet default/web.")


def test_copies_that_escape_their_queue_get_a_note(simulate, tmp_path):
    (tmp_path / "copy.json").write_text(json.dumps(replicas("a", 1)))

    outcome = simulate(
        [*gpu_nodes(1), queue("a", limit=1)], *SHIPPED, "--fit", tmp_path / "copy.json"
    )

    assert outcome["fit"]["copies"] == 8
    assert outcome["notes"][0].endswith("their scheduler lacks FairShare: default/a.")


def test_guarantees_are_compared_with_the_nodes_that_there_are_in_the_end(simulate, sharing):
    objects = [*gpu_nodes(1), queue("a", 16)]

    assert simulate(objects, *sharing())["notes"][0].endswith("but their nodes have 8: a.")
    assert simulate(objects, *sharing(), "--add-nodes", "node-0=1")["notes"] == []


def test_a_reclaim_is_shown_with_its_events_text(invoke):
    args = *SHIPPED, "-f", EXAMPLE / "cluster.yaml"

    (eviction,) = json.loads(invoke(*args, "-o", "json").stdout)["evictions"]

    assert eviction["message"].startswith("Reclaimed for job ads/clicks of queue ads: product uses")
    assert f"Preempted\nvision/sweep-0\n  {eviction['message']}\n" in invoke(*args).stdout


def test_without_queues_a_victims_message_names_its_preemptor(simulate):
    given = [*team_pods("low", 1, 8, node="node-0"), *team_pods("high", 1, priority=9)]

    (eviction,) = simulate([*gpu_nodes(1), *map(stored, given)])["evictions"]

    assert eviction["message"] == "Preempted by pod default/high-0 on node node-0"
