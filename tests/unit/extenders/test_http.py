"""The HTTP transport, against servers on loopback."""

import asyncio
import json
import socket
from contextlib import closing

import pytest

from pyscheduler.config import Duration, Extender
from pyscheduler.config.schema import ExtenderTLSConfig
from pyscheduler.framework.backend import ApiError, ExtenderError, HttpRequest, NotLeader
from pyscheduler.kube import HttpExtenders
from pyscheduler.kube.transport import extenders as http
from pyscheduler.kube.transport.http_get import http_get
from pyscheduler.testing import InProcessScheduler, OfflineExtenders, make_node, make_pod
from pyscheduler.testing.certificates import write_loopback_certificate
from tests.support.extenders import ALL_VERBS, HANG_UP, ExtenderServer, pass_all


@pytest.fixture
async def connect():
    transports = []

    def connect(url, may_write=lambda: True, timeout=10, **fields):
        transports.append(HttpExtenders(may_write))
        spec = Extender(url_prefix=url, http_timeout=Duration(timeout), **fields)
        return transports[-1].connect(spec)

    yield connect
    for transport in transports:
        await transport.close()


@pytest.fixture
def server():
    with ExtenderServer(verb={}) as server:
        yield server


async def failure_of(connection, *, binds=False):
    with pytest.raises(ExtenderError) as raised:
        await connection.post("verb", b"{}", binds=binds)
    return raised.value


@pytest.mark.parametrize(
    ("reply", "code", "why"),
    [
        (201, 201, "HTTP status 201"),
        (307, 307, "HTTP status 307"),
        (500, 500, "HTTP status 500"),
        (HANG_UP, 0, "disconnected"),
        pytest.param(b" " * 9 * 2**20, 200, "bytes long", id="huge"),
    ],
)
async def test_only_a_bounded_200_succeeds(connect, server, reply, code, why):
    server.replies["verb"] = reply
    error = await failure_of(connect(f"{server.url}/"))
    assert (error.code, error.sent, len(server.calls)) == (code, True, 1)
    assert why in str(error)


async def test_a_timeout_says_that_the_request_was_sent(connect, server):
    server.replies["verb"] = server.hang
    while not server.calls:  # on a busy machine the time can be up before it has connected
        error = await failure_of(connect(server.url, timeout=0.5), binds=True)
    assert (str(error), error.sent) == ("no reply within 0.5s", True)


async def test_binds_that_hang_hold_up_no_other_namespace(connect, server):
    def bind(namespace):
        body = json.dumps({"PodNamespace": namespace}).encode()
        return asyncio.create_task(connection.post("verb", body, binds=True))

    server.replies["verb"] = lambda r: server.hang(r) if r["PodNamespace"] == "broken" else {}
    connection = connect(server.url, timeout=600)
    hanging = [bind("broken") for _ in range(40)]
    assert await asyncio.wait_for(bind("other"), 60) == b"{}"
    for each in hanging:
        each.cancel()


async def test_a_refused_connection_says_that_it_was_not(connect):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        error = await failure_of(connect(f"http://me:hush@127.0.0.1:{deaf.getsockname()[1]}"))
    assert not error.sent
    assert "hush" not in str(error)


async def both_failures(connect, url):
    """What an extender's call and a plugin's GET say of this URL."""
    with pytest.raises(ApiError) as raised:
        await http_get(HttpRequest(url, token="", ca_file="", insecure=False, timeout=10))
    return [str(await failure_of(connect(url))), str(raised.value)]


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_refused_connection_is_said_plainly(connect, scheme):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        messages = await both_failures(connect, f"{scheme}://me:hush@{address}")
    assert messages == [f"Cannot connect to {address}: Connection refused"] * 2


async def test_an_untrusted_certificate_is_named_as_the_cause(connect, pairs):
    with ExtenderServer((*pairs["s"], pairs["c"][0]), verb={}) as server:
        messages = await both_failures(connect, server.url)
    assert ["certificate verify failed" in each for each in messages] == [True, True]


async def test_a_question_but_no_bind_is_repeated_on_a_stale_connection(connect, server):
    replies = iter([{}, HANG_UP, {}, HANG_UP])
    server.replies["verb"] = lambda _: next(replies)
    connection = connect(server.url)
    for _ in range(2):
        assert await connection.post("verb", b"{}", binds=False) == b"{}"
    assert (await failure_of(connection, binds=True)).sent
    assert len(server.calls) == 4


@pytest.mark.parametrize("answers", [[False], [True, False]])
async def test_no_bind_leaves_without_the_lease(connect, server, answers):
    connection = connect(server.url, may_write=iter(answers).__next__)
    assert isinstance(await failure_of(connection, binds=True), NotLeader)
    assert await connection.post("verb", b"[]", binds=False) == b"{}"
    assert server.requests("verb") == [[]]


@pytest.fixture
def pairs(tmp_path):
    pairs = {who: (tmp_path / f"{who}.crt", tmp_path / f"{who}.key") for who in "sco"}
    for pair in pairs.values():
        write_loopback_certificate(*pair)
    return pairs


@pytest.mark.parametrize(
    ("authority", "client", "fields", "works"),
    [
        ("s", "c", {}, True),
        ("s", "c", {"server_name": "localhost"}, True),
        ("s", "c", {"server_name": "other.invalid"}, False),
        ("s", None, {}, False),
        ("s", "o", {}, False),
        ("o", "c", {"enable_https": True}, False),
        (None, "c", {}, False),
        (None, "c", {"enable_https": True}, True),
        (None, "c", {"insecure": True}, True),
    ],
)
async def test_tls(connect, pairs, authority, client, fields, works):
    tls = dict(fields)
    enable_https = tls.pop("enable_https", False)
    if authority:
        tls["ca_data"] = pairs[authority][0].read_bytes()
    if client:
        tls["cert_data"], tls["key_data"] = (path.read_bytes() for path in pairs[client])
    with ExtenderServer((*pairs["s"], pairs["c"][0]), verb={}) as server:
        connection = connect(
            server.url, enable_https=enable_https, tls_config=ExtenderTLSConfig(**tls)
        )
        if works:
            assert await connection.post("verb", b"{}", binds=False) == b"{}"
        else:
            await failure_of(connection)
        assert len(server.calls) == works


async def test_a_rotated_certificate_is_picked_up(connect, pairs, monkeypatch):
    monkeypatch.setattr(http, "_REREAD_FILES_AFTER", 0)
    certificate, key = pairs["o"]
    tls = ExtenderTLSConfig(insecure=True, cert_file=str(certificate), key_file=str(key))
    with ExtenderServer((*pairs["s"], pairs["c"][0]), verb={}) as server:
        connection = connect(server.url, tls_config=tls)
        certificate.write_bytes(pairs["c"][0].read_bytes())
        await failure_of(connection)
        key.write_bytes(pairs["c"][1].read_bytes())
        assert await connection.post("verb", b"{}", binds=False) == b"{}"


async def test_unusable_tls_settings_are_refused_at_once(connect):
    with pytest.raises(ExtenderError, match="not a PEM certificate"):
        connect("https://127.0.0.1", tls_config=ExtenderTLSConfig(ca_data=b"junk"))


def test_an_offline_run_asks_but_never_binds():
    server = ExtenderServer(filter=pass_all, prioritize=[{"Host": "b", "Score": 10}])
    config = {"extenders": [{"urlPrefix": server.url, **ALL_VERBS}]}
    with (
        server,
        closing(OfflineExtenders()) as extenders,
        InProcessScheduler(config=config, extenders=extenders) as scheduler,
    ):
        scheduler.add(make_node("a"), make_node("b"), make_pod("p"))
        assert scheduler.node_of("p") == "b"
    assert [path for path, _ in server.calls] == ["filter", "prioritize"]
