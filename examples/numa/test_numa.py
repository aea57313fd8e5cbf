import subprocess
import sys
from pathlib import Path


def test_each_zone_takes_one_pod():
    arguments = ["simulate", "--config", "config.yaml", "-f", "cluster.yaml"]
    result = subprocess.run(
        [sys.executable, "-m", "pyscheduler", *arguments],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    assert "worker x2" in result.stdout, result.stderr
    assert "cannot align container" in result.stdout
