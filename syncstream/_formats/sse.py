"""Server-Sent Events, as in section 9.2 of the WHATWG HTML standard."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

from .._errors import InvalidJson, NotAnEventStream, excerpt, not_an_event_stream
from .lines import CR, LF, MAX_EVENT_SIZE, Parser
from .text import is_unclosed, parse_json, well_formed

_MAX_RETRY_DIGITS = 100  # int() is quadratic, and refuses a few thousand
# Fewer or longer data lines than this are quicker to take one by one than in bulk.
_MANY_LINES, _SHORT_LINE = 16, 64
_OBJECT_START = re.compile(rb'[\[\s]*\{\s*"')


class SseEvent:
    """One event. `id` and `retry` (milliseconds) are its own fields; `last_event_id` persists."""

    # Not a dataclass: importing that module takes half as long as importing this whole package.
    __slots__ = __match_args__ = ("data", "event", "id", "retry", "last_event_id")

    def __init__(
        self,
        data: str,
        event: str = "message",
        id: str | None = None,
        retry: int | None = None,
        last_event_id: str = "",
    ) -> None:
        self.data = data
        self.event = event
        self.id = id
        self.retry = retry
        self.last_event_id = last_event_id

    def json(self) -> Any:
        """Parse `data`, or raise `InvalidJson`."""
        try:
            return parse_json(self.data)
        except (ValueError, RecursionError) as error:
            raise InvalidJson(
                f"an event's data is not valid JSON ({error}): {excerpt(self.data)}"
            ) from error

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__match_args__}

    def __eq__(self, other: object) -> bool:
        return self._fields() == other._fields() if isinstance(other, SseEvent) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self._fields().values()))

    def __repr__(self) -> str:
        shown = [
            f"{name}={excerpt(value) if isinstance(value, str) else value}"
            for name, value in self._fields().items()
            if name == "data" or value != getattr(_DEFAULTS, name)
        ]
        return f"SseEvent({', '.join(shown)})"


_DEFAULTS = SseEvent("")


class SseParser(Parser[SseEvent]):
    """Events from bytes.

    With `flush_last`, `finish()` delivers a last event that lacks its blank line. The standard
    drops it, but real servers end that way.
    """

    def __init__(
        self,
        *,
        flush_last: bool = True,
        on_comment: Callable[[str], object] | None = None,
        last_event_id: str = "",
        max_event_size: int | None = MAX_EVENT_SIZE,
    ) -> None:
        super().__init__(max_event_size=max_event_size)
        self.last_event_id = last_event_id
        """The id to resume from. It changes only once its block is complete."""
        self.had_id = False
        """Whether a complete block has carried an id."""
        self.retry: int | None = None
        """The latest `retry` field in milliseconds, whether or not an event came with it."""
        self._flush_last = flush_last
        self._on_comment = on_comment
        self._after_cr = False  # a CR ends its line at once, so the next read may open with its LF
        # The block in hand: data, the size of its data lines, event, id and retry.
        self._block: tuple[bytes | bytearray | None, int, str, str | None, int | None]
        self._block = (None, 0, "", None, None)

    def finish(self) -> list[SseEvent]:
        return self.feed(b"\n\n" if self._flush_last else b"")

    def is_unterminated(self) -> bool:
        return bool(self._unfinished) or self._block[0] is not None

    def would_drop_json(self) -> bool:
        return not self._flush_last and self._unterminated_data().startswith(b"{")

    def is_inside_json(self) -> bool:
        """Data may be any text, so it counts as JSON only if it opens an object with a key."""
        data = self._unterminated_data()
        if not (self._flush_last and _OBJECT_START.match(data)):
            return False
        return is_unclosed(data.decode("utf-8", "replace"))

    def _unterminated_data(self) -> bytes:
        data, line = self._block[0] or b"", self._unfinished.removeprefix(BOM_UTF8)
        is_another_field = data and not line.startswith(b"data:")
        return b"".join((data, b"" if is_another_field else line.removeprefix(b"data:"))).lstrip()

    def _split(self, data: bytes) -> list[bytes]:
        if CR in data:
            lines = data.splitlines()  # for bytes: at CRLF, LF and CR, and at nothing else
            tail = b"" if data[-1] in b"\r\n" else lines.pop()
        else:
            lines = data.split(b"\n")
            tail = lines.pop()
        if self._after_cr and data[0] == LF:
            del lines[0]
        self._after_cr = data[-1] == CR
        if tail or self._unfinished:
            self._carry(lines, tail)
        return lines

    def _parse(self, lines: list[bytes], items: list[SseEvent]) -> None:
        data, size, name, id, retry = self._block
        if data is not None and (values := _values_in_bulk(lines)) is not None:
            size += sum(map(len, lines))
            self._block = self._join_data(data, values, size), size, name, id, retry
            return
        name_line, last_name = b"", ""  # the latest event line, which most streams repeat
        new = object.__new__  # skips SseEvent's constructor, which is a Python call
        for line in lines:
            if not line:
                if id is not None:
                    self.last_event_id, self.had_id = id, True
                if data is not None:
                    event = new(SseEvent)
                    event.data = data.decode("utf-8", "replace")
                    event.event = name or "message"
                    event.id = id
                    event.retry = retry
                    event.last_event_id = self.last_event_id
                    items.append(event)
                data = id = retry = None
                name = ""
            # The next two branches spare the commonest lines the splitting below.
            elif line == name_line:
                name = last_name
            elif data is None and (value := line.removeprefix(b"data: ")) != line:
                data, size = value, len(line)
            else:
                field, _, value = line.partition(b":")
                value = value.removeprefix(b" ")
                if field == b"id":
                    if 0 not in value:
                        id = value.decode("utf-8", "replace")
                elif field == b"data":
                    size = len(line) + (0 if data is None else size)
                    data = value if data is None else self._join_data(data, value, size)
                elif field == b"event":
                    name = last_name = value.decode("utf-8", "replace")
                    name_line = line
                elif field == b"retry":
                    if value.isdigit() and len(value) <= _MAX_RETRY_DIGITS:
                        self.retry = retry = int(value)
                elif field:
                    self._unknown_line(line, items)
                elif self._on_comment is not None:
                    self._comment(self._on_comment, value.decode("utf-8", "replace"), items)
        self._block = data, size, name, id, retry

    def _comment(self, on_comment: Callable[[str], object], text: str, items: list[Any]) -> None:
        on_comment(text)

    def _unknown_line(self, line: bytes, items: list[Any]) -> None:
        """The standard ignores a line that is neither a field nor a comment."""

    def _join_data(self, data: bytes | bytearray, value: bytes, size: int) -> bytearray:
        if size > self.max_event_size:
            raise self._too_large("event")
        joined = data if isinstance(data, bytearray) else bytearray(data)
        joined += b"\n" + value
        return joined

    def _refusal(self, problem: str, line: bytes) -> NotAnEventStream:
        return not_an_event_stream(line[:1000].decode("utf-8", "replace"), problem)


def _values_in_bulk(lines: list[bytes]) -> bytes | None:
    """Return the joined values of a read that is nothing but many short data lines, or `None`."""
    if len(lines) < _MANY_LINES or len(lines[-1]) > _SHORT_LINE or not all(lines):
        return None
    text = b"\n" + b"\n".join(lines)
    if text.count(b"\ndata:") != len(lines):
        return None
    # The space goes first, or a value that itself starts with "data:" would lose that too.
    return text.replace(b"\ndata: ", b"\ndata:").replace(b"\ndata:", b"\n")[1:]


def encode_sse(event: SseEvent) -> bytes:
    """Write an event for the wire. A CR or CRLF in its data is read back as LF."""
    head = ""
    if event.event not in ("message", ""):
        head += _field("event", event.event, "\r\n")
    if event.id is not None:
        head += _field("id", event.id, "\r\n\0")
    if event.retry is not None:
        if type(event.retry) is not int or event.retry < 0:
            raise ValueError(f"retry must be a whole number of milliseconds, not {event.retry!r}")
        head += f"retry: {event.retry}\n"
    data = event.data.replace("\r\n", "\n").replace("\r", "\n").replace("\n", "\ndata: ")
    return well_formed(f"{head}data: {data}\n\n").encode()


def _field(name: str, value: str, forbidden: str) -> str:
    if any(character in value for character in forbidden):
        raise ValueError(f"the {name} field cannot hold any of {forbidden!r}: {excerpt(value)}")
    return f"{name}: {value}\n"
