"""Whatever a release offered to programs is still there."""

from pathlib import Path

import pytest

from tests.released import surface
from tests.released.python_api import accepts


def name_of(line):
    return line.partition("(")[0]


def test_nothing_that_was_released_has_gone(cluster):
    now = {name_of(line): line for line in surface.lines(cluster)}
    releases = sorted(Path(surface.__file__).parent.glob("*.txt"))
    assert releases
    broken = [
        f"{release.stem} has `{line}`, but now it is {now.get(name_of(line), 'gone')}"
        for release in releases
        for line in release.read_text().splitlines()
        if name_of(line) not in now or not accepts(now[name_of(line)], line)
    ]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("now", "keeps_working"),
    [
        ("f(a, b=..., *, c=...)", True),
        ("f(a=..., b=..., c=..., d=..., **more)", True),
        ("f(a, *, c=...)", False),
        ("f(a, *, b=..., c=...)", False),
        ("f(a, b=...)", False),
        ("f(a, b, *, c=...)", False),
        ("f(a, new=..., b=..., *, c=...)", False),
        ("f(renamed, b=..., *, c=...)", False),
        ("f(a, /, b=..., *, c=...)", False),
        ("f(a, b=..., *, c=..., d)", False),
        ("f(a, b=..., *, c=...) async", False),
        ("f", False),
    ],
)
def test_a_signature_may_only_grow(now, keeps_working):
    assert accepts(now, "f(a, b=..., *, c=...)") is keeps_working
