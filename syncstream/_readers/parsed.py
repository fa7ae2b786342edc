"""A source of bytes with its parser."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._core.sources import QUIET, Aside, Callback, Filter, Quiet, Source, WithAsides
from .._formats.lines import Parser, size_limit
from .._formats.sniff import Sniffer
from .._formats.sse import SseParser
from .._http.status import header
from .sources import wrong_source

T = TypeVar("T")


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


class ParsedBody(Filter[T, Any]):
    """With `items_pass`, the inner source may give parsed items in place of bytes."""

    def __init__(self, body: Source[Any], parser: Parser[T], *, items_pass: bool = False) -> None:
        super().__init__(body)
        self._parser = parser
        self._items_pass = items_pass
        self._body_ended = self._flushed = False
        self._sniffer: Sniffer | None = None  # until the body has proved to be an event stream
        if isinstance(parser, SseParser):
            self._sniffer = Sniffer(header(body.response, "Content-Type"))

    def read(self, timeout: float | None) -> list[T] | Quiet | None:
        parser = self._parser
        if parser.error is not None:  # It was held back until the items before it were delivered.
            raise parser.error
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
        if self._sniffer is not None and self._sniffer.feed(data):
            self._sniffer = None
        items = parser.feed(data)
        if parser.error is not None:
            self._inner.close()  # Now, since the error's frames keep a dropped stream alive.
        return self._marked(items) if parser.has_asides else items

    def set_max_event_size(self, size: int | None) -> None:
        self._parser.max_event_size = size_limit(size)

    def _has_backlog(self) -> bool:
        return self._body_ended or self._parser.error is not None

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
                self._sniffer.finish()
                self._sniffer = None
            if parser.is_unterminated():
                return WithAsides([Unterminated(dropped_json=parser.would_drop_json())])
        elif not self._flushed:
            self._flushed = True
            return self._marked(parser.finish())
        return None
