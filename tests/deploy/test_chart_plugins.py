"""The chart's values `plugins` and `batch.profile`."""

import json
import shlex
import shutil

import pytest
import yaml

from e2e.tools import DEPLOY, by_kind_and_name, run
from pyscheduler import config
from pyscheduler.loader import load_plugins
from pyscheduler.testing import make_node, make_pod
from tests.support import docs

FILES = "ConfigMap", "pyscheduler-plugin-files"
TEXTS = {
    "indented.py": "   first\n second\n\n\n",
    "windows.py": "a = 1\r\nb = 2\r\n\r",
    "tabs.py": "\tif a:\n\t\tb  \n",
    "braces.py": "{{ .Release.Name }} {{ <no value> %s \\n \\x3c \"'",
    "documents.txt": "a\n---\nkind: Secret\n...\n# b\n",
    "unicode.py": "\ufeffé \U0001f600 \ufffd \x85 \u2028 \x7f \x0c \x1b",
    "long.py": "word  " * 200,
    "1.0": "true",
    "__init__.py": "",
}


@pytest.fixture
def helm(tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.touch(0o600)

    def render(values, *flags):
        file = tmp_path / "values.yaml"
        file.write_text(yaml.safe_dump(values))
        command = ["template", "pyscheduler", DEPLOY / "chart", f"--kubeconfig={kubeconfig}"]
        return by_kind_and_name(run("helm", *command, "-f", file, *flags, cwd=tmp_path))

    return render


def pod_spec(objects):
    return objects["Deployment", "pyscheduler"]["spec"]["template"]["spec"]


def mounted(objects, root):
    """Writes what the pod mounts, and gives the path that each of its flags names."""
    spec = pod_spec(objects)
    (container,) = spec["containers"]
    sources = {volume["name"]: volume["configMap"]["name"] for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        folder = root / mount["mountPath"].lstrip("/")
        folder.mkdir(parents=True)
        for name, text in objects["ConfigMap", sources[mount["name"]]]["data"].items():
            (folder / name).write_text(text)
    flags = (arg.split("=/") for arg in container["args"] if "=/" in arg)
    return {flag: root / path for flag, path in flags}


def with_batch(profile):
    return {"batch": {"enabled": True, "profile": profile}}


def profiles(objects):
    text = objects["ConfigMap", "pyscheduler-config"]["data"]["config.yaml"]
    return yaml.safe_load(text)["profiles"]


def named(*names):
    return [{"name": name} for name in names]


def test_the_manuals_plugin_runs_in_both_profiles(helm, tmp_path, pyscheduler_in_process):
    listings = [text for _, text in docs.listings("operations.md")]
    docs.save(next(text for text in listings if text.startswith("# my-plugin.yaml")), tmp_path)
    words = shlex.split(next(text for text in listings if "--set-file" in text))
    shutil.copytree(DEPLOY / "plugins", tmp_path / "deploy" / "plugins")

    flags = mounted(helm({}, *words[words.index("-f") :]), tmp_path)

    scheduler = pyscheduler_in_process(
        config=flags["--config"], plugin_dirs=[flags["--plugin-dir"]]
    )
    scheduler.add(make_node("plain"))
    for name in ("pyscheduler", "pyscheduler-batch"):
        annotations = {"require-node-label": "disk"}
        scheduler.add(make_pod(name, annotations=annotations, schedulerName=name))
        assert "lacked the required label" in scheduler.message(name)


def test_texts_from_a_values_file_arrive_unchanged(helm):
    assert helm({"plugins": TEXTS})[FILES]["data"] == TEXTS


def test_texts_from_set_file_arrive_unchanged(helm, tmp_path):
    for name, text in TEXTS.items():
        (tmp_path / name).write_bytes(text.encode())
    flags = ("--set-file=plugins." + name.replace(".", r"\.") + f"={name}" for name in TEXTS)

    assert helm({}, *flags)[FILES]["data"] == TEXTS


def test_other_files_change_nothing_but_their_config_map(helm):
    before, after = helm({"plugins": {"a.py": "1"}}), helm({"plugins": {"a.py": "2", "b.py": ""}})

    assert [key for key in after if after[key] != before[key]] == [FILES]


@pytest.mark.parametrize("plugins", [None, {}, {"removed.py": None}])
def test_without_files_nothing_is_mounted(helm, plugins):
    objects = helm({"plugins": plugins})

    assert FILES not in objects
    assert [volume["name"] for volume in pod_spec(objects)["volumes"]] == ["config"]
    assert not any("--plugin-dir" in arg for arg in pod_spec(objects)["containers"][0]["args"])


def test_a_folder_mounted_by_the_extra_values_stays_beside_the_files(helm, tmp_path):
    values = {
        "plugins": {"a.py": ""},
        "extraArgs": ["--plugin-dir=/etc/pyscheduler/plugins"],
        "extraVolumes": [{"name": "plugins", "configMap": {"name": "pyscheduler-plugins"}}],
        "extraVolumeMounts": [{"name": "plugins", "mountPath": "/etc/pyscheduler/plugins"}],
    }
    own = {("ConfigMap", "pyscheduler-plugins"): {"data": {"b.py": ""}}}

    mounted(helm(values) | own, tmp_path)

    assert sorted(file.name for file in tmp_path.rglob("*.py")) == ["a.py", "b.py"]


@pytest.mark.parametrize(
    "name", ["sub/a.py", "a b.py", "..data", ".a.py", "a", "é.py", "a.py\n", "", "a" * 251 + ".py"]
)
def test_a_bad_file_name_is_refused(helm, name):
    with pytest.raises(RuntimeError) as refusal:
        helm({"plugins": {name: ""}})

    assert f"plugins: {json.dumps(name, ensure_ascii=False)} is no file name" in str(refusal.value)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--set-file=plugins.a.py=latin.py", r"escape the dot.*plugins\.a\\\.py"),
        (r"--set-file=plugins.a\.py=latin.py", "a.py is not in UTF-8"),
        (r"--set=plugins.a\.py=1", "a.py must be a text"),
    ],
)
def test_what_is_not_a_files_text_is_refused(helm, tmp_path, flag, cause):
    (tmp_path / "latin.py").write_text("# é", encoding="latin-1")

    with pytest.raises(RuntimeError, match=cause):
        helm({}, flag)


def test_the_batch_profile_keeps_its_plugins_and_pool_beside_the_users(helm):
    pool, own = {"name": "NodeAffinity", "args": {"addedAffinity": {}}}, {"name": "Own", "args": {}}
    first = {"config": {"profiles": [{"schedulerName": "pool", "pluginConfig": [pool]}]}}
    score = {"enabled": [{"name": "Own", "weight": 5}]}
    more = {
        "plugins": {"multiPoint": {"enabled": named("Own")}, "score": score},
        "pluginConfig": [own],
        "percentageOfNodesToScore": 0,
    }
    plain, expected = profiles(helm(first | with_batch({})))
    expected["plugins"]["multiPoint"]["enabled"] += named("Own")
    expected["plugins"]["score"] = score
    expected |= {"pluginConfig": [pool, own], "percentageOfNodesToScore": 0}

    assert profiles(helm(first | with_batch(more))) == [plain, expected]
    other_pool = {"pluginConfig": [pool | {"args": {}}]}
    assert other_pool.items() <= profiles(helm(first | with_batch(other_pool)))[-1].items()


def test_the_users_word_on_a_plugin_replaces_the_batch_profiles(helm):
    swap = {"enabled": named("DefaultPreemption"), "disabled": named("CapacityScheduling")}

    *_, batch = profiles(helm(with_batch({"plugins": {"multiPoint": swap}})))

    assert batch["plugins"]["multiPoint"] == swap | {
        "enabled": named("Coscheduling", "DefaultPreemption")
    }


def test_the_args_of_the_queues_order_reach_every_profile(helm, tmp_path):
    args = {"name": "Coscheduling", "args": {"permitWaitingTimeSeconds": 7}}

    objects = helm(with_batch({"pluginConfig": [args]}))

    assert [each["pluginConfig"].count(args) for each in profiles(objects)] == [1, 1, 1]
    loaded = config.load(mounted(objects, tmp_path)["--config"], load_plugins(()).catalog)
    assert len(loaded.profiles) == 3


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (with_batch({"plugin": {}}), "'plugin' not allowed"),
        (with_batch({"plugins": {"multiPoint": {"enable": []}}}), "'enable' not allowed"),
        (with_batch({"plugins": {"multiPoint": {"enabled": ["Own"]}}}), "want object"),
        (
            with_batch({"percentageOfNodesToScore": 5})
            | {"config": {"profiles": [{"schedulerName": "pyscheduler-batch"}]}},
            "batch.profile has no effect",
        ),
    ],
)
def test_a_batch_profile_that_would_be_ignored_is_refused(helm, values, cause):
    with pytest.raises(RuntimeError, match=cause):
        helm(values)
