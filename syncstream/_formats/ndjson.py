"""Newline-delimited JSON."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any, TypeVar, overload

from .._errors import EventTooLarge, InvalidJson, excerpt
from .lines import MAX_EVENT_SIZE, Parser
from .text import is_unclosed, parse_json, wrong_encoding

T = TypeVar("T")

_KEPT_OF_A_LARGE_LINE = 64 * 1024
_UNFINISHED_SCALAR = re.compile(r"t|tru?|f|fa|fals?|n|nul?|-|-?[\d.]+(\.|[eE][-+]?)")


class NdjsonParser(Parser[T]):
    """One value for each line that is not blank. `loads` takes the line as a `str`."""

    @overload
    def __init__(
        self: NdjsonParser[Any], *, loads: None = None, max_event_size: int | None = ...
    ) -> None: ...

    @overload
    def __init__(self, *, loads: Callable[[str], T], max_event_size: int | None = ...) -> None: ...

    def __init__(
        self,
        *,
        loads: Callable[[str], T] | None = None,
        max_event_size: int | None = MAX_EVENT_SIZE,
    ) -> None:
        super().__init__(max_event_size=max_event_size)
        self._loads = loads or parse_json
        self._lines_read = 0

    def is_inside_json(self) -> bool:
        text = _unprefixed(bytes(self._unfinished)).decode("utf-8", "replace").strip()
        if not text.startswith(("{", "[", '"')):
            return _UNFINISHED_SCALAR.fullmatch(text) is not None
        return is_unclosed(text)

    def _parse(self, lines: list[bytes], items: list[T]) -> None:
        loads, append = self._loads, items.append
        for number, line in enumerate(lines, self._lines_read + 1):
            if line and not line.isspace():
                try:
                    append(loads(line.decode()))
                except Exception as error:
                    self._try_again(line, number, error, items)
        self._lines_read += len(lines)

    def _try_again(self, line: bytes, number: int, error: Exception, items: list[T]) -> None:
        """Prefixes are rare, so a line is searched for one only after it has failed."""
        if number == 1 and (problem := wrong_encoding(line)):
            raise self._refusal(problem, line) from error
        if (bare := _unprefixed(line)) != line:
            try:
                items += [self._loads(bare.decode())] if bare.strip() else []
                return
            except Exception as other:
                error = other
        shown = self.redact(line[:_KEPT_OF_A_LARGE_LINE].decode("utf-8", "replace"))
        advice = _advice(bare.strip(), error, self.redact)
        invalid = InvalidJson(
            f"line {number} is not valid JSON: {excerpt(shown)}; {advice}",
            line_number=number,
            line=line,
        )
        invalid.__cause__ = error
        self._bad_line(invalid, items)

    def _oversized(self, line: bytes | bytearray, items: list[T]) -> None:
        self._lines_read += 1
        error = self._too_large("line")
        error.line_number, error.line = self._lines_read, bytes(line[:_KEPT_OF_A_LARGE_LINE])
        self._bad_line(error, items)

    def _bad_line(self, error: InvalidJson | EventTooLarge, items: list[Any]) -> None:
        """Raise the error for a line. If a subclass returns, the line is skipped."""
        raise error

    def _refusal(self, problem: str, line: bytes) -> InvalidJson:
        return InvalidJson(f"line 1 is not valid JSON: {problem}", line_number=1, line=line)


def _unprefixed(line: bytes) -> bytes:
    """Drop the BOM of a file that was joined to another, or the separator of RFC 7464."""
    return line.removeprefix(BOM_UTF8).lstrip(b"\x1e")


def _advice(line: bytes, error: Exception, redact: Callable[[str], str]) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "NDJSON must be UTF-8"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if b"\r" in line:
        return "its lines end in CR alone, but those of NDJSON end in LF or CRLF"
    if line.endswith((b"{", b"[", b",")):
        return "this looks like pretty-printed JSON, but NDJSON has one whole value on each line"
    if line.startswith((b"data:", b"event:", b"id:", b"retry:", b":")):
        return "this looks like Server-Sent Events, so read it as SSE"
    return f"{type(error).__name__}: {excerpt(redact(str(error)))}; fix it, or read it as lines"
