import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from pyscheduler.cli.simulate import simulate

HERE = Path(__file__).parent


def as_native(manifest):
    """The same gang through Kubernetes' own API."""
    if manifest["kind"] == "PodGroup":
        policy = {"gang": {"minCount": manifest["spec"]["minMember"]}}
        manifest |= {
            "apiVersion": "scheduling.k8s.io/v1alpha2",
            "spec": {"schedulingPolicy": policy},
        }
    elif manifest["kind"] == "Job":
        template = manifest["spec"]["template"]
        (name,) = template.pop("metadata")["labels"].values()
        template["spec"]["schedulingGroup"] = {"podGroupName": name}
    return manifest


@pytest.mark.parametrize("convert", [dict, as_native])
def test_one_job_runs_whole_and_the_other_holds_nothing(convert):
    manifests = map(convert, yaml.safe_load_all((HERE / "cluster.yaml").read_text()))
    arguments = ["--config", str(HERE / "config.yaml"), "-f", "-", "-o", "json"]
    result = CliRunner().invoke(simulate, arguments, input=yaml.safe_dump_all(manifests))
    pods = json.loads(result.stdout)["pods"]
    assert [pod["name"][:5] for pod in pods if pod["node"]] == ["first"] * 3
    assert {pod["message"] for pod in pods if not pod["node"]} == {
        '0/1 nodes are available: gang "second" waits: 1 of 3 fit: 2 lack example.com/gpu.'
    }
