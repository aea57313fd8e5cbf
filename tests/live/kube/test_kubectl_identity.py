"""With any kubeconfig, each of our clients presents what the real kubectl presents."""

import asyncio
import base64
import contextlib
import json
import ssl
import sys
from collections import defaultdict

import pytest
from aiohttp import web
from prometheus_client import CollectorRegistry

from e2e.tools import DEPLOY
from pyscheduler.kube import Client, Credentials
from pyscheduler.testing import wait_for
from pyscheduler.testing.binaries import find_binaries
from tests.live.kube.support import grant, new_account
from tests.unit.kube.test_tls import AUTHORITY, Certificate

VERSION = "client.authentication.k8s.io/v1"
ISSUED = json.dumps(
    {"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": "issued"}}
)
PLUGIN = {
    "apiVersion": VERSION,
    "command": "sh",
    "args": ["-c", 'printf %s "$KUBERNETES_EXEC_INFO" > "$RECORD"; printf %s "$0"', ISSUED],
    "interactiveMode": "Never",
}
CERTIFICATE = {"client-certificate": "me.pem", "client-key": "me.pem"}
IMPERSONATION = {
    "as": "zoë",
    "as-uid": "1234",
    "as-groups": ["readers", "writers"],
    "as-user-extra": {"example.com/100% scopes": ["view", "edit"], "user-data": ["a b"]},
}
EXTENSION = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
CASES = {
    "impersonation": ({"token": "own"} | IMPERSONATION, {}),
    "token and exec": ({"token": "own", "exec": PLUGIN}, {}),
    "tokenFile and exec": ({"tokenFile": "token", "exec": PLUGIN}, {}),
    "password and exec": ({"username": "me", "password": "pw", "exec": PLUGIN}, {}),
    "certificate and exec": (CERTIFICATE | {"exec": PLUGIN}, {}),
    "certificate and token": (CERTIFICATE | {"token": "own"}, {}),
    "token and tokenFile": ({"token": "own", "tokenFile": "token"}, {}),
    "token and an absent tokenFile": ({"token": "own", "tokenFile": "absent"}, {}),
    "a key with no certificate": ({"token": "own", "client-key": "me.pem"}, {}),
    "cluster info": (
        {"exec": PLUGIN | {"provideClusterInfo": True}},
        {"disable-compression": True, "extensions": [EXTENSION]},
    ),
    "plain HTTP": ({"token": "own", "as": "viewer"}, {"server": "{http}"}),
    "a proxy with a password": ({"token": "own"}, {"proxy-url": "{proxy}"}),
}


async def relay(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)


@pytest.fixture
async def servers(tmp_path):
    """URLs of a server that says what it was presented with, and of a proxy in front of it."""
    logins = {}

    async def answer(request):
        headers = defaultdict(list)
        for name, value in request.headers.items():
            if name.lower().startswith(("authorization", "impersonate")):
                headers[name.lower()].append(value)
        peer = request.transport.get_extra_info("peercert") or {}
        login = logins.get(request.transport.get_extra_info("peername"))
        return web.json_response([request.path, headers, peer.get("subject"), login])

    async def tunnel(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower().splitlines()
        far_reader, far_writer = await asyncio.open_connection(*runner.addresses[0])
        own = [line for line in head if line.startswith("proxy-authorization")]
        logins[far_writer.get_extra_info("sockname")] = own
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    (tmp_path / "server.pem").write_bytes(Certificate("api", AUTHORITY).pair)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    context.load_verify_locations(cadata=AUTHORITY.pem.decode())
    context.verify_mode = ssl.CERT_OPTIONAL
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    yield {
        "https": f"https://127.0.0.1:{runner.addresses[0][1]}",
        "http": f"http://127.0.0.1:{runner.addresses[1][1]}",
        "proxy": f"http://me:p%40ss@127.0.0.1:{proxy.sockets[0].getsockname()[1]}",
    }
    proxy.close()
    await runner.cleanup()


def write_kubeconfig(folder, servers, user, cluster):
    (folder / "token").write_text("from-file\n")
    (folder / "me.pem").write_bytes(Certificate("me", AUTHORITY).pair)
    cluster = {
        "server": "{https}",
        "certificate-authority-data": base64.b64encode(AUTHORITY.pem).decode(),
        "tls-server-name": "api",
        **cluster,
    }
    urls = {key: cluster[key].format(**servers) for key in cluster.keys() & {"server", "proxy-url"}}
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster | urls}],
        "users": [{"name": "a", "user": user}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


@pytest.mark.parametrize(("user", "cluster"), CASES.values(), ids=CASES)
async def test_a_server_sees_what_it_sees_of_kubectl(servers, tmp_path, monkeypatch, user, cluster):
    kubeconfig, record = write_kubeconfig(tmp_path, servers, user, cluster), tmp_path / "record"
    monkeypatch.setenv("RECORD", str(record))
    monkeypatch.setenv("no_proxy", "*")  # which a proxy-url overrides

    def told_to_plugin():
        told = json.loads(record.read_text()) if record.exists() else None
        record.unlink(missing_ok=True)
        return told

    command = [f"--kubeconfig={kubeconfig}", "get", "--raw", "/who"]
    kubectl = await asyncio.create_subprocess_exec(
        find_binaries().path("kubectl"), *command, stdout=asyncio.subprocess.PIPE
    )
    expected = json.loads((await kubectl.communicate())[0])
    told = told_to_plugin()

    credentials = Credentials(kubeconfig)
    assert told_to_plugin() == told
    client = Client(credentials, CollectorRegistry())
    try:
        assert json.loads(await client.request("GET", "/who")) == expected
        assert json.loads(await client.request("POST", "/who", b"{}")) == expected
    finally:
        await client.close()

    def officially():
        with credentials.official_client() as api_client:
            return api_client.call_api("GET", f"{credentials.server}/who").read()

    assert json.loads(await asyncio.to_thread(officially)) == expected


def test_the_controller_and_its_watches_follow_the_kubeconfig(cluster):
    cluster.kubectl("apply", "-k", DEPLOY / "batch" / "crds")
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    cluster.client.create(group | {"metadata": {"name": "gang"}, "spec": {"minMember": 2}})
    token = new_account(cluster, "actor")
    grant(cluster, "actor", apiGroups=["*"], resources=["*"], verbs=["impersonate"])
    kubeconfig = cluster.write_kubeconfig(token=token, namespace="kube-public")
    config = json.loads(kubeconfig.read_text())
    # Only the group in the middle has any rights, and the plugin would fail.
    config["users"][0]["user"] |= IMPERSONATION | {
        "as-groups": ["first", "system:masters", "last"],
        "exec": PLUGIN | {"command": "false"},
    }
    kubeconfig.write_text(json.dumps(config))

    def role_applies():
        with contextlib.suppress(RuntimeError):
            return cluster.kubectl(f"--kubeconfig={kubeconfig}", "get", "--raw=/api/v1/nodes")

    wait_for(role_applies)
    command = [sys.executable, "-m", "pyscheduler", "controller", f"--kubeconfig={kubeconfig}"]
    controller = cluster.spawn("controller", [*command, "--secure-port=0"])

    controller.wait_until(lambda: cluster.client.get("PodGroup", "gang").get("status"))
    assert cluster.client.find("Lease", "pyscheduler-controller", "kube-public")
