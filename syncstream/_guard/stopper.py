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

    def __init__(self, abort: Callable[[], None]) -> None:
        self.causes: list[Stop | Exception] = []  # appending is atomic; only the first counts
        self.halted = False
        """Whether items that have arrived are withheld too."""
        self.cancel_quietly = False
        self._abort = abort

    def stop(self, cause: Stop | Exception, *, halt: bool = False) -> None:
        if halt:
            self.halted = True
        if not self.causes:
            self.causes.append(cause)
            self._abort()

    def cancel(self, reason: object) -> None:
        self.stop(Stop.CLOSED if self.cancel_quietly else StreamCancelled(reason), halt=True)
