"""deploy/ and the Helm chart. e2e/ applies the first to a real API server."""

import json
import os
import subprocess
import tomllib

import pytest
import yaml

from e2e.tools import CHECKOUT, DEPLOY, by_kind_and_name, kustomize, locate, run
from tests.support import docs, forked

MONITORING = {"monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True}}
BATCH = {"batch": {"enabled": True}}
GPU = {"gpu": {"enabled": True}}
POLICY = {"gpu": {"enabled": True, "admissionPolicy": True}}


@pytest.fixture
def helm(tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.touch(0o600)

    def render(values, release="pyscheduler", namespace="pyscheduler"):
        file = tmp_path / "values.json"
        file.write_text(json.dumps(values))
        options = [f"--namespace={namespace}", f"--values={file}", f"--kubeconfig={kubeconfig}"]
        return by_kind_and_name(run("helm", "template", release, DEPLOY / "chart", *options))

    return render


def with_files_parsed(objects):
    for (kind, _), each in objects.items():
        if kind == "ConfigMap":
            for name, text in each["data"].items():
                each["data"][name] = text if name.endswith(".py") else yaml.safe_load(text)
    return objects


def pod_spec(objects, name="pyscheduler"):
    return objects["Deployment", name]["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("values", "folders"),
    [
        ({}, ["."]),
        (MONITORING, [".", "monitoring"]),
        (BATCH, ["batch"]),
        (GPU, ["gpu"]),
        (POLICY, ["gpu", "admission"]),
    ],
    ids=["plain", "monitoring", "batch", "gpu", "admission"],
)
def test_the_chart_gives_the_same_objects_as_kustomize(helm, values, folders):
    expected = {key: each for folder in folders for key, each in kustomize(DEPLOY / folder).items()}
    del expected["Namespace", "pyscheduler"]  # Helm keeps its own state there, so cannot own it
    for (kind, _), each in expected.items():
        if kind == "FlowSchema":  # kustomize does not know that it has none, and kubectl drops it
            del each["metadata"]["namespace"]

    assert with_files_parsed(helm(values)) == with_files_parsed(expected)


def lacking(upper, lower, path=""):
    """The paths of what `lower` has and `upper` does not, in any order."""
    if isinstance(lower, dict) and isinstance(upper, dict):
        return [p for key in lower for p in lacking(upper.get(key), lower[key], f"{path}/{key}")]
    if isinstance(lower, list) and isinstance(upper, list):
        return [f"{path}/{n}" for n, x in enumerate(lower) if all(lacking(y, x) for y in upper)]
    return [] if upper == lower else [path]


@pytest.mark.parametrize(
    ("overlay", "under"),
    [
        ("batch", "."),
        ("gpu", "batch"),
        ("with-plugin", "."),
        ("batch-with-plugin", "batch"),
        ("batch-with-plugin", "with-plugin"),
    ],
)
def test_an_overlay_keeps_all_that_it_is_applied_over(overlay, under):
    upper, lower = (with_files_parsed(kustomize(DEPLOY / folder)) for folder in (overlay, under))

    assert lacking(upper, lower) == []


def flows(objects):
    """The account that each FlowSchema puts in the priority level for elections."""
    schemas = [each["spec"] for (kind, _), each in objects.items() if kind == "FlowSchema"]
    assert all(s["priorityLevelConfiguration"]["name"] == "leader-election" for s in schemas)
    accounts = (s["rules"][0]["subjects"][0]["serviceAccount"] for s in schemas)
    return sorted(f"{each['namespace']}/{each['name']}" for each in accounts)


def test_the_flow_schemas_follow_a_users_namespace_and_names(helm, tmp_path):
    batch = os.path.relpath(DEPLOY / "batch", tmp_path)
    overlay = {"resources": [batch], "namespace": "own", "namePrefix": "my-"}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    expected = ["own/my-pyscheduler", "own/my-pyscheduler-controller"]

    assert flows(kustomize(tmp_path)) == expected
    assert flows(helm(BATCH, release="my-pyscheduler", namespace="own")) == expected


def test_the_charts_flow_schemas_go_only_if_turned_off(helm):
    assert flows(helm({"flowSchema": None})) == ["pyscheduler/pyscheduler"]
    assert flows(helm(BATCH | {"flowSchema": False})) == []


def test_the_chart_installs_the_same_crds_and_never_removes_them(helm):
    expected = kustomize(DEPLOY / "batch" / "crds")
    for crd in expected.values():
        crd["metadata"].setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
    wanted = {crd["spec"]["names"]["plural"]: True for crd in expected.values()}

    assert helm({"batch": {"crds": wanted}}) == helm({}) | expected


def test_the_chart_leaves_a_batch_profile_of_the_users_own_in_place(helm):
    own = {"schedulerName": "gpu-batch", "percentageOfNodesToScore": 50}

    objects = with_files_parsed(helm(BATCH | {"config": {"profiles": [own]}}, release="gpu"))

    (profile,) = objects["ConfigMap", "gpu-config"]["data"]["config.yaml"]["profiles"]
    assert own.items() <= profile.items()
    assert not objects.keys() & helm(BATCH).keys()


def batch_release_profiles(helm, profiles):
    objects = with_files_parsed(helm(BATCH | {"config": {"profiles": profiles}}, release="gpu"))
    return objects["ConfigMap", "gpu-config"]["data"]["config.yaml"]["profiles"]


def test_the_added_batch_profile_stays_in_the_first_profiles_pool(helm):
    (listing,) = (text for _, text in docs.listings("operations.md") if "# research.yaml" in text)
    (research,) = yaml.safe_load(listing)["config"]["profiles"]
    pool, other_args = research["pluginConfig"], [{"name": "DefaultPreemption", "args": {}}]
    anywhere = {"schedulerName": "anywhere"}

    *_, added = batch_release_profiles(
        helm, [research | {"pluginConfig": other_args + pool}, anywhere]
    )

    assert (added["schedulerName"], added["pluginConfig"]) == ("gpu-batch", pool)
    for profiles in ([anywhere, research], []):
        assert "pluginConfig" not in batch_release_profiles(helm, profiles)[-1]


def test_a_second_release_has_its_own_objects_lease_and_alerts(helm):
    second = with_files_parsed(helm(MONITORING, release="gpu"))

    assert not second.keys() & helm(MONITORING).keys()
    config = second["ConfigMap", "gpu-config"]["data"]["config.yaml"]
    assert config["leaderElection"] == {"resourceName": "gpu"}
    assert second["Role", "gpu"]["rules"][-1]["resourceNames"] == ["gpu"]
    assert second["Service", "gpu"]["spec"]["selector"]["app.kubernetes.io/instance"] == "gpu"
    (group,) = second["PrometheusRule", "gpu"]["spec"]["groups"]
    assert all('job="gpu"' in rule["expr"] for rule in group["rules"])
    dashboard = second["ConfigMap", "gpu-dashboard"]["data"]["gpu.json"]
    variables = {each["name"]: each["query"] for each in dashboard["templating"]["list"]}
    assert dashboard["uid"] == variables["job"] == "gpu"


def test_a_second_release_has_its_own_profile_roles_and_policy(helm):
    second = with_files_parsed(helm(POLICY, release="my"))

    assert not second.keys() & helm(POLICY).keys()
    profiles = second["ConfigMap", "my-config"]["data"]["config.yaml"]["profiles"]
    assert profiles[-1]["schedulerName"] == "my-gpu"
    variables = second["ValidatingAdmissionPolicy", "my-gpu"]["spec"]["variables"]
    assert {"name": "profile", "expression": "'my-gpu'"} in variables
    assert second["ValidatingAdmissionPolicyBinding", "my-gpu"]["spec"]["policyName"] == "my-gpu"


def test_the_users_rights_go_only_if_turned_off(helm):
    def lost(value):
        gpu = {"enabled": True, "everyoneReadsQueues": value}
        return helm(GPU).keys() - helm({"batch": {"userRoles": value}, "gpu": gpu}).keys()

    assert lost(None) == set()
    assert lost(False) == {
        ("ClusterRole", "pyscheduler-view"),
        ("ClusterRole", "pyscheduler-edit"),
        ("ClusterRoleBinding", "pyscheduler-queue-reader"),
    }


def test_values_kept_from_a_release_that_had_no_gpu_profile_still_render(helm):
    assert helm(BATCH | {"gpu": None}) == helm(BATCH)


def test_the_role_follows_the_lease_that_the_configuration_names(helm):
    objects = helm({"config": {"leaderElection": {"resourceName": "a", "resourceNamespace": "b"}}})

    assert objects["Role", "pyscheduler"]["rules"][-1]["resourceNames"] == ["a"]
    for kind in ("Role", "RoleBinding"):
        assert objects[kind, "pyscheduler"]["metadata"]["namespace"] == "b"
    assert objects["RoleBinding", "pyscheduler"]["subjects"][0]["namespace"] == "pyscheduler"


def test_the_charts_values_reach_the_objects(helm):
    rule = {"apiGroups": ["example.com"], "resources": ["racks"], "verbs": ["list", "watch"]}
    volume, mount = {"name": "more", "emptyDir": {}}, {"name": "more", "mountPath": "/more"}
    in_pod = {
        "priorityClassName": "system-cluster-critical",
        "imagePullSecrets": [{"name": "registry"}],
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
    }
    values = {
        "image": {"repository": "example.com/scheduler", "tag": "v2"},
        "kubernetesVersion": "1.40",
        "extraArgs": ["--v=2"],
        "extraVolumes": [volume],
        "extraVolumeMounts": [mount],
        "extraRules": [rule],
        "monitoring": {"serviceMonitor": True, "alerts": True, "labels": {"release": "metrics"}},
    }

    objects = helm(values | in_pod)

    pod = pod_spec(objects)
    (container,) = pod["containers"]
    assert {key: pod[key] for key in in_pod} == in_pod
    assert container["image"] == "example.com/scheduler:v2"
    assert container["args"][-2:] == ["--kubernetes-version=1.40", "--v=2"]
    assert (pod["volumes"][-1], container["volumeMounts"][-1]) == (volume, mount)
    assert objects["ClusterRole", "pyscheduler"]["rules"][-1] == rule
    assert ("PriorityClass", "pyscheduler") not in objects
    for kind in ("ServiceMonitor", "PrometheusRule"):
        assert objects[kind, "pyscheduler"]["metadata"]["labels"]["release"] == "metrics"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"kubernetesVersion": 1.40}, "kubernetesVersion"),  # which YAML makes 1.4
        ({"kubernetesVersion": "latest"}, "kubernetesVersion"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"gpu": {"admissionPolicy": True}}, "needs gpu.enabled"),
        ({"gpu": {"enabled": True, "profile": {"plugin": {}}}}, "'plugin' not allowed"),
        ({"config": {"leaderElection": {"leaderElect": False}}}, "replicas must be 1"),
    ],
)
def test_the_chart_refuses_bad_values(helm, values, cause):
    with pytest.raises(RuntimeError, match=cause):
        helm(values)


def test_the_chart_renders_without_a_warning():
    command = [locate("helm"), "template", DEPLOY / "chart"]

    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""


@pytest.mark.parametrize(
    ("original", "folder"),
    [
        ("deploy/monitoring/alerts.yaml", "deploy/chart/files"),
        ("deploy/monitoring/dashboard.json", "deploy/chart/files"),
        ("deploy/batch/crds/elasticquotas.yaml", "deploy/chart/files"),
        ("deploy/batch/crds/noderesourcetopologies.yaml", "deploy/chart/files"),
        ("deploy/batch/crds/podgroups.yaml", "deploy/chart/files"),
        ("deploy/batch/crds/queues.yaml", "deploy/chart/files"),
        ("deploy/admission/policy.yaml", "deploy/chart/files"),
        ("examples/require_label/require_label.py", "deploy/plugins"),
    ],
)
def test_a_copy_equals_its_original(original, folder):
    """Links would not do: Helm warns of each, and kustomize follows none out of its folder."""
    source = CHECKOUT / original

    assert (CHECKOUT / folder / source.name).read_text() == source.read_text(), (
        f"cp {original} {folder}"
    )


def test_the_chart_passes_lint():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", DEPLOY / "chart")


@pytest.mark.parametrize(
    ("folder", "profile"),
    [
        ("base", "pyscheduler-binpack"),
        ("batch", "pyscheduler-batch"),
        ("gpu", "pyscheduler-gpu"),
        ("with-plugin", "pyscheduler-binpack"),
        ("batch-with-plugin", "pyscheduler-batch"),
    ],
)
def test_the_shipped_configuration_is_valid(folder, profile):
    plugins = [f"--plugin-dir={DEPLOY / 'plugins'}"] if "plugin" in folder else []
    file = DEPLOY / folder / "config.yaml"

    printed = forked.output("validate", file, *plugins)

    assert profile in printed


def test_the_image_tag_is_the_packages_version():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]

    for folder in (".", "base", "batch", "gpu", "with-plugin", "batch-with-plugin"):
        (container,) = pod_spec(kustomize(DEPLOY / folder))["containers"]
        assert container["image"] == f"pyscheduler:{version}"
