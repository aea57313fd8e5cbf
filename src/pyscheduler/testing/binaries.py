"""Finds etcd and the Kubernetes binaries, and installs them if the machine has none."""

import fcntl
import hashlib
import io
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import yaml

DEFAULT_VERSION = "1.34.3"
ENVTEST_INDEX = (
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml"
)

_ESSENTIAL = ("etcd", "kube-apiserver")
_IN_ENVTEST = (*_ESSENTIAL, "kubectl")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class BinariesNotFound(RuntimeError):
    """The message says what was tried and what to install."""


class _Unavailable(Exception):
    """Why one source cannot give the binaries."""


@dataclass(frozen=True)
class Binaries:
    """Where a control plane's programs are."""

    directory: Path
    etcd: Path

    def path(self, name: str) -> Path:
        if name == "etcd":
            return self.etcd
        # Only beside kube-apiserver: a kubectl elsewhere on PATH may be of any version.
        if found := shutil.which(name, path=self.directory):
            return Path(found)
        note = "" if name in _IN_ENVTEST else " The envtest release does not include it."
        raise BinariesNotFound(
            f"{name} is not in {self.directory}, beside kube-apiserver.{note} Put it there, or "
            "unset KUBEBUILDER_ASSETS and install micromamba, which fetches the whole set."
        )


def find_binaries(version: str | None = None) -> Binaries:
    """The binaries from KUBEBUILDER_ASSETS or PATH, else from conda-forge, else from envtest.

    Installed binaries are passed over if `version` ("1.31" or "1.31.4") is given and is not
    theirs. Downloads are of `version`, or of DEFAULT_VERSION, and are kept in the user's cache.
    """
    if version is not None and not re.fullmatch(r"\d+\.\d+(\.\d+)?", version):
        raise ValueError(f"{version!r} is not a Kubernetes version such as 1.31 or 1.34.3")
    for binaries in _installed():
        if version is None or _is_release_of(_version_of(binaries), version):
            return binaries

    version = version or DEFAULT_VERSION
    failures = []
    for source, install in (("conda-forge", _install_conda), ("envtest", _install_envtest)):
        try:
            directory = cached_install(source, version, install)
        except (_Unavailable, OSError) as error:
            failures.append(f"  {source}: {error}")
        else:
            return Binaries(directory, directory / "etcd")
    raise BinariesNotFound(
        f"Found no etcd and kube-apiserver {version} in KUBEBUILDER_ASSETS or on PATH, "
        "and could not fetch them.\n" + "\n".join(failures) + "\nInstall micromamba, mamba or "
        "conda, or set KUBEBUILDER_ASSETS to a folder that holds etcd and kube-apiserver."
    )


def find_tool(program: str, package: str, version: str) -> Path:
    """`program` from that release of a conda-forge package, kept in the user's cache.

    Where conda-forge cannot give it, the one on PATH will do.
    """

    def install(version: str, prefix: Path) -> None:
        _create_conda_prefix(prefix, f"{package}={version}")

    try:
        return cached_install(package, version, install, [program]) / program
    except (_Unavailable, OSError) as error:
        if found := shutil.which(program):
            return Path(found)
        raise BinariesNotFound(
            f"{program} is not on PATH, and {package} {version} could not be fetched from "
            f"conda-forge: {error}"
        ) from None


def _installed() -> Iterable[Binaries]:
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        directory = Path(assets).absolute()
        if missing := _missing_from(directory):
            raise BinariesNotFound(f"KUBEBUILDER_ASSETS is {assets}, which has no {missing}.")
        yield Binaries(directory, directory / "etcd")
    if (apiserver := shutil.which("kube-apiserver")) and (etcd := shutil.which("etcd")):
        yield Binaries(Path(apiserver).parent, Path(etcd))


def _missing_from(directory: Path, programs: Iterable[str] = _ESSENTIAL) -> str:
    return " or ".join(name for name in programs if not shutil.which(name, path=directory))


def _version_of(binaries: Binaries) -> str:
    command = [str(binaries.path("kube-apiserver")), "--version"]
    found = re.search(r"\d+\.\d+\.\d+", subprocess.check_output(command, text=True))
    return found[0] if found else ""


def _is_release_of(release: str, version: str) -> bool:
    return f"{release}.".startswith(f"{version}.")


def cached_install(
    source: str,
    version: str,
    install: Callable[[str, Path], None],
    programs: Iterable[str] = _ESSENTIAL,
) -> Path:
    """The cache's folder of binaries from `source`. It appears whole or not at all."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pyscheduler"
    cache.mkdir(parents=True, exist_ok=True)
    target = cache / f"{source}-{version}"
    with open(cache / f"{target.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=cache, prefix="partial-") as scratch:
                prefix = Path(scratch) / "prefix"
                install(version, prefix)
                if missing := _missing_from(prefix / "bin", programs):
                    raise _Unavailable(f"the download has no {missing}")
                prefix.rename(target)
    return target / "bin"


def _install_conda(version: str, prefix: Path) -> None:
    _create_conda_prefix(
        prefix, f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd"
    )


def _create_conda_prefix(prefix: Path, *packages: str) -> None:
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if tool is None:
        raise _Unavailable("none of micromamba, mamba and conda is on PATH")
    print(f"Installing {', '.join(packages)} from conda-forge", file=sys.stderr)
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    result = subprocess.run(
        [tool, "create", *options, "--prefix", str(prefix), *packages],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode:
        ending = "\n    ".join(result.stdout.strip().splitlines()[-5:])
        raise _Unavailable(f"{Path(tool).name} failed:\n    {ending}")


def _install_envtest(version: str, prefix: Path) -> None:
    url, checksum = _envtest_archive(version)
    print(f"Downloading {url}", file=sys.stderr)
    content = _download(url)
    if hashlib.sha512(content).hexdigest() != checksum:
        raise _Unavailable(f"{url} does not match its published SHA-512 checksum")
    (prefix / "bin").mkdir(parents=True)
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for member in archive:
            name = Path(member.name).name
            if name in _IN_ENVTEST and member.isfile() and (file := archive.extractfile(member)):
                (prefix / "bin" / name).write_bytes(file.read())
                (prefix / "bin" / name).chmod(0o755)


def _envtest_archive(version: str) -> tuple[str, str]:
    """Address and checksum of `version`. Few patches are built, so its minor's newest will do."""
    machine = _ARCHITECTURES.get(platform.machine(), platform.machine())
    suffix = f"-{sys.platform}-{machine}.tar.gz"
    minor = ".".join(version.split(".")[:2])
    try:
        archives = {
            int(patch[1]): (str(archive["selfLink"]), str(archive["hash"]))
            for release, files in yaml.safe_load(_download(ENVTEST_INDEX))["releases"].items()
            if (patch := re.fullmatch(rf"v{re.escape(minor)}\.(\d+)", release))
            and (archive := files.get(f"envtest-{release}{suffix}"))
        }
    except (yaml.YAMLError, KeyError, TypeError, AttributeError):
        raise _Unavailable(f"{ENVTEST_INDEX} is not a list of releases") from None
    if not archives:
        raise _Unavailable(f"there is no {minor} release for {sys.platform} on {machine}")
    return archives[max(archives, key=lambda patch: (f"{minor}.{patch}" == version, patch))]


def _download(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            content: bytes = response.read()
    except (OSError, HTTPException) as error:
        raise _Unavailable(f"cannot read {url}: {error}") from None
    return content
