"""Where an HTTP/1.1 body ends, as in section 6 of RFC 9112. Nothing here does I/O.

We read this ourselves for two reasons. A socket timeout spoils http.client's file, so its reads
cannot be timed. And it returns one chunk for each call, which costs more than parsing the event.
"""

from __future__ import annotations

import io
import sys

_LONGEST_LINE = 65536  # as in http.client
_LIVE_READ = 4096  # bytes; a larger read is not worth copying to see whether it is one chunk
_LARGEST_CHUNK = sys.maxsize - 2  # which a read can ask for; a larger one never ends either
_MOST_KNOWN_LINES = 8192

# The bytes that each short size line announces. Streams have few sizes, and a lookup beats a parse.
_announced: dict[bytes, int] = {}


class BadFraming(Exception):
    """The body was cut short, or its framing makes no sense."""


class Framing:
    """A body that lasts until the connection closes. The other kinds build on this."""

    def __init__(self) -> None:
        self.ended = False
        self.overran = False
        """Whether bytes came after the end, so that the connection cannot be used again."""
        self.error: BadFraming | None = None
        """This is set and not raised, so that the bytes before the fault are still returned."""

    def feed(self, data: bytes) -> bytes:
        """Take bytes off the wire, cut anywhere, and return the part of the body that they hold."""
        return data

    def finish(self) -> None:
        """The connection has closed. Raise unless that is a proper end."""


class Sized(Framing):
    def __init__(self, length: int) -> None:
        super().__init__()
        self._left = length
        self.ended = not length

    def feed(self, data: bytes) -> bytes:
        body = data[: self._left]
        self._left -= len(body)
        self.ended, self.overran = not self._left, len(body) < len(data)
        return body

    def finish(self) -> None:
        raise BadFraming(f"{self._left:,} bytes of its Content-Length did not come")


class Chunked(Framing):
    def __init__(self) -> None:
        super().__init__()
        self._left = 0  # the bytes of this chunk that are still to come, with the CRLF after it
        self._line = bytearray()  # an unfinished size or trailer
        self._in_trailers = False

    def feed(self, data: bytes) -> bytes:
        if len(data) < _LIVE_READ and not (self._left or self._line or self._in_trailers):
            # A live stream's read is nearly always one whole chunk.
            line, _, rest = data.partition(b"\r\n")
            if len(rest) > 2 and line == b"%x" % (len(rest) - 2):
                return rest[:-2]
        wire, pieces, left = io.BytesIO(data), [], self._left
        if left == 1 and wire.read(1):  # The previous read ended between a CR and its LF.
            left = 0
        expects_size = not (self._line or self._in_trailers)
        while left >= 0:
            if left:
                piece = wire.read(left - 2)
                pieces.append(piece)
                if len(ending := wire.read(2)) < 2:
                    left -= len(piece) + len(ending)
                    break
            line = wire.readline()
            if not (expects_size and (left := _announced.get(line, 0))):
                left = self._other_line(line)
                expects_size = not self._in_trailers
        self._left = max(left, 0)
        self.overran = self.ended and wire.tell() < len(data)
        return b"".join(pieces)

    def finish(self) -> None:
        if not self._in_trailers:  # A few servers close without the blank line after those.
            raise BadFraming("its last chunk did not come")

    def _other_line(self, line: bytes) -> int:
        """Take all or part of any line. Return the bytes that it announces, or -1 to stop."""
        self._line += line
        if len(self._line) > _LONGEST_LINE:
            self.error = BadFraming("a chunk's size or trailer is too long")
            return -1
        if not line.endswith(b"\n"):
            return -1
        line, self._line = bytes(self._line), bytearray()
        if self._in_trailers:
            self.ended = line in (b"\r\n", b"\n")
            return -1 if self.ended else 0
        if (size := _size(line)) < 0:
            self.error = BadFraming("a chunk's size is not a number")
        elif size and len(line) < 12 and len(_announced) < _MOST_KNOWN_LINES:
            _announced[line] = size + 2
        self._in_trailers = size == 0
        return size + 2 if size > 0 else size


def _size(line: bytes) -> int:
    """Return the size on a chunk's first line, whatever extensions follow it, or -1."""
    try:
        return min(max(int(line.partition(b";")[0], 16), -1), _LARGEST_CHUNK)
    except ValueError:
        return -1
