"""Newline-delimited JSON."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

from .._errors import InvalidJson, excerpt
from .lines import MAX_EVENT_SIZE, Parser
from .text import UTF16_ADVICE, parse_json

T = TypeVar("T")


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

    def _parse(self, lines: list[bytes], items: list[T]) -> None:
        loads, append = self._loads, items.append
        for number, line in enumerate(lines, self._lines_read + 1):
            if line and not line.isspace():
                try:
                    append(loads(line.decode()))
                except Exception as error:
                    raise _invalid(line, number, error) from error
        self._lines_read += len(lines)

    def _utf16_error(self) -> InvalidJson:
        return InvalidJson(f"line 1 is not valid JSON: {UTF16_ADVICE}", line_number=1)


def _invalid(line: bytes, number: int, error: Exception) -> InvalidJson:
    start = line.strip()
    if isinstance(error, UnicodeDecodeError):
        advice = "NDJSON must be UTF-8"
    elif isinstance(error, RecursionError):
        advice = "it is nested too deeply"
    elif 0 in start[:2]:
        advice = UTF16_ADVICE
    elif start.endswith((b"{", b"[", b",")):
        advice = "this looks like pretty-printed JSON, but NDJSON has one whole value on each line"
    elif start.startswith((b"data:", b"event:", b"id:", b"retry:", b":")):
        advice = "this looks like Server-Sent Events, so read it as SSE"
    else:
        advice = f"{type(error).__name__}: {excerpt(str(error))}; fix it, or read it as lines"
    return InvalidJson(
        f"line {number} is not valid JSON: {excerpt(line)}; {advice}", line_number=number
    )
