"""Why a stream stopped."""

from __future__ import annotations

import enum
from collections.abc import Callable

from .._errors import StreamCancelled


class Stop(enum.Enum):
    """The causes that are not exceptions."""

    END = enum.auto()
    CLOSED = enum.auto()
    GRACE = enum.auto()
    FIRST_EVENT = enum.auto()
    IDLE = enum.auto()
    READ = enum.auto()
    TOTAL = enum.auto()


class Stopper:
    """Every stop records its cause here and then aborts the source.

    Any thread or signal handler may call it, so it takes no lock. The reading thread turns the
    first cause into the outcome.
    """

    def __init__(self, abort: Callable[[], None], *, cancel_quietly: bool) -> None:
        self.causes: list[Stop | Exception] = []  # appending is atomic; only the first counts
        self.halted = False
        """Whether items that have arrived are withheld too."""
        self.settled = False
        """Whether the outcome is fixed and the source closed."""
        self._cancel_quietly = cancel_quietly
        self._abort = abort

    def stop(self, cause: Stop | Exception, *, halt: bool = False) -> None:
        if halt:
            # An expired grace promises every item that came in time, so it cannot explain a halt.
            if self.causes[:1] == [Stop.GRACE] and not self.settled:
                self.causes[0] = cause
            self.halted = True
        if not self.causes:
            self.causes.append(cause)
            self._abort()

    def cancel(self, reason: object) -> None:
        self.stop(Stop.CLOSED if self._cancel_quietly else StreamCancelled(reason), halt=True)
