import json
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from pyscheduler.cli.simulate import simulate

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("what_if", "expected"),
    [
        ([], {"large": 2, "small": 1, None: 1}),
        (["--add-nodes", "small=1"], {"large": 2, "small": 1, "small-copy-1": 1}),
    ],
)
def test_each_trainer_gets_a_large_gpu_or_a_pair(what_if, expected):
    files = ["-f", str(HERE / "cluster.yaml"), "-f", str(HERE / "trainers.yaml")]
    result = CliRunner().invoke(simulate, [*files, *what_if, "-o", "json"])
    assert Counter(pod["node"] for pod in json.loads(result.stdout)["pods"]) == expected


def test_three_servers_share_the_card():
    result = CliRunner().invoke(simulate, ["-f", str(HERE / "shared.yaml"), "-o", "json"])
    nodes = Counter(pod["node"] for pod in json.loads(result.stdout)["pods"])
    assert nodes == {"inference": 3, None: 1}
