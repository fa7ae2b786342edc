"""Decompressing gzip as it arrives, a bounded piece at a time."""

import zlib
from contextlib import suppress

from .._errors import IncompleteStream, cut_short

MAGIC = b"\x1f\x8b"
_FLUSH = b"\x00\x00\xff\xff"
_GZIP_WRAPPER = 16 + zlib.MAX_WBITS


class GzipDecoder:
    """Reads one member after another."""

    def __init__(self, corrupt_message: str) -> None:
        self.has_backlog = False
        """Whether `read` may have more to give, or to raise, without more input."""
        self.ignores_trailing_bytes = True
        """Whether to drop all that follows a member and begins no other, as HTTP clients do.

        In a file that would hide a damaged member, so there only zeros, which pad it, are dropped.
        """
        self._corrupt_message = corrupt_message
        self._member = zlib.decompressobj(_GZIP_WRAPPER)
        self._input = b""
        self._began = False
        self._corrupt = False
        self._in_padding = False

    def feed(self, data: bytes) -> None:
        if not self._in_padding:
            self._input += data
            self._began |= bool(data)

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes. What precedes a fault is returned before it is raised."""
        if self._corrupt:
            raise IncompleteStream(self._corrupt_message)
        if self._member.eof and not self._begin_member():
            self.has_backlog = False
            return b""
        member, before = self._member, self._member.copy()
        try:
            output = member.decompress(self._input, size)
        except zlib.error:
            self._corrupt = self.has_backlog = True
            return _salvage(before, self._input)
        self._input = member.unused_data if member.eof else member.unconsumed_tail
        self.has_backlog = bool(self._input) or len(output) == size
        return output

    def finish(self) -> None:
        """Raise if the input has stopped in the middle of a member."""
        if self._began and (self._input or not self._member.eof):
            raise cut_short("the compressed body stops before its end")

    def _begin_member(self) -> bool:
        if not self.ignores_trailing_bytes:
            self._input = self._input.lstrip(b"\0")
        if self._input.startswith(MAGIC):
            self._member = zlib.decompressobj(_GZIP_WRAPPER)
            return True
        if not MAGIC.startswith(self._input):
            if not self.ignores_trailing_bytes:
                raise IncompleteStream(self._corrupt_message)
            self._input, self._in_padding = b"", True
        return False


def _salvage(member: "zlib._Decompress", data: bytes) -> bytes:
    """Return what was flushed before a fault, since zlib drops all of a failed call's output.

    A server flushes after each event. What follows the last good flush may be garbage.
    """
    output = bytearray()
    with suppress(zlib.error):
        for flushed in data.split(_FLUSH)[:-1]:
            output += member.decompress(flushed + _FLUSH)
    return bytes(output)
