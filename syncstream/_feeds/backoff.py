"""Whether a subscription tries again, and how long it waits first. No clock is read here."""

import logging
import random
from collections.abc import Callable
from typing import NamedTuple

from .._core.defaults import check_seconds
from .._core.options import check_callables
from .._log import log
from .healing import can_heal
from .refusal import refused_with, wait_asked_by

ShouldReconnect = Callable[[Exception | None, int], object]
OnReconnect = Callable[[Exception | None, int, float], object]


class Backoff(NamedTuple):
    first_delay: float
    max_delay: float
    jitter: float

    def delay(
        self,
        attempt: int,
        retry_ms: int | None = None,
        retry_after: float | None = None,
        chance: Callable[[], float] = random.random,
        refusals: int = 0,
    ) -> float:
        """Return the seconds to wait before `attempt`, which counts from 1.

        A server's `retry_ms` replaces our own delay. It doubles only for `refusals`, the requests
        in a row that have failed, since a server that accepts each one means what it says.
        """
        first = retry_ms / 1000 if retry_ms else self.first_delay
        doublings = refusals if retry_ms else attempt - 1
        delay = first * 2.0 ** min(doublings, 100)  # Far more would overflow.
        delay = min(max(delay, retry_after or 0), self.max_delay)
        return delay * (1 + self.jitter * chance())


class Policy:
    """Counts attempts, and decides what follows the end of a connection."""

    def __init__(
        self,
        reconnect_delay: float,
        max_delay: float,
        max_retries: int | None,
        jitter: float,
        should_reconnect: ShouldReconnect | None,
        on_reconnect: OnReconnect | None,
    ) -> None:
        check_callables(should_reconnect=should_reconnect, on_reconnect=on_reconnect)
        check_seconds("reconnect_delay", reconnect_delay, optional=False)
        check_seconds("max_delay", max_delay, optional=False)
        if not jitter >= 0:
            raise ValueError(f"jitter must be a fraction of zero or more, not {jitter}")
        if max_retries is not None and not max_retries >= 0:
            raise ValueError(f"max_retries must be zero or more, or None, not {max_retries}")
        self.retry_ms: int | None = None
        """The server's latest `retry` field."""
        self._backoff = Backoff(reconnect_delay, max_delay, jitter)
        self._max_retries = max_retries
        self._should_reconnect = should_reconnect
        self._on_reconnect = on_reconnect
        self._attempt = self._refusals = 0

    def accepted(self, *, was_useful: bool, open_for: float) -> None:
        """The connection that has ended was one that the server had accepted."""
        self._refusals = 0
        if was_useful or open_for >= self._backoff.max_delay > 0:
            self._attempt = 0

    def refused(self) -> None:
        """The request failed, or the server answered it with an error."""
        self._refusals += 1

    def next_delay(self, error: Exception | None, name: str, *, repeatable: bool) -> float | None:
        """Return the wait before the next attempt, or `None` to give up."""
        self._attempt = attempt = self._attempt + 1
        if self._max_retries is not None and attempt > self._max_retries:
            return None
        judge = self._should_reconnect
        if not (judge(error, attempt) if judge else repeatable and can_heal(error)):
            return None
        retry_after = wait_asked_by(error) if refused_with(error) else None
        delay = self._backoff.delay(attempt, self.retry_ms, retry_after, refusals=self._refusals)
        log.log(
            logging.INFO if error is None else logging.WARNING,
            "the stream from %s %s; reconnecting in %.3g s (attempt %d)",
            *(name, describe(error), delay, attempt),
        )
        if self._on_reconnect is not None:
            self._on_reconnect(error, attempt, delay)
        return delay


def describe(error: Exception | None) -> str:
    """Name an error without its message, which in requests' errors holds the URL's query."""
    if status := refused_with(error):
        return f"failed with HTTP {status}"
    return "ended" if error is None else f"failed with {type(error).__name__}"
