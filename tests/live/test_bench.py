import json
import subprocess
import sys
from pathlib import Path


def test_every_contender_drains_a_small_backlog_and_writes_its_events(tmp_path):
    options = ["--workload=python-filter", "--scale=0.01", "--runs=1", "--timeout=60"]
    command = [sys.executable, "-m", "bench", *options, f"--json={tmp_path / 'out.json'}"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)

    result = json.loads((tmp_path / "out.json").read_text())["workloads"]["python-filter"]
    assert list(result["contenders"]) == ["pyscheduler", "kube-scheduler", "floor"]
    for contender in result["contenders"].values():
        assert contender["median"]["scheduled_events"] == result["pods"] == 50
        assert all(ratio > 0 for ratio in contender["ratios"].values())
