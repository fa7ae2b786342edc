"""Telling an event stream from the JSON or HTML that a server sent in its place."""

from __future__ import annotations

import re
from codecs import BOM_UTF8

from .._errors import IncompleteStream, NotAnEventStream, not_an_event_stream
from .text import UTF16_ADVICE, is_utf16

_FIELD = re.compile(rb"[\r\n](?:data|event|id|retry)[:\r\n]")
_COMMENT = re.compile(rb"[\r\n]:")
_OPENINGS = (BOM_UTF8, b"data", b"event", b"id", b"retry")
_OVERLAP = len(b"\nevent")  # the most of a match that an earlier read can hold
_QUOTED = 300


class Sniffer:
    """Watches the start of a body until it has seen one line of SSE.

    The standard ignores unknown lines, so a parser alone reads an error page as an empty stream.
    """

    def __init__(self, content_type: str | None) -> None:
        media_type = (content_type or "").partition(";")[0].strip().lower()
        self._mistyped = media_type not in ("", "text/event-stream")
        self._undecided = b""  # the first bytes, while they may be a BOM
        self._at_start = True
        self._tail = b"\n"
        self._start = b""  # from the line break before the first line that is not blank

    def feed(self, data: bytes) -> bool:
        """Return whether the body has proved to be an event stream. Raise if it cannot be one."""
        if self._at_start:
            data = self._undecided + data
            if len(data) < len(BOM_UTF8) and BOM_UTF8.startswith(data):
                self._undecided = data
                return False
            self._at_start = False
            data = data.removeprefix(BOM_UTF8)
        window = self._tail + data
        self._tail = window[-_OVERLAP:]
        if self._start:
            self._start += data[: _QUOTED - len(self._start)]
        elif text := window.lstrip():
            begin = len(window) - len(text) - 1
            self._start = window[begin : begin + _QUOTED]
        else:
            return False

        start = self._start
        if _FIELD.match(start) or _COMMENT.match(start):
            return True
        if self._mistyped:
            if len(start) == _QUOTED or re.search(rb"[\r\n]", start[1:]):
                raise self.error()
            return False
        # A page's CSS has lines such as ":root {", so there a comment proves nothing.
        return bool(_FIELD.search(window) or (start[1:2] != b"<" and _COMMENT.search(window)))

    def finish(self) -> None:
        """Raise unless the body was blank."""
        begun = self._undecided if self._at_start else self._start[1:]
        if begun and any(whole.startswith(begun) and whole != begun for whole in _OPENINGS):
            raise IncompleteStream("the body ended in the middle of its first line")
        if not self.feed(b"\n") and self._start:
            raise self.error()

    def error(self) -> NotAnEventStream:
        start = self._start.strip()
        if is_utf16(start) or 0 in start[:2]:
            advice = UTF16_ADVICE
        elif start.startswith((b"{", b"[")):
            advice = "it looks like JSON: ask the server to stream, or read it as NDJSON"
        else:
            advice = "check its address or format, and the Accept header of a request"
        return not_an_event_stream(start.decode("utf-8", "replace"), advice)
