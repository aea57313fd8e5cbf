import asyncio
import socket

import aiohttp
from yarl import URL

from pyscheduler.kube.transport.connector import Connector


async def test_a_tls_read_that_ends_after_the_close_is_the_only_error_left_unlogged(caplog):
    async with Connector():
        for cause in ("unable to perform operation; the handler is closed", "something else"):
            asyncio.get_running_loop().call_exception_handler(
                {"message": "Fatal error on SSL protocol", "exception": RuntimeError(cause)}
            )
    assert [str(record.exc_info[1]) for record in caplog.records] == ["something else"]


async def test_a_quiet_connection_is_probed_so_that_a_dead_peer_shows_within_30_s():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = URL.build(scheme="http", host="127.0.0.1", port=server.getsockname()[1])
        request = aiohttp.ClientRequest("GET", url, loop=asyncio.get_running_loop())
        async with Connector() as connector:
            connection = await connector.connect(request, [], aiohttp.ClientTimeout())
            option = connection.transport.get_extra_info("socket").getsockopt
            assert option(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            names = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
            idle, interval, count = (option(socket.IPPROTO_TCP, name) for name in names)
            connection.close()
    assert idle + interval * count < 30
