"""The manual's two ways to give Coscheduling args, which every profile must have alike."""

import pytest

from e2e.tools import DEPLOY, by_kind_and_name, run
from pyscheduler import config
from pyscheduler.loader import load_plugins
from tests.support import docs


def infers_gangs(text, folder):
    """For each profile."""
    (folder / "config.yaml").write_text(text)
    catalog = load_plugins([DEPLOY / "plugins"]).catalog
    profiles = config.load(folder / "config.yaml", catalog).profiles
    return [profile.args["Coscheduling"].infer_gangs for profile in profiles]


@pytest.mark.parametrize("folder", ["batch", "batch-with-plugin"])
def test_with_kustomize(folder, tmp_path):
    shipped = (DEPLOY / folder / "config.yaml").read_text()

    assert infers_gangs(shipped, tmp_path) == [False] * 3
    assert infers_gangs(shipped.replace("#> ", ""), tmp_path) == [True] * 3


def test_with_the_chart(tmp_path):
    (values,) = (text for _, text in docs.listings("operations.md") if "# gangs.yaml" in text)
    (tmp_path / "gangs.yaml").write_text(values)
    (tmp_path / "kubeconfig").touch(0o600)
    flags = ["--values=gangs.yaml", "--kubeconfig=kubeconfig"]

    objects = by_kind_and_name(
        run("helm", "template", "my", DEPLOY / "chart", *flags, cwd=tmp_path)
    )

    text = objects["ConfigMap", "my-config"]["data"]["config.yaml"]
    assert infers_gangs(text, tmp_path) == [True] * 3
