"""What `-v` shows on stderr. People paste it into bug reports, so it holds no credentials."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import requests

from .._core.stream import StreamStats
from .._formats.text import printable
from .._http.status import public_url, without_queries

# A key can be in a request header of any name, so only those known to be harmless are shown.
_HARMLESS = re.compile(
    r"accept.*|content-.*|cache-control|connection|host|last-event-id|user-agent|.*-version", re.I
)
# Rate limits are reported in headers such as x-ratelimit-remaining-tokens, which are no secret.
_SECRET = re.compile(
    r"cookie|authoriz|-auth$|credential|jwt|key|token(?!s)|secret|passw|session|signature", re.I
)
_USER_INFO = re.compile(r"(?<=//)[^/@\s]*@")


class Log:
    def __init__(self, url: str, *, enabled: bool) -> None:
        self._url = url
        self._enabled = enabled
        self._started = monotonic()

    def say(self, mark: str, text: str) -> None:
        if self._enabled:
            line = printable(text).replace("\n", "\\n")
            print(f"{monotonic() - self._started:8.3f} {mark} {line}", file=sys.stderr, flush=True)

    def sending(self) -> None:
        """The request is shown with its response, so this is all there is if none comes."""
        self.say("*", f"asking {public_url(self._url)}")

    def response(self, response: requests.Response, **_: Any) -> None:
        """A requests hook, so that it sees each redirect too."""
        request = response.request
        query = "?..." if "?" in (request.url or "") else ""
        self.say(">", f"{request.method} {public_url(request.url)}{query}")
        for name, value in request.headers.items():
            self._header(">", name, value, request.url, hide=not _HARMLESS.fullmatch(name))
        self.say("<", f"HTTP {response.status_code} {response.reason or ''}".rstrip())
        for name, value in response.headers.items():
            self._header("<", name, value, request.url, hide=bool(_SECRET.search(name)))

    def comment(self, text: str) -> None:
        self.say(":", without_queries(text, self._url))

    @contextmanager
    def showing_the_library(self) -> Iterator[None]:
        """Show what the library logs, such as each reconnect, only among these lines."""
        logger, handler = logging.getLogger("syncstream"), _Handler(self)
        level, propagate = logger.level, logger.propagate
        try:
            if self._enabled:
                logger.addHandler(handler)
                logger.setLevel(logging.INFO)
                logger.propagate = False
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            logger.propagate = propagate

    def summary(self, stats: StreamStats) -> None:
        first = stats.time_to_first_event
        timing = "" if first is None else f", the first after {first:.3f} s"
        self.say("*", f"{stats.events:,} events in {stats.bytes:,} bytes{timing}")

    def _header(self, mark: str, name: str, value: str | bytes, url: object, *, hide: bool) -> None:
        text = value.decode("utf-8", "replace") if isinstance(value, bytes) else value
        shown = "(hidden)" if hide else _USER_INFO.sub("", without_queries(text, url))
        self.say(mark, f"{name}: {shown}")


class _Handler(logging.Handler):
    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.say("*", self.format(record))
