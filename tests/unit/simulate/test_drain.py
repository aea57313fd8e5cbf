import json

import pytest

from pyscheduler.testing.builders import make_node

NODES = [
    make_node("a", labels={"block": "b1", "rack": "r1", "example.com/gpus": "8"}),
    make_node("b", labels={"block": "b1", "rack": "r2", "spare": ""}),
    make_node("c", labels={"block": "b2", "rack": "r1", "example.com/gpus": "4", "a": "x"}),
    make_node("d"),
]


@pytest.mark.parametrize(
    ("text", "drained"),
    [
        ("a", "a"),
        ("rack=r1", "ac"),
        (" rack == r2 ", "b"),
        ("rack!=r1", "bd"),
        ("block=b1,rack in (r1, r2)", "ab"),
        ("rack notin(r1),block", "b"),
        ("!rack", "d"),
        ("rack", "abc"),
        ("spare=", "b"),
        ("example.com/gpus", "ac"),
        ("example.com/gpus>4", "a"),
    ],
)
def test_drain_takes_a_name_or_a_selector(simulate, text, drained):
    nodes = simulate(NODES, f"--drain={text}")["nodes"]
    assert "".join(each["name"] for each in nodes if each["unschedulable"]) == drained


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("e", 'there is no node "e"'),
        ("node/e", 'there is no node "node/e"'),
        ("rak", 'there is no node "rak"; did you mean "rack"?'),
        ("rack=r9", 'no node matches the selector "rack=r9"\n'),
        ("rak=r1", 'none has the label "rak"; did you mean "rack"?'),
        ("", "got nothing"),
        ("rack=r1,", "got nothing"),
        ("block=b1,rack in (r1", 'got "rack in (r1"'),
        ("!rack=r1", 'got "!rack=r1"'),
        ("rack in (r1 r2)", '"r1 r2" cannot be the value of a label'),
        ("a/b/c=1", '"a/b/c" cannot be the key of a label'),
        ("rack>r1", '> needs a whole number, got "r1"'),
    ],
)
def test_a_selector_that_is_bad_or_matches_nothing_is_an_error(invoke, text, error):
    result = invoke("-f", "-", f"--drain={text}", stdin=json.dumps(NODES))

    assert result.exit_code == 1
    assert error in result.stderr


def test_a_node_with_dots_in_its_name_is_drained_by_that_name(simulate):
    name = "ip-10-0-1-2.ec2.internal"
    nodes = simulate([*NODES, make_node(name)], f"--drain={name}")["nodes"]
    assert [each["name"] for each in nodes if each["unschedulable"]] == [name]
