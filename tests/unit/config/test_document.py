import json
import textwrap

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pyscheduler.config import ConfigError, load, parse
from pyscheduler.config.document import read_documents
from tests.unit.config.sample import CATALOG, HEADER, loaded, refusal

CLEAN = (
    HEADER
    + """\
profiles:
- schedulerName: packer
  percentageOfNodesToScore: 30
- schedulerName: spreader
  percentageOfNodesToScore: 30
"""
)
AS_JSON = json.dumps(yaml.safe_load(CLEAN), indent="\t")
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\ndata:\n  notes: hello\n  config.yaml: "


def wrapped(text):
    return CONFIG_MAP + "|\n" + textwrap.indent(text, "    ")


SPELLINGS = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "BOM in text": "\ufeff" + CLEAN,
    "UTF-16 from PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-be"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty documents": f"# a comment\n---\n---\n{CLEAN}---\n# another\n",
    "JSON with tabs": "\t" + AS_JSON,
    "JSON with breaks before colons": AS_JSON.replace(":", "\n:"),
    "merge keys": HEADER
    + "profiles:\n- &a {schedulerName: packer, percentageOfNodesToScore: 30}\n"
    + "- {schedulerName: spreader, <<: *a}\n",
    "nulls": CLEAN + "extenders:\nleaderElection: ~\nparallelism: null\n",
    "a whole float": CLEAN.replace("30", "30.0"),
    "fields without meaning here": CLEAN + "parallelism: 4\nenableProfiling: off\n",
    "ConfigMap": wrapped(CLEAN),
    "ConfigMap of JSON": wrapped(AS_JSON),
    "ConfigMap with a quoted entry": CONFIG_MAP + json.dumps(CLEAN),
    "ConfigMap among manifests": f"kind: ServiceAccount\n---\n{wrapped(CLEAN)}",
    "ConfigMap in a List": json.dumps({"kind": "List", "items": [yaml.safe_load(wrapped(CLEAN))]}),
}


@pytest.mark.parametrize("data", SPELLINGS.values(), ids=SPELLINGS)
def test_how_a_file_is_saved_changes_nothing(data):
    configuration = parse(data, "c.yaml", CATALOG)
    assert configuration == parse(CLEAN, "clean.yaml", CATALOG)
    assert [p.percentage_of_nodes_to_score for p in configuration.profiles] == [30, 30]
    assert configuration.warnings == ()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("yes", True),
        ("Off", False),
        ("'yes'", "yes"),
        ("!!str 1", "1"),
        ("1e3", 1000.0),
        ("1_000", 1000),
        ("010", 8),
        ("0x10", 16),
        ("1:30", "1:30"),
        ("2024-01-02", "2024-01-02"),
        ("1e999", "1e999"),
    ],
)
def test_scalars_mean_what_they_mean_to_kubernetes(text, value):
    (document,) = read_documents(f"key: {text}", "f")
    assert (document["key"].plain(), document["key"].type) == (value, type(value))


def test_json_escapes_outside_the_basic_plane():
    (document,) = read_documents(json.dumps({"a": "\U0001f680", "b": "\ud83d"}), "f")
    assert document.plain() == {"a": "\U0001f680", "b": "\ufffd"}


@pytest.mark.parametrize(
    ("data", "place"),
    [
        (CLEAN, "c.yaml:7"),
        (CLEAN.replace("\n", "\r\n").encode("utf-16"), "c.yaml:7"),
        (AS_JSON, "c.yaml:11"),
        (wrapped(CLEAN), "c.yaml:12"),
        (wrapped("\n\n" + CLEAN), "c.yaml:14"),
        (CONFIG_MAP + json.dumps(CLEAN), "c.yaml[data.config.yaml]:7"),
    ],
)
def test_an_error_is_on_the_line_that_an_editor_shows(data, place):
    text = data if isinstance(data, str) else data.decode("utf-16")
    broken = "101".join(text.rsplit("30", 1))
    assert refusal(broken if isinstance(data, str) else broken.encode("utf-16")) == (
        f"{place}: profiles[1].percentageOfNodesToScore: must be at most 100, got 101"
    )


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(50))
TOWER = "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99))
BAD_TEXT = {
    "c.yaml: the file is empty": "# nothing\n",
    "c.yaml:1: expected a mapping": "- a\n",
    "c.yaml:3: kind: already set on line 2": HEADER + "kind: x\n",
    "c.yaml:2: a: already set on line 1": '{"a": 1,\n"a": 2}',
    "c.yaml:3: this is not UTF-8 text": HEADER.encode() + "# caf\xe9".encode("latin-1"),
    "c.yaml:3: the character U+001B": HEADER + "\x1b[2J",
    "indent with spaces, not tabs": HEADER + "leaderElection:\n\tleaderElect: true\n",
    'write "*" in quotes': HEADER + "profiles:\n- name: *\n",
    "no-break space": HEADER.replace(": ", ":\xa0", 1),
    "Markdown fence": f"```yaml\n{HEADER}```",
    'comments that start with "#"': AS_JSON.replace("{", "{\n// a note", 1),
    "template yet to be rendered": HEADER + "parallelism: {{ .Values.n }}\n",
    "the tag": HEADER + "parallelism: !!python/name:os.getcwd\n",
    "no anchor &a": HEADER + "profiles: &a [*a]\n",
    "only mappings can be merged": HEADER + "<<: 3\n",
    "c.yaml:4: a second KubeSchedulerConfiguration; the first is at c.yaml:1": HEADER
    + "---\n"
    + HEADER,
    'c.yaml:4: this document has no kind; is the "---"': HEADER + "---\nprofiles: []\n",
    "data: no entry holds a KubeSchedulerConfiguration": CONFIG_MAP + "x",
    "no longer reads Policy": "kind: Policy\n",
    'Kind: unknown field; did you mean "kind"?': HEADER.replace("kind", "Kind"),
    "c.yaml:1: apiVersion: must be": HEADER.replace("/v1", "/v2"),
    "larger than 4 MiB": HEADER + "#" * 4 * 2**20,
    "more than 100,000 values": LAUGHS,
    "c.yaml:2: more than 100,000 values": f"a: &a {'x' * 2**20}\nb: [{'*a,' * 50}]",
    "c.yaml:1: nested more than 64": "[" * 100_000 + "]" * 100_000,
    "c.yaml:65: nested more than 64": TOWER,
}


@pytest.mark.parametrize("message", BAD_TEXT)
def test_unusable_text_is_refused_with_its_cause(message):
    assert message in refusal(BAD_TEXT[message])


def test_an_unreadable_file_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: cannot read it: No such file"):
        load(tmp_path / "absent.yaml", CATALOG)
    with pytest.raises(ConfigError, match="cannot read it: Is a directory"):
        load(tmp_path, CATALOG)


def test_user_text_in_messages_stays_on_one_line():
    assert refusal(HEADER + '"a\\nb\\e[2J": 1').startswith("c.yaml:3: a\\nb\\x1b[2J: unknown field")
    (warning,) = loaded('profiles: [{pluginConfig: [{name: "a\\nb"}]}]').warnings
    assert warning.isprintable()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([CLEAN, AS_JSON, wrapped(CLEAN)]),
    st.integers(0, 300),
    st.integers(0, 12),
    st.text("{}[]:,-?&*!|>'\"#%\\ \t\n\x00\ufeff0a.", max_size=5),
)
def test_damaged_text_loads_or_is_refused_in_printable_lines(text, start, length, insertion):
    try:
        lines = parse(text[:start] + insertion + text[start + length :], "c.yaml", CATALOG).warnings
    except ConfigError as error:
        lines = str(error).split("\n")
    assert all(line.startswith("c.yaml") and line.isprintable() for line in lines)
