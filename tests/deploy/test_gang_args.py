"""The ways to give args to FairShare, and to Coscheduling, whose args the profiles share."""

import json
import os

import pytest
import yaml
from msgspec.structs import replace

from e2e.tools import DEPLOY, by_kind_and_name, kustomize, run
from pyscheduler import config
from pyscheduler.loader import load_plugins
from tests.support import docs


def profiles_of(text, folder):
    (folder / "config.yaml").write_text(text)
    loaded = config.load(folder / "config.yaml", load_plugins([DEPLOY / "plugins"]).catalog)
    assert not loaded.warnings
    return loaded.profiles


def infers_gangs(text, folder):
    """For each profile."""
    return [profile.args["Coscheduling"].infer_gangs for profile in profiles_of(text, folder)]


def listing(name):
    (values,) = (text for _, text in docs.listings("operations.md") if f"# {name}" in text)
    return yaml.safe_load(values)


def charts_config(values, folder):
    (folder / "values.json").write_text(json.dumps(values))
    (folder / "kubeconfig").touch(0o600)
    flags = ["--values=values.json", "--kubeconfig=kubeconfig"]
    objects = by_kind_and_name(run("helm", "template", "my", DEPLOY / "chart", *flags, cwd=folder))
    return objects["ConfigMap", "my-config"]["data"]["config.yaml"]


def gang_args(**args):
    return {"pluginConfig": [{"name": "Coscheduling", "args": args}]}


@pytest.mark.parametrize("folder", ["batch", "batch-with-plugin"])
def test_with_kustomize(folder, tmp_path):
    shipped = (DEPLOY / folder / "config.yaml").read_text()

    assert infers_gangs(shipped, tmp_path) == [False] * 3
    assert infers_gangs(shipped.replace("#> ", ""), tmp_path) == [True] * 3


def test_with_the_chart(tmp_path):
    assert infers_gangs(charts_config(listing("gangs.yaml"), tmp_path), tmp_path) == [True] * 3


def test_the_gpu_profile_reclaims_and_counts_past_use_only_if_asked(tmp_path):
    shipped = (DEPLOY / "gpu" / "config.yaml").read_text()
    texts = [shipped, shipped.replace("#> ", ""), charts_config(listing("teams.yaml"), tmp_path)]

    profiles = [profiles_of(text, tmp_path)[-1] for text in texts]

    assert [bool(p.args["FairShare"].usage_half_life) for p in profiles] == [False, True, True]
    for profile in profiles:
        assert "FairShare" in profile.plugins["postFilter"]
        assert "DefaultPreemption" not in profile.plugins["postFilter"]
    for text in texts:
        assert infers_gangs(text, tmp_path) == [False, False, False, True]


def test_the_gpu_folder_leaves_the_other_profiles_as_they_are():
    batch, gpu = (
        yaml.safe_load((DEPLOY / folder / "config.yaml").read_text())["profiles"]
        for folder in ("batch", "gpu")
    )

    assert gpu[:-1] == batch


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"batch": {"profile": gang_args(reserveAfterSeconds=5, inferGangs=True)}},
        {
            "config": {
                "profiles": [{"schedulerName": "my-batch"} | gang_args(reserveAfterSeconds=5)]
            }
        },
    ],
    ids=["no args", "under batch", "in the user's own batch profile"],
)
def test_the_charts_gpu_profile_takes_the_others_args_and_changes_none(tmp_path, values):
    values = values | {"batch": values.get("batch", {}) | {"enabled": True}}
    before = profiles_of(charts_config(values, tmp_path), tmp_path)

    *others, gpu = profiles_of(
        charts_config(values | {"gpu": {"enabled": True}}, tmp_path), tmp_path
    )

    assert others == list(before)
    assert gpu.args["Coscheduling"] == replace(before[0].args["Coscheduling"], infer_gangs=True)


@pytest.mark.parametrize(
    ("batch", "gpu", "expected"),
    [
        ({}, {"inferGangs": False}, [False] * 4),
        ({"inferGangs": False}, {}, [False] * 4),
        ({"inferGangs": False}, {"inferGangs": True}, [False, False, False, True]),
        ({"inferGangs": True}, {"inferGangs": False}, [True, True, True, False]),
    ],
)
def test_infer_gangs_under_gpu_holds_for_that_profile_alone(tmp_path, batch, gpu, expected):
    values = {
        "batch": {"profile": gang_args(reserveAfterSeconds=5, **batch)},
        "gpu": {"enabled": True, "profile": gang_args(**gpu)},
    }

    assert infers_gangs(charts_config(values, tmp_path), tmp_path) == expected


def test_the_chart_refuses_a_shared_arg_under_gpu(tmp_path):
    values = {"gpu": {"enabled": True, "profile": gang_args(reserveAfterSeconds=5)}}

    with pytest.raises(RuntimeError, match=r"give them under batch\.profile"):
        charts_config(values, tmp_path)


def test_the_gpu_profile_stays_in_the_first_profiles_pool(tmp_path):
    values = listing("research.yaml") | {"gpu": {"enabled": True}}

    first, _, gpu = profiles_of(charts_config(values, tmp_path), tmp_path)

    assert first.args["NodeAffinity"].added_affinity
    assert gpu.args["NodeAffinity"] == first.args["NodeAffinity"]


def test_a_gpu_profile_of_the_users_own_stays_and_takes_nothing_more(tmp_path):
    values = {"config": {"profiles": [{"schedulerName": "my-gpu"}]}, "gpu": {"enabled": True}}

    own, _ = profiles_of(charts_config(values, tmp_path), tmp_path)

    assert "FairShare" not in own.plugins["postFilter"]
    values["gpu"]["profile"] = {"percentageOfNodesToScore": 5}
    with pytest.raises(RuntimeError, match=r"gpu\.profile has no effect"):
        charts_config(values, tmp_path)


def test_the_gpu_folder_takes_the_plugins_component(tmp_path):
    gpu, plugins = (os.path.relpath(DEPLOY / name, tmp_path) for name in ("gpu", "plugins"))
    overlay = {"namespace": "pyscheduler", "resources": [gpu], "components": [plugins]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))

    objects, expected = kustomize(tmp_path), kustomize(DEPLOY / "batch-with-plugin")

    for key in ("Deployment", "pyscheduler"), ("ConfigMap", "pyscheduler-plugins"):
        assert objects[key] == expected[key]
