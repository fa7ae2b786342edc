"""The deadline rules. First-event, idle and grace are phases of this one clock."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from .._errors import FirstEventTimeout, IdleTimeout, ReadTimeout, StreamTimeout, TotalTimeout
from .defaults import Limits
from .stopper import Stop, Stopper
from .watchdog import NEVER, Alarm


class Clock(Alarm):
    """Stops a stream when one of its limits passes.

    Whoever judges the items drives it, through `progress`, `pause`, `begin_grace` and
    `cancel_grace`. Only the reading thread writes the deadlines; the watchdog reads them.
    """

    def __init__(self, stopper: Stopper, wind_down: Callable[[bool], None]) -> None:
        self.started_at = monotonic()
        self.in_grace = False
        self._stopper = stopper
        self._wind_down = wind_down
        self._standing_by = False
        self._had_progress = False
        self._reads = 0  # since the last progress
        self._idle_at = self._read_at = NEVER  # NEVER unless the caller is waiting

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits
        self._enter_phase()
        if not self.in_grace:
            self._end_at = NEVER if self._standing_by else self.started_at + limits.total
            self.check(monotonic())

    def _enter_phase(self) -> None:
        if self.in_grace or self._standing_by:
            self._allowance = self._read_limit = NEVER
        elif self._had_progress:
            self._allowance, self._read_limit = self.limits.idle, self.limits.read
        else:
            self._allowance, self._read_limit = self.limits.first_event, self.limits.first_read
        self._idle_at = self._read_at = NEVER
        self._left = self._allowance  # of waiting, before the next progress is due

    def begin_read(self) -> None:
        """The caller is about to wait for input."""
        now = monotonic()
        self._reads += 1
        idle_at = self._idle_at
        if idle_at == NEVER:
            self._idle_at = idle_at = now + self._left
        self._read_at = read_at = now + self._read_limit
        wake_at = self.wake_at
        # Passed deadlines are noticed here too, because under gevent a flood starves the watchdog.
        if idle_at < wake_at or read_at < wake_at or self._end_at < wake_at or wake_at <= now:
            self.check(now)

    def end_read(self) -> None:
        """Input came, but it is not yet known to be progress."""
        self._read_at = NEVER

    def resume(self) -> None:
        """The caller is waiting again, on items that have already arrived."""
        if self._idle_at == NEVER:
            self._idle_at = monotonic() + self._left

    def pause(self) -> None:
        """The caller gets an item that is no progress. Its loop body is not timed."""
        if self._idle_at != NEVER:
            self._left = self._idle_at - monotonic()
            self._idle_at = NEVER

    def progress(self) -> None:
        """An item is progress, so the wait for the next one starts afresh."""
        self._idle_at = self._read_at = NEVER
        self._left = self._allowance
        self._reads = 0
        if not self._had_progress:
            self._had_progress = True
            self._enter_phase()

    def begin_grace(self, *, since: float | None = None, at_most: float = NEVER) -> None:
        """Give the stream its grace to end, and no other limit. A second call never extends it."""
        now = monotonic()
        deadline = (now if since is None else since) + min(self.limits.grace, at_most)
        if not self.in_grace:
            self._end_at = NEVER  # first, or the watchdog could take the total for the grace
            self.in_grace = True
            self._wind_down(True)
            self._enter_phase()
        self._end_at = min(self._end_at, deadline)
        self.check(now)

    def cancel_grace(self) -> None:
        """The stream turned out to have more to say."""
        self._end_at = NEVER
        self.in_grace = False
        self._wind_down(False)
        self.set_limits(self.limits)

    def stand_by(self, standing_by: bool) -> None:
        """Keep no limit while the grace of a stream around this one, or inside it, runs."""
        if standing_by != self._standing_by:
            self._standing_by = standing_by
            self._wind_down(standing_by)
            self.set_limits(self.limits)

    def deadline(self) -> float:
        return min(self._idle_at, self._read_at, self._end_at)

    def expire(self, now: float) -> None:
        in_grace, end_at = self.in_grace, self._end_at
        idle_at, read_at = self._idle_at, self._read_at
        first = min(end_at, idle_at, read_at)
        if first > now or in_grace != self.in_grace:
            self.check(now)  # the reader moved on since the deadline was read
        elif first == end_at:
            self._stopper.stop(Stop.GRACE if in_grace else Stop.TOTAL, halt=not in_grace)
        elif first == idle_at:
            self._stopper.stop(Stop.IDLE if self._had_progress else Stop.FIRST_EVENT)
        else:
            self._stopper.stop(Stop.READ)

    def timeout_error(self, cause: Stop, events: int) -> StreamTimeout | None:
        """Return the error for a cause, or `None` if it is a quiet end."""
        limits = self.limits
        after = f"after {events:,} event{'' if events == 1 else 's'}"
        pings = ", only pings, keep-alives or part of one" if self._reads > 1 else ""
        if cause is Stop.FIRST_EVENT:
            return FirstEventTimeout(
                f"no first event within {limits.first_event:g} s{pings}; "
                "raise first_event_timeout if this server takes longer to start"
            )
        if cause is Stop.IDLE:
            return IdleTimeout(
                f"no event for {limits.idle:g} s {after}{pings}; "
                "raise idle_timeout if this server pauses longer"
            )
        if cause is Stop.READ:
            return ReadTimeout(
                f"not one byte for {limits.read:g} s {after}; raise read_timeout, or the timeout "
                "given to requests, if this server is silent for longer"
            )
        if cause is Stop.TOTAL:
            return TotalTimeout(
                f"the stream had not ended at {limits.total:g} s, {after}; "
                "raise total_timeout to give it longer"
            )
        return None
