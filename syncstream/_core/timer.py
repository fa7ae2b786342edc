"""Holding a stream to its clocks in real time."""

from __future__ import annotations

from time import monotonic
from typing import Any

from .._errors import StreamTimeout
from .clock import NEVER, NOT_DUE, Clock, Due, Limits
from .outcome import Outcome
from .sources import Source
from .watchdog import LONGEST_WAIT, Alarm, longest_wait

LATE_READS = 16
"""How many reads may follow a deadline, to take the input that had arrived by then.

Without a bound, a server that sends pings without a pause could put the deadline off for ever.
"""
_CATCH_UP = 0.1  # seconds in which that bound does not apply, since a read may bring only one ping


class Timer(Alarm):
    """Says how long each read may wait, and stops the stream when a limit passes.

    A limit is enforced in one of two ways. The cheapest read is one plain blocking call, so for
    that the timer publishes the next deadline, and the watchdog aborts the source when it comes.
    But an abort is for good. A read that must be able to come back empty-handed, for a poll or for
    a connection's own limits, gets a timeout instead, and the reader judges the limits afterwards.

    Only the reading thread touches the clocks. The watchdog sees `_published` alone, which is
    replaced whole, so it can never pair one limit with another's deadline.
    """

    def __init__(self, outcome: Outcome, source: Source[Any]) -> None:
        self.clock = Clock(Limits())
        self.connection: Clock | None = None
        """The limits of a subscription's current connection."""
        self.late_reads = 0
        """How many reads in a row have begun after a limit had passed."""
        self._late_since = 0.0
        self._outcome = outcome
        self._source = source
        self._published = self._between_reads = NOT_DUE
        self._polled = False
        self._longest_wait = longest_wait()

    @property
    def is_catching_up(self) -> bool:
        """Whether a limit has just been found to have passed, with input still unread."""
        return self.late_reads > 0 and monotonic() < self._late_since + _CATCH_UP

    @property
    def is_flooded(self) -> bool:
        """Whether a limit has passed, and the extra reads for what had arrived are used up."""
        return self.late_reads > LATE_READS and not self.is_catching_up

    def publish(self) -> None:
        """Tell the watchdog what to enforce between reads. Call this after changing the clock."""
        self._published = self._between_reads = self.clock.between_reads(polled=self._polled)
        self.check(monotonic())

    def begin_read(self, until: float) -> float | None:
        """Return the timeout for a read that must be back by `until`, or `None` to block."""
        if self._polled is (until == NEVER):
            self._polled = not self._polled
            self.publish()
        now = monotonic()
        if not self._polled and self.connection is None and self._longest_wait == LONGEST_WAIT:
            due = self.clock.wait(now)
            if now < due[0]:
                self.late_reads = 0
                self._published = due
                if due[0] < self.wake_at:
                    self.check(now)
                return None
        return self._timeout(now, until)

    def heard(self) -> None:
        """A read has brought input that is not yet known to be progress."""
        self._published = self._between_reads
        self.clock.heard()
        if self.connection is not None:
            self.connection.heard()

    def disconnected(self) -> None:
        self._published = self._between_reads
        self.connection = None

    def progress(self) -> None:
        self._published = self._between_reads
        self.late_reads = 0
        self.clock.progress()
        if self.connection is not None:
            self.connection.progress()

    def pause(self) -> None:
        now = monotonic()
        self.clock.pause(now)
        if self.connection is not None:
            self.connection.pause(now)

    def wait(self, now: float) -> float:
        """The caller is waiting. Return when the first limit of either clock passes."""
        deadline = self.clock.wait(now)[0]
        return deadline if self.connection is None else min(deadline, self._connection_due(now)[0])

    def nothing_came(self, events: int) -> StreamTimeout | None:
        """After a read that found nothing, stop the stream if one of its limits has passed.

        If instead one of the connection's has, return the error for that.
        """
        self._published = self._between_reads
        now = monotonic()
        deadline, limit = self.clock.wait(now)
        if deadline <= now:
            self._outcome.expire(limit)
            return None
        deadline, limit = self._connection_due(now)
        return self.connection.error(limit, events) if self.connection and deadline <= now else None

    def deadline(self) -> float:
        return self._published[0]

    def expire(self, now: float) -> None:
        deadline, limit = self._published
        if deadline <= now:
            self._outcome.expire(limit)
        else:
            self.check(now)  # The reader moved on after the watchdog had read the deadline.

    def _timeout(self, now: float, until: float) -> float:
        if self._published[0] <= now:
            self.expire(now)  # Under gevent, a flood of input keeps the watchdog from running.
        deadline = self.wait(now)
        if now < deadline:
            self.late_reads = 0
            return max(0, min(deadline - now, until - now, self._longest_wait))
        # The limit passed while nobody was reading, and the item that meets it may have arrived.
        self.late_reads += 1
        if self.late_reads > 1:
            return self._source.lag
        self._late_since = now
        return 0

    def _connection_due(self, now: float) -> Due:
        if self.connection is None or self.clock.is_suspended:
            return NOT_DUE
        return self.connection.wait(now)
