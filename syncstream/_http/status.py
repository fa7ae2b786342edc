"""Turning an error status into an error that shows what the server said."""

from __future__ import annotations

import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urlsplit

from requests.structures import CaseInsensitiveDict

from .._core.cancel import CancelToken
from .._core.engine import Engine
from .._core.rules import Layer
from .._core.sources import Source
from .._core.stream import Stream
from .._errors import HTTPStatusError, StreamError, excerpt
from .internals import keep_content

_BODY_SIZE = 64 * 1024
_BODY_WAIT = 2.0


def status_of(response: Any) -> int:
    status = getattr(response, "status_code", getattr(response, "status", None))
    return status if isinstance(status, int) else 200  # a double may have none


def header(response: Any, name: str) -> str | None:
    headers = getattr(response, "headers", None)
    if type(headers) is dict:  # a double's
        headers = CaseInsensitiveDict(headers)
    value = None if headers is None else headers.get(name)
    return value if isinstance(value, str) else None


def public_url(url: object) -> str:
    """Return a URL without its credentials, query and fragment."""
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
    except ValueError:
        return "the server"
    if not parts.netloc:
        return "the server"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def read_start(body: Source[bytes], total: float | None, *tokens: CancelToken | None) -> bytes:
    """Read the start of a body that is no stream, for a short time at most, and close it."""
    engine = Engine(body)
    engine.add_rules(
        Layer({"total_timeout": _BODY_WAIT if total is None else min(total, _BODY_WAIT)})
    )
    content = b""
    with Stream[bytes](engine) as chunks, suppress(StreamError):
        for token in tokens:
            engine.follow(token)
        for chunk in chunks:
            content = (content + chunk)[:_BODY_SIZE]
            if len(content) == _BODY_SIZE:
                break
    return content


def raise_for_status(body: Source[bytes], total: float | None, *tokens: CancelToken | None) -> None:
    """Unless the status is 2xx, read the start of the body, close it and raise."""
    response = body.response
    status = status_of(response)
    if 200 <= status < 300:
        return
    content = read_start(body, total, *tokens)
    keep_content(response, content)
    text = content.decode("utf-8", "replace")
    raise HTTPStatusError(
        f"HTTP {status} from {public_url(getattr(response, 'url', None))}"
        + (f": {excerpt(text.strip(), 500)}" if text.strip() else ", with no body"),
        status_code=status,
        retry_after=_retry_after(header(response, "Retry-After")),
        body=text,
        response=response,
    )


def _retry_after(value: str | None) -> float | None:
    """Read seconds or a date, as in section 10.2.3 of RFC 9110."""
    value = (value or "").strip()
    if value.isascii() and value.replace(".", "", 1).isdigit():
        return float(value)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(value):
            return max(0.0, mktime_tz(date) - time.time())
    return None
