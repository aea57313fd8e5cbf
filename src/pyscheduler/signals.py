"""SIGTERM and SIGINT, for a command that has something to finish or to hand over."""

import asyncio
import signal


class StopRequest:
    def __init__(self) -> None:
        self.made = False
        """Any thread may ask. It does not wait for the event loop, which a plugin may block."""
        self._noticed = asyncio.Event()

    def listen(self) -> None:
        """From now on a signal makes the request, and no longer ends the process."""
        loop = asyncio.get_running_loop()

        def note(*_signal: object) -> None:
            self.made = True
            if not loop.is_closed():
                loop.call_soon_threadsafe(self._noticed.set)

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, note)

    async def wait(self) -> None:
        await self._noticed.wait()
