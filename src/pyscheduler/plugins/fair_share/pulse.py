"""When FairShare looks at what no event announces: each second, or in a replay only as needed."""

import asyncio
import math
from collections.abc import AsyncIterator
from itertools import count


class Pulse:
    def __init__(self) -> None:
        self.is_steady = True
        self._is_needed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def __aiter__(self) -> AsyncIterator[int]:
        for beat in count(1):
            await asyncio.sleep(1)
            self._is_needed.clear()
            yield beat
            if not self.is_steady:
                await self._is_needed.wait()

    def beat_soon(self) -> None:
        self._is_needed.set()

    def beat_after(self, seconds: float) -> None:
        """In place of what was last asked for in this way."""
        if self._timer:
            self._timer.cancel()
        if seconds < math.inf and not self.is_steady:
            # The beat comes a second after it is found to be needed.
            self._timer = asyncio.get_running_loop().call_later(seconds - 1, self.beat_soon)
