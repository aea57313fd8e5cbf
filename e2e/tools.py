"""The programs that deploy/ is checked with. They are fetched into the user's cache."""

import shutil
import subprocess
from pathlib import Path

import yaml

from pyscheduler.testing.binaries import cached_install, find_binaries, find_tool

CHECKOUT = Path(__file__).parents[1]
DEPLOY = CHECKOUT / "deploy"

_CONDA_PACKAGES = {
    "actionlint": ("actionlint", "1.7.12"),
    "helm": ("kubernetes-helm", "4.2.0"),
    "kind": ("kubernetes-kind", "0.31.0"),
    "prometheus": ("prometheus", "2.34.0"),
}


def locate(program):
    if program == "kubectl":
        return find_binaries().path(program)
    if program in _CONDA_PACKAGES:
        return find_tool(program, *_CONDA_PACKAGES[program])
    if program == "promtool" and not shutil.which(program):
        return cached_install(program, "apt", _unpack_promtool, [program]) / program
    return program


def _unpack_promtool(_version, prefix):
    """conda-forge's prometheus leaves it out. This needs no root and installs nothing."""
    if not shutil.which("apt-get"):
        raise RuntimeError("promtool is not on PATH; it comes with Prometheus")
    scratch = prefix.parent
    (scratch / "lists" / "partial").mkdir(parents=True)
    own_state = ["-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}"]
    # An unrelated source may fail. If the one that matters has, the download says so.
    subprocess.run(["apt-get", *own_state, "update"], capture_output=True)
    has_own_package = run("apt-cache", *own_state, "search", "--names-only", "^promtool$")
    package = "promtool" if has_own_package else "prometheus"
    run("apt-get", *own_state, "download", package, cwd=scratch)
    run("dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch / "unpacked")
    (prefix / "bin").mkdir(parents=True)
    (scratch / "unpacked/usr/bin/promtool").rename(prefix / "bin" / "promtool")


def run(program, *args, cwd=CHECKOUT):
    """The program's output. A failure raises RuntimeError with all that it printed."""
    result = subprocess.run([locate(program), *args], cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        command = " ".join(map(str, [program, *args]))
        raise RuntimeError(f"{command} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def by_kind_and_name(manifests):
    objects = filter(None, yaml.safe_load_all(manifests))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def kustomize(folder):
    return by_kind_and_name(run("kubectl", "kustomize", folder))


def alert_rules():
    """The shipped alerts, as a Prometheus rule file holds them."""
    return yaml.safe_load((DEPLOY / "monitoring" / "alerts.yaml").read_text())["spec"]
