"""Objects of other API versions than those that are read."""

import json

import pytest

from pyscheduler.loader import load_plugins
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.world.setup import Setup
from pyscheduler.plugins.numa.topology import TOPOLOGIES
from pyscheduler.testing import make_node, make_pod
from tests.support.devices import device_class, gpus, template_user

READ = [*Setup.load(None, load_plugins(())).resources, TOPOLOGIES]
TEMPLATE = {"metadata": {"labels": {"app": "a"}}, "spec": make_pod("")["spec"]}


def manifest(api_version, kind, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, **fields}


@pytest.fixture
def read(tmp_path):
    def read(manifest):
        (tmp_path / "in").write_text(json.dumps(manifest))
        return read_manifests([tmp_path / "in"], READ)[0]

    return read


def test_a_pod_gets_its_device_from_a_v1beta1_template(invoke):
    claim = {"devices": {"requests": [{"name": "gpu", "deviceClassName": "gpu"}]}}
    template = manifest("resource.k8s.io/v1beta1", "ResourceClaimTemplate", spec={"spec": claim})
    objects = [make_node("one"), device_class(), gpus("one"), template]
    objects += [template_user(name, "a") for name in "pq"]

    result = invoke("-f", "-", stdin=json.dumps(objects))

    assert "1 pod placed, 1 pending" in result.stdout
    assert "resource.k8s.io/v1beta1 is read as resource.k8s.io/v1" in result.stderr


@pytest.mark.parametrize("version", ["v1alpha0", "v9"])
def test_every_kind_in_an_unknown_version_is_skipped_with_a_note(simulate, version):
    types = {(f"{each.group}/{version}".lstrip("/"), each.kind) for each in READ[:-1]}

    note = simulate([make_node("one"), *(manifest(*each) for each in types)])["notes"][0]

    assert [kind for version, kind in types if f"{kind} of {version} (1)" not in note] == []


@pytest.mark.parametrize(
    ("old", "new", "kind", "fields"),
    [
        ("extensions/v1beta1", "apps/v1", "DaemonSet", {"spec": {"template": TEMPLATE}}),
        ("apps/v1beta2", "apps/v1", "StatefulSet", {"spec": {"template": TEMPLATE}}),
        (
            "batch/v1beta1",
            "batch/v1",
            "CronJob",
            {"spec": {"jobTemplate": {"spec": {"template": TEMPLATE}}}},
        ),
        ("scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1", "PriorityClass", {}),
        ("node.k8s.io/v1beta1", "node.k8s.io/v1", "RuntimeClass", {}),
        ("storage.k8s.io/v1beta1", "storage.k8s.io/v1", "StorageClass", {}),
        ("topology.node.k8s.io/v1alpha1", TOPOLOGIES.api_version, TOPOLOGIES.kind, {}),
        ("extensions/v1beta1", "extensions/v1beta1", "Ingress", {}),
    ],
)
def test_an_earlier_version_becomes_the_one_that_is_read(read, old, new, kind, fields):
    assert read(manifest(old, kind, **fields))["apiVersion"] == new


def test_a_selector_keeps_the_meaning_that_it_had(read):
    labels = {"matchLabels": {"app": "a"}}

    def selector(*header, **spec):
        return read(manifest(*header, spec=spec))["spec"].get("selector")

    assert selector("apps/v1beta1", "Deployment", template=TEMPLATE) == labels
    assert selector("policy/v1beta1", "PodDisruptionBudget", selector=labels) == labels
    assert selector("policy/v1beta1", "PodDisruptionBudget", selector={}) is None


@pytest.mark.parametrize(
    ("kind", "devices"), [("ResourceSlice", ["gpu"]), ("ResourceClaim", {"requests": ["gpu"]})]
)
def test_a_bad_object_of_an_earlier_version_gets_its_field(invoke, kind, devices):
    bad = manifest("resource.k8s.io/v1beta1", kind, spec={"devices": devices})

    assert "[0]: expected a mapping" in invoke("-f", "-", stdin=json.dumps(bad)).stderr
