"""Files as the real kubectl reads them, and as it writes them."""

import json

import pytest
import yaml

from pyscheduler.loader import load_plugins
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.world.kinds import NEEDED
from pyscheduler.offline.world.setup import Setup
from pyscheduler.testing import ControlPlane, make_node, make_pod
from tests.support import devices

HEAD = "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: one}\n"
OPEN_JSON = json.dumps(yaml.safe_load(HEAD)).removesuffix("}")
JSON = OPEN_JSON + "}"

LENIENT = {
    "a repeated key": HEAD + "a: 1\nb: {x: 1}\na: 2\nb: {z: 2}\n",
    "a repeated key in JSON": OPEN_JSON + ', "a": 1, "a": 2}',
    "merges": HEAD
    + "a: &a {x: 1}\nb: &b {x: 2, z: 3}\n"
    + "c: {<<: *a, x: 4}\nd: {x: 4, <<: *a}\ne: {<<: [*a, *b]}\nf: {<<: *a, <<: *b}\n"
    + "g: {'<<': *a}\n",
    "anchors": HEAD + "a: &x 1\nb: &x key\nc: *x\n*x : 2\n",
    "keys that are not text": HEAD + "a: {1: a, y: b, off: c, 1.50: d, 010: e, 'no': f}\n",
    "tags": HEAD + "a: !vault 1\nb: !vault {x: 1}\nc: !!int '3'\nd: !!str 1\ne: !!bool yes\n",
    "scalars": HEAD + "a: [2024-01-02, 1:30, =, 08, 0o17, 1_000, +1, .5, 2.0, 1e3, On]\n",
    "whole floats in JSON": OPEN_JSON + ', "a": [2.0, 1e3, 0.5]}',
    "an escaped apostrophe": HEAD + r"""a: ["it\'s", "\\'", 'C:\', it\'s]""",
    "half a surrogate pair": OPEN_JSON + r', "a": ["\ud83d", "\ud83d\ude80", "\\ud83d"]}',
    "a comment on the separator": f"{HEAD}---# Source: b\n{HEAD}",
    "JSON, then YAML": f"{JSON}\n{HEAD}---\n{HEAD}",
    "JSON between separators": f"{JSON}\n---\n{JSON}\n",
    "null among JSON": f"{JSON}\nnull\n{JSON}\n",
    "a trailing comma": OPEN_JSON + ",}",
    "Latin-1": (HEAD + "# caf\xe9\na: caf\xe9\n").encode("latin-1"),
    "a List with no version": f"kind: List\nitems: [{JSON}]\n",
    "a deep schema": HEAD + "a: " + "{a: " * 150 + "1" + "}" * 150,
}


@pytest.mark.parametrize("data", LENIENT.values(), ids=LENIENT)
def test_a_file_means_what_it_means_to_kubectl(control_plane, tmp_path, data):
    path = tmp_path / "manifests"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    unchanged = ("patch", "--local", "--type=merge", "--patch={}", '-o=jsonpath={@}{"\\n"}')
    theirs = map(json.loads, control_plane.kubectl(*unchanged, "-f", path).splitlines())

    # As text, in which 2.0 is not 2.
    assert json.dumps(read_manifests([path]), sort_keys=True) == json.dumps([*theirs])


def test_whatever_kubectl_prints_of_a_cluster_is_read_with_no_note(cluster, tmp_path):
    pods = [make_pod("web"), make_pod("dns", namespace="kube-system")]
    cluster.client.create_all([make_node("one"), *pods])
    cluster.kubectl("create", "deployment", "api", "--image=api")
    kinds = "nodes,pods,deployments,jobs"

    def printed(*commands):
        path = tmp_path / "printed"
        path.write_text("".join(cluster.kubectl(*each.split()) for each in commands))
        return path

    def dumped(output):
        cluster.kubectl(
            "cluster-info", "dump", "-o", output, "--output-directory", tmp_path / output
        )
        return tmp_path / output

    def assert_whole(path):
        read = [each for each in read_manifests([path]) if each["kind"] not in ("Event", "Service")]
        inputs = Inputs.of(read, NEEDED)
        names = {each["metadata"]["name"] for each in (*inputs.objects, *inputs.pods)}
        assert (names, inputs.notes) == ({"one", "web", "dns", "api"}, [])

    for output in ("json", "yaml"):
        assert_whole(dumped(output))
        assert_whole(printed(f"get {kinds} -A --show-managed-fields -o {output}"))
        dump = printed(f"cluster-info dump --namespaces=default,kube-system,default -o {output}")
        assert "==== START logs" in dump.read_text()
        assert_whole(dump)
    for output in ("jsonpath={.items[*]}", "jsonpath-as-json={.items}"):
        assert_whole(printed(f"get {kinds} -A -o {output}"))
    paths = ("api/v1/nodes", "api/v1/pods", "apis/apps/v1/deployments", "apis/batch/v1/jobs")
    assert_whole(printed(*(f"get --raw /{path}" for path in paths)))


def test_devices_are_converted_as_the_api_server_converts_them(tmp_path):
    betas = ("v1beta1", "v1beta2")
    served = ",".join(f"resource.k8s.io/{version}=true" for version in betas)
    asks = devices.ask(2, "true"), devices.ask("All"), [devices.ask(), devices.ask(3)]
    objects = [
        devices.device_class(),
        devices.devices("one", {"model": "a"}, {}),
        devices.claim("claim", *asks),
        devices.template("template", *asks),
    ]
    resources = Setup.load(None, load_plugins(())).resources

    with ControlPlane(kubelet=False, apiserver_args=[f"--runtime-config={served}"]) as cluster:
        cluster.kubectl("create", "-f", "-", stdin="".join(map(json.dumps, objects)))

        def read(version):
            names = ",".join(f"{each['kind']}.{version}.resource.k8s.io" for each in objects)
            text = cluster.kubectl("get", names, "-o", "yaml")
            assert text.count(f"apiVersion: resource.k8s.io/{version}\n") == len(objects)
            (tmp_path / version).write_text(text)
            return read_manifests([tmp_path / version], resources)

        assert [read(version) for version in betas] == [read("v1")] * len(betas)
