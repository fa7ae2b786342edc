"""Every private name of another library that this package relies on.

The functions that choose who reads a body fall back to a slower way when a name has gone. So a new
release of requests, urllib3 or http.client can make us slower, or raise, but not lose data quietly.

Here a "reply" is the http.client response beneath a urllib3 one, which is called `raw`.

Installing niquests replaces urllib3 with a fork, urllib3-future. That has its own parser in place
of http.client, and speaks HTTP/2 and HTTP/3 as well.
"""

from __future__ import annotations

import _socket
import http.client
import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import requests
import urllib3

from .framing import Chunked, Framing, Sized

INTERIM = range(102, 200)
"""Statuses that come ahead of the real response, and that http.client mistakes for it."""

HTTPX = ("httpx", "httpx2")
CLIENTS = (*HTTPX, "httpx_sse", "requests", "urllib3", "openai", "anthropic", "botocore", "google")
"""The packages whose objects are known to read from the response that they hold."""
LINKS = ("raw", "response", "_response", "_raw_stream", "response_stream")
"""The attributes in which those objects hold it, or hold another such object."""
REPLY_CLOSER = "_close_conn"
"""What an http.client response calls on itself when its body has ended, or it is closed."""

_GZIP_TRAILING_GARBAGE = 2  # urllib3's GzipDecoderState.SWALLOW_DATA


class FinalResponse(http.client.HTTPResponse):
    """Skips interim responses, and notices a connection that closes inside the headers."""

    head_was_cut = False

    def begin(self) -> None:
        file: Any = self.fp.raw
        read_into = file.readinto

        def watched(buffer: Any) -> Any:
            count = read_into(buffer)
            self.head_was_cut |= count == 0  # Whole headers end with a blank line, before this.
            return count

        file.readinto = watched
        try:
            super().begin()
            while self.status in INTERIM:
                self.headers = None  # type: ignore[assignment]  # Otherwise begin() does nothing.
                super().begin()
        finally:
            del file.readinto


def loaded_content(response: Any) -> bytes | None:
    """Return the body of a requests or urllib3 response that has been read into memory."""
    content = getattr(response, "_content", getattr(response, "_body", None))
    return content if isinstance(content, bytes) else None


def keep_content(response: Any, content: bytes) -> None:
    """Let `.text` and `.json()` work on a response whose body we have read."""
    is_httpx = type(response).__module__.partition(".")[0] in HTTPX
    if (is_httpx or isinstance(response, requests.Response)) and loaded_content(response) is None:
        response._content = content
        mark_consumed(response)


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
        if is_urllib3_future(raw):
            return reply_of(raw)._sock  # It is None if other requests share the connection.
        # Not raw.connection.sock, which is None under "Connection: close".
        return reply_of(raw).fp.raw._sock
    except AttributeError:
        return None


def is_urllib3_future(raw: Any) -> bool:
    """Return whether a response came over the network through urllib3-future."""
    return type(getattr(raw, "_fp", None)).__name__ == "LowLevelResponse"


def keep_to_http1(pool: Any) -> None:
    """Stop urllib3-future from sharing a connection, since only our own can be shut down."""
    if (versions := getattr(urllib3, "HttpVersion", None)) is not None:
        disabled = pool.conn_kw.get("disabled_svn", ())
        pool.conn_kw["disabled_svn"] = {*disabled, versions.h2, versions.h3}


def replace_reads(raw: Any, read_into: Callable[[Any], int]) -> None:
    """Make http.client fill its buffer with `read_into`, in place of the socket's `recv_into`."""
    if not is_urllib3_future(raw):
        with suppress(AttributeError):  # Another thread has just closed it.
            reply_of(raw).fp.raw.readinto = read_into


def system_socket(sock: Any) -> _socket.socket | None:
    """Return the operating system's socket, which eventlet and gevent keep inside their own."""
    for _ in range(4):
        if isinstance(sock, _socket.socket):
            return sock
        sock = getattr(sock, "fd", None) or getattr(sock, "_sock", None)
    return None


def socket_of_file(file: Any) -> Any:
    """Return the socket beneath what `socket.makefile()` has made, whether buffered or not."""
    return getattr(getattr(file, "raw", file), "_sock", None)


def skip_flush(raw: Any) -> None:
    """A response has nothing to flush, and Python 3.14 prints an error for trying at exit."""
    reply_of(raw).flush = lambda: None


def framing_of(raw: Any) -> Framing | None:
    """Return the framing of an unread body, or `None` if we cannot vouch for the response."""
    reply = reply_of(raw)
    if type(reply) not in (http.client.HTTPResponse, FinalResponse):
        return None
    if reply.length == 0:  # Some statuses have no body, whatever their headers say.
        return Sized(0)
    if reply.chunked:
        return Chunked()
    return Framing() if raw.length_remaining is None else Sized(raw.length_remaining)


def head_may_be_cut(raw: Any) -> bool:
    """Return whether a connection that closes with no body may have closed inside the headers."""
    reply = reply_of(raw)
    if isinstance(reply, FinalResponse):
        return reply.head_was_cut
    if not isinstance(reply, http.client.HTTPResponse):
        return False
    # http.client keeps no evidence, but an HTTP/1.1 server's headers say how its body will end.
    closes = "close" in raw.headers.get("Connection", "").lower()
    return reply.version == 11 and reply.length is None and not (reply.chunked or closes)


def take_buffered(raw: Any) -> bytes:
    """Return the bytes that were read along with the headers, without touching the socket.

    The buffer that held them is a third of a stream's memory, and is freed.
    """
    reply = reply_of(raw)
    file = reply.fp
    file.raw.readinto = lambda buffer: None  # This is how a raw file says that it would block.
    try:
        buffered: bytes = file.read1()
    finally:
        del file.raw.readinto
    reply.fp = io.BufferedReader(file.detach(), 1)
    return buffered


def end_body(raw: Any) -> None:
    """Tell http.client and urllib3 that the body has been read, so the connection is reused."""
    reply_of(raw).close()
    raw.release_conn()


def _is_brotli(engine: object) -> bool:
    return hasattr(engine, "is_finished")


def take_withheld(raw: Any, size: int) -> bytes:
    """Return decompressed bytes that the next read would hold back until more had arrived.

    Brotli keeps the tail of a large burst until its next call, and urllib3-future does so for
    every encoding.
    """
    decoder = getattr(raw, "_decoder", None)
    engine: Any = getattr(decoder, "_obj", None)
    may_withhold = not engine.is_finished() if _is_brotli(engine) else is_urllib3_future(raw)
    if decoder is None or not may_withhold:
        return b""
    if waiting := len(raw._decoded_buffer):
        return bytes(raw._decoded_buffer.get(waiting))
    return bytes(raw._decode(b"", True, False, max_length=size))


def decoder_of(raw: Any) -> Any:
    """Return what decompresses an unread body. Ask early, as urllib3-future drops it at the end."""
    with suppress(AttributeError):
        raw._init_decoder()
    return getattr(raw, "_decoder", None)


def decoder_is_unfinished(raw: Any, outer: Any) -> bool:
    """A compressed body that stops early can look whole to HTTP, and urllib3 lets it pass."""
    for decoder in getattr(outer, "_decoders", [outer]):
        engine: Any = getattr(decoder, "_obj", None)
        ended = engine.is_finished() if _is_brotli(engine) else getattr(engine, "eof", True)
        if not ended and raw.tell() and getattr(decoder, "_state", 0) != _GZIP_TRAILING_GARBAGE:
            return True
    return False
