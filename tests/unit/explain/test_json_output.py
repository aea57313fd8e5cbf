import json

from pyscheduler.cli.explain import _print
from pyscheduler.testing import make_node, make_pod


def test_json_holds_no_character_that_a_terminal_obeys(explain, capsys):
    _print(explain(make_node("one\x9b2J"), make_pod("web")), "json")

    output = capsys.readouterr().out
    assert "\x9b" not in output
    assert json.loads(output)["node"] == "one\x9b2J"
