"""How many writes to keep in flight: enough to fill the way to the server, and to keep it busy."""

import math
import time

# A wider window, if its writes began to hang, could take all the seats of our priority level.
_MAX_GROWTH = 6
_SHORTEST_ROUND = 0.1
_ROUND_TRIP_MEMORY = 10.0
# A server whose quickest reply takes longer is not far, but slow.
_LONGEST_ROUND_TRIP = 1.0
_CAUTION_AFTER_THROTTLING = 10.0


class Window:
    """`usual` writes for the server to work on, plus those that are merely travelling.

    By Little's law, the travelling ones are the rate of replies times the round trip, for which
    the quickest recent reply is taken. So distance widens the window, and a busy server does not.
    """

    def __init__(self, usual: int) -> None:
        self.usual = self.size = usual
        self._quickest = self._quickest_before = math.inf
        self._forget_at = self._halved_at = -math.inf
        self._round_began = time.monotonic()
        self._replies = 0

    def answered(self, sent_at: float) -> None:
        now = time.monotonic()
        if now > self._forget_at:
            self._forget_at = now + _ROUND_TRIP_MEMORY
            self._quickest_before, self._quickest = self._quickest, math.inf
        self._quickest = min(self._quickest, now - sent_at)
        self._replies += 1
        round_trip, elapsed = min(self._quickest, self._quickest_before), now - self._round_began
        if elapsed >= max(round_trip, _SHORTEST_ROUND):
            distance = round_trip if round_trip <= _LONGEST_ROUND_TRIP else 0.0
            wanted = self.usual + int(self._replies / elapsed * distance)
            is_cautious = now < self._halved_at + _CAUTION_AFTER_THROTTLING
            widest = self.size + 1 if is_cautious else 2 * self.size
            self.size = min(wanted, widest, self.usual * _MAX_GROWTH)
            self._round_began, self._replies = now, 0

    def throttled(self, sent_at: float) -> None:
        if sent_at > self._halved_at:  # else it left under the window that was already too wide
            self._halved_at = time.monotonic()
            self.size = max(self.size // 2, 1)
