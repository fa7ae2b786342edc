"""Whether a subscription tries again, and how long it waits first. No clock is read here."""

import logging
import random
import ssl
from collections.abc import Callable, Iterator
from typing import NamedTuple

import requests
import urllib3

from .._core.failures import is_network_failure
from .._errors import HTTPStatusError

_HEALING_STATUSES = (408, 425, 429)
_BROKEN_HANDSHAKE = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError, ConnectionError)

log = logging.getLogger("syncstream")


class Backoff(NamedTuple):
    reconnect_delay: float
    max_delay: float
    jitter: float

    def delay(
        self,
        attempt: int,
        retry_ms: int | None = None,
        retry_after: float | None = None,
        chance: Callable[[], float] = random.random,
    ) -> float:
        """Return the seconds to wait before `attempt`, which counts from 1."""
        if retry_ms:
            delay = retry_ms / 1000
        else:
            delay = self.reconnect_delay * 2.0 ** min(attempt - 1, 1000)  # 2.0 ** 1024 overflows
        delay = min(max(delay, retry_after or 0), self.max_delay)
        return delay * (1 + self.jitter * chance())


class Policy:
    """Counts attempts, and decides what follows the end of a connection."""

    def __init__(
        self,
        backoff: Backoff,
        max_retries: int | None,
        should_reconnect: Callable[[Exception | None, int], object] | None,
        on_reconnect: Callable[[Exception | None, int, float], object] | None,
    ) -> None:
        self.backoff = backoff
        self.attempt = 0
        self.retry_ms: int | None = None
        self._max_retries = max_retries
        self._should_reconnect = should_reconnect or (lambda error, _: can_heal(error))
        self._on_reconnect = on_reconnect

    def next_delay(self, error: Exception | None, name: str) -> float | None:
        """Return the wait before the next attempt, or `None` to give up."""
        self.attempt += 1
        if self._max_retries is not None and self.attempt > self._max_retries:
            return None
        if not self._should_reconnect(error, self.attempt):
            return None
        retry_after = error.retry_after if isinstance(error, HTTPStatusError) else None
        delay = self.backoff.delay(self.attempt, self.retry_ms, retry_after)
        log.log(
            logging.INFO if error is None else logging.WARNING,
            "the stream from %s %s; reconnecting in %.3g s (attempt %d)",
            *(name, _describe(error), delay, self.attempt),
        )
        if self._on_reconnect is not None:
            self._on_reconnect(error, self.attempt, delay)
        return delay


def _describe(error: Exception | None) -> str:
    """Name an error without its message, which in requests' errors holds the URL's query."""
    if isinstance(error, HTTPStatusError):
        return f"failed with HTTP {error.status_code}"
    return "ended" if error is None else f"failed with {type(error).__name__}"


def can_heal(error: Exception | None) -> bool:
    """The default judgement on what ended a connection. `None` is a clean end."""
    if isinstance(error, HTTPStatusError):
        return error.status_code in _HEALING_STATUSES or 500 <= error.status_code < 600
    if isinstance(error, (requests.exceptions.SSLError, urllib3.exceptions.SSLError, ssl.SSLError)):
        # A server that restarts in mid-handshake comes back; a bad certificate stays bad.
        return any(isinstance(cause, _BROKEN_HANDSHAKE) for cause in wrapped_errors(error))
    return error is None or is_network_failure(error)


def wrapped_errors(error: object) -> Iterator[BaseException]:
    """Follow what requests and urllib3 wrapped, down to the first error."""
    while isinstance(error, BaseException):
        yield error
        inner = (getattr(error, "reason", None), *error.args, error.__cause__)
        error = next((e for e in inner if isinstance(e, BaseException)), None)
