import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from pyscheduler.cli.simulate import simulate

HERE = Path(__file__).parent


@pytest.mark.parametrize(("node_count", "placed"), [(2, 4), (1, 0)])
def test_the_job_starts_whole_or_not_at_all(node_count, placed):
    nodes = list(yaml.safe_load_all((HERE / "nodes.yaml").read_text()))[:node_count]
    files = ["-f", "-", "-f", str(HERE / "queues.yaml"), "-f", str(HERE / "job.yaml")]
    arguments = ["--config", str(HERE / "config.yaml"), *files, "-o", "json"]
    result = CliRunner().invoke(simulate, arguments, input=yaml.safe_dump_all(nodes))
    pods = json.loads(result.stdout)["pods"]
    assert (len(pods), sum(bool(pod["node"]) for pod in pods)) == (4, placed)
