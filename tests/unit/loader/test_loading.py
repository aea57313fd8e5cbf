import gc
import os
import shutil
import sys
import weakref
from pathlib import Path

import pytest

from pyscheduler.loader import PluginLoadError, fingerprint, load_plugins
from pyscheduler.plugins import BUILT_IN

FOLDER = Path("plugins")


def plugin(answer, name="Mine", imports=""):
    return f"{imports}\nclass {name}(Plugin):\n  def score(self, state, pod, node): return {answer}"


def answers(registry):
    return {each.name: each().score(None, None, None) for each in registry.from_folders}


def publish(write, version, files):
    """As the kubelet does, up to the swap: it adds and removes the visible links afterwards."""
    for name, source in files.items():
        write(f"..{version}/{name}", source)
    (FOLDER / "..data_tmp").symlink_to(f"..{version}")
    (FOLDER / "..data_tmp").replace(FOLDER / "..data")


def test_it_loads_each_class_once_and_says_where_it_is_from(write):
    write("a.py", plugin(1, "A"))
    write("my-plugin.v2.py", plugin(2, "B", "from a import A"))
    write("package/__init__.py", "")
    write("package/inner.py", plugin(3, "C"))
    registry = load_plugins([FOLDER, FOLDER.absolute()])
    assert registry.classes[: len(BUILT_IN)] == BUILT_IN
    assert answers(registry) == {"A": 1, "B": 2, "C": 3}
    assert registry.origins["B"] == "plugins/my-plugin.v2.py"
    assert registry.catalog.plugins["C"].points == {"score"}


def test_it_leaves_out_tests_and_hidden_files_and_writes_nothing(write):
    for name in ("test_a.py", "conftest.py", ".#a.py", "a.py~", "venv/a.py", "tests/__init__.py"):
        write(name, "raise SystemExit")
    write("a.py", plugin(1))
    before = set(FOLDER.rglob("*"))
    assert answers(load_plugins([FOLDER])) == {"Mine": 1}
    assert set(FOLDER.rglob("*")) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_may_be_saved_by_any_editor(write, encoding, newline):
    path = write("a.py", plugin("'é'"))
    path.write_text(path.read_text(), encoding, newline=newline)
    assert answers(load_plugins([FOLDER])) == {"Mine": "é"}


@pytest.mark.parametrize(
    ("imports", "answer"),
    [
        ("import helpers", "helpers.X"),
        ("from . import helpers", "helpers.X"),
        ("from helpers import X", "X"),
        ("from .helpers import *", "X"),
        ("import lib.deep", "lib.deep.X"),
        ("import lib.deep as deep", "deep.X"),
        ("from lib import deep", "deep.X"),
    ],
)
def test_a_file_imports_its_siblings(write, imports, answer):
    write("helpers.py", "X = 7")
    write("lib/__init__.py", "")
    write("lib/deep.py", "from ..helpers import X")
    write("a.py", plugin(answer, imports=imports))
    assert answers(load_plugins([FOLDER])) == {"Mine": 7}
    assert "helpers" not in sys.modules


def test_a_file_named_for_a_library_does_not_hide_it(write):
    write("math.py", "")
    write("numpy.py", plugin("numpy.int64(math.sqrt(9))", imports="import math, numpy"))
    assert answers(load_plugins([FOLDER])) == {"Mine": 3}


def test_an_edit_shows_and_the_old_version_keeps_working_until_it_is_dropped(write):
    helpers = write("helpers.py", "X = 1")
    write("a.py", plugin("__import__('helpers', globals()).X"))
    modules, old_print, old = set(sys.modules), fingerprint([FOLDER]), load_plugins([FOLDER])
    stat = helpers.stat()
    write("helpers.py", "X = 2")
    os.utime(helpers, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert fingerprint([FOLDER]) != old_print
    new = load_plugins([FOLDER])
    old.unload()
    new.unload()
    assert (answers(old), answers(new)) == ({"Mine": 1}, {"Mine": 2})
    assert not [name for name in set(sys.modules) - modules if name.startswith("_pyscheduler")]
    old_class = weakref.ref(old.from_folders[0])
    del old
    gc.collect()
    assert old_class() is None


def test_a_failed_load_leaves_no_module(write):
    write("a.py", plugin(1))
    write("b.py", "1 / 0")
    modules = set(sys.modules)
    with pytest.raises(PluginLoadError):
        load_plugins([FOLDER])
    assert not [name for name in set(sys.modules) - modules if name.startswith("_pyscheduler")]


def test_a_config_map_is_loaded_once_and_its_fingerprint_is_its_content(write):
    publish(write, 1, {"a.py": plugin(1)})
    (FOLDER / "a.py").symlink_to("..data/a.py")
    first = fingerprint([FOLDER])
    assert load_plugins([FOLDER]).origins["Mine"] == "plugins/a.py"
    publish(write, 2, {"a.py": plugin(1)})
    assert fingerprint([FOLDER]) == first
    publish(write, 3, {"b.py": plugin(3)})
    assert fingerprint([FOLDER]) != first
    assert answers(load_plugins([FOLDER])) == {"Mine": 3}


def test_a_swap_in_the_middle_of_a_load_gives_one_version(write, monkeypatch):
    publish(write, 1, {"a.py": plugin(1, "A"), "b.py": plugin(1, "B")})
    read_bytes = Path.read_bytes

    def read_and_swap(path):
        content = read_bytes(path)
        if path == FOLDER / "..1/a.py":
            publish(write, 2, {"a.py": plugin(2, "A"), "b.py": plugin(2, "B")})
            shutil.rmtree(FOLDER / "..1")
        return content

    monkeypatch.setattr(Path, "read_bytes", read_and_swap)
    assert answers(load_plugins([FOLDER])) == {"A": 2, "B": 2}


def test_a_folder_that_is_gone_has_a_fingerprint_but_does_not_load(write):
    gone = fingerprint([FOLDER])
    with pytest.raises(PluginLoadError, match=r"^plugins: cannot be read: No such file"):
        load_plugins([FOLDER])
    FOLDER.mkdir()
    assert fingerprint([FOLDER]) != gone


@pytest.fixture
def install(write, monkeypatch):
    def install(source, target):
        write("acme_plugins.py", source)
        info = FOLDER / "acme-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[pyscheduler.plugins]\nacme = {target}\n")
        monkeypatch.syspath_prepend(FOLDER.absolute())

    yield install
    sys.modules.pop("acme_plugins", None)


@pytest.mark.parametrize("target", ["acme_plugins", "acme_plugins:Mine"])
def test_an_entry_point_names_a_module_or_a_class(install, target):
    install(plugin(1), target)
    registry = load_plugins()
    assert len(registry.classes) == len(BUILT_IN) + 1
    assert registry.origins["Mine"] == "package acme"


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("1 / 0", "acme_plugins", r"acme_plugins.py:2: ZeroDivisionError"),
        ("", "acme_plugins:Gone", r"^package acme, entry point .*AttributeError"),
        ("", "acme_plugins:Status", r"^package acme, entry point .*must name a Plugin class"),
    ],
)
def test_a_broken_entry_point_is_named(install, source, target, expected):
    install(source, target)
    with pytest.raises(PluginLoadError, match=expected):
        load_plugins()
