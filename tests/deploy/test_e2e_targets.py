"""What the end-to-end targets promise, checked without a cluster."""

import contextlib
import os
import re
import subprocess
import sys

import pytest

from e2e import container, remote
from e2e.tools import CHECKOUT
from pyscheduler.testing.binaries import DEFAULT_VERSION
from pyscheduler.testing.processes import ProcessGroup

# It takes the place of `run`, notes each command, and ends the run where kind would make nodes.
RECORDER = """
import e2e.remote

def record(*command):
    print("ran", *command)
    if command[:2] == ("kind", "create"):
        raise RuntimeError("far enough")

e2e.remote.run = record
"""
DIGEST = "@sha256:[0-9a-f]{64}"


def test_kinds_node_image_is_pinned_at_the_local_targets_version():
    assert re.fullmatch(f"kindest/node:v{DEFAULT_VERSION}{DIGEST}", remote.pinned_node_image(""))
    with pytest.raises(pytest.UsageError, match="choose one of"):
        remote.pinned_node_image("1.3")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("KUBERNETES_VERSION=1.31", rf"--image=kindest/node:v1\.31\.\d+{DIGEST} "),
        ("NODE_IMAGE=example.com/node:1", "--image=example.com/node:1 "),
    ],
    ids=["by version", "by name"],
)
def test_kinds_node_image_may_be_chosen(tmp_path, setting, expected):
    (tmp_path / "recorder.py").write_text(RECORDER)
    arguments = f"ARGS=-p recorder -p no:cacheprovider -xs --basetemp={tmp_path / 'inner'}"
    venv = [f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.installed"]
    command = ["make", *venv, "e2e-kind", "NODE_IMAGE=", setting, arguments]
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{CHECKOUT}", "MAKEFLAGS": ""}

    result = subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True)

    assert re.search(expected, result.stdout), result.stdout + result.stderr


@pytest.mark.parametrize("namespaces", ["as the machine allows", "forbidden"])
def test_the_local_target_runs_as_a_user_with_no_name(tmp_path, monkeypatch, namespaces):
    if namespaces == "forbidden":
        monkeypatch.setattr(container, "_may_make_namespaces", lambda: False)
    (tmp_path / "click.py").write_text("import getpass\ngetpass.getuser()")

    with contextlib.closing(ProcessGroup()) as group:
        process = container.start(group, "who", ["run"], {"PYTHONPATH": str(tmp_path)})

        assert process.wait() == 1
        assert "getpwuid" in process.log()
