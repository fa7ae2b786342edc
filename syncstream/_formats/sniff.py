"""Telling an event stream from the JSON or HTML that a server sent in its place."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Callable

from .._errors import IncompleteStream, NotAnEventStream, not_an_event_stream
from .aws_events import has_a_prelude
from .text import wrong_encoding

_FIELD = re.compile(rb"[\r\n](?:data|event|id|retry)[:\r\n]")
_COMMENT = re.compile(rb"[\r\n]:")
_OPENINGS = (BOM_UTF8, b"data", b"event", b"id", b"retry")
_OVERLAP = len(b"\nevent")  # the most of a match that an earlier read can hold
_QUOTED = 300

ERROR_BODY_SIZE = 64 * 1024
ERROR_BODY_WAIT = 2.0
"""How much is kept of a body that is no stream, and for how many seconds it is read."""


def media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


class Sniffer:
    """Watches the start of a body until it has seen one line of SSE.

    The standard ignores unknown lines, so a parser alone reads an error page as an empty stream.
    """

    def __init__(self, content_type: str | None, redact: Callable[[str], str] = str) -> None:
        """`redact` takes the secrets out of the body before a message quotes it."""
        self.refused = False
        """Whether the body has shown that it is no event stream."""
        self.body = b""
        """Its start, for the error."""
        self._redact = redact
        self._declared = media_type(content_type) == "text/event-stream"
        self._mistyped = bool(media_type(content_type)) and not self._declared
        self._undecided = b""  # the first bytes, while they may be a BOM
        self._at_start = True
        self._tail = b"\n"
        self._start = b""  # from the line break before the first line that is not blank

    def feed(self, data: bytes) -> bool:
        """Return whether the body has proved to be an event stream."""
        self.body += data[: ERROR_BODY_SIZE - len(self.body)]
        # A frame's headers would pass for comments, since they hold "\r:content-type".
        self.refused = self.refused or has_a_prelude(self.body)
        return not self.refused and self._search(data)

    def _search(self, data: bytes) -> bool:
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
            self.refused = len(start) == _QUOTED or bool(re.search(rb"[\r\n]", start[1:]))
            return False
        # Any text may have a line that starts with a colon, as a page's CSS has ":root {". So a
        # later comment counts only if the content type says SSE, and the body is not a page.
        comment_counts = self._declared and start[1:2] != b"<"
        return bool(_FIELD.search(window) or (comment_counts and _COMMENT.search(window)))

    def finish(self) -> bool:
        """Return whether the last line has proved it. Raise unless it has, or the body is blank."""
        begun = self._undecided if self._at_start else self._start[1:]
        if begun and any(whole.startswith(begun) and whole != begun for whole in _OPENINGS):
            raise IncompleteStream("the body ended in the middle of its first line")
        proved = not self.refused and self._search(b"\n")
        if self._start and not proved:
            raise self.error()
        return proved

    def error(self) -> NotAnEventStream:
        body = self.body.decode("utf-8-sig", "replace")
        if has_a_prelude(self.body):
            advice = (
                "it is in AWS's binary framing: read it with bedrock_stream, or with "
                "anthropic_stream for Claude's InvokeModel stream"
            )
        elif body.lstrip().startswith(("{", "[")):
            advice = "it looks like JSON: ask the server to stream, or read it as NDJSON"
        else:
            advice = "check its address or format, and the Accept header of a request"
        error = not_an_event_stream(self._redact(body), wrong_encoding(self.body) or advice)
        error.body = body
        return error
