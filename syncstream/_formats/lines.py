"""Cutting bytes into lines, which every format begins with."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Generic, TypeVar

from .._errors import EventTooLarge, StreamError
from .text import wrong_encoding

T = TypeVar("T")

MAX_EVENT_SIZE = 64 * 1024 * 1024
CR, LF = b"\r\n"


def size_limit(size: int | None, name: str = "max_event_size") -> int:
    if size is None:
        return sys.maxsize
    if not size > 0:
        raise ValueError(f"{name} must be a positive number of bytes, not {size}")
    return size


class Parser(ABC, Generic[T]):
    """Takes bytes, cut anywhere, and returns the items that they complete.

    Lines stay bytes until an item is built. That keeps a character whole across reads, and one
    emoji cannot widen a whole batch to four bytes a character.
    """

    def __init__(self, *, max_event_size: int | None = MAX_EVENT_SIZE) -> None:
        self.max_event_size = size_limit(max_event_size)
        self.error: Exception | None = None
        """Set once parsing has failed. Every later call raises it."""
        self.has_asides = False
        """A subclass sets this when it puts something other than an item among the items."""
        self.redact: Callable[[str], str] = str
        """Takes the secrets out of input that an error's message is about to quote."""
        self._unfinished = bytearray()  # never searched, so a dripped line costs linear time
        self._at_start = True
        self._skipping = False  # the rest of a line that is too large, and has been reported

    def feed(self, data: bytes) -> list[T]:
        """Return the items that `data` completes.

        An error that follows some items is raised by the next call, so that they are not lost.
        """
        items: list[T] = []
        if data and self.error is None:
            if type(data) is not bytes:
                data = bytes(memoryview(data))
            try:
                most = len(self._unfinished) + len(data)
                lines = self._split(data)
                if self._at_start and lines:
                    lines[0] = self._first_line(lines[0])
                if most > self.max_event_size:
                    self._parse_within_limit(lines, items)
                else:
                    self._parse(lines, items)
            except Exception as error:
                self.error = error
        if self.error is not None and not items:
            raise self.error
        return items

    def finish(self) -> list[T]:
        """Return what a clean end of input completes. Never call this after a cut."""
        only_bom = self._at_start and self._unfinished == BOM_UTF8
        return self.feed(b"\n" if self._unfinished and not only_bom else b"")

    def is_unterminated(self) -> bool:
        """Return whether an item has begun, and lacks its ending."""
        return bool(self._unfinished)

    def would_drop_json(self) -> bool:
        """Return whether `finish()` would drop an unterminated item that starts as JSON."""
        return False

    def is_inside_json(self) -> bool:
        """Return whether the input stops in the middle of what has to be one JSON value."""
        return False

    @abstractmethod
    def _parse(self, lines: list[bytes], items: list[T]) -> None:
        """Append to `items` what these whole lines complete."""

    def _split(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes, without their endings."""
        if self._skipping:
            _, newline, data = data.partition(b"\n")
            self._skipping = not newline
        lines = data.split(b"\n")
        has_cr = CR in data or self._unfinished.endswith(b"\r")
        self._carry(lines, lines.pop())
        return [line.removesuffix(b"\r") for line in lines] if has_cr else lines

    def _carry(self, lines: list[bytes], tail: bytes) -> None:
        """Complete the first line with what earlier reads left, and keep `tail` for later ones."""
        if lines and self._unfinished:
            self._unfinished += lines[0]
            lines[0] = bytes(self._unfinished)
            self._unfinished.clear()
        self._unfinished += tail

    def _first_line(self, line: bytes) -> bytes:
        self._at_start = False
        # Only a mark is proof at this point, since SSE and lines may have a NUL anywhere.
        is_marked = not line[:2].isascii() and len(line) <= self.max_event_size
        if is_marked and (problem := wrong_encoding(line)):
            raise self._refusal(problem, line)
        return line.removeprefix(BOM_UTF8)

    def _refusal(self, problem: str, line: bytes) -> StreamError:
        """Return this format's error for input that is not in it at all."""
        return StreamError(problem)

    def _parse_within_limit(self, lines: list[bytes], items: list[T]) -> None:
        start = 0
        for position, line in enumerate(lines):
            if len(line) > self.max_event_size:
                self._parse(lines[start:position], items)
                self._oversized(line, items)
                start = position + 1
        self._parse(lines[start:], items)
        # A BOM and a CR may yet come off the unfinished line.
        if len(self._unfinished) > self.max_event_size + len(BOM_UTF8) + 1:
            begun, self._unfinished = self._unfinished, bytearray()
            self._oversized(begun, items)
            self._at_start, self._skipping = False, True

    def _oversized(self, line: bytes | bytearray, items: list[T]) -> None:
        """Raise for a line that is too large. If a subclass returns, the line is skipped."""
        raise self._too_large("line")

    def _too_large(self, what: str) -> EventTooLarge:
        return EventTooLarge(
            f"one {what} is over {self.max_event_size:,} bytes; "
            "raise max_event_size if this server sends larger ones"
        )


class LineParser(Parser[str]):
    """Lines of UTF-8 text, split at LF alone, with one trailing CR removed."""

    def _parse(self, lines: list[bytes], items: list[str]) -> None:
        items += [line.decode("utf-8", "replace") for line in lines]
