from pathlib import Path

import yaml

from pyscheduler.testing import make_node, make_pod

HERE = Path(__file__).parent
GPU = "example.com/gpu"


def test_research_borrows_until_serving_returns(pyscheduler_in_process):
    scheduler = pyscheduler_in_process(config=HERE / "config.yaml")
    scheduler.add(make_node("node", resources={GPU: 4}))
    scheduler.add(*yaml.safe_load_all((HERE / "quotas.yaml").read_text()))
    scheduler.add(*(make_pod(f"r{n}", namespace="research", resources={GPU: 1}) for n in range(4)))
    assert all(scheduler.node_of(f"research/r{n}") for n in range(4))

    scheduler.add(make_pod("model", namespace="serving", resources={GPU: 2}))
    assert scheduler.node_of("serving/model") == "node"
    assert sum(bool(scheduler.find("Pod", f"research/r{n}")) for n in range(4)) == 2
