"""A source of bytes with its parser."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from .._core.clock import NEVER
from .._core.sources import QUIET, Aside, Callback, Filter, Quiet, Source, WithAsides
from .._errors import EventTooLarge, IncompleteStream, InvalidJson, cut_short, drop_frames
from .._formats.aws_events import AwsEventParser, opens_with_a_frame
from .._formats.lines import Parser, size_limit
from .._formats.ndjson import NdjsonParser
from .._formats.sniff import ERROR_BODY_SIZE, ERROR_BODY_WAIT, Sniffer
from .._formats.sse import SseParser
from .._formats.text import parse_json, wrong_encoding
from .._http.status import header, without_queries
from .sources import wrong_source

T = TypeVar("T")
OnInvalid = Callable[[InvalidJson | EventTooLarge], object]


class StrayLine(Aside):
    """A line that SSE ignores. Some servers send an error that way."""

    def __init__(self, line: bytes) -> None:
        self.line = line
        self.sniffer: Sniffer | None = None
        """This is set if nothing so far has shown that the body is an event stream."""


class Unterminated(Aside):
    """The body has ended in the middle of an item, which is either dropped or follows this."""

    def __init__(self, *, dropped_json: bool) -> None:
        self.dropped_json = dropped_json


class SseInOrder(SseParser):
    """Returns comments and stray lines among the events, so that they are acted on in order."""

    def _comment(self, on_comment: Callable[[str], object], text: str, items: list[Any]) -> None:
        items.append(Callback(on_comment, text))
        self.has_asides = True

    def _unknown_line(self, line: bytes, items: list[Any]) -> None:
        items.append(StrayLine(line))
        self.has_asides = True


class NdjsonInOrder(NdjsonParser[Any]):
    """With `on_invalid`, skips a bad line, and returns a call that reports it among the records."""

    def __init__(
        self,
        *,
        loads: Callable[[str], Any] | None,
        on_invalid: OnInvalid | None,
        max_event_size: int | None,
        flush_last: bool = True,
    ) -> None:
        super().__init__(loads=loads or parse_json, max_event_size=max_event_size)
        self._on_invalid = on_invalid
        self._flush_last = flush_last

    def finish(self) -> list[Any]:
        # Input in another encoding may have no newline at all, and must not be dropped in silence.
        is_unreadable = self._at_start and wrong_encoding(bytes(self._unfinished))
        return super().finish() if self._flush_last or is_unreadable else []

    def would_drop_json(self) -> bool:
        return not self._flush_last and bool(self._unfinished.strip())

    def is_inside_json(self) -> bool:
        return self._flush_last and super().is_inside_json()

    def _bad_line(self, error: InvalidJson | EventTooLarge, items: list[Any]) -> None:
        if self._on_invalid is None:
            raise error
        drop_frames(error)
        items.append(Callback(self._on_invalid, error))
        self.has_asides = True


class ParsedBody(Filter[T, Any]):
    """With `items_pass`, the inner source may give parsed items in place of bytes.

    With `sniff`, a body that should be SSE has to show that it is.
    With `or_frames`, a body that opens with one of AWS's binary frames is read as those instead.
    """

    def __init__(
        self,
        body: Source[Any],
        parser: Parser[T],
        *,
        items_pass: bool = False,
        sniff: bool = True,
        or_frames: bool = False,
    ) -> None:
        super().__init__(body)
        self.is_event_stream = False
        """Whether the body has shown that it is one."""
        self._parser = parser
        parser.redact = partial(without_queries, url=getattr(body.response, "url", None))
        self._items_pass = items_pass
        self._may_be_frames = or_frames
        self._body_ended = self._flushed = False
        self._sniffer: Sniffer | None = None  # until the body has proved to be an event stream
        if sniff and isinstance(parser, SseParser):
            self._sniffer = Sniffer(header(body.response, "Content-Type"), parser.redact)

    def read(self, timeout: float | None) -> list[T] | Quiet | None:
        parser = self._parser
        if parser.error is not None:  # It was held back until the items before it were delivered.
            raise parser.error
        if self.deadline != NEVER:
            return self._read_for_the_error(timeout)
        chunks = None if self._body_ended else self._inner.read(timeout)
        if chunks is None:
            return self._finish()
        if chunks is QUIET:
            return QUIET
        data = chunks[0]
        if type(data) is not bytes:
            if not isinstance(data, (bytes, bytearray, memoryview)):
                return self._passed(chunks)
            data = bytes(data)
        self.bytes_read += len(data)
        if self._may_be_frames and data:
            parser = self._choose_parser(data)
        if self._sniffer is not None and not self._sniff(self._sniffer, data):
            return []
        items = parser.feed(data)
        if parser.error is not None:
            self._inner.close()  # Now, since the error's frames keep a dropped stream alive.
        return self._marked(items) if parser.has_asides else items

    def set_max_event_size(self, size: int | None) -> None:
        self._parser.max_event_size = size_limit(size)

    def known_error(self) -> Exception | None:
        return self._sniffer.error() if self._sniffer and self._sniffer.refused else None

    def _has_backlog(self) -> bool:
        return self._body_ended or self._parser.error is not None

    def _choose_parser(self, start: bytes) -> Parser[Any]:
        self._may_be_frames = False
        if opens_with_a_frame(start):
            frames: Parser[Any] = AwsEventParser(max_event_size=self._parser.max_event_size)
            self._parser, self._sniffer = frames, None
        return self._parser

    def _sniff(self, sniffer: Sniffer, data: bytes) -> bool:
        """Return whether these bytes are worth parsing."""
        if sniffer.feed(data):
            self._sniffer, self.is_event_stream = None, True
        elif sniffer.refused:
            self.deadline = monotonic() + ERROR_BODY_WAIT
        return not sniffer.refused

    def _read_for_the_error(self, timeout: float | None) -> list[T] | Quiet:
        """The body is no event stream. Read on for a little, so that the error can show it."""
        assert self._sniffer is not None
        left = self.deadline - monotonic()
        if left > 0 and len(self._sniffer.body) < ERROR_BODY_SIZE:
            with suppress(IncompleteStream):
                chunks = self._inner.read(left if timeout is None else min(timeout, left))
                if chunks is QUIET:
                    return QUIET
                if chunks is not None:
                    self._sniffer.feed(chunks[0])
                    return []
        raise self._sniffer.error()

    def _passed(self, items: list[Any]) -> list[T]:
        if not self._items_pass:
            raise wrong_source(f"an iterable of {type(items[0]).__name__}")
        self._sniffer = None
        return items

    def _marked(self, items: list[Any]) -> list[T]:
        self._parser.has_asides = False
        if self._sniffer is not None:
            for item in items:
                if isinstance(item, StrayLine):
                    item.sniffer = self._sniffer
        return WithAsides(items)

    def _finish(self) -> list[T] | None:
        """Say that the last item is unterminated, then give it, and then end."""
        parser = self._parser
        if not self._body_ended:
            self._body_ended = True
            if self._sniffer is not None:
                self.is_event_stream, self._sniffer = self._sniffer.finish(), None
            if self.response is not None and parser.is_inside_json():
                # A proxy ends its own body cleanly when the server behind it dies.
                raise cut_short("the body ends in the middle of a record")
            if parser.is_unterminated():
                return WithAsides([Unterminated(dropped_json=parser.would_drop_json())])
        elif not self._flushed:
            self._flushed = True
            return self._marked(parser.finish())
        return None
