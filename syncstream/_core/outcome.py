"""Why a stream stopped."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from .._errors import StreamCancelled
from .clock import Limit
from .sources import Source


class Stop(enum.Enum):
    """The causes that are neither an exception nor a limit."""

    END = enum.auto()
    """The source came to its end."""
    CUT = enum.auto()
    """The connection broke after all that mattered had come."""
    CLOSED = enum.auto()


Cause = Stop | Limit | Exception


class Outcome:
    """Every stop records its cause here, and only then aborts the source.

    The order matters, because the reader sees an abort as a broken connection or even as a clean
    end, and has to know better. Any thread or signal handler may call these methods, so they take
    no lock but a `SocketGuard`'s re-entrant one: a handler can interrupt the thread that holds it.
    """

    def __init__(self, source: Source[Any]) -> None:
        self.draining = False
        self.ended = False
        self.halted = False
        self.wake: Callable[[], object] | None = None
        """Tells a merge that this stream has stopped."""
        self._source = source
        self._causes: dict[str, Cause] = {}  # setdefault is atomic, so the first cause stays

    @property
    def end_cause(self) -> Cause:
        return self._causes["end"]

    @property
    def halt_cause(self) -> Cause:
        return self._causes["halt"]

    def drain(self) -> None:
        """Take no more input, but let what has arrived be read."""
        self.draining = True
        self._source.stop_input()
        self._tell()

    def end(self, cause: Cause) -> None:
        """Stop once the queued items have been delivered."""
        self._causes.setdefault("end", cause)
        self.ended = True
        self._source.abort()
        self._tell()

    def halt(self, cause: Cause) -> None:
        """Stop now, and drop the queued items."""
        self._causes.setdefault("halt", cause)
        self.halted = True
        self._source.abort()
        self._tell()

    def expire(self, limit: Limit) -> None:
        if limit is Limit.TOTAL:
            self.halt(limit)
        elif limit is Limit.GRACE:
            self.drain()
        else:
            self.end(limit)

    def cancel(self, reason: object) -> None:
        """A `CancelToken` calls this."""
        self.halt(StreamCancelled(reason))

    def _tell(self) -> None:
        if (wake := self.wake) is not None:
            wake()
