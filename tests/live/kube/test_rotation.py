"""Credentials that change while we run."""

import asyncio
import json
import sys

import pytest

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube import Client, ClusterApi, Credentials, Elector, LeaseOptions
from pyscheduler.testing.certificates import write_loopback_certificate
from tests.live.kube.support import create_pod, until

PLUGIN = """
import datetime, json, os, pathlib, sys, time
runs = pathlib.Path(sys.argv[1])
count = len(runs.read_text()) + 1
runs.write_text("x" * count)
while runs.with_name("pause").exists():
    time.sleep(0.01)
status = {"token": f"issued-{count}"}
if lifetime := float(os.environ["LIFETIME"]):
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=lifetime)
    status["expirationTimestamp"] = expiry.isoformat()
print(json.dumps({**json.loads(os.environ["KUBERNETES_EXEC_INFO"]), "status": status}))
"""


@pytest.fixture
def kubeconfig(proxy, tmp_path):
    def write(user=None, **cluster):
        config = json.loads(proxy.kubeconfig.read_text())
        config["clusters"][0]["cluster"] |= cluster
        if user:
            config["users"][0]["user"] = user
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return tmp_path / "kubeconfig"

    return write


@pytest.fixture
def mount_token(proxy, tmp_path):
    """Swaps the file `token` as the kubelet does."""

    def mount(token):
        proxy.accept_token(token)
        (tmp_path / token).write_text(f"{token}\n")
        (tmp_path / "next").symlink_to(token)
        (tmp_path / "next").replace(tmp_path / "token")

    mount("old")
    return mount


@pytest.fixture
def plugin_client(proxy, tmp_path, kubeconfig, connect):
    def make(lifetime):
        for count in range(1, 10):
            proxy.accept_token(f"issued-{count}")
        (tmp_path / "runs").touch()
        plugin = {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": sys.executable,
            "args": ["-I", "-S", "-c", PLUGIN, str(tmp_path / "runs")],
            "env": [{"name": "LIFETIME", "value": str(lifetime)}],
        }
        return connect(kubeconfig({"exec": plugin}))

    return make


async def token_sent_by(client, proxy):
    await client.request("GET", "/api/v1/nodes")
    return proxy.requests[-1].token


async def test_watches_bindings_and_renewals_go_on_with_a_rotated_token(
    cluster, proxy, kubeconfig, mount_token, connect, new_informers, follow, registry, cleanup
):
    client = connect(kubeconfig({"tokenFile": "token"}))
    pods = await follow(new_informers(client))
    elector = Elector(
        client,
        registry,
        LeaseOptions("default", "lock", retry_period=0.1),
        on_started_leading=lambda: None,
    )
    campaign = asyncio.create_task(elector.run())
    cleanup.push_async_callback(elector.stop)
    await until(elector.valid)

    mount_token("new")
    proxy.refuse_token("old")
    proxy.cut_watches("/pods$")
    await ClusterApi(client).bind(create_pod(cluster, "p"), "a")
    await until(lambda: "p" in pods.objects and pods.objects["p"].spec.node_name)
    await until(lambda: any((r.token, r.status) == ("new", 200) for r in proxy.seen("PUT")))
    assert not campaign.done()


async def test_a_token_file_is_read_again_on_a_timer(
    proxy, kubeconfig, mount_token, registry, cleanup
):
    client = Client(Credentials(kubeconfig({"tokenFile": "token"}), reload_interval=0.1), registry)
    cleanup.push_async_callback(client.close)
    assert await token_sent_by(client, proxy) == "old"
    mount_token("new")

    async def rotated():
        return await token_sent_by(client, proxy) == "new"

    await until(rotated)


async def test_a_token_that_stays_refused_is_sent_once(proxy, kubeconfig, mount_token, connect):
    proxy.refuse_token("old")
    with pytest.raises(ApiError) as failure:
        await token_sent_by(connect(kubeconfig({"tokenFile": "token"})), proxy)
    assert (failure.value.code, len(proxy.requests)) == (401, 1)


async def test_a_plugin_is_run_before_expiry_and_holds_up_no_request(
    proxy, tmp_path, plugin_client
):
    client = plugin_client(lifetime=1.3)
    (tmp_path / "pause").touch()

    async def plugin_is_running():
        assert await token_sent_by(client, proxy) == "issued-1"
        return (tmp_path / "runs").read_text() == "xx"

    async def renewed():
        return await token_sent_by(client, proxy) == "issued-2"

    await until(plugin_is_running)
    assert not await renewed()
    (tmp_path / "pause").unlink()
    await until(renewed)


async def test_a_plugin_is_run_once_for_many_401s(proxy, tmp_path, plugin_client):
    client = plugin_client(lifetime=0)
    proxy.refuse_token("issued-1")
    await asyncio.gather(*(client.request("GET", "/api/v1/nodes") for _ in range(8)))
    assert [each.token for each in proxy.requests if each.status == 200] == ["issued-2"] * 8
    assert (tmp_path / "runs").read_text() == "xx"


async def test_a_rotated_certificate_authority_is_picked_up(cluster, tmp_path, kubeconfig, connect):
    authority = tmp_path / "ca.crt"
    write_loopback_certificate(authority, tmp_path / "unused.key")
    client = connect(kubeconfig(**{"certificate-authority": "ca.crt"}))
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        await client.request("GET", "/version")
    authority.write_bytes(cluster.ca_file.read_bytes())
    assert b"gitVersion" in await client.request("GET", "/version")
