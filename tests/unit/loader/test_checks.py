from pathlib import Path

import pytest

from pyscheduler.framework import Plugin
from pyscheduler.loader import PluginLoadError, checks, load_plugins
from pyscheduler.plugins import BUILT_IN
from pyscheduler.testing import InProcessScheduler

FILTER = "def filter(self, state, pod, node): pass"


def problems():
    with pytest.raises(PluginLoadError) as raised:
        load_plugins([Path("plugins")])
    return str(raised.value).splitlines()


def mine(*members, base="Plugin"):
    """The class is on line 2, and its first member on line 3."""
    return "\n  ".join([f"class Mine({base}):", *members]) + "\n"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Filter(self, state, pod, node)", "filter"),
        ("Filter(self, ctx, state, pod, node)", "filter"),
        ("fliter(self, state, pod, node)", "filter"),
        ("scroe(self, s, p, n)", "score"),
        ("prefilter(self, state, pod)", "pre_filter"),
        ("preBindPreflight(self, state, pod, node_name)", "pre_bind_pre_flight"),
        ("normalise_score(self, state, pod, scores)", "normalize_score"),
        ("normalize_scores(self, state, pod, scores)", "normalize_score"),
        ("un_reserve(self, state, pod, node_name)", "unreserve"),
        ("less(self, a, b)", "sort_key"),
        ("events_to_register(self)", "events"),
    ],
)
def test_a_misspelt_hook_gets_a_suggestion(write, written, meant):
    write("a.py", mine(f"def {written}: pass"))
    (problem,) = problems()
    name = written.partition("(")[0]
    assert problem.startswith(f"plugins/a.py:3: Mine.{name} is never called; did you mean {meant}(")


@pytest.mark.parametrize(
    "members",
    [
        [FILTER, "def _score(self, state, pod, node): pass"],
        [FILTER, "def store(self, key, value, ttl): pass", "def find(self, a, b, c): pass"],
        [FILTER, "def reserved(self): pass", "def filters(self, state, pod, node): pass"],
        [
            "def score_nodes(self, state, pod, nodes): return [self.scores(1, 2, n) for n in []]",
            "def scores(self, state, pod, node): pass",
        ],
        ["def filter(self, *args): pass"],
        ["def filter(self, _state, p, node_info, extra=1): pass"],
        ["@staticmethod", "def filter(state, pod, node): pass"],
        ["async def filter_nodes(self, state, pod, nodes): return []"],
        [FILTER, "def events(self): yield from ()"],
    ],
)
def test_helpers_and_other_ways_to_write_a_hook_are_accepted(write, members):
    write("a.py", mine(*members))
    assert "Mine" in load_plugins([Path("plugins")]).origins


@pytest.mark.parametrize(
    ("source", "line", "expected"),
    [
        (mine("def filter(self, pod, node): pass"), 3, "must be filter(self, state, pod, node)"),
        (mine("def filter(state, pod, node): pass"), 3, "must be filter(self, state, pod, node)"),
        (mine("def filter(self, pod, state, node): pass"), 3, "takes (self, pod, state, node)"),
        (mine(FILTER, "def __init__(self, args, handle): pass"), 4, "self.args are already set"),
        (mine(FILTER, "def events(self, pod): pass"), 4, "must be events(self)"),
        (mine(FILTER, "events = []"), 2, "must be a method: events(self)"),
        (mine("async def pre_enqueue(self, pod): pass"), 3, "cannot be async"),
        (mine(FILTER, "async def events(self): pass"), 4, "cannot be async"),
        (mine("async def filter_nodes(self, s, p, n): yield"), 3, "return a list instead"),
        (mine("def filter(self, state, pod, node): yield"), 3, "cannot yield"),
        (mine(FILTER, "def normalize_score(self, s, p, x): pass"), 4, "without score"),
        (mine(FILTER, "def pre_bind_pre_flight(self, s, p, n): pass"), 4, "without pre_bind"),
        (mine("def score(self, s, p, n): pass", base="NodeResourcesFit"), 3, "has score_nodes"),
        (mine("pass"), 2, "Mine joins no extension point"),
        (mine(FILTER, base=""), 2, "write `class Mine(Plugin):`"),
        (mine(FILTER, "def name(self): pass"), 4, "name must be a string"),
        (mine(FILTER, "timeout = '5s'"), 2, "timeout must be a number"),
        (mine(FILTER, "idle_points = 'preFilter'"), 2, "idle_points must list extension points"),
        (mine(FILTER, "idle_points = ('pre_filter',)"), 2, "idle_points must list"),
        (mine(FILTER, "class Args: pass"), 4, "class Args(PluginArgs)"),
        (mine(FILTER, "class Config(PluginArgs): pass"), 4, "call it Args"),
        (mine(FILTER, "class Args(PluginArgs): limit: 'Nope'"), 4, "'Nope' is not defined"),
        (mine(FILTER, "class Args(PluginArgs): limit = 3"), 4, "write `limit: int = ...`"),
        (mine(FILTER, "name = 'NodeName'"), 2, "the name of a built-in plugin"),
        ("\nx = 1\ndef f(:", 3, "SyntaxError"),
        ("import absent_library", 2, "No module named 'absent_library'; install it"),
        ("from . import absent", 2, "cannot import name 'absent' from the plugin folder"),
        ("import json\njson.loads('')", 3, "JSONDecodeError"),
        ("import sys\nsys.exit(0)", 3, "exits when it is imported"),
        ("raise KeyboardInterrupt", 2, "KeyboardInterrupt"),
        ("raise ValueError('a\\nb\\x1b[2J')", 2, "ValueError: a\\nb\\x1b[2J"),
    ],
)
def test_a_mistake_is_reported_at_its_line(write, source, line, expected):
    write("a.py", source)
    (problem,) = problems()
    assert problem.startswith(f"plugins/a.py:{line}: ")
    assert expected in problem


def test_a_file_in_another_encoding_is_named(write):
    path = write("a.py", mine(FILTER))
    path.write_text(path.read_text(), "utf-16")
    assert problems() == ["plugins/a.py: is in UTF-16; save it as UTF-8"]


def test_all_problems_are_reported_together_and_each_once(write):
    write("a.py", "import broken")
    write("broken.py", "1 / 0")
    write("c.py", mine(FILTER))
    write("d.py", mine(FILTER))
    assert problems() == [
        "plugins/broken.py:2: ZeroDivisionError: division by zero",
        "plugins/d.py:2: there is already a plugin named Mine, at plugins/c.py:2; "
        "rename one of them",
    ]


def test_base_classes_are_not_plugins_of_their_own(write):
    bases = f"class Base(Plugin): pass\nclass _Shared(Base):\n  {FILTER}\n"
    write("a.py", bases + "class A(_Shared): pass")
    write("b.py", bases + "class B(_Shared): pass")
    assert [each.name for each in load_plugins([Path("plugins")]).from_folders] == ["A", "B"]


def test_the_built_in_plugins_pass():
    assert list(checks.problems_of(BUILT_IN)) == []


def test_the_in_process_scheduler_makes_the_same_checks():
    class Typo(Plugin):
        def fliter(self, state, pod, node):
            pass

    with pytest.raises(PluginLoadError, match=r"test_checks.py:\d+: Typo.fliter is never called"):
        InProcessScheduler(Typo)
