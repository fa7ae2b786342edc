"""Every error that the package raises.

Messages end up in logs and terminals, so none holds a URL's query, credentials or a header, and
a server's text appears only through `excerpt`.

A pickle names this module, and rebuilds an error from its positional arguments. Task queues keep
pickles across an upgrade, so an error must not move, and a new field must be an optional keyword.
"""

from __future__ import annotations

import re
from typing import Any

import requests
from requests.exceptions import ChunkedEncodingError

from ._payloads import is_transient

QUERY = re.compile(r"""\?[\w%][^\s"'<>]*""")


def excerpt(text: str | bytes, limit: int = 200) -> str:
    """Quote the start of untrusted text, with queries hidden and control characters escaped."""
    start = text[:limit]
    if isinstance(start, bytes):
        start = start.decode("utf-8", "replace")
    return repr(QUERY.sub("?...", start)) + ("..." if len(text) > limit else "")


def drop_frames(error: BaseException | None) -> None:
    """A handled error's frames would keep all that they refer to alive until a collection."""
    while error is not None:
        error.__traceback__ = None
        following = error.__cause__ or error.__context__
        error = following if following is not None and following.__traceback__ else None


class _Error(Exception):
    partial: Any = None
    """The message so far, when the error comes from a `Reply`."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A response holds a socket, and a request holds credentials.
        state = {k: v for k, v in vars(self).items() if k not in ("request", "response")}
        return type(self), self.args, state


class StreamError(_Error, requests.RequestException):
    """A stream failed. Every error of ours but `StreamCancelled` derives from this.

    `response` is the response that was being read, if any. If the error comes from a `Reply`,
    `partial` is the message so far.
    """

    # `get_type_hints` would raise on requests' annotations, whose names exist only for checkers.
    __no_type_check__ = True


class StreamCancelled(_Error):
    """A `CancelToken` fired, and `reason` is what was passed to its `cancel()`.

    This is no `StreamError`, so that no retry handler undoes a Stop.
    """

    def __init__(self, reason: object = None) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return "the stream was cancelled" + ("" if self.reason is None else f": {self.reason}")


class StreamTimeout(StreamError, requests.Timeout, TimeoutError):
    """A time limit passed. `option` is the name of that limit, and `seconds` is its length."""

    option = ""

    def __init__(self, *args: object, seconds: float | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.seconds = seconds


class ResponseTimeout(StreamTimeout):
    """The headers did not arrive within `response_timeout`."""

    option = "response_timeout"


class FirstEventTimeout(StreamTimeout):
    """No item that is progress arrived within `first_event_timeout`."""

    option = "first_event_timeout"


class IdleTimeout(StreamTimeout):
    """The next item that is progress did not arrive within `idle_timeout`."""

    option = "idle_timeout"


class ReadTimeout(StreamTimeout):
    """Not one byte arrived within `read_timeout`."""

    option = "read_timeout"


class TotalTimeout(StreamTimeout):
    """The stream did not end within `total_timeout`."""

    option = "total_timeout"


class HTTPStatusError(StreamError, requests.HTTPError):
    """The status is not 2xx.

    `status_code` is that status, and `body` holds the start of the body as text, 64 KiB at most.
    `retry_after` is the seconds that the server asked you to wait, or `None`.
    """

    def __init__(
        self,
        message: str,
        *,
        status_code: int = 0,
        retry_after: float | None = None,
        body: str = "",
        response: Any = None,
    ) -> None:
        super().__init__(message, response=response)
        self.status_code = status_code
        self.retry_after = retry_after
        self.body = body


class WrongFormat(StreamError):
    """The stream is in another format than its reader's. Sending it again would not help."""


class NotAnEventStream(WrongFormat):
    """The body is something other than Server-Sent Events, such as JSON or HTML.

    `body` holds its start, of 64 KiB at most.
    """

    def __init__(self, *args: object, body: str = "", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.body = body


def not_an_event_stream(body: str, advice: str) -> NotAnEventStream:
    return NotAnEventStream(
        f"the body is not an event stream, and starts with {excerpt(body.strip())}; {advice}",
        body=body,
    )


class IncompleteStream(StreamError, requests.ConnectionError, ChunkedEncodingError):
    """The connection broke, the body would not decode, or a reply lacks its end."""


def interrupted_by(error: BaseException) -> IncompleteStream:
    return IncompleteStream(f"the stream was interrupted by {type(error).__name__}")


def after_events(count: int) -> str:
    return f"after {count:,} event{'' if count == 1 else 's'}"


def cut_short(what: str) -> IncompleteStream:
    return IncompleteStream(
        f"{what}; what was delivered is whole, but more was due, so retry the request"
    )


class _LineError(StreamError):
    """For NDJSON, `line_number` counts from 1, and `line` holds the bytes, or the start of them."""

    def __init__(
        self,
        *args: object,
        line_number: int | None = None,
        line: bytes | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.line_number = line_number
        self.line = line


class InvalidJson(_LineError, ValueError):
    """A line or an event is not the JSON it should be. NDJSON sets `line_number` and `line`."""


class EventTooLarge(_LineError):
    """One event or line is larger than `max_event_size`, or a reply than `max_reply_size`."""


class ProviderError(StreamError):
    """The provider sent an error inside the stream. `payload` is that error as it was sent."""

    def __init__(self, message: str, *, payload: Any = None) -> None:
        super().__init__(message)
        self.payload = payload

    @property
    def retryable(self) -> bool:
        """Whether it says overloaded, rate limited or server error, so another try may work."""
        return is_transient(self.payload)
