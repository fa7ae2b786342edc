"""Turning an error status into an error that shows what the server said."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any
from urllib.parse import unquote, unquote_plus, urlsplit

from requests.structures import CaseInsensitiveDict

from .._core.cancel import CancelToken
from .._core.engine import Engine
from .._core.rules import Layer
from .._core.sources import Source
from .._core.stream import Stream
from .._errors import QUERY, HTTPStatusError, StreamError, excerpt
from .._formats.sniff import ERROR_BODY_SIZE, ERROR_BODY_WAIT
from .internals import INTERIM, keep_content

_SHORTEST_SECRET = 8  # characters; hiding values such as "1" or "true" would garble a message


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


def without_queries(text: str, url: object = None) -> str:
    """Hide the query of each URL in a text, since it may hold a key.

    A server can also quote a value alone, so the long values of `url`'s query are hidden anywhere.
    """
    query = url.partition("?")[2].partition("#")[0] if isinstance(url, str) else ""
    for field in query.split("&"):
        value = field.split("=", 1)[-1]
        if len(value) >= _SHORTEST_SECRET:
            for form in (value, unquote(value), unquote_plus(value)):
                text = text.replace(form, "...")
    return QUERY.sub("?...", text)


def read_start(body: Source[bytes], total: float | None, *tokens: CancelToken | None) -> bytes:
    """Read the start of a body that is no stream, for a short time at most, and close it."""
    engine = Engine(body)
    engine.add_rules(
        Layer({"total_timeout": ERROR_BODY_WAIT if total is None else min(total, ERROR_BODY_WAIT)})
    )
    content = b""
    with Stream[bytes](engine) as chunks, suppress(StreamError):
        for token in tokens:
            engine.follow(token)
        for chunk in chunks:
            content = (content + chunk)[:ERROR_BODY_SIZE]
            if len(content) == ERROR_BODY_SIZE:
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
    url = getattr(response, "url", None)
    if status in INTERIM:
        detail = ", which only precedes the response; mount a StreamAdapter to read past it"
    elif text.strip():
        detail = f": {excerpt(without_queries(text.strip(), url), 500)}"
    else:
        detail = ", with no body"
    raise HTTPStatusError(
        f"HTTP {status} from {public_url(url)}{detail}",
        status_code=status,
        retry_after=retry_after(partial(header, response)),
        body=text,
        response=response,
    )


def retry_after(header: Callable[[str], str | None]) -> float | None:
    """Read `retry-after-ms`, or else seconds or a date as in section 10.2.3 of RFC 9110."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = (header(name) or "").strip()
        if value.isascii() and value.replace(".", "", 1).isdigit():
            return float(value) * unit
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(value):
            return max(0.0, mktime_tz(date) - time.time())
    return None
