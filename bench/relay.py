"""Puts distance between a client and a server on loopback. It prints the port to connect to.

Usage: relay.py SERVER_PORT ROUND_TRIP_SECONDS
"""

import asyncio
import sys

import uvloop


class End(asyncio.Protocol):
    """Passes on what it receives, half a round trip later and in order."""

    def __init__(self, delay: float) -> None:
        self.received: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        self._delay = delay

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.received.put_nowait((asyncio.get_running_loop().time() + self._delay, data))

    def connection_lost(self, _error: Exception | None) -> None:
        self.data_received(b"")

    async def pass_on_to(self, other: "End") -> None:
        while not other.transport.is_closing():
            due, data = await self.received.get()
            await asyncio.sleep(due - asyncio.get_running_loop().time())
            if data and not other.transport.is_closing():
                other.transport.write(data)
            else:
                other.transport.close()


async def serve(port: int, round_trip: float) -> None:
    async def join(near: End) -> None:
        await asyncio.sleep(round_trip)  # TCP's handshake
        _, far = await loop.create_connection(lambda: End(round_trip / 2), "127.0.0.1", port)
        await asyncio.gather(near.pass_on_to(far), far.pass_on_to(near))

    def accept() -> End:
        near = End(round_trip / 2)
        tasks.create_task(join(near))
        return near

    loop = asyncio.get_running_loop()
    async with asyncio.TaskGroup() as tasks:
        server = await loop.create_server(accept, "127.0.0.1", 0, backlog=1024)
        print(server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), float(sys.argv[2])))
