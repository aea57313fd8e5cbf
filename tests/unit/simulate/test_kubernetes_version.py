"""Which version a simulation from files follows."""

import json

import pytest

from pyscheduler.testing import make_node, make_pod


def nodes(*versions):
    made = [make_node(f"n{number}") for number in range(len(versions))]
    for node, version in zip(made, versions, strict=True):
        node["status"]["nodeInfo"] = {"kubeletVersion": version}
    return made


@pytest.mark.parametrize(
    ("kubelets", "flags", "version"),
    [
        (["v1.35.9", "v1.36.2-gke.1200", "v1.9.0"], [], "1.36"),
        (["fake", "", None, 1.37, "v1.35.0+k3s1"], [], "1.35"),
        (["fake"], [], "1.34"),
        (["v1.30.1"], [], "1.34"),
        (["v1.37.0"], ["--kubernetes-version=1.35"], "1.35"),
    ],
)
def test_the_flag_else_the_newest_kubelet_else_the_oldest(simulate, kubelets, flags, version):
    assert simulate(nodes(*kubelets), *flags)["kubernetesVersion"] == version


def test_the_version_reaches_the_plugins_of_both_configurations(simulate, tmp_path):
    other = tmp_path / "other.yaml"
    other.write_text("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration")
    pod = make_pod("p")
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [1]}}
    pod["spec"]["containers"][0]["restartPolicyRules"] = [rule]

    older, newer = (simulate([*nodes(v), pod], "--compare", other) for v in ("v1.35.0", "v1.36.0"))

    assert older["pods"]["p"]["node"] == older["compared"]["pods"][0]["node"] == "n0"
    for pod in (newer["pods"]["p"], newer["compared"]["pods"][0]):
        assert "didn't match Pod's required features" in pod["message"]


def test_a_version_that_is_too_new_gets_a_warning(invoke):
    result = invoke("-f", "-", stdin=json.dumps(nodes("v1.40.1-\x1b[2J")))

    assert result.stdout.endswith("This follows Kubernetes 1.37.\n")
    assert result.stderr == (
        "warning: Kubernetes 1.40 is newer than this release knows, so 1.37 is followed\n"
    )


@pytest.mark.parametrize("text", ["latest", "136", "1.x", ""])
def test_a_bad_flag_is_refused(invoke, text):
    result = invoke("--example", "--kubernetes-version", text)

    assert result.exit_code == 2
    assert "is not a Kubernetes version, such as 1.36" in result.stderr


@pytest.mark.parametrize(("version", "warnings"), [("1.35", 1), ("1.37", 0)])
def test_plugins_warn_once_and_only_of_the_version_that_is_followed(
    invoke, tmp_path, version, warnings
):
    args = {"shape": [{"utilization": 0, "score": 10}]}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [{"name": "VolumeBinding", "args": args}]}],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))

    result = invoke(
        "-f", "-", "--config", tmp_path / "config.json", stdin=json.dumps(nodes(version))
    )

    assert result.exit_code == 0
    assert result.stderr.count("shape has no effect") == warnings
