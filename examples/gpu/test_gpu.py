from pathlib import Path

import pytest

from pyscheduler.testing import make_node, make_pod

HERE = Path(__file__).parent
GPU = "nvidia.com/gpu"
LABEL = {"example.com/gpu-workload": "true"}


@pytest.fixture
def scheduler(pyscheduler_in_process):
    return pyscheduler_in_process(config=HERE / "config.yaml", plugin_dirs=[HERE])


def gpu_node(name, gpus, utilization=None, measured_at=None):
    reading = {
        "example.com/gpu-utilization": str(utilization),
        "example.com/gpu-utilization-time": str(measured_at),
    }
    return make_node(name, resources={GPU: gpus}, annotations=reading)


def gpu_pod(name, gpus=1, **fields):
    return make_pod(name, resources={GPU: gpus}, labels=LABEL, **fields)


@pytest.mark.parametrize("profile", ["pyscheduler", "gpu-scheduler"])
def test_a_pod_may_use_a_gpu_node_once_it_is_labelled(scheduler, profile):
    scheduler.add(gpu_node("a100", 4), make_pod("web", schedulerName=profile))
    assert "1 node(s) were kept for GPU pods" in scheduler.message("web")
    scheduler.patch("Pod", "web", {"metadata": {"labels": LABEL}})
    scheduler.advance(1)
    assert scheduler.node_of("web") == "a100"


def test_the_node_with_the_most_free_gpus_wins(scheduler):
    scheduler.add(gpu_node("big", 8), gpu_node("small", 4), gpu_pod("old", 6, node="big"))
    scheduler.add(gpu_pod("new", schedulerName="gpu-scheduler"))
    assert scheduler.attempts("new")[0].scores["GPUScore"] == {"big": 5 * 50, "small": 5 * 100}
    assert scheduler.node_of("new") == "small"


def test_packing_counts_70_and_idleness_30_while_its_reading_is_fresh(pyscheduler_in_process):
    scheduler = pyscheduler_in_process(plugin_dirs=[HERE], args={"GPUScore": {"strategy": "Pack"}})
    now = scheduler.now().isoformat()
    scheduler.add(gpu_node("half", 2, 50, now), gpu_node("idle", 10, 0, now))
    scheduler.add(gpu_node("garbled", 10, "nan", now), gpu_node("silent", 10), gpu_pod("first"))
    fresh = {"half": 35 + 15, "idle": 7 + 30, "garbled": 7, "silent": 7}
    assert scheduler.attempts("first")[0].scores["GPUScore"] == fresh

    scheduler.delete("Pod", "first")
    scheduler.advance(121)
    scheduler.add(gpu_pod("second"))
    assert scheduler.attempts("second")[0].scores["GPUScore"] == fresh | {"half": 35, "idle": 7}
