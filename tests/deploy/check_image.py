"""Builds the image with buildah and runs it as a kubelet would. Only `make image-test` runs this.

It needs root, buildah and a package index. The base is BASE_IMAGE, or else made by debootstrap.
"""

import json
import os
import re
import shutil
import signal
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from e2e.container import FirstProcess
from e2e.tools import CHECKOUT, DEPLOY, kustomize, run
from pyscheduler.testing import ControlPlane, make_node
from pyscheduler.testing.processes import free_port
from tests.support.devices import claim, device_class, gpus, user

pytestmark = pytest.mark.timeout(1800)

INSTALL = DEPLOY / "batch-with-plugin"
DEPLOYMENTS = ("pyscheduler", "pyscheduler-controller")
ACCOUNT = "run/secrets/kubernetes.io/serviceaccount"

# In a mount namespace of its own, so nothing stays mounted.
READ_ONLY_CHROOT = f"""
root=$1 user=$2 account=$3; shift 3
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount --bind -o ro "$account" "$root/{ACCOUNT}"
mount -o remount,bind,ro "$root"
exec chroot --userspec="$user" --groups="" "$root" /usr/bin/env -i "$@"
"""
# Python imports it before the first line of any program.
HOLD_THE_START = """
import os, time
print("held", flush=True)
while not os.path.exists(os.path.join(os.path.dirname(__file__), "go")):
    time.sleep(0.01)
"""


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    storage = tmp_path_factory.mktemp("storage")
    options = ["--storage-driver=vfs", f"--root={storage / 'root'}", f"--runroot={storage / 'run'}"]
    yield lambda *args: run("buildah", *options, *args).strip()
    shutil.rmtree(storage, ignore_errors=True)


@pytest.fixture(scope="module")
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
    target.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (target / name).write_text(content)


@pytest.fixture(scope="module")
def image(buildah, base_image):
    # The build trusts what this machine trusts, since its package index may be a private one.
    trust = f"{ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
    options = ["--isolation=chroot", f"--volume={trust}", f"--build-arg=BASE_IMAGE={base_image}"]
    buildah("bud", *options, "--tag=pyscheduler", CHECKOUT)
    config = json.loads(buildah("inspect", "--type=image", "pyscheduler"))["OCIv1"]["config"]
    return config | {"Root": Path(buildah("mount", buildah("from", "localhost/pyscheduler")))}


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane() as cluster:
        cluster.kubectl("apply", "-k", DEPLOY / "batch" / "crds")
        cluster.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=90s")
        cluster.kubectl("apply", "-k", INSTALL)
        yield cluster


@pytest.fixture
def start(image, cluster, tmp_path):
    """Starts a Deployment's container, with its arguments, ConfigMaps and ServiceAccount."""
    root, objects, server = image["Root"], kustomize(INSTALL), urlsplit(cluster.url)
    started = []

    def start(deployment, *variables):
        spec = objects["Deployment", deployment]["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        sources = {each["name"]: each["configMap"]["name"] for each in spec.get("volumes", ())}
        for mount in container.get("volumeMounts", ()):
            files = objects["ConfigMap", sources[mount["name"]]]["data"]
            write_files(root, mount["mountPath"], files)
        account = {
            "token": cluster.service_account_token(spec["serviceAccountName"], "pyscheduler"),
            "ca.crt": cluster.ca_file.read_text(),
            "namespace": "pyscheduler",
        }
        write_files(tmp_path, deployment, account)
        (root / ACCOUNT).mkdir(parents=True, exist_ok=True)
        command = [
            *("unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", READ_ONLY_CHROOT, "sh"),
            *(root, image["User"], tmp_path / deployment),
            *image["Env"],
            *variables,
            f"KUBERNETES_SERVICE_HOST={server.hostname}",
            f"KUBERNETES_SERVICE_PORT={server.port}",
            *image["Entrypoint"],
            *container["args"],
            *("--bind-address=127.0.0.1", f"--secure-port={free_port()}"),
        ]
        started.append(FirstProcess(cluster.spawn(deployment, command)))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def assert_confined(process):
    inside = Path("/proc", str(process.inner_pid()))
    status = (inside / "status").read_text()
    assert "Uid:\t65532\t65532" in status
    assert re.search(r"^NSpid:.*\t1$", status, re.MULTILINE)
    assert ":65532:" not in (inside / "root/etc/passwd").read_text()
    assert os.statvfs(inside / "root").f_flag & os.ST_RDONLY


def test_both_commands_work_as_a_nameless_pid_1_on_a_read_only_root(cluster, start):
    def group_is_running():
        return client.get("PodGroup", "train").get("status", {}).get("phase") == "Running"

    client = cluster.client
    # The claim makes it load CEL, which it leaves until then.
    client.create_all([make_node("a"), device_class(), gpus("a"), claim("gpu")])
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    client.create(group | {"metadata": {"name": "train"}, "spec": {"minMember": 1}})
    labels = {"scheduling.x-k8s.io/pod-group": "train"}
    client.create(user("member", "gpu", labels=labels, schedulerName="pyscheduler-batch"))

    scheduler, controller = map(start, DEPLOYMENTS)

    scheduler.wait_until(lambda: client.get("Pod", "member")["spec"].get("nodeName") == "a")
    controller.wait_until(group_is_running)
    for process in (scheduler, controller):
        assert_confined(process)
        assert process.stop(60) == 0
        assert "Released the leader Lease" in process.log()
        assert "ERROR" not in process.log()
        assert "WARNING" not in process.log()


@pytest.mark.parametrize("deployment", DEPLOYMENTS)
def test_a_sigterm_while_python_itself_starts_is_not_lost(image, start, deployment):
    folder = f"/hold/{deployment}"
    write_files(image["Root"], folder, {"sitecustomize.py": HOLD_THE_START})
    process = start(deployment, f"PYTHONPATH={folder}")
    process.wait_until(lambda: "held" in process.log())
    assert_confined(process)

    process.send_signal(signal.SIGTERM)
    write_files(image["Root"], folder, {"go": ""})

    assert process.wait() == 0
    assert process.log() == "held\n"
