"""When a merge should let input gather. Like the clock, this is told the time and calls nothing.

Waking a thread costs more than reading an event once it is awake. So while many sockets are busy,
a short pause before each look lets one wake-up serve them all.
"""

from collections.abc import Iterable

GATHER = 0.001
"""The seconds from one look at busy sockets to the next, which is the most that an item waits."""
# A pause pays once this many different sockets have input in each such interval. One fast socket
# does not count, since a pause would only slow it down.
_BUSY = 3


class Pace:
    def __init__(self, now: float) -> None:
        self.next_look = now
        """The sockets are not worth another look before this."""
        self._since = now
        self._heard: set[int] = set()

    def looked(self, now: float, ready: Iterable[int]) -> None:
        """A look has found input on these sockets."""
        self._heard.update(ready)
        if (intervals := (now - self._since) / GATHER) >= 1:
            if len(self._heard) >= _BUSY * intervals:
                self.next_look = now + GATHER
            self._since, self._heard = now, set()
