"""docs/plugins.md says what the code does."""

import importlib
import re
import subprocess
import sys

import pytest

from pyscheduler.engine.profile.registry import JOINING_METHODS
from pyscheduler.framework import Handle
from pyscheduler.loader.checks import NEVER_ASYNC, PARAMETERS
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support import docs
from tests.support.engine import plugin

PAGE = docs.page("plugins.md")


@pytest.fixture
def start_listing(tmp_path, pyscheduler_in_process):
    def start(name, **args):
        (listing,) = (text for _, text in docs.listings("plugins.md") if f"class {name}(" in text)
        (tmp_path / "listing.py").write_text(listing)
        return pyscheduler_in_process(plugin_dirs=[tmp_path], args={name: args})

    return start


@pytest.mark.parametrize("module", ["framework", "framework.storage", "plugins", "testing"])
def test_it_lists_the_public_names(module):
    row = re.search(rf"(?m)^\| `pyscheduler\.{module}` \|(.*)", PAGE)[1]
    public = importlib.import_module(f"pyscheduler.{module}").__all__
    assert sorted(re.findall(r"`(\w+)`", row)) == sorted(public)


def test_its_table_has_every_hook_as_the_loader_checks_it():
    rows = re.findall(r"(?m)^\| `(\w+)\((.+?)\)` \| (yes|no) \|", PAGE)
    assert {name: (tuple(names.split(", ")), can == "no") for name, names, can in rows} == {
        name: (names, name in NEVER_ASYNC) for name, names in PARAMETERS.items() if names
    }
    assert {name for names in JOINING_METHODS.values() for name in names} <= PARAMETERS.keys()


@pytest.mark.parametrize(
    ("heading", "kind"), [("The Handle", Handle), ("Testing kit", InProcessScheduler)]
)
def test_it_names_every_member(heading, kind):
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    members = {name for name in vars(kind) if not name.startswith("_")} - {"close"}
    assert members - set(re.findall(r"`(\w+)", section)) == set()


def test_the_array_listing(start_listing):
    scheduler = start_listing("FastDisks")
    disks = [make_node(disk, labels={"disk": disk}) for disk in ("ssd", "hdd")]
    scheduler.add(*disks, make_node("none"), make_pod("db"))
    assert scheduler.attempts("db")[0].scores["FastDisks"] == {"ssd": 100, "hdd": 0}


def test_the_args_listing(start_listing):
    scheduler = start_listing("MaxPods", limit=1, exemptNamespaces=["ops"])
    scheduler.add(make_node("n"), make_pod("a"), make_pod("b"), make_pod("c", namespace="ops"))
    assert [scheduler.node_of(pod) for pod in ("a", "b", "ops/c")] == ["n", None, "n"]


def test_the_events_listing(start_listing):
    scheduler = start_listing("ChangeFreeze")
    freeze = {"apiVersion": "example.com/v1", "kind": "Freeze", "metadata": {"name": "default"}}
    scheduler.add(make_node("n"), freeze | {"spec": {"active": True}}, make_pod("web"))
    assert "the namespace is frozen" in scheduler.message("web")
    scheduler.patch("Freeze", "default", {"spec": {"active": False}})
    scheduler.advance(1)
    assert scheduler.node_of("web") == "n"


def test_the_gangs_listing(start_listing):
    scheduler = start_listing("Pairs")
    scheduler.add(
        make_node("n"), make_pod("a", cpu=2, labels={"pair": "x", "checkpointing": "true"})
    )
    assert scheduler.node_of("a") is None
    scheduler.add(make_pod("b", cpu=2, labels={"pair": "x"}))
    scheduler.add(make_pod("urgent", cpu=1, priority=9))
    assert [scheduler.node_of(pod) for pod in ("a", "b", "urgent")] == ["n", "n", None]


def test_the_fixtures_cost_other_test_suites_no_heavy_import():
    code = "import sys, pyscheduler.pytest_plugin; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name for name in modules if name.startswith(("pyscheduler", "numpy"))}
    assert ours == {"pyscheduler", "pyscheduler.pytest_plugin"}


def test_the_listed_members_exist(start):
    seen = {}

    def look(state, pod, verdicts):
        handle = scheduler.plugin(probe).handle
        index = handle.index_pods(lambda pod: ["all"])
        views = (verdicts, handle.nodes, handle.nodes[0], handle.nodes.pods(), index, index["all"])
        views += (handle.index_terms(lambda pod: ()),)
        seen.update({type(each).__name__: set(dir(each)) for each in views})

    scheduler = start(probe := plugin("Probe", post_filter=look))
    scheduler.add(make_node("a"), make_pod("p", cpu=99))
    rows = re.findall(r"(?m)^\| `([A-Z]\w+)` \|(.*)", PAGE.partition("| Class | Members |")[2])
    public = {name: set(re.findall(r"`(\w+)`", members)) for name, members in rows}
    assert public.keys() == seen.keys()
    assert {name: public[name] & seen[name] for name in public} == public
