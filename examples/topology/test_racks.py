import json
from collections import Counter
from pathlib import Path

from click.testing import CliRunner

from pyscheduler.cli.simulate import simulate

HERE = Path(__file__).parent


def test_two_jobs_keep_to_their_racks_and_the_third_says_what_it_lacks():
    files = ["-f", str(HERE / "nodes.yaml"), "-f", str(HERE / "jobs.yaml")]
    arguments = ["--config", str(HERE / "config.yaml"), *files, "-o", "json"]
    pods = json.loads(CliRunner().invoke(simulate, arguments).stdout)["pods"]
    racks = Counter((pod["name"].split("-")[0], pod["node"][:5]) for pod in pods if pod["node"])
    assert racks == {("flexible", "b1-r1"): 2, ("flexible", "b1-r2"): 2, ("pair", "b2-r1"): 2}
    (message,) = {pod["message"] for pod in pods if not pod["node"]}
    assert "needs 4 nodes in one rack; the best, b1/r1, has 1 free" in message
