"""The ways to give args to FairShare, and to Coscheduling, which every profile must have alike."""

import json
import os

import pytest
import yaml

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
    assert infers_gangs(shipped, tmp_path) == [True] * 4


@pytest.mark.parametrize("inferred", [True, False])
def test_the_gpu_profile_keeps_the_args_that_the_values_already_give(tmp_path, inferred):
    values = {
        "config": {"profiles": [{"schedulerName": "own"} | gang_args(reserveAfterSeconds=5)]},
        "batch": {"profile": gang_args(permitWaitingTimeSeconds=7)},
        "gpu": {"enabled": True, "profile": {} if inferred else gang_args(inferGangs=False)},
    }

    profiles = profiles_of(charts_config(values, tmp_path), tmp_path)

    assert [profile.scheduler_name for profile in profiles] == ["own", "my-batch", "my-gpu"]
    for args in (profile.args["Coscheduling"] for profile in profiles):
        assert (args.reserve_after_seconds, args.permit_waiting_time_seconds) == (5, 7)
        assert args.infer_gangs == inferred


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
