"""Real extenders for a run in virtual time. They are asked, but never told to bind."""

import asyncio

from pyscheduler.config import Extender
from pyscheduler.kube import HttpExtenders, LoopThread
from pyscheduler.kube.transport.extenders import HttpConnection


class OfflineExtenders:
    """An `ExtenderTransport`. Close it after the scheduler that uses it.

    Calls run on a loop in real time, and virtual time stands still until they are answered.
    """

    may_bind = False

    def __init__(self) -> None:
        self._http = HttpExtenders()
        self._thread = LoopThread("extenders")

    def connect(self, extender: Extender) -> "_Connection":
        return _Connection(self._http.connect(extender), self._thread)

    def close(self) -> None:
        self._thread.submit(self._http.close()).result()
        self._thread.close()


class _Connection:
    def __init__(self, connection: HttpConnection, thread: LoopThread) -> None:
        self._connection = connection
        self._thread = thread

    async def post(self, path: str, body: bytes, *, binds: bool) -> bytes:
        reply = self._thread.submit(self._connection.post(path, body, binds=binds))
        return await asyncio.to_thread(reply.result)

    def close(self) -> None:
        async def close() -> None:
            self._connection.close()

        self._thread.submit(close()).result()
