"""The manual's commands that need no cluster print what it says. `...` stands for any lines."""

import importlib
import re
import shlex

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support import docs

README = "../README.md"


@pytest.fixture
def with_the_readmes_files(tmp_path, monkeypatch):
    """Works in a folder that is like the checkout, once a reader has saved those listings."""
    for folder in ("deploy", "examples"):
        (tmp_path / folder).symlink_to(docs.ROOT / folder)
    for language, listing in docs.listings(README):
        if language in ("python", "yaml", "csv"):
            docs.save(listing, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("with_the_readmes_files")
@pytest.mark.parametrize("page", [README, "simulate.md", "queues.md", "defragment.md"])
def test_a_page_shows_real_output(invoke, page):
    consoles = [text for language, text in docs.listings(page) if language == "console"]
    commands = [each for console in consoles for each in docs.commands(console)]

    assert commands
    for command, lines in commands:
        _, name, *args = shlex.split(command)
        result = invoke(*args, of=getattr(importlib.import_module(f"pyscheduler.cli.{name}"), name))
        shown = "".join(r"(?:.*\n)*" if line == "..." else f"{re.escape(line)}\n" for line in lines)
        assert result.exit_code == 0, result.output
        assert re.fullmatch(shown, result.stdout), f"$ {command}\n{result.stdout}"


@pytest.mark.usefixtures("with_the_readmes_files")
def test_the_readmes_plugin_filters(pyscheduler_in_process):
    scheduler = pyscheduler_in_process(plugin_dirs=["plugins"])
    scheduler.add(make_node("plain"), make_pod("db", annotations={"require-node-label": "disk"}))
    assert "lacked the required label" in scheduler.message("db")

    scheduler.add(make_node("fast", labels={"disk": "ssd"}))
    scheduler.advance(10)
    assert scheduler.node_of("db") == "fast"
