"""A shortcut through chunked bodies: every chunk that has arrived, in one step.

Servers send one HTTP chunk per event, and urllib3 returns one chunk per call, which costs more
than parsing the event. This takes plain chunks only. At anything else (an extension, a bad size,
the last chunk, a cut) it hands the unread bytes back for good, so errors, trailers and the reuse
of the connection stay with urllib3.
"""

from __future__ import annotations

import http.client
import io
import ssl
from collections.abc import Callable
from time import monotonic
from typing import Any

READ_SIZE = 64 * 1024

_LONGEST_SIZE_LINE = 20
_NO_WAIT = 25e-6  # seconds; a read that is back this soon found its data waiting


class ChunkShortcut:
    def __init__(self, reply: Any, transport: Any) -> None:
        self._reply = reply  # the http.client response, whose parser we stand in for
        self._recv: Callable[[int], bytes] = (
            _TlsReader(transport).recv if isinstance(transport, ssl.SSLSocket) else transport.recv
        )
        self._buffered: Any = reply.fp  # the first read empties what came with the headers
        self._unread = b""  # framing that is unfinished, or not ours to read
        # As in http.client: bytes left in this chunk; 0 before its CRLF; None before a size line.
        self._left: int | None = None
        self._giving_up = False

    @classmethod
    def of(cls, raw: Any, transport: Any) -> ChunkShortcut | None:
        """Return a shortcut if this body is chunked, uncompressed and untouched."""
        reply = raw._fp
        if (
            type(reply) is http.client.HTTPResponse
            and getattr(reply, "chunked", None) is True
            and getattr(reply, "chunk_left", 0) is None
            and raw.length_remaining is None
            and raw.headers.get("Content-Encoding", "identity").lower() == "identity"
        ):
            return cls(reply, transport)
        return None

    def read(self) -> bytes | None:
        """Wait once, and return the body bytes that came. `None` means that urllib3 takes over."""
        if self._giving_up:
            data = b""
        elif self._buffered is None:
            data = self._recv(READ_SIZE)
        else:
            data, self._buffered = self._buffered.read1(), None
        if not data:
            if self._reply.fp is not None:
                self._reply.fp = io.BufferedReader(_Prefixed(self._unread, self._reply.fp))
                self._reply.chunk_left = self._left
            return None
        return self._dechunk(self._unread + data)

    def _dechunk(self, data: bytes) -> bytes:
        wire = io.BytesIO(data)
        read, readline = wire.read, wire.readline
        pieces = []
        left = self._left
        while True:
            if left is None:
                line = readline(_LONGEST_SIZE_LINE)
                if not line.endswith(b"\n"):
                    self._giving_up = len(line) == _LONGEST_SIZE_LINE
                    break
                try:
                    size = int(line, 16)
                except ValueError:
                    size = 0
                if not 0 < size < 1 << 31:
                    self._giving_up = True
                    break
                left = size
            piece = read(left)
            pieces.append(piece)
            line = read(2)
            if line != b"\r\n":
                left -= len(piece)
                self._giving_up = len(line) == 2
                break
            left = None
        self._left = left
        self._unread = line + read() if self._giving_up else line
        return b"".join(pieces)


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
