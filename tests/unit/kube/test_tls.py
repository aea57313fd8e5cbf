"""Which servers the client trusts, and what it presents to them."""

import asyncio
import base64
import contextlib
import json
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client import CollectorRegistry

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube import Client, Credentials


class Certificate:
    """As older clusters issue them: with no key identifiers and no keyUsage."""

    def __init__(self, name, issuer=None, days=1):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(self.name)
            .issuer_name((issuer or self).name)
            .public_key(self.key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=9))
            .not_valid_after(now + timedelta(days=days))
            .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .sign((issuer or self).key, hashes.SHA256())
        )
        self.pem = certificate.public_bytes(serialization.Encoding.PEM)
        self.pair = self.pem + self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )


AUTHORITY = Certificate("authority")


@pytest.fixture
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def connect(tmp_path, cleanup):
    """Starts a server that answers with its caller's common name, and makes a client for it."""

    async def answer(request):
        peer = request.transport.get_extra_info("peercert")
        name = peer["subject"][0][0][1] if peer else "anonymous"
        return web.Response(text=name, status=401 if name == "revoked" else 200)

    async def connect(certificate=None, user=None, **cluster):
        (tmp_path / "server.pem").write_bytes((certificate or Certificate("api", AUTHORITY)).pair)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / "server.pem")
        context.load_verify_locations(cadata=AUTHORITY.pem.decode())
        context.verify_mode = ssl.CERT_OPTIONAL
        runner = web.ServerRunner(web.Server(answer))
        await runner.setup()
        cleanup.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        cluster = {
            "server": f"https://127.0.0.1:{runner.addresses[0][1]}",
            "certificate-authority-data": base64.encodebytes(AUTHORITY.pem).decode(),
            "tls-server-name": "api",
            **cluster,
        }
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        client = Client(Credentials(tmp_path / "kubeconfig"), CollectorRegistry())
        cleanup.push_async_callback(client.close)
        return client

    return connect


async def test_an_older_clusters_chain_is_accepted_though_strict_checking_refuses_it(connect):
    assert await (await connect()).request("GET", "/") == b"anonymous"
    strict = await connect()
    strict.credentials.identity.tls.verify_flags |= ssl.VERIFY_X509_STRICT
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        await strict.request("GET", "/")


@pytest.mark.parametrize(
    ("certificate", "cause"),
    [
        (Certificate("api", Certificate("stranger")), "unable to get local issuer"),
        (Certificate("other", AUTHORITY), "Hostname mismatch"),
        (Certificate("api", AUTHORITY, days=-1), "has expired"),
    ],
)
async def test_a_wrong_certificate_is_refused_unless_checking_is_off(connect, certificate, cause):
    with pytest.raises(ApiError, match=cause):
        await (await connect(certificate)).request("GET", "/")
    trusting = await connect(certificate, **{"insecure-skip-tls-verify": True})
    assert await trusting.request("GET", "/") == b"anonymous"


async def test_a_rotated_client_certificate_is_presented_after_a_401(connect, tmp_path):
    (tmp_path / "me.pem").write_bytes(Certificate("revoked", AUTHORITY).pair)
    client = await connect(user={"client-certificate": "me.pem", "client-key": "me.pem"})
    (tmp_path / "me.pem").write_bytes(Certificate("renewed", AUTHORITY).pair)
    assert await client.request("GET", "/") == b"renewed"


async def test_a_plugin_may_issue_a_certificate(connect):
    pair = Certificate("issued", AUTHORITY).pair.decode()
    output = json.dumps({"status": {"clientCertificateData": pair, "clientKeyData": pair}})
    plugin = {"apiVersion": "v1", "command": "printf", "args": ["%s", output]}
    assert await (await connect(user={"exec": plugin})).request("GET", "/") == b"issued"


async def test_requests_tunnel_through_the_proxy_url(connect, cleanup):
    tunnels = []

    async def relay(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        port = int(tunnels[-1].rpartition(":")[2])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    proxy = await cleanup.enter_async_context(await asyncio.start_server(tunnel, "127.0.0.1", 0))
    client = await connect(**{"proxy-url": f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"})
    assert await client.request("GET", "/") == b"anonymous"
    assert tunnels == [client.credentials.server.removeprefix("https://")]
