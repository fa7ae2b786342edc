"""The rules of time. The clock is told what happens and when, and says which limit is due next.

It reads no clock and calls nothing, so tests can give it exact times.
"""

import enum
import math
from typing import NamedTuple

from .._errors import (
    FirstEventTimeout,
    IdleTimeout,
    ReadTimeout,
    StreamTimeout,
    TotalTimeout,
    after_events,
)

NEVER = math.inf


class Limit(enum.IntEnum):
    """The ways for time to run out. When two are due at once, the first of these is reported."""

    TOTAL = enum.auto()
    GRACE = enum.auto()
    FIRST_EVENT = enum.auto()
    IDLE = enum.auto()
    READ = enum.auto()


Due = tuple[float, Limit]
"""A deadline, and the limit that passes at it."""
NOT_DUE: Due = (NEVER, Limit.TOTAL)
_READ = Limit.READ  # Looking up an enum's member is slow before Python 3.12.


class Limits(NamedTuple):
    """Seconds, with `NEVER` for a limit that is off."""

    first_event: float = NEVER
    idle: float = NEVER
    first_read: float = NEVER
    """The read limit until the first event."""
    read: float = NEVER
    total: float = NEVER
    total_since: float = 0
    """The clock reading from which the total counts."""


class Clock:
    """Keeps one set of limits.

    The first-event, idle and read limits count only the time that the caller spends waiting, so a
    slow loop body causes no timeout. The total and the grace count elapsed time.

    The grace is the time that a stream has to end once it has said all that matters. It suspends
    every other limit.
    """

    def __init__(self, limits: Limits) -> None:
        self.waiting_since: float | None = None
        """When the wait for progress began, moved later by any pauses. `None` during a pause."""
        self.in_grace = False
        """Whether the caller's own test for the end has passed, which cannot be undone."""
        self._limits = limits
        self._waited = 0.0  # for progress, before the latest pause
        self._silent_since: float | None = None
        self._had_progress = False
        self._heard = False  # whether anything has come since the latest progress
        self._grace_at = NEVER
        self._reply_at = NEVER
        self._reply_suspends = False
        self._update()

    def set_limits(self, limits: Limits) -> None:
        self._limits = limits
        self._update()

    def wait(self, now: float) -> Due:
        """The caller is waiting for input. Return the limit that passes first if none comes."""
        if self.waiting_since is None:
            self.waiting_since = now - self._waited
        if self._silent_since is None:
            self._silent_since = now
        # This is the `min` of three `Due`s, which costs too much to do for every live event.
        deadline, limit = self.waiting_since + self._allowance, self._allowance_limit
        if self._silent_since + self._silence < deadline:
            deadline, limit = self._silent_since + self._silence, _READ
        return self._fixed if self._fixed[0] <= deadline else (deadline, limit)

    def pause(self, now: float) -> None:
        """The caller has an item that was no progress, and is not waiting while they use it."""
        if self.waiting_since is not None:
            self._waited = now - self.waiting_since
        self.waiting_since = self._silent_since = None

    def heard(self) -> None:
        """Input came, which may be only a ping or part of an item."""
        self._silent_since = None
        self._heard = True

    def progress(self) -> None:
        """An item was progress, so the wait for the next one starts afresh."""
        self.waiting_since = self._silent_since = None
        self._waited = 0.0
        self._heard = False
        if not self._had_progress:
            self._had_progress = True
            self._update()

    def begin_grace(self, deadline: float) -> None:
        """The caller's test for the end has passed. A second call never extends the grace."""
        self.in_grace = True
        self._grace_at = min(self._grace_at, deadline)
        self._update()

    def await_reply(self, deadline: float, *, suspends: bool) -> None:
        """Set the time at which silence ends a reply as whole, or clear it with `NEVER`.

        With `suspends`, the other limits are off until then, as they are in a grace.
        """
        if self._reply_suspends and not suspends:
            self.waiting_since, self._waited = None, 0.0  # The time in the grace was not idle.
        self._reply_at, self._reply_suspends = deadline, suspends
        self._update()

    @property
    def is_suspended(self) -> bool:
        return self.in_grace or self._reply_suspends

    def between_reads(self, *, polled: bool) -> Due:
        """Return the limit that is enforced even while nobody is reading.

        A reply's grace is not, and nor is any grace of a stream that is being polled. Those are
        judged by the next read, after it has taken what has arrived.
        """
        if not self.is_suspended:
            return self._total()
        return NOT_DUE if polled else (self._grace_at, Limit.GRACE)

    def error(self, limit: Limit, events: int) -> StreamTimeout:
        """Return the error for a limit that has passed. The grace is a quiet end, and has none."""
        after = after_events(events)
        pings = ", only pings, keep-alives or part of one" if self._heard else ""
        if limit is Limit.FIRST_EVENT:
            return FirstEventTimeout(
                f"no first event within {self._limits.first_event:g} s{pings}; "
                "raise first_event_timeout if this server takes longer to start",
                seconds=self._limits.first_event,
            )
        if limit is Limit.IDLE:
            return IdleTimeout(
                f"no event for {self._limits.idle:g} s {after}{pings}; "
                "raise idle_timeout if this server pauses longer",
                seconds=self._limits.idle,
            )
        if limit is Limit.READ:
            return ReadTimeout(
                f"not one byte for {self._limits.read:g} s {after}; raise read_timeout, or the "
                "timeout given to requests, if this server is silent for longer",
                seconds=self._limits.read,
            )
        return TotalTimeout(
            f"the stream had not ended at {self._limits.total:g} s, {after}; "
            "raise total_timeout to give it longer",
            seconds=self._limits.total,
        )

    def _total(self) -> Due:
        return self._limits.total_since + self._limits.total, Limit.TOTAL

    def _update(self) -> None:
        """Work out what is in force now, so that `wait`, which runs for every read, need not."""
        limits, grace = self._limits, (min(self._grace_at, self._reply_at), Limit.GRACE)
        self._allowance_limit = Limit.IDLE if self._had_progress else Limit.FIRST_EVENT
        self._fixed: Due = grace if self.is_suspended else min(grace, self._total())
        if self.is_suspended:
            self._allowance = self._silence = NEVER
        elif self._had_progress:
            self._allowance, self._silence = limits.idle, limits.read
        else:
            self._allowance, self._silence = limits.first_event, limits.first_read
