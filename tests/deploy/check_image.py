"""Builds the image with buildah and runs it as a kubelet would. Only `make image-test` runs this.

It needs root, buildah and a package index. The base is BASE_IMAGE, or else made by debootstrap.
"""

import json
import os
import shutil
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from e2e.tools import CHECKOUT, DEPLOY, kustomize, run
from pyscheduler.testing import ControlPlane, make_node, make_pod
from pyscheduler.testing.processes import free_port

# In a mount namespace of its own, so nothing stays mounted.
READ_ONLY_CHROOT = """
root=$1 user=$2; shift 2
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount -o remount,bind,ro "$root"
exec chroot --userspec="$user" --groups="" "$root" /usr/bin/env -i "$@"
"""


@pytest.fixture
def buildah(tmp_path):
    storage = tmp_path / "storage"
    options = ["--storage-driver=vfs", f"--root={storage / 'root'}", f"--runroot={storage / 'run'}"]
    yield lambda *args: run("buildah", *options, *args).strip()
    shutil.rmtree(storage, ignore_errors=True)


@pytest.fixture
def base_image(buildah):
    if image := os.environ.get("BASE_IMAGE"):
        return image
    container = buildah("from", "scratch")
    packages = "--include=python3,python3-venv,ca-certificates"
    run("debootstrap", "--variant=minbase", packages, "bookworm", buildah("mount", container))
    buildah("commit", "--rm", container, "base")
    return "localhost/base"


def write_files(root, folder, files):
    target = root / folder.lstrip("/")
    target.mkdir(parents=True)
    for name, content in files.items():
        (target / name).write_text(content)


@pytest.mark.timeout(1800)
def test_the_image_binds_a_pod_as_non_root_on_a_read_only_root(buildah, base_image):
    # The build trusts what this machine trusts, since its package index may be a private one.
    trust = f"{ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
    options = ["--isolation=chroot", f"--volume={trust}", f"--build-arg=BASE_IMAGE={base_image}"]
    buildah("bud", *options, "--tag=pyscheduler", CHECKOUT)
    image = json.loads(buildah("inspect", "--type=image", "pyscheduler"))["OCIv1"]["config"]
    root = Path(buildah("mount", buildah("from", "localhost/pyscheduler")))

    objects = kustomize(DEPLOY)
    (container,) = objects["Deployment", "pyscheduler"]["spec"]["template"]["spec"]["containers"]
    (mount,) = container["volumeMounts"]
    write_files(root, mount["mountPath"], objects["ConfigMap", "pyscheduler-config"]["data"])

    with ControlPlane(kubelet=False) as cluster:
        cluster.kubectl("apply", "-k", DEPLOY)
        cluster.client.create_all([make_node("a"), make_pod("p")])
        account = {
            "token": cluster.service_account_token("pyscheduler", "pyscheduler"),
            "ca.crt": cluster.ca_file.read_text(),
            "namespace": "pyscheduler",
        }
        write_files(root, "/run/secrets/kubernetes.io/serviceaccount", account)
        server = urlsplit(cluster.url)
        command = [
            *("unshare", "--mount", "sh", "-ec", READ_ONLY_CHROOT, "sh", root, image["User"]),
            *image["Env"],
            f"KUBERNETES_SERVICE_HOST={server.hostname}",
            f"KUBERNETES_SERVICE_PORT={server.port}",
            *image["Entrypoint"],
            *container["args"],
            *("--bind-address=127.0.0.1", f"--secure-port={free_port()}"),
        ]
        scheduler = cluster.spawn("pyscheduler", command)
        scheduler.wait_until(lambda: cluster.client.get("Pod", "p")["spec"].get("nodeName") == "a")

        process = Path("/proc", str(scheduler.pid))
        assert "Uid:\t65532\t65532" in (process / "status").read_text()
        assert os.statvfs(process / "root").f_flag & os.ST_RDONLY
        assert scheduler.stop() == 0
        assert "ERROR" not in scheduler.log()
        assert "WARNING" not in scheduler.log()
