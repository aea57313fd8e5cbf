import subprocess
import sys
from pathlib import Path


def test_the_job_shares_the_idle_nodes():
    arguments = ["simulate", "--config", "config.yaml", "-f", "cluster.yaml"]
    result = subprocess.run(
        [sys.executable, "-m", "pyscheduler", *arguments],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    assert "idle-1 x3, idle-2 x3" in result.stdout, result.stderr
