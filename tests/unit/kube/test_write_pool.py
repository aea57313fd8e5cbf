import asyncio
import re
import ssl

import pytest

from pyscheduler.kube.transport.errors import Fenced
from pyscheduler.kube.transport.write_pool import ConnectFailed, WritePool

CREATED = b"HTTP/1.1 201 Created\r\n"
OK = CREATED + b"Content-Length: 2\r\n\r\nok"
CHUNKED = CREATED + b"Transfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n"
HANG_UP = object()


class Server:
    """Answers each request with the next script: bytes to send, events to await, or HANG_UP."""

    def __init__(self):
        self.scripts, self.requests, self.handlers = [], asyncio.Queue(), []

    async def serve(self, reader, writer):
        self.handlers.append(asyncio.current_task())
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"Length: (\d+)", head)[1]))
                self.requests.put_nowait(head + body)
                for step in self.scripts.pop(0) if self.scripts else [OK]:
                    if step is HANG_UP:
                        return
                    if isinstance(step, bytes):
                        writer.write(step)
                    await (step.wait() if isinstance(step, asyncio.Event) else asyncio.sleep(0))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async def post(self, *script, timeout=30, may_write=lambda: True):
        self.scripts += [script] if script else []
        reply = await self.pool.request("POST", "/x", "text/plain", b"hi", timeout, may_write)
        return reply.status, await reply.read()


@pytest.fixture
async def server():
    server = Server()
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0) as server.listener:
        server.port = server.listener.sockets[0].getsockname()[1]
        server.pool = WritePool(f"http://127.0.0.1:{server.port}/prefix/", None, 30)
        server.pool.present(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), [("Token", "a\r\nb")])
        yield server
        server.pool.distrust_open_connections()
        await asyncio.gather(*server.handlers)  # each ends only if its connection was closed


async def test_what_is_sent(server):
    await server.post()
    assert (await server.requests.get()).decode() == (
        f"POST /prefix/x HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\nToken: a b\r\n"
        "Content-Type: text/plain\r\nContent-Length: 2\r\n\r\nhi"
    )


GOOD_REPLIES = {
    "plain": ([OK], True),
    "split": ([bytes([each]) for each in OK], True),
    "chunked": ([CHUNKED, b"0\r\n\r\n"], True),
    "after an interim one": ([b"HTTP/1.1 100 Continue\r\nContent-Length: 0\r\n\r\n", OK], True),
    "connection: close": ([OK.replace(b"Content", b"Connection: close\r\nContent")], False),
    "ended by EOF": ([CREATED + b"\r\no", b"k", HANG_UP], False),
    "followed by another": ([OK + OK.replace(b"201", b"500")], False),
    "followed by garbage": ([OK + b"what?"], False),
}
BAD_REPLIES = {
    "none": [HANG_UP],
    "garbage": [b"SSH-2.0\r\n"],
    "cut in the head": [CREATED, HANG_UP],
    "cut in the body": [OK[:-1], HANG_UP],
    "cut between chunks": [CHUNKED, HANG_UP],
    "only an interim one": [b"HTTP/1.1 100 Continue\r\n\r\n", HANG_UP],
}


@pytest.mark.parametrize(("script", "reused"), GOOD_REPLIES.values(), ids=GOOD_REPLIES)
async def test_good_replies(server, script, reused):
    assert await server.post(*script) == await server.post() == (201, b"ok")
    assert len(server.handlers) == (1 if reused else 2)


@pytest.mark.parametrize("script", BAD_REPLIES.values(), ids=BAD_REPLIES)
async def test_a_bad_reply_leaves_the_outcome_unknown(server, script):
    await server.post()
    with pytest.raises(ConnectionError):
        await server.post(*script)
    assert await server.post() == (201, b"ok")


async def test_a_timeout_does_not_end_a_reply(server):
    await server.post()  # so that the short timeout is not for connecting
    with pytest.raises(TimeoutError):
        await server.post(CREATED + b"\r\no", timeout=0.5)


async def test_each_request_on_a_connection_has_its_own_timeout(server, monkeypatch):
    loop, late = asyncio.get_running_loop(), asyncio.Event()
    await server.post(timeout=60)
    await server.requests.get()
    second = asyncio.create_task(server.post(late, OK, timeout=600))
    await server.requests.get()
    monkeypatch.setattr(loop, "time", lambda real=loop.time: real() + 61)
    loop.call_later(0.01, late.set)  # after the first request's timer
    assert await second == (201, b"ok")
    with pytest.raises(TimeoutError):
        await server.post(b"", timeout=0.01)
    assert len(server.handlers) == 1


@pytest.mark.parametrize("cancelled", [True, False], ids=["cancelled", "distrusted"])
async def test_a_busy_connection_is_not_reused_after(server, cancelled):
    answer = asyncio.Event()
    busy = asyncio.create_task(server.post(answer, OK))
    await server.requests.get()
    (busy.cancel if cancelled else server.pool.distrust_open_connections)()
    answer.set()
    await asyncio.wait([busy])
    assert busy.cancelled() if cancelled else busy.result() == (201, b"ok")
    await server.post()
    assert len(server.handlers) == 2


async def test_nothing_is_sent_past_the_fence(server):
    with pytest.raises(Fenced):
        await server.post(may_write=lambda: False)
    await server.post()
    assert server.requests.qsize() == 1


async def test_a_refused_connection_is_known_to_have_sent_nothing(server):
    server.listener.close()
    with pytest.raises(ConnectFailed):
        await server.post()
