"""Working with urllib3's decompressors. With one that we do not know, nothing here acts."""

from __future__ import annotations

from collections import deque
from typing import Any

from urllib3.exceptions import DecodeError

from .._errors import cut_short
from .chunks import READ_SIZE, ChunkShortcut

_GZIP_TRAILING_GARBAGE = 2  # urllib3's GzipDecoderState.SWALLOW_DATA


def shortcut_for(raw: Any, transport: Any) -> ChunkShortcut | GzipShortcut | None:
    encoding = raw.headers.get("Content-Encoding", "identity").lower()
    shortcut = ChunkShortcut.of(raw, transport)
    if shortcut is None or encoding == "identity":
        return shortcut
    if encoding == "gzip" and hasattr(raw, "_init_decoder") and hasattr(raw, "_decode"):
        raw._init_decoder()
        if hasattr(getattr(raw, "_decoder", None), "has_unconsumed_tail"):
            return GzipShortcut(shortcut, raw)
    return None


class GzipShortcut:
    """Passes the shortcut's chunks through the response's own decoder, as urllib3 would.

    They go one at a time, so that those before a corrupt one are still delivered.
    """

    def __init__(self, shortcut: ChunkShortcut, raw: Any) -> None:
        self._shortcut = shortcut
        self._raw = raw
        self._chunks: deque[bytes] = deque()
        self._corrupt: str | None = None  # not the error, whose frames would keep the stream alive

    @property
    def ended(self) -> bool:
        return self._shortcut.ended

    def read(self) -> list[bytes] | None:
        raw, chunks = self._raw, self._chunks
        if self._corrupt is not None:
            raise DecodeError(self._corrupt)
        if not (chunks or raw._decoder.has_unconsumed_tail):
            if (arrived := self._shortcut.read()) is None:
                return None
            chunks += arrived
            raw._fp_bytes_read = raw.tell() + sum(map(len, arrived))  # for check_decoder_ended
        pieces, room = [], READ_SIZE
        try:
            while room > 0 and ((behind := raw._decoder.has_unconsumed_tail) or chunks):
                pieces.append(raw._decode(b"" if behind else chunks.popleft(), True, False, room))
                room -= len(pieces[-1])
        except DecodeError as error:
            self._corrupt = str(error)
        return pieces


def _is_brotli(engine: object) -> bool:
    return hasattr(engine, "is_finished")


def release_withheld(raw: Any) -> None:
    """Brotli keeps the tail of a large burst until its next call, so call it before waiting."""
    engine: Any = getattr(getattr(raw, "_decoder", None), "_obj", None)
    if _is_brotli(engine) and not engine.is_finished():
        decoded = raw._decoded_buffer
        if not len(decoded) and (data := raw._decode(b"", True, False, max_length=READ_SIZE)):
            decoded.put(data)


def check_decoder_ended(raw: Any) -> None:
    """A compressed body that stops early can look whole to HTTP, and urllib3 lets it pass."""
    outer = getattr(raw, "_decoder", None)
    for decoder in getattr(outer, "_decoders", [outer]):
        engine: Any = getattr(decoder, "_obj", None)
        ended = engine.is_finished() if _is_brotli(engine) else getattr(engine, "eof", True)
        if not ended and raw.tell() and getattr(decoder, "_state", 0) != _GZIP_TRAILING_GARBAGE:
            raise cut_short("the compressed body stops before its end")
