import json

from pyscheduler.testing import make_node
from tests.support.batch import BATCH_CONFIG, GPU, gang, gpu_pod, slots

HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def rows(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_a_gang_waits_beside_scattered_gpus(simulate, tmp_path):
    (config := tmp_path / "batch.json").write_text(json.dumps(HEADER | BATCH_CONFIG))
    nodes = [f"n{number}" for number in range(64)]
    notebooks = [gpu_pod(f"notebook-{name}", node=name) for name in nodes]

    outcome = simulate(
        [*slots(*nodes, gpus=8), *notebooks, *gang("train", 4, gpus=8)], "--config", config
    )

    assert outcome["pods"]["train-0"]["node"] is None
    assert outcome["resources"][GPU]["stranded"] == 0
    assert outcome["freeGpus"] == {
        GPU: {
            "total": 512,
            "free": 448,
            "byLargestRequest": {"7": 448},
            "sharesOnly": 0,
            "onFullNodes": 0,
            "unavailable": 0,
            "nodes": 64,
            "wholeFreeNodes": 0,
            "scattered": 448,
        }
    }


def test_a_comparison_has_the_free_gpus_of_both_sides(invoke, tmp_path, monkeypatch):
    packing = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    monkeypatch.chdir(tmp_path)
    config = HEADER | {"profiles": [{"pluginConfig": [packing]}]}
    (tmp_path / "[red].json").write_text(json.dumps(config))
    cluster = [*slots("a", "b", gpus=8), *(gpu_pod(name, cpu=1, memory="4Gi") for name in "pq")]
    cluster.append(make_node("c", resources={GPU: 4}, unschedulable=True))

    lines = rows(invoke("-f", "-", "--compare", "[red].json", stdin=json.dumps(cluster)))

    at = lines.index("Whole free nodes 0 of 3 1 of 3")
    assert lines[at - 1].startswith(GPU)
    assert lines[at - 1].endswith(" [red].json")
    assert lines[at + 1 : at + 7] == [
        "Free GPUs 18 of 20 18 of 20",
        "for requests of up to 8 0 8",
        "for requests of up to 7 14 0",
        "for requests of up to 6 0 6",
        "unavailable 4 4",
        "",
    ]


def test_a_cluster_without_gpus_has_no_word_of_them(invoke):
    cluster = json.dumps([make_node("a", resources={"vpc.amazonaws.com/pod-eni": 9})])

    for output in ("text", "json"):
        result = invoke("-f", "-", "-o", output, stdin=cluster)
        assert result.exit_code == 0
        assert "gpus" not in result.stdout.lower()
