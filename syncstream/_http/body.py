"""The bytes of a response, each as soon as it arrives."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import partial
from http.client import HTTPException
from typing import Any

import requests
import urllib3
from requests.exceptions import ContentDecodingError, StreamConsumedError

from .._core import watchdog
from .._core.pump import ThreadSource
from .._core.sources import MemorySource, Source, aborted, close_all
from .._errors import IncompleteStream, cut_short
from .chunks import READ_SIZE
from .decoding import check_decoder_ended, release_withheld, shortcut_for
from .socket_guard import ResponseGuard, guard_of, raw_of, tcp_socket

_BROKEN = (urllib3.exceptions.HTTPError, HTTPException, OSError)


def body_of(response: Any) -> Source[bytes]:
    """Take over a requests or urllib3 response, or a test double of one."""
    raw = raw_of(response)
    guard = guard_of(raw)
    body: Source[bytes]
    if (content := _loaded_content(response)) is not None:
        body = MemorySource(slices(content))
    elif guard.claimed or _was_streamed(response, raw, guard):
        raise StreamConsumedError(
            "this response was already streamed or closed; send the request again to read it again"
        )
    else:
        guard.claimed = True
        if guard.transport is None:
            body = ThreadSource(_chunks(response, guard), owner=response)
        else:
            body = _SocketBody(raw, guard)
            if isinstance(response, requests.Response):
                response._content_consumed = True  # so that .content raises, not returns the rest
    body.response = response
    return body


def keep_content(response: Any, content: bytes) -> None:
    """Let `.text` and `.json()` work on a response whose body we have read."""
    if isinstance(response, requests.Response) and _loaded_content(response) is None:
        response._content, response._content_consumed = content, True


def slices(data: bytes | bytearray | memoryview) -> Iterator[bytes]:
    """Cut stored bytes into batches, so that their items are not all in memory at once."""
    for start in range(0, len(data), READ_SIZE):
        yield bytes(data[start : start + READ_SIZE])


def _loaded_content(response: Any) -> bytes | None:
    content = getattr(response, "_content", getattr(response, "_body", None))
    return content if isinstance(content, bytes) else None


def _was_streamed(response: Any, raw: Any, guard: ResponseGuard) -> bool:
    if getattr(response, "_content_consumed", False) is True:
        return True
    if guard.transport is not None:
        in_chunk = getattr(raw, "chunk_left", None) is not None
        was_read = getattr(raw, "_uncached_read_occurred", False)  # tell() misses whole chunks
        return bool(raw.tell() or in_chunk or was_read or raw.isclosed())
    if isinstance(raw, urllib3.HTTPResponse) or not hasattr(raw, "stream"):
        return getattr(raw, "closed", False) is True
    return False


def _broken(error: Exception) -> IncompleteStream:
    if isinstance(error, (urllib3.exceptions.DecodeError, ContentDecodingError)):
        return IncompleteStream("the body does not decompress as its Content-Encoding says")
    return cut_short(f"the connection broke before the end of the body ({type(error).__name__})")


class _SocketBody(Source[bytes]):
    """A body on a live socket, read by the caller's own thread."""

    _closed = True  # until there is something to close

    def __init__(self, raw: Any, guard: ResponseGuard) -> None:
        self._raw = raw
        self._guard = guard
        self._adopt()
        self._closed = False
        self._shortcut = shortcut_for(raw, guard.transport)
        # A read that follows a socket timeout looks like a clean end, so the clock takes it over.
        self.socket_timeout = socket_timeout(guard)
        guard.transport.settimeout(None)

    def _adopt(self) -> None:
        """Make the socket this process's to shut down, though it may have come through a fork."""
        self._guard.pid = os.getpid()
        self._watchdog = watchdog.current()  # kept, as a finalizer is no place to start a thread

    def read(self) -> list[bytes] | None:
        if not self._watchdog.serving:
            self._adopt()
        try:
            if self._shortcut is not None:
                if (pieces := self._shortcut.read()) is not None:
                    return [b"".join(pieces)]
                if not self._shortcut.ended:
                    self._shortcut = None
            if self._shortcut is None:
                release_withheld(self._raw)
                # Unlike read() and iter_content(), this does not wait for a full buffer.
                if data := self._raw.read1(READ_SIZE, decode_content=True):
                    return [data]
        except Exception as error:
            if self._guard.aborted:  # the response may have been closed under us
                raise aborted() from error
            if isinstance(error, _BROKEN):
                raise _broken(error) from error
            raise
        if self._guard.aborted:  # on a close-delimited body, that looks like the end
            raise aborted()
        check_decoder_ended(self._raw)
        return None

    def abort(self) -> None:
        self._guard.abort()

    def close(self) -> None:
        self._closed = True
        self._guard.close(self._raw)
        self._guard.release(self._raw)

    def __del__(self) -> None:
        if not self._closed and self._watchdog.serving and not sys.is_finalizing():
            self._guard.close(self._raw)
            # A collection can start while this very thread holds the pool's lock.
            self._watchdog.defer(partial(self._guard.release, self._raw))


def _chunks(response: Any, guard: ResponseGuard) -> Iterator[bytes]:
    """Read a body with no socket in sight: a test double, or a transport that we do not know."""
    if hasattr(response, "iter_content"):
        chunks = response.iter_content(READ_SIZE)
    else:
        chunks = response.stream(READ_SIZE, decode_content=True)
    try:
        for chunk in chunks:
            if guard.aborted:
                break
            yield chunk
    except _BROKEN as error:
        raise _broken(error) from error
    finally:
        close_all(getattr(response, "raw", None))  # requests skips this after a full read
    if guard.aborted:
        raise aborted()
    check_decoder_ended(raw_of(response))


def socket_timeout(guard: ResponseGuard) -> float | None:
    """Return the read timeout that requests left on the socket."""
    sock = tcp_socket(guard.transport)
    return None if sock is None else sock.gettimeout()
