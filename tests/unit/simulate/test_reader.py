"""How files are read. The live tests compare that with kubectl."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pyscheduler.config import ConfigError
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.testing.builders import make_node, make_pod

HEAD = "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: one}\n"
OPEN_JSON = json.dumps(yaml.safe_load(HEAD)).removesuffix("}")
JSON = OPEN_JSON + "}"


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "in").write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_manifests([tmp_path / "in"])

    return read


def test_the_last_of_a_repeated_label_wins(invoke):
    node = "{apiVersion: v1, kind: Node, metadata: {name: a, labels: {disk: hdd, disk: ssd}},"
    node += " status: {capacity: {pods: 1}}}"
    pod = json.dumps(make_pod("web", nodeSelector={"disk": "ssd"}))

    result = invoke("-f", "-", "--fail-on-pending", stdin=f"{node}\n---\n{pod}")

    assert (result.exit_code, result.stderr) == (0, "")
    assert "1 pod placed" in result.stdout


def test_objects_with_no_separator_between_them_get_a_warning(invoke):
    glued = yaml.safe_dump(make_pod("lost")) + yaml.safe_dump(make_node("one"))
    line = glued.splitlines().index("kind: Node") + 1

    result = invoke("-f", "-", stdin=glued)

    assert result.exit_code == 0
    assert result.stderr.startswith(f"warning: <stdin>:{line}: kind: is set again")


def test_an_alias_is_a_copy(read):
    node, pod = read(
        "- {apiVersion: v1, kind: Node, metadata: &same {name: a}}\n"
        "- {apiVersion: v1, kind: Pod, metadata: *same, spec: {containers: []}}\n"
    )

    assert (node["metadata"], pod["metadata"]["namespace"]) == ({"name": "a"}, "default")


@pytest.mark.parametrize("items", [{}, {"items": None}, {"items": []}])
@pytest.mark.parametrize("kind", ["List", "PodList", "ThingList"])
def test_an_empty_list_of_any_kind_gets_no_note(simulate, kind, items):
    empty = {"apiVersion": "v1", "kind": kind, "metadata": {"resourceVersion": "7"}, **items}

    assert simulate([make_node("one"), empty])["notes"] == []


def test_an_object_whose_kind_ends_in_list_is_no_list(simulate):
    allowed = {"apiVersion": "example.com/v1", "kind": "AllowList", "metadata": {"name": "a"}}

    assert "AllowList (1)" in simulate([make_node("one"), allowed])["notes"][0]


def dump(write, log, pod):
    def typed_list(item):
        bare = {key: value for key, value in item.items() if key not in ("apiVersion", "kind")}
        return write({"apiVersion": "v1", "kind": f"{item['kind']}List", "items": [bare]}).encode()

    marker = b" logs for container main of pod kube-system/dns ====\n"
    logs = b"==== START" + marker + log + b"==== END" + marker
    return typed_list(make_node("one")) + logs + logs + typed_list(pod)


WRITERS = {
    "json": lambda value: json.dumps(value, indent=4) + "\n",
    "yaml": lambda value: "---\n" + yaml.safe_dump(value),
}
LOGS = {
    "empty": b"",
    "unfinished": b"waiting...",
    "binary": b"\x00\xff\x1b[31m\n",
    "a manifest": b"---\n" + json.dumps(make_pod("logged")).encode() + b"\n",
    "another dump's": b"==== END logs for container main of pod default/other ====\n{\n",
}


@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_dump_s_logs_are_passed_over_and_keep_their_lines(read, write, log):
    assert [each["kind"] for each in read(dump(write, log, make_pod("web")))] == ["Node", "Pod"]

    bad = dump(write, log, make_pod("web", cpu="lots"))
    line = bad.count(b"\n", 0, bad.index(b"lots")) + 1
    with pytest.raises(ConfigError, match=rf"in:{line}: items\[0\].spec.containers"):
        read(bad)


def test_a_watch_s_events_come_to_the_last_state(invoke):
    def event(change, name, cpu):
        node = make_node(name, cpu=cpu)
        node["metadata"]["uid"] = name
        return json.dumps({"type": change, "object": node})

    changes = [("ADDED", "a", 1), ("ADDED", "b", 1), ("MODIFIED", "a", 2), ("DELETED", "b", 1)]
    result = invoke("-f", "-", "-o", "json", stdin="\n".join(event(*each) for each in changes))

    nodes = json.loads(result.stdout)["nodes"]
    assert [(each["name"], each["allocatable"]["cpu"]) for each in nodes] == [("a", 2000)]


LAUGHS = (
    "a0: &a0 " + "x" * 999 + "".join(f"\na{i + 1}: &a{i + 1} [*a{i}, *a{i}]" for i in range(50))
)
TOWER = "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(300))
REFUSED = {
    "in:3: not valid JSON: Expecting property name": f"{JSON}\n{JSON}\n{OPEN_JSON},}}\n{JSON}",
    "in:5: not valid YAML or JSON": f"{JSON}\n{HEAD}a: b: c\n",
    "in:4: the character U+001B": HEAD + "a: \x1b[2J",
    "in:4: a key must be text; is this a template": HEAD + "a: {{ .Values.a }}",
    "in:6: no anchor &a": f"{HEAD}a: &a 1\n---\nb: *a",
    "in:4: only mappings can be merged": HEAD + "<<: 3",
    "in:4: this log never ends": HEAD + "==== START logs for container a of pod b/c ====\n",
    "in:1: expected a Kubernetes object, as kubectl prints one with -o yaml": "NAME AGE\nweb 5d\n",
    "aliases add more than 16 MiB": LAUGHS,
    "in: nested more than 200": "[" * 100_000 + "]" * 100_000,
    "in:1: nested more than 200": "a: " + "[" * 100_000,
    "nested more than 200 levels deep": TOWER,
}


@pytest.mark.parametrize("message", REFUSED)
def test_unusable_text_is_refused_with_its_cause(read, message):
    with pytest.raises(ConfigError) as raised:
        read(REFUSED[message])
    assert message in str(raised.value)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([dump(write, b"log\n", make_pod("web")) for write in WRITERS.values()]),
    st.integers(0, 1500),
    st.integers(0, 12),
    st.text("{}[]:,-?&*!|>'\"#%<\\ \t\n\x00\ufeff0a.", max_size=5),
)
def test_damaged_text_is_read_or_refused_in_one_line(tmp_path_factory, data, start, length, new):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data[:start] + new.encode() + data[start + length :])
    try:
        texts = [each["kind"].encode("unicode_escape").decode() for each in read_manifests([path])]
    except ConfigError as error:
        texts = [str(error)]
    assert all(text and text.isprintable() for text in texts)
