"""A shortcut through chunked bodies: every chunk that has arrived, in one step.

Servers send one HTTP chunk per event, and urllib3 returns one chunk per call, which costs more
than parsing the event. This takes plain chunks only. At anything else (an extension, a bad size,
a trailer, a cut) it hands the unread bytes back for good, so every error is urllib3's own.
"""

from __future__ import annotations

import functools
import http.client
import io
import re
import ssl
from collections.abc import Callable
from time import monotonic
from typing import Any

READ_SIZE = 64 * 1024

_LIVE_READ_SIZE = 4096
_SIZE_LINE = re.compile(rb"0*[0-9A-Fa-f]{1,7} *\r\n")
_LONGEST_SIZE_LINE = 20
_PLAIN_END = b"0\r\n\r\n"
_NO_WAIT = 25e-6  # seconds; a read that is back this soon found its data waiting


class ChunkShortcut:
    def __init__(self, raw: Any, transport: Any) -> None:
        self.ended = False
        """Whether the body came to its end here, with nothing left for urllib3."""
        self._raw = raw
        self._reply = reply = raw._fp  # the http.client response, whose parser we stand in for
        self._recv: Callable[[int], bytes] = (
            _TlsReader(transport).recv if isinstance(transport, ssl.SSLSocket) else transport.recv
        )
        self._buffered: Any = reply.fp  # the first read empties what came with the headers
        self._unread = b""  # framing that is unfinished, or not ours to read
        # As in http.client: bytes left in this chunk; 0 before its CRLF; None before a size line.
        self._left: int | None = None
        self._giving_up = False
        self._read_size = READ_SIZE

    @classmethod
    def of(cls, raw: Any, transport: Any) -> ChunkShortcut | None:
        """Return a shortcut if this body is chunked and untouched."""
        reply = raw._fp
        if (
            type(reply) is http.client.HTTPResponse
            and getattr(reply, "chunked", None) is True
            and getattr(reply, "chunk_left", 0) is None
            and raw.length_remaining is None
        ):
            return cls(raw, transport)
        return None

    def read(self) -> list[bytes] | None:
        """Wait once, and return the chunks that came, the last perhaps only in part.

        `None` means that the body has ended, or that urllib3 takes over.
        """
        if self._giving_up:
            data = b""
        elif self._buffered is None:
            data = self._recv(self._read_size)
            # A waiting read holds its whole buffer, so a live stream gets a small one.
            self._read_size = READ_SIZE if len(data) >= _LIVE_READ_SIZE else _LIVE_READ_SIZE
        else:
            data, self._buffered = self._buffered.read1(), None
        if not data:
            self._hand_back()
            return None

        wire = io.BytesIO(self._unread + data)
        pieces = []
        left = self._left
        while True:
            if left is None:
                framing = wire.readline(_LONGEST_SIZE_LINE)
                if (left := _plain_size(framing)) is None:
                    self._giving_up = framing[-1:] == b"\n" or len(framing) == _LONGEST_SIZE_LINE
                    break
            piece = wire.read(left)
            pieces.append(piece)
            framing = wire.read(2)
            if framing != b"\r\n":
                left -= len(piece)
                self._giving_up = len(framing) == 2
                break
            left = None
        self._left = left
        self._unread = framing + wire.read() if self._giving_up else framing
        if self._unread == _PLAIN_END and left is None:
            # Now, so that the connection is reused even if the caller stops at the last event.
            self.ended = True
            self._reply.close()
            self._raw.release_conn()
        return pieces

    def _hand_back(self) -> None:
        if self._reply.fp is not None:
            self._reply.fp = io.BufferedReader(_Prefixed(self._unread, self._reply.fp))
            self._reply.chunk_left = self._left


@functools.lru_cache(maxsize=1024)  # streams have few sizes, and a lookup beats a parse
def _plain_size(line: bytes) -> int | None:
    """Return the size on a whole line that has nothing else, unless it marks the last chunk."""
    return (int(line, 16) or None) if _SIZE_LINE.fullmatch(line) else None


class _TlsReader:
    """A TLS read returns one record, and hosted APIs send one per event. This joins a backlog."""

    def __init__(self, sock: ssl.SSLSocket) -> None:
        self._sock = sock

    def recv(self, size: int) -> bytes:
        sock = self._sock
        began = monotonic()
        data = sock.read(size)
        # Looking for more costs as much as a record, so a live stream, which waits, never looks.
        if monotonic() - began > _NO_WAIT or not data:
            return data
        records = [data]
        sock.settimeout(0)
        try:
            while (size := size - len(data)) > 0 and (data := sock.read(size)):
                records.append(data)
        except OSError:
            pass  # nothing more has come; or the connection broke, which the next read finds
        finally:
            sock.settimeout(None)
        return b"".join(records)


class _Prefixed(io.RawIOBase):
    """A buffered file, with some bytes put back in front of it."""

    def __init__(self, prefix: bytes, file: io.BufferedReader) -> None:
        self._prefix = io.BytesIO(prefix)
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._prefix.readinto(buffer) or self._file.readinto1(buffer)

    def close(self) -> None:
        super().close()
        self._file.close()
