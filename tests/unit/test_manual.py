"""The manual's links lead somewhere, and its index is complete."""

import re
from collections import Counter

import pytest

from tests.support.docs import ROOT

INDEX = ROOT / "docs" / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *INDEX.parent.glob("*.md")])


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def links(page):
    """The file and the anchor of each relative link or image."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    parts = (each.partition("#") for each in targets if "://" not in each)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    counts = Counter(re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ] == []


def test_the_index_has_a_row_for_every_page():
    rows = re.findall(r"(?m)^\| \[[^]]+\]\(([\w-]+\.md)\) \|", INDEX.read_text())

    assert sorted([INDEX.name, *rows]) == sorted(page.name for page in INDEX.parent.glob("*.md"))
