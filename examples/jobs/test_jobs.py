import json
from pathlib import Path

from click.testing import CliRunner

from pyscheduler.cli.simulate import simulate

HERE = Path(__file__).parent


def test_one_job_runs_whole_and_the_other_holds_nothing():
    arguments = ["--config", str(HERE / "config.yaml"), "-f", str(HERE / "cluster.yaml")]
    pods = json.loads(CliRunner().invoke(simulate, [*arguments, "-o", "json"]).stdout)["pods"]
    assert [pod["name"].split("-")[0] for pod in pods if pod["node"]] == ["annotated"] * 3
    assert [pod["message"] for pod in pods if not pod["node"]] == [
        '0/1 nodes are available: gang "inferred" waits: 1 of 3 fit: 2 lack example.com/gpu.'
    ] * 3
