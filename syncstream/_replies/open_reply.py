"""Retrying and falling back until some sender's reply has begun."""

from __future__ import annotations

import queue
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, NoReturn, TypeVar

from .._core.cancel import CancelToken
from .._core.clock import NEVER, Clock, Limit
from .._core.defaults import GENERIC, check_seconds
from .._core.options import ReplyOptions, check_callables, check_options
from .._core.queues import take
from .._core.rules import Layer, Rules
from .._core.watchdog import longest_wait
from .._errors import StreamCancelled
from .._feeds.backoff import Backoff, describe
from .._http.attempt import stop_when_abandoned
from .._http.tracebacks import public_traceback
from .._log import log
from .._typing import Unpack
from .reply import Reply
from .retryable import is_a_bug, is_retryable, requested_wait
from .trial import Sender, Trial

T = TypeVar("T")
ShouldRetry = Callable[[Exception, int], object]
OnRetry = Callable[[Exception, int, float], object]

_LONGEST_WAIT = 60.0  # seconds, for our own backoff and for a server's Retry-After
_JITTER = 0.25


def open_reply(
    *senders: Callable[[], Reply[T]],
    max_retries: int = 2,
    retry_delay: float = 0.5,
    hedge_after: float | None = None,
    should_retry: ShouldRetry | None = None,
    on_retry: OnRetry | None = None,
    **options: Unpack[ReplyOptions],
) -> Reply[T]:
    """Return the first reply that produces a delta, or that ends whole without one. It is unread.

    `senders` are functions that each send a request and return a `Reply`. They are tried in order,
    each on a worker thread. If all fail, those whose failure may pass get up to `max_retries` more
    rounds, after a wait that starts at `retry_delay` and doubles. Nothing is retried after the
    first delta, so no text is ever repeated.

    With `hedge_after`, the next sender also starts when none has made progress for that many
    seconds. `should_retry(error, attempt)` replaces our judgement of a failure, and
    `on_retry(error, attempt, delay)` observes. `first_event_timeout` bounds each attempt from the
    start of its request, and `total_timeout` and `cancel` cover everything. The other options pass
    to each reply.

    Raises `TotalTimeout`, `StreamCancelled`, or the last error with the earlier ones chained.
    """
    check_options(options, ReplyOptions)
    check_callables(should_retry=should_retry, on_retry=on_retry)
    check_seconds("retry_delay", retry_delay, optional=False)
    check_seconds("hedge_after", hedge_after)
    if not senders or not all(map(callable, senders)):
        raise TypeError("open_reply takes functions, such as lambda: openai_chat_stream(...)")
    if isinstance(max_retries, bool) or not isinstance(max_retries, int) or max_retries < 0:
        raise ValueError(f"max_retries must be a whole number, zero or more, not {max_retries!r}")
    if hedge_after is not None and len(senders) < 2:
        raise ValueError("hedge_after needs two senders; to hedge with one, pass it twice")
    schedule = _Schedule(senders, max_retries, Backoff(retry_delay, _LONGEST_WAIT, _JITTER))
    race = _Race(schedule, Layer(options, since=monotonic()), hedge_after, should_retry, on_retry)
    return race.run()


class _Schedule:
    """Says which sender is next, and when. It is given the time, and calls nothing."""

    def __init__(self, senders: tuple[Sender, ...], max_retries: int, backoff: Backoff) -> None:
        self._backoff = backoff
        self._max_retries = max_retries
        self._round = 0
        self._round_starts_at = 0.0
        # Senders are known by their position.
        self._waiting = set(range(len(senders)))
        self._next_round: set[int] = set()
        self._not_before = [0.0] * len(senders)
        self.senders = senders

    def next(self, now: float) -> tuple[float, int] | None:
        """Return when the next sender of this round may start, and its position."""
        earliest = max(now, self._round_starts_at)
        starts = ((max(earliest, self._not_before[sender]), sender) for sender in self._waiting)
        return min((start for start in starts if start[0] < NEVER), default=None)

    def start(self, sender: int) -> None:
        self._waiting.remove(sender)

    def again(self, sender: int) -> None:
        self._next_round.add(sender)

    def hold(self, sender: int, until: float) -> None:
        """Keep a sender waiting, in each of its positions if it was passed more than once."""
        for position, function in enumerate(self.senders):
            if function == self.senders[sender]:
                self._not_before[position] = max(self._not_before[position], until)

    def begin_round(self, now: float) -> None:
        """Move on to the next round, if there is one to move on to."""
        if self._round < self._max_retries:
            self._round += 1
            self._round_starts_at = now + self._backoff.delay(self._round)
            self._waiting, self._next_round = self._next_round, set()


class _Race:
    """Starts trials and waits for them, on the caller's thread, which also runs the callbacks."""

    def __init__(
        self,
        schedule: _Schedule,
        layer: Layer,
        hedge_after: float | None,
        should_retry: ShouldRetry | None,
        on_retry: OnRetry | None,
    ) -> None:
        self._schedule = schedule
        self._layer = layer
        self._limits = Rules(layer._replace(defaults=GENERIC)).limits(None)
        self._deadline = self._limits.total_since + self._limits.total
        self._stop = CancelToken()
        self._hedge_after = NEVER if hedge_after is None else hedge_after
        self._should_retry = should_retry or (lambda error, _: is_retryable(error))
        self._on_retry = on_retry
        self._running: dict[Trial, int] = {}
        self._finished: queue.SimpleQueue[Trial | None] = queue.SimpleQueue()
        self._failures = 0
        self._owed = False  # whether a failure has freed the next sender from waiting to hedge
        self._error: Exception | None = None

    def run(self) -> Reply[Any]:
        self._stop.add_listener(self)
        if (token := self._layer.options.get("cancel")) is not None:
            token.add_listener(self._stop)
        stop_when_abandoned(self._stop)
        try:
            while True:
                if (trial := self._wait()) is None:
                    continue
                self._check_stopped()
                sender = self._running.pop(trial)
                if trial.error is None and trial.reply is not None:
                    return trial.reply
                self._failed(sender, trial.error)
        finally:
            for loser in self._running:
                loser.abandon()

    def cancel(self, reason: object) -> None:
        """The token that stops the race calls this."""
        self._finished.put(None)

    def _wait(self) -> Trial | None:
        """Start a trial if one is due, and otherwise wait for one to finish."""
        self._check_stopped()
        now, start_at = monotonic(), NEVER
        if (upcoming := self._schedule.next(now)) is not None:
            hedges = (trial.progress_at + self._hedge_after for trial in self._running)
            start_at, sender = max([upcoming[0], *([] if self._owed else hedges)]), upcoming[1]
            if start_at <= now and self._finished.empty():
                self._schedule.start(sender)
                self._owed = False
                trial = Trial(self._layer, self._limits, self._stop)
                self._running[trial] = sender  # This comes first, in case of Ctrl-C.
                trial.start(self._schedule.senders[sender], self._finished)
                return None
        with suppress(queue.Empty):
            timeout = min(start_at - now, self._deadline - now, longest_wait())
            return take(self._finished, timeout)
        return None

    def _check_stopped(self) -> None:
        if self._stop.cancelled:
            raise StreamCancelled(self._stop.reason)
        if self._deadline <= monotonic():
            raise Clock(self._limits).error(Limit.TOTAL, 0) from self._error

    def _failed(self, sender: int, error: BaseException | None) -> None:
        """Decide whether a sender gets another round, and raise if nothing is left to try."""
        if not isinstance(error, Exception) or isinstance(error, StreamCancelled):
            raise error or RuntimeError("a trial ended with neither a reply nor an error")
        self._failures += 1
        self._owed = True
        now, wait = monotonic(), requested_wait(error)
        is_too_long = wait > min(_LONGEST_WAIT, max(self._deadline - now, 0))
        self._schedule.hold(sender, NEVER if is_too_long else now + wait)
        if self._should_retry(error, self._failures):
            self._schedule.again(sender)
        # This is made before the earlier failures are chained, since theirs may not be shown.
        details = public_traceback(error) if is_a_bug(error) else None
        self._error = _chained(error, self._error)
        if not self._running and self._schedule.next(now) is None:
            self._schedule.begin_round(now)
        if (upcoming := self._schedule.next(now)) is not None:
            delay = upcoming[0] - now
            self._log(sender, error, f"trying sender {upcoming[1] + 1} in {delay:.3g} s", details)
            if self._on_retry is not None:
                self._on_retry(error, self._failures, delay)
        elif self._running:
            self._log(sender, error, "waiting for another that has started", details)
        else:
            _raise_with_its_chain(error)

    def _log(self, sender: int, error: Exception, plan: str, details: str | None) -> None:
        log.warning(
            "sender %d of open_reply %s; %s (attempt %d)%s",
            *(sender + 1, describe(error), plan, self._failures, f"\n{details}" if details else ""),
        )


def _chained(error: Exception, earlier: Exception | None) -> Exception:
    """Hang the earlier failures beneath an error's own causes, so a traceback shows them all."""
    chain, others = _causes(error), _causes(earlier)
    if earlier is not None and not {*map(id, chain)} & {*map(id, others)}:
        chain[-1].__context__, chain[-1].__suppress_context__ = earlier, False
    return error


def _raise_with_its_chain(error: Exception) -> NoReturn:
    """If our caller is handling an exception, a plain `raise` puts that in place of the chain."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context or error.__context__


def _causes(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and not any(error is seen for seen in chain):
        chain.append(error)
        hidden = error.__suppress_context__
        error = error.__cause__ if hidden else error.__context__
    return chain
