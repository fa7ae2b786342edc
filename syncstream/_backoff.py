"""Whether a subscription tries again, and how long it waits first. No clock is read here."""

import random
import ssl
from collections.abc import Callable, Iterator
from typing import NamedTuple

import requests

from ._errors import HTTPStatusError

_HEALING_STATUSES = (408, 425, 429)
_NETWORK_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.RetryError,  # an adapter's own retries ran out
    ConnectionError,
    TimeoutError,
)
_BROKEN_HANDSHAKE = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError, ConnectionError)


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


def can_heal(error: Exception | None) -> bool:
    """The default judgement on what ended a connection. `None` is a clean end."""
    if isinstance(error, HTTPStatusError):
        return error.status_code in _HEALING_STATUSES or 500 <= error.status_code < 600
    if isinstance(error, requests.exceptions.SSLError):
        # A server that restarts in mid-handshake comes back; a bad certificate stays bad.
        return any(isinstance(cause, _BROKEN_HANDSHAKE) for cause in wrapped_errors(error))
    return error is None or isinstance(error, _NETWORK_ERRORS)


def wrapped_errors(error: object) -> Iterator[BaseException]:
    """Follow what requests and urllib3 wrapped, down to the first error."""
    while isinstance(error, BaseException):
        yield error
        inner = (getattr(error, "reason", None), *error.args, error.__cause__)
        error = next((e for e in inner if isinstance(e, BaseException)), None)
