"""Installs as a user would. That needs a package index, so only `make install-test` runs it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from pyscheduler.testing import ControlPlane, make_node, make_pod

CHECKOUT = Path(__file__).parents[2]


def wheel(directory):
    """Built from the source distribution, as a release is."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", directory, CHECKOUT], check=True)
    (built,) = directory.glob("*.whl")
    return built


def git_url(directory):
    """The last commit."""
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_fresh_install_schedules_a_pod(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    programs = tmp_path / "venv" / "bin"
    install = [programs / "pip", "install", "--quiet", "--no-compile", source(tmp_path)]
    subprocess.run([*install, "--constraint", CHECKOUT / "constraints.txt"], check=True)

    replayed = subprocess.check_output([programs / "pyscheduler", "replay", "--example"], text=True)
    assert re.search(r"Jobs finished +(\d+) of \1\n", replayed)

    with ControlPlane(kubelet=False) as cluster:
        cluster.client.create_all([make_node("a"), make_pod("p")])
        flags = [f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0"]
        scheduler = cluster.spawn("pyscheduler", [programs / "pyscheduler", "run", *flags])
        scheduler.wait_until(lambda: cluster.client.get("Pod", "p")["spec"].get("nodeName") == "a")
        assert scheduler.stop(60) == 0
