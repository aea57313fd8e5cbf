"""Whatever a release offered to programs is still there."""

import json
from pathlib import Path

import pytest
import yaml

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


def test_the_shipped_crds_keep_every_field_of_stored_objects(cluster):
    snapshot = json.loads((surface.STORED / "snapshot.json").read_text())["items"]
    written = yaml.safe_load_all((surface.STORED / "queues.yaml").read_text())
    saved = (each for each in snapshot if each["kind"] in ("Queue", "PodGroup", "ElasticQuota"))
    cluster.kubectl("apply", "-k", surface.ROOT / "deploy/batch/crds")
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")

    for number, each in enumerate([*written, *saved]):
        name = f"stored-{number}"
        created = cluster.client.create(each | {"metadata": {"name": name}})
        assert each["spec"].items() <= created["spec"].items()
        if status := each.get("status"):
            updated = cluster.client.replace(created | {"status": status}, subresource="status")
            assert updated["status"] == status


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
