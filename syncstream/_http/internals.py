"""Every private name of another library that this package relies on.

Each function here does something harmless when a name has gone, so a new release of requests,
urllib3 or http.client can make us slower, but not wrong.
"""

from __future__ import annotations

import _socket
import http.client
from typing import Any

import requests

from .framing import Chunked, Framing, Sized

INTERIM = range(102, 200)
"""Statuses that come ahead of the real response, and that http.client mistakes for it."""

_GZIP_TRAILING_GARBAGE = 2  # urllib3's GzipDecoderState.SWALLOW_DATA


def loaded_content(response: Any) -> bytes | None:
    """Return the body of a requests or urllib3 response that has been read into memory."""
    content = getattr(response, "_content", getattr(response, "_body", None))
    return content if isinstance(content, bytes) else None


def keep_content(response: Any, content: bytes) -> None:
    """Let `.text` and `.json()` work on a response whose body we have read."""
    if isinstance(response, requests.Response) and loaded_content(response) is None:
        response._content, response._content_consumed = content, True


def mark_consumed(response: Any) -> None:
    """Make `.content` raise, where it would return only what we had not read."""
    if isinstance(response, requests.Response):
        response._content_consumed = True


def is_consumed(response: Any) -> bool:
    return getattr(response, "_content_consumed", False) is True


def has_been_read(raw: Any) -> bool:
    """Return whether any of a live urllib3 response's body has been read."""
    in_chunk = getattr(raw, "chunk_left", None) is not None
    was_read = getattr(raw, "_uncached_read_occurred", False)  # tell() misses whole chunks.
    return bool(raw.tell() or in_chunk or was_read or raw.isclosed())


def reply_of(raw: Any) -> Any:
    """Return the http.client response beneath a urllib3 one."""
    return raw._fp


def transport_of(raw: Any) -> Any:
    """Return what http.client reads a urllib3 response from: a socket, or a TLS wrapper."""
    try:
        # Not raw.connection.sock, which is None under "Connection: close".
        return reply_of(raw).fp.raw._sock
    except AttributeError:
        return None


def system_socket(sock: Any) -> _socket.socket | None:
    """Return the operating system's socket, which eventlet and gevent keep inside their own."""
    for _ in range(4):
        if isinstance(sock, _socket.socket):
            return sock
        sock = getattr(sock, "fd", None) or getattr(sock, "_sock", None)
    return None


def skip_flush(raw: Any) -> None:
    """A response has nothing to flush, and Python 3.14 prints an error for trying at exit."""
    reply_of(raw).flush = lambda: None


def framing_of(raw: Any) -> Framing | None:
    """Return the framing of an unread body, or `None` if we cannot vouch for the response."""
    reply = reply_of(raw)
    if type(reply) is not http.client.HTTPResponse or not hasattr(reply, "chunked"):
        return None
    if reply.length == 0:  # Some statuses have no body, whatever their headers say.
        return Sized(0)
    if reply.chunked:
        return Chunked()
    return Framing() if raw.length_remaining is None else Sized(raw.length_remaining)


def take_buffered(raw: Any) -> bytes:
    """Return the bytes that were read along with the headers, without touching the socket."""
    file = reply_of(raw).fp
    file.raw.readinto = lambda buffer: None  # This is how a raw file says that it would block.
    try:
        buffered: bytes = file.read1()
    finally:
        del file.raw.readinto
    return buffered


def end_body(raw: Any) -> None:
    """Tell http.client and urllib3 that the body has been read, so the connection is reused."""
    reply_of(raw).close()
    raw.release_conn()


def _is_brotli(engine: object) -> bool:
    return hasattr(engine, "is_finished")


def release_withheld(raw: Any, size: int) -> None:
    """Brotli keeps the tail of a large burst until its next call, so call it before waiting."""
    engine: Any = getattr(getattr(raw, "_decoder", None), "_obj", None)
    if _is_brotli(engine) and not engine.is_finished():
        decoded = raw._decoded_buffer
        if not len(decoded) and (data := raw._decode(b"", True, False, max_length=size)):
            decoded.put(data)


def decoder_is_unfinished(raw: Any) -> bool:
    """A compressed body that stops early can look whole to HTTP, and urllib3 lets it pass."""
    outer = getattr(raw, "_decoder", None)
    for decoder in getattr(outer, "_decoders", [outer]):
        engine: Any = getattr(decoder, "_obj", None)
        ended = engine.is_finished() if _is_brotli(engine) else getattr(engine, "eof", True)
        if not ended and raw.tell() and getattr(decoder, "_state", 0) != _GZIP_TRAILING_GARBAGE:
            return True
    return False
