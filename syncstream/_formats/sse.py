"""Server-Sent Events, as in section 9.2 of the WHATWG HTML standard."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .._errors import InvalidJson, NotAnEventStream, excerpt
from .lines import CR, LF, MAX_EVENT_SIZE, Parser
from .text import UTF16_ADVICE, parse_json, well_formed

_MAX_RETRY_DIGITS = 100  # int() is quadratic, and refuses a few thousand


class SseEvent(NamedTuple):
    """One event. `id` and `retry` (milliseconds) are its own fields; `last_event_id` persists."""

    data: str
    event: str = "message"
    id: str | None = None
    retry: int | None = None
    last_event_id: str = ""

    def json(self) -> Any:
        """Parse `data`, or raise `InvalidJson`."""
        try:
            return parse_json(self.data)
        except (ValueError, RecursionError) as error:
            raise InvalidJson(
                f"an event's data is not valid JSON ({error}): {excerpt(self.data)}"
            ) from error

    def __repr__(self) -> str:
        fields = [f"data={excerpt(self.data)}"]
        for name, default in self._field_defaults.items():
            if (value := getattr(self, name)) != default:
                fields.append(f"{name}={excerpt(value) if isinstance(value, str) else value}")
        return f"SseEvent({', '.join(fields)})"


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
        self.on_unknown_line: Callable[[bytes], object] | None = None
        """Called with each line that the standard ignores."""
        self._flush_last = flush_last
        self._on_comment = on_comment
        self._after_cr = False  # a CR ends its line at once, so the next read may open with its LF
        # The block in hand: data, the size of its data lines, event, id and retry.
        self._block: tuple[bytes | bytearray | None, int, str, str | None, int | None]
        self._block = (None, 0, "", None, None)

    def finish(self) -> list[SseEvent]:
        return self.feed(b"\n\n" if self._flush_last else b"")

    def _split(self, data: bytes) -> list[bytes]:
        lines = data.splitlines()  # for bytes: at CRLF, LF and CR, and at nothing else
        if self._after_cr and data[0] == LF:
            del lines[0]
        last = data[-1]
        self._after_cr = last == CR
        if last != LF and last != CR:
            self._carry(lines, lines.pop())
        elif self._unfinished:
            self._carry(lines, b"")
        return lines

    def _parse(self, lines: list[bytes], items: list[SseEvent]) -> None:
        data, size, event, id, retry = self._block
        new = tuple.__new__  # a third of the cost of calling SseEvent
        for line in lines:
            if not line:
                if id is not None:
                    self.last_event_id, self.had_id = id, True
                if data is not None:
                    text = data.decode("utf-8", "replace")
                    items.append(
                        new(SseEvent, (text, event or "message", id, retry, self.last_event_id))
                    )
                data = id = retry = None
                event = ""
                continue
            field, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if field == b"data":
                if data is None:
                    data, size = value, len(line)
                    continue
                size += len(line)
                if size > self.max_event_size:
                    raise self._too_large("event")
                if not isinstance(data, bytearray):
                    data = bytearray(data)
                data += b"\n" + value
            elif field == b"event":
                event = value.decode("utf-8", "replace")
            elif field == b"id":
                if 0 not in value:
                    id = value.decode("utf-8", "replace")
            elif field == b"retry":
                if value.isdigit() and len(value) <= _MAX_RETRY_DIGITS:
                    self.retry = retry = int(value)
            elif not field:
                if self._on_comment is not None:
                    self._on_comment(value.decode("utf-8", "replace"))
            elif self.on_unknown_line is not None:
                self.on_unknown_line(line)
        self._block = data, size, event, id, retry

    def _utf16_error(self) -> NotAnEventStream:
        return NotAnEventStream(f"this is not an event stream: {UTF16_ADVICE}")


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
