"""The plugin tutorial from top to bottom, and the other ways to run a plugin folder for real."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from pyscheduler.testing import make_node, make_pod, wait_for
from pyscheduler.testing.processes import ProcessGroup
from tests.support import docs


class Reader:
    """Types what the tutorial says, in a folder of its own."""

    def __init__(self, folder, processes):
        self.folder = folder
        self.processes = processes
        self.env = {
            **os.environ,
            "CHECKOUT": str(docs.ROOT),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "KUBECACHEDIR": str(folder / ".kube"),
        }
        self.exports = None
        self.demo = None

    def start_demo(self, command, expected):
        shell = ["sh", "-c", f'cd "$0" && exec {command}', self.folder]
        self.demo = self.processes.spawn("demo", shell, self.env)
        self.demo.wait_until(lambda: "The scheduler's log" in self.demo.log())
        assert all(line in self.demo.log() for line in expected)
        self.exports = re.findall(r"export .*", self.demo.log())
        assert len(self.exports) == 2

    def type(self, command, expected):
        if command.startswith("kubectl"):
            command = "\n".join([*self.exports, command])

        def missing():
            result = subprocess.run(
                command, shell=True, cwd=self.folder, env=self.env, capture_output=True, text=True
            )
            assert result.returncode == 0, result.stdout + result.stderr
            return [line for line in expected if line not in result.stdout]

        if self.demo:  # the scheduler answers in its own time
            wait_for(lambda: not missing(), what=f"{expected} from {command}")
        else:
            assert missing() == []


def test_the_tutorial_works_as_written(tmp_path):
    with contextlib.closing(ProcessGroup()) as processes:
        reader = Reader(tmp_path, processes)
        for language, listing in docs.listings("plugin-tutorial.md"):
            if language in ("python", "yaml"):
                docs.save(listing, tmp_path)
            elif language == "console":
                for command, expected in docs.commands(listing):
                    (reader.start_demo if "demo.py" in command else reader.type)(command, expected)
        reloaded = "Reloaded the configuration and the plugins"
        assert reloaded in docs.page("plugin-tutorial.md")
        wait_for(lambda: reloaded in reader.demo.log(), what="the reload to be shown")
        reader.demo.stop()


def test_the_references_test_passes_in_the_tutorials_folder(tmp_path):
    for language, listing in docs.listings("plugin-tutorial.md"):
        if language in ("python", "yaml"):
            docs.save(listing, tmp_path)
    (test,) = (text for _, text in docs.listings("plugins.md") if "pyscheduler_cluster" in text)
    (tmp_path / "test_real.py").write_text(test)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_real.py"], cwd=tmp_path, check=True)


def test_the_overlay_mounts_a_plugin_that_its_configuration_enables(
    cluster, tmp_path, pyscheduler_in_process
):
    rendered = list(
        yaml.safe_load_all(cluster.kubectl("kustomize", docs.ROOT / "deploy/with-plugin"))
    )
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in rendered}
    assert {each["metadata"]["namespace"] for each in rendered if each["kind"] == "ConfigMap"} == {
        by_name["Deployment", "pyscheduler"]["metadata"]["namespace"]
    }
    spec = by_name["Deployment", "pyscheduler"]["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        folder = tmp_path / mount["mountPath"].lstrip("/")
        folder.mkdir(parents=True)
        config_map = by_name["ConfigMap", volumes[mount["name"]]["configMap"]["name"]]
        for name, text in config_map["data"].items():
            (folder / name).write_text(text)
    flags = dict(arg.split("=/") for arg in container["args"] if "=/" in arg)

    scheduler = pyscheduler_in_process(
        config=tmp_path / flags["--config"], plugin_dirs=[tmp_path / flags["--plugin-dir"]]
    )
    scheduler.add(make_node("plain"), make_pod("db", annotations={"require-node-label": "disk"}))
    assert "lacked the required label" in scheduler.message("db")
