"""AWS's binary framing, `application/vnd.amazon.eventstream`.

A frame is a prelude, headers, a payload, and a CRC-32 of all that. The prelude holds the length of
the frame, the length of its headers, and a CRC-32 of those two, so a length can be trusted before
the rest has come.
"""

from __future__ import annotations

import struct
from typing import Any
from zlib import crc32

from .._errors import (
    IncompleteStream,
    InvalidJson,
    ProviderError,
    StreamError,
    WrongFormat,
    cut_short,
    excerpt,
)
from .lines import MAX_EVENT_SIZE, Parser
from .text import parse_json

AwsEvent = dict[str, Any]

_PRELUDE = struct.Struct(">III")
_CHECKSUM_SIZE = 4
_HIGH_BYTES = (0, 1, 4, 5, 6)  # of a prelude's two lengths, which are zero in an ordinary frame
_TAB = 9  # No text opens with a lower byte, and every frame under 144 MiB does.

# The types of a header's value. Only bytes and strings state their own size.
_BYTES, _STRING = 6, 7
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def opens_with_a_frame(start: bytes) -> bool:
    """Tell this framing from text by a body's first read, however short that is."""
    return start[0] < _TAB or has_a_prelude(start) or _resembles_a_prelude(start)


def has_a_prelude(start: bytes) -> bool:
    """Return whether a body is in this framing beyond doubt, as its first checksum shows."""
    return _is_intact(start[: _PRELUDE.size])


class AwsEventParser(Parser[AwsEvent]):
    """Gives each event as boto3 does, `{its type: its JSON}`, except that blobs stay in base64.

    Raises `ProviderError` for an exception or error frame, `IncompleteStream` for a damaged or
    unfinished one, and `WrongFormat` if the input is not in this framing at all.
    """

    def __init__(self, *, max_event_size: int | None = MAX_EVENT_SIZE) -> None:
        super().__init__(max_event_size=max_event_size)
        self._at_start = False  # There is no byte order mark to look for.
        self._had_prelude = False
        # The latest headers as sent and as read, since most frames repeat them.
        self._headers: tuple[bytes, dict[str, str]] = b"", {}

    def finish(self) -> list[AwsEvent]:
        if self.error is None and self._unfinished:
            self.error = cut_short("the body ends in the middle of a frame")
        return self.feed(b"")

    def _split(self, data: bytes) -> list[bytes]:
        """Return the frames that `data` completes."""
        buffer, frames = self._unfinished, []
        buffer += data
        try:
            while len(buffer) >= _PRELUDE.size:
                size = self._frame_size(bytes(buffer[: _PRELUDE.size]))
                if len(buffer) < size:
                    break
                frames.append(bytes(buffer[:size]))
                del buffer[:size]
        except StreamError as error:
            self.error = error  # The frames before it are still parsed and delivered.
            buffer.clear()
        return frames

    def _frame_size(self, prelude: bytes) -> int:
        if not _is_intact(prelude):
            if self._had_prelude or _resembles_a_prelude(prelude):
                raise _damaged("has a bad checksum")
            raise WrongFormat(
                f"the body is not an AWS event stream, and starts with {excerpt(prelude)}; "
                "check the URL, or read it with sse_stream, ndjson_stream or lines_of"
            )
        self._had_prelude = True
        size, headers_size, _ = _PRELUDE.unpack(prelude)
        if size > self.max_event_size:
            raise self._too_large("frame")
        if size < _PRELUDE.size + headers_size + _CHECKSUM_SIZE:
            raise _damaged("is shorter than its parts")
        return int(size)

    def _parse(self, lines: list[bytes], items: list[AwsEvent]) -> None:
        for frame in lines:
            if not _is_intact(frame):
                raise _damaged("has a bad checksum")
            payload_at = _PRELUDE.size + _PRELUDE.unpack_from(frame)[1]
            if (block := frame[_PRELUDE.size : payload_at]) != self._headers[0]:
                self._headers = block, _text_headers(block)
            headers, payload = self._headers[1], frame[payload_at:-_CHECKSUM_SIZE]
            if headers.get(":message-type") in ("exception", "error"):
                raise _reported_error(headers, payload)
            if kind := headers.get(":event-type"):
                items.append({kind: _fields_of(payload)})


def _is_intact(part: bytes) -> bool:
    """Return whether a prelude or a frame ends with the checksum of the rest of it."""
    checksum = int.from_bytes(part[-_CHECKSUM_SIZE:], "big")
    return len(part) >= _PRELUDE.size and crc32(memoryview(part)[:-_CHECKSUM_SIZE]) == checksum


def _resembles_a_prelude(start: bytes) -> bool:
    """One wrong byte is allowed, so that a damaged first frame is not taken for another format."""
    return sum(start[at : at + 1] != b"\0" for at in _HIGH_BYTES) <= 1


def _damaged(how: str) -> IncompleteStream:
    return cut_short(f"a frame of the event stream {how}")


def _text_headers(block: bytes) -> dict[str, str]:
    """Return the headers whose values are strings, and step over the others."""
    headers, at = {}, 0
    try:
        while at < len(block):
            type_at = at + 1 + block[at]
            name, kind, at = block[at + 1 : type_at], block[type_at], type_at + 1
            if kind in (_BYTES, _STRING):
                size, at = block[at] << 8 | block[at + 1], at + 2
            else:
                size = _VALUE_SIZES[kind]
            if kind == _STRING:
                headers[name.decode()] = block[at : at + size].decode()
            at += size
        if at == len(block):
            return headers
    except (LookupError, UnicodeDecodeError):
        pass
    raise _damaged("has headers that cannot be read")


def _fields_of(payload: bytes) -> dict[str, Any]:
    try:
        fields = parse_json(payload.decode() or "{}")
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise InvalidJson(f"a frame's payload is not a JSON object: {excerpt(payload)}")
    fields.pop("p", None)  # Bedrock pads each event, to hide the length of its token.
    return fields


def _reported_error(headers: dict[str, str], payload: bytes) -> ProviderError:
    try:
        fields = _fields_of(payload)
    except InvalidJson:
        fields = {"message": payload.decode("utf-8", "replace")}
    kind = headers.get(":exception-type") or headers.get(":error-code", "error")
    message = fields.get("message") or fields.get("Message") or headers.get(":error-message", "")
    return ProviderError(
        f"the provider sent an error inside the stream: {excerpt(f'{kind}: {message}', 500)}",
        payload={**fields, "type": kind, "message": message},
    )
