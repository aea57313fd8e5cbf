import json
import re
from pathlib import Path

import pytest
import yaml
from kubernetes.client import models

from pyscheduler.config import ConfigError
from pyscheduler.offline.manifests import validation
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.manifests.snapshot import as_json, as_yaml
from pyscheduler.offline.world.defaults import REQUIRED
from pyscheduler.testing.builders import make_node, make_pod
from tests.support import docs

CLEAN = """\
apiVersion: v1
kind: Node
metadata: {name: one}
status:
  capacity: {cpu: 1, memory: 1e3, pods: 10}
---
---
apiVersion: v1
kind: Pod
metadata:
  name: small
  labels:
spec:
  containers:
    - name: main
      resources:
        limits:
          cpu: 0.5
"""
OBJECTS = list(filter(None, yaml.safe_load_all(CLEAN)))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("{name: one}", "{<<: &n {name: !!str one}}").encode(),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}, indent="\t").encode(),
        "\n".join(map(json.dumps, OBJECTS)).encode(),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(invoke, data):
    outcome = json.loads(invoke("-f", "-", "-o", "json", stdin=data).stdout)

    assert outcome["pods"] == [
        {"namespace": "default", "name": "small", "node": "one", "message": "", "devices": []}
    ]
    assert outcome["nodes"][0]["requested"] == {"cpu": 500, "pods": 1}
    assert outcome["nodes"][0]["allocatable"]["memory"] == 1000


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5", "2GB", ':18: spec.containers[0].resources.limits.cpu: "2GB" is not a quantity'),
        ("0.5", "-1", ":18: spec.containers[0].resources.limits.cpu: must not be negative"),
        ("labels:", "labels: {v: 1}", ":12: metadata.labels.v: expected a string, got a whole"),
        ("resources", "resouces", ":16: spec.containers[0].resouces: unknown field; did you mean"),
        ("kind: Pod", "kind: pod", ':9: kind: must be "Pod"'),
        ("kind: Pod", "kind: Pod.", ':9: kind: must be "Pod"'),
        ("kind: Pod", "kind: PODLIST\nitems: []", ':9: kind: must end in "List"'),
        ("v1\nkind: Pod", "apps/v1\nkind: Pod", ':8: apiVersion: must be "v1"'),
        ("kind: Pod", "", ":8: kind: is required"),
        ("  name: small", "", ":10: metadata.name: is required"),
        ("name: small", "name: n", ":11: metadata.name: expected a string, got true or false; put"),
        ("labels:", "creationTimestamp: 5", ":12: metadata.creationTimestamp: expected a time,"),
        ("limits", "request", ":17: spec.containers[0].resources.request: unknown field; did you"),
        ("  labels:", "  name: 5", ":12: metadata.name: expected a string, got a whole number"),
        ("  labels:", "\tlabels:", ":12: not valid YAML"),
    ],
)
def test_a_bad_object_gets_its_file_line_and_field(tmp_path, old, new, message):
    path = tmp_path / "cluster.yaml"
    path.write_text(CLEAN.replace(old, new))

    with pytest.raises(ConfigError) as raised:
        read_manifests([tmp_path])
    assert str(raised.value).startswith(f"{path}{message}")


@pytest.mark.parametrize("write", [as_json, as_yaml])
def test_a_snapshot_reads_back_as_it_was_written(tmp_path, write):
    labels = {"a": "y", "b": "1e3", "c": "", "n": "010"}
    objects = [make_node("one", labels=labels), make_pod("pod", labels=labels)]
    (tmp_path / "snapshot").write_bytes(b"".join(write(objects)))

    assert read_manifests([tmp_path / "snapshot"]) == objects


def test_a_snapshot_from_the_first_release_opens(invoke):
    snapshot = Path(__file__).with_name("snapshot-0.1.json")
    outcome = json.loads(invoke("-f", snapshot, "--drain", "small-0", "-o", "json").stdout)

    whole = json.loads(
        snapshot.read_text(),
        object_pairs_hook=lambda pairs: {key: value for key, value in pairs if value is not None},
    )
    assert read_manifests([snapshot]) == whole["items"]
    assert (len(outcome["pods"]), outcome["notes"]) == (6, [])
    assert [pod["node"] for pod in outcome["pods"] if pod["name"].startswith("web")].count(
        None
    ) == 1


def test_nodes_that_take_no_pod_or_are_missing_are_named(simulate):
    bare = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "bare"}}

    assert simulate([bare, make_pod("a", node="gone"), make_pod("b", node="gone")])["notes"] == [
        "A node takes no pod if its status states no number of pods: bare.",
        "Some pods are on nodes that the input lacks: gone.",
    ]


def test_skipped_kinds_are_named(simulate):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}

    assert simulate([make_node("one"), secret])["notes"] == [
        "Skipped kinds that nothing here reads: Secret (1)."
    ]


@pytest.mark.parametrize(
    ("example", "plugin"),
    [
        ("gangs", "Coscheduling"),
        ("quotas", "CapacityScheduling"),
        ("numa", "NodeResourceTopologyMatch"),
        ("load_aware", "TargetLoadPacking"),
    ],
)
def test_what_counts_only_with_a_configuration_points_to_it(invoke, example, plugin):
    folder = docs.ROOT / "examples" / example
    bare = invoke("-f", folder).stdout
    configured = invoke("-f", folder, "--config", folder / "config.yaml")

    assert "A KubeSchedulerConfiguration takes effect only with --config FILE" in bare
    assert f"pass a --config that enables {plugin}" in bare
    assert (configured.exit_code, "--config" in configured.stdout) == (0, False)


@pytest.mark.parametrize(("text", "hints"), [("kind: KubeSchedulerConfiguration", 1), ("a: b", 0)])
def test_a_configuration_is_noticed_in_a_config_map(simulate, text, hints):
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"config.yaml": text}}

    notes = simulate([make_node("one"), config_map])["notes"]

    assert sum("--config" in note for note in notes) == hints


def test_no_field_that_kubernetes_has_is_taken_for_a_misspelling():
    def filled(model):
        fields = {}
        for attribute, kind in model.openapi_types.items():
            inner = getattr(models, re.sub(r"^[lL]ist\[|\]$", "", kind), None)
            value = inner and filled(inner)
            fields[model.attribute_map[attribute]] = [value] if kind.endswith("]") else value
        return fields

    assert "matchLabelKeys" in json.dumps(filled(models.V1Pod))
    for kind in validation._KINDS_WITH_QUANTITIES - {"RuntimeClass"}:
        validation._check_fields(filled(getattr(models, f"V1{kind}")), (), stored=False)


def test_match_label_keys_keep_revisions_apart(simulate):
    term = {"topologyKey": "rack", "labelSelector": {}, "matchLabelKeys": ["revision"]}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    pods = [
        make_pod(name, labels={"revision": name[:3]}, affinity=affinity)
        for name in ("old", "new-0", "new-1")
    ]

    outcome = simulate([make_node("one", labels={"rack": "a"}), *pods])

    assert [name for name, pod in outcome["pods"].items() if not pod["node"]] == ["new-1"]


def ephemeral(template):
    return {"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]}


@pytest.mark.parametrize("in_workload", [False, True])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"priority": 10**20}, "priority: expected a whole number <= 2147483647"),
        (
            {
                "hostNetwork": True,
                "containers": [{"name": "a", "ports": [{"containerPort": "80"}]}],
            },
            "containers[0].ports[0].containerPort: expected a whole number, got a string",
        ),
        (ephemeral("fast"), "volumes[0].ephemeral.volumeClaimTemplate: expected a mapping"),
        (
            ephemeral({"spec": {"accessModes": "ReadWriteOnce"}}),
            "volumes[0].ephemeral.volumeClaimTemplate.spec.accessModes: expected a list",
        ),
        (
            {"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": "a", "matchLabelKeys": 1}]}}},
            f"affinity.podAffinity.{REQUIRED}[0].matchLabelKeys: expected a list",
        ),
    ],
)
def test_what_only_the_stand_ins_read_is_checked_too(invoke, in_workload, fields, message):
    manifest = make_pod("pod")
    manifest["spec"] |= fields
    if in_workload:
        template = {"spec": manifest["spec"]}
        manifest |= {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}}

    result = invoke("-f", "-", stdin=json.dumps(manifest))

    assert f"<stdin>:1: {'spec.template.' * in_workload}spec.{message}" in result.stderr
