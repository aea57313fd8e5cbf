"""Every source of binaries, with scripts for programs and a local server for the release host."""

import functools
import hashlib
import io
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from pyscheduler.testing import binaries
from pyscheduler.testing.binaries import BinariesNotFound, find_binaries

COPY = shutil.which("cp")


def script(version):
    return f"#!/bin/sh\necho Kubernetes v{version}\n"


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def install(directory, version="1.34.3"):
    for name in ("etcd", "kube-apiserver"):
        write_program(directory / name, script(version))
    return directory


@pytest.fixture(autouse=True)
def publish(tmp_path, monkeypatch):
    """A bare machine, and a function that publishes envtest releases to it."""
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(binaries.platform, "machine", lambda: "x86_64")
    site = tmp_path / "site"
    site.mkdir()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(binaries, "ENVTEST_INDEX", f"{url}/index.yaml")

    def publish(*versions, checksum=None):
        releases = {}
        for version in versions:
            name = f"envtest-v{version}-{binaries.sys.platform}-amd64.tar.gz"
            with tarfile.open(site / name, "w:gz") as archive:
                for program in ("etcd", "kube-apiserver", "kubectl"):
                    member = tarfile.TarInfo(f"controller-tools/envtest/{program}")
                    member.size = len(script(version))
                    archive.addfile(member, io.BytesIO(script(version).encode()))
            digest = checksum or hashlib.sha512((site / name).read_bytes()).hexdigest()
            releases[f"v{version}"] = {name: {"hash": digest, "selfLink": f"{url}/{name}"}}
        (site / "index.yaml").write_text(yaml.safe_dump({"releases": releases}))

    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield publish
    server.shutdown()
    server.server_close()


def test_kubebuilder_assets_comes_before_path(tmp_path, monkeypatch):
    assert install(tmp_path / "path") == find_binaries().directory
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(install(tmp_path / "assets")))
    assert find_binaries().path("etcd") == tmp_path / "assets" / "etcd"


def test_a_wrong_kubebuilder_assets_is_an_error(tmp_path, monkeypatch):
    install(tmp_path / "path")
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "typo"))
    with pytest.raises(BinariesNotFound, match="typo, which has no etcd or kube-apiserver"):
        find_binaries()


def test_an_unrelated_kubectl_on_path_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(install(tmp_path / "assets")))
    write_program(tmp_path / "path" / "kubectl", script("1.20.0"))
    with pytest.raises(BinariesNotFound, match="kubectl is not in"):
        find_binaries().path("kubectl")


def test_installed_binaries_of_another_version_are_passed_over(tmp_path, publish):
    install(tmp_path / "path", "1.34.3")
    publish("1.31.0")
    assert find_binaries("1.34").directory == tmp_path / "path"
    assert find_binaries("1.31").path("kube-apiserver").read_text() == script("1.31.0")


def test_conda_installs_once_however_many_ask(tmp_path):
    calls, packages = tmp_path / "calls", install(tmp_path / "packages" / "bin").parent
    write_program(
        tmp_path / "path" / "mamba",
        f'#!/bin/sh\necho "$@" >> {calls}\n'
        f'while [ "$1" != --prefix ]; do shift; done\n{COPY} -R {packages} "$2"\n',
    )
    with ThreadPoolExecutor() as threads:
        [found] = set(threads.map(find_binaries, [None] * 4))
    assert found.path("etcd").is_relative_to(tmp_path / "cache")
    [call] = calls.read_text().splitlines()
    assert "--channel conda-forge" in call
    assert "kubernetes-server=1.34.3" in call


@pytest.mark.parametrize(("asked", "given"), [(None, "1.34.10"), ("1.34.1", "1.34.1")])
def test_envtest_gives_the_version_or_the_newest_of_its_minor(publish, asked, given):
    publish("1.34.1", "1.34.10", "1.34.2", "1.35.0")
    assert find_binaries(asked).path("kubectl").read_text() == script(given)


def test_envtest_is_kept_for_use_offline_and_lacks_the_scheduler(tmp_path, publish):
    publish("1.34.1")
    found = find_binaries()
    shutil.rmtree(tmp_path / "site")
    assert find_binaries() == found
    with pytest.raises(BinariesNotFound, match=r"kube-scheduler .* does not include it"):
        found.path("kube-scheduler")


def test_a_wrong_checksum_installs_nothing(tmp_path, publish):
    publish("1.34.1", checksum="f" * 128)
    with pytest.raises(BinariesNotFound, match="does not match its published SHA-512"):
        find_binaries()
    assert not list((tmp_path / "cache").rglob("etcd"))


def test_one_message_says_what_failed_and_what_to_install(tmp_path):
    write_program(tmp_path / "path" / "conda", "#!/bin/sh\necho no network\nexit 1\n")
    expected = r"(?s)conda failed:\s+no network.*envtest: cannot read .*404.*Install micromamba"
    with pytest.raises(BinariesNotFound, match=expected):
        find_binaries()
