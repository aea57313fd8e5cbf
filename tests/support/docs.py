"""The listings in the docs, for tests to run."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / name).read_text()


def listings(name):
    """Each fenced block's language and text."""
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", page(name))


def commands(console):
    """Each `$ command` of a console listing, with the lines that its output is said to have."""
    parts = [part.splitlines() for part in re.split(r"(?m)^\$ ", console)[1:]]
    return [(lines[0], lines[1:]) for lines in parts]


def save(listing, directory):
    """Write a listing to the file that its first line names."""
    path = directory / re.match(r"# (\S+)\n", listing)[1]
    path.parent.mkdir(exist_ok=True)
    path.write_text(listing)
