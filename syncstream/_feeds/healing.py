"""Which errors are worth another try, and which prove that a request never ran."""

import ssl
from collections.abc import Iterator

import requests
import urllib3

from .._core.failures import is_network_failure
from .refusal import refused_with

_HEALING_STATUSES = (408, 425, 429)
_TURNED_AWAY = (408, 425, 429, 503)
_TLS_ERRORS = (requests.exceptions.SSLError, urllib3.exceptions.SSLError, ssl.SSLError)
_BROKEN_HANDSHAKE = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError, ConnectionError)
# urllib3 files a refused connection and a failed DNS lookup under its ConnectTimeoutError.
_NEVER_CONNECTED = (ConnectionRefusedError, urllib3.exceptions.ConnectTimeoutError)


def status_can_heal(status: int) -> bool:
    return status in _HEALING_STATUSES or 500 <= status < 600


def can_heal(error: BaseException | None) -> bool:
    """Return whether what ended a connection may pass by itself. `None` is a clean end."""
    if status := refused_with(error):
        return status_can_heal(status)
    if isinstance(error, _TLS_ERRORS):
        # A server that restarts in mid-handshake comes back, but a bad certificate stays bad.
        return any(isinstance(cause, _BROKEN_HANDSHAKE) for cause in wrapped_errors(error))
    return error is None or is_network_failure(error)


def never_ran(error: Exception | None) -> bool:
    """Return whether an error proves that the server did not act on the request."""
    if status := refused_with(error):
        # After a redirect, the status says nothing about the request that came before it. An error
        # with no response cannot show that there was none.
        response = getattr(error, "response", None)
        was_direct = response is not None and not getattr(response, "history", None)
        return status in _TURNED_AWAY and was_direct
    return any(isinstance(cause, _NEVER_CONNECTED) for cause in wrapped_errors(error))


def wrapped_errors(error: object) -> Iterator[BaseException]:
    """Follow what requests and urllib3 wrapped, down to the first error."""
    seen = set()
    while isinstance(error, BaseException) and id(error) not in seen:
        seen.add(id(error))
        yield error
        inner = (getattr(error, "reason", None), *error.args, error.__cause__)
        error = next((e for e in inner if isinstance(e, BaseException)), None)
