"""The bytes of a response, each as soon as it arrives."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import partial
from http.client import HTTPException
from itertools import takewhile
from types import SimpleNamespace
from typing import Any

import urllib3
from requests.exceptions import ContentDecodingError, StreamConsumedError

from .._core import watchdog
from .._core.sources import QUIET, Filter, MemorySource, Quiet, Selectable, Source, Wake, close_all
from .._core.threads import ThreadSource
from .._errors import IncompleteStream, cut_short
from .._formats.gzip import GzipDecoder
from . import internals
from .framing import BadFraming, Framing
from .openssl import forget_tls_errors
from .receiver import READ_SIZE, Receiver
from .socket_guard import ResponseGuard, guard_of, raw_of, tcp_socket

_BROKEN = (urllib3.exceptions.HTTPError, HTTPException, OSError, BadFraming)
_HEAD_CUT = "the headers stop short"
_RESET = "it was reset"
_UNDECODABLE = "the body does not decompress as its Content-Encoding says"


def body_of(response: Any) -> Source[bytes]:
    """Take over a requests or urllib3 response, or a test double of one."""
    raw = raw_of(response)
    guard = guard_of(raw)
    body: Source[bytes]
    if (content := internals.loaded_content(response)) is not None:
        body = MemorySource(slices(content))
    elif guard.claimed or _was_streamed(response, raw, guard):
        raise StreamConsumedError(
            "this response was already streamed or closed; send the request again to read it again"
        )
    elif guard.transport is None and internals.is_urllib3_future(raw):
        guard.claimed = True
        body = _shared_body(response, guard)
    elif guard.transport is None:
        guard.claimed = True
        body = ThreadSource(_unknown_chunks(response, guard), owner=response)
    else:
        guard.claimed = True
        internals.mark_consumed(response)
        body = _live_body(raw, guard)
    body.response = response
    return body


def slices(data: bytes | bytearray | memoryview) -> Iterator[bytes]:
    """Cut stored bytes into batches, so that their items are not all in memory at once."""
    for start in range(0, len(data), READ_SIZE):
        yield bytes(data[start : start + READ_SIZE])


def socket_timeout(guard: ResponseGuard) -> float | None:
    """Return the read timeout that requests left on the socket."""
    sock = tcp_socket(guard.transport)
    return None if sock is None else sock.gettimeout()


def _was_streamed(response: Any, raw: Any, guard: ResponseGuard) -> bool:
    if internals.is_consumed(response):
        return True
    if guard.transport is not None:
        return internals.has_been_read(raw)
    if isinstance(raw, urllib3.HTTPResponse) or not hasattr(raw, "stream"):
        return getattr(raw, "closed", False) is True
    return False


def _live_body(raw: Any, guard: ResponseGuard) -> Source[bytes]:
    """Choose once who reads the socket: we do, unless the body has an encoding that we lack."""
    encoding = raw.headers.get("Content-Encoding", "").strip().lower()
    framing = internals.framing_of(raw)
    if framing is None or encoding not in ("", "identity", "gzip", "x-gzip"):
        return _Urllib3Body(raw, guard)
    body = _SocketBody(raw, guard, framing)
    return Gunzip(body, _UNDECODABLE) if encoding.endswith("gzip") else body


def _failure(error: Exception, guard: ResponseGuard) -> Exception:
    """Return what to raise for an error in a read."""
    forget_tls_errors()
    if guard.aborted:  # Any error is possible then, since the response may be closed under us.
        failure = guard.abort_error()
    elif isinstance(error, (urllib3.exceptions.DecodeError, ContentDecodingError)):
        failure = IncompleteStream(_UNDECODABLE)
    elif isinstance(error, _BROKEN):
        how = error if isinstance(error, BadFraming) else type(error).__name__
        failure = cut_short(f"the connection broke before the end of the body ({how})")
    else:
        return error
    failure.__cause__ = error
    return failure


class _LiveBody(Source[bytes]):
    """A body on a socket that we can shut down."""

    _closed = True  # until there is something to close

    def __init__(self, raw: Any, guard: ResponseGuard) -> None:
        self.socket_timeout = socket_timeout(guard)  # The clock takes this over.
        self._raw = raw
        self._guard = guard
        self._adopt()
        self._closed = False

    def _adopt(self) -> None:
        """Make the socket this process's to shut down, though it may have come through a fork."""
        self._guard.pid = os.getpid()
        # A finalizer uses this one, since asking for the current one may start a thread.
        self._watchdog = watchdog.current()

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


class _SocketBody(_LiveBody):
    """A body that we read from its socket, on the caller's own thread."""

    def __init__(self, raw: Any, guard: ResponseGuard, framing: Framing) -> None:
        super().__init__(raw, guard)
        self._framing = framing
        self._socket = tcp_socket(guard.transport)
        self._receiver = Receiver(guard.transport)
        self._buffered = internals.take_buffered(raw)
        self._head_in_doubt = internals.head_may_be_cut(raw)  # until a byte of the body comes
        if framing.ended:
            self._release()

    def read(self, timeout: float | None) -> list[bytes] | Quiet | None:
        framing = self._framing
        if framing.ended:
            return None
        if not self._watchdog.serving:
            self._adopt()
        try:
            if framing.error is not None:
                raise framing.error
            data = self._buffered or self._receiver.receive(timeout)
            if not data:
                return self._nothing_came(closed=data is not None)
        except Exception as error:
            raise _failure(error, self._guard)  # noqa: B904 (it has its cause)
        self._buffered, self._head_in_doubt = b"", False
        data = framing.feed(data)
        if framing.ended:
            self._release()  # Now, so that it is reused even if the caller stops at the last event.
        return [data]

    def watch(self, wake: Wake) -> Selectable | None:
        self._guard.wake = wake
        framing = self._framing
        waiting = self._buffered or framing.ended or framing.error or self._guard.aborted
        if waiting or self._receiver.may_hide_bytes():
            wake()
        return None if framing.ended else self._socket

    def _nothing_came(self, *, closed: bool) -> Quiet | None:
        if self._guard.aborted:  # On a body that lasts until the close, that looks like its end.
            raise BadFraming("it was aborted")
        if not closed:
            return QUIET
        if self._guard.was_reset():
            raise BadFraming(_RESET)
        if self._head_in_doubt:
            raise BadFraming(_HEAD_CUT)
        self._framing.finish()
        return None

    def _release(self) -> None:
        if self._framing.overran:
            self._guard.abort()
        internals.end_body(self._raw)


class _Urllib3Body(_LiveBody):
    """A body that urllib3 reads. Its reads cannot be timed, so those that must be use a thread."""

    lag = ThreadSource.lag

    def __init__(self, raw: Any, guard: ResponseGuard) -> None:
        super().__init__(raw, guard)
        guard.transport.settimeout(None)  # The read after a socket timeout looks like a clean end.
        self._chunks = _checked(_decoded_chunks(raw), raw, guard)
        self._thread: ThreadSource[bytes] | None = None

    def read(self, timeout: float | None) -> list[bytes] | Quiet | None:
        if not self._watchdog.serving:
            self._adopt()
        if self._thread is None and (timeout is None or self._guard.aborted):
            chunk = next(self._chunks, None)
            return None if chunk is None else [chunk]
        # After an abort no read blocks for long, and what had arrived is worth that wait.
        return self._threaded().read(1 if self._guard.aborted else timeout)

    def watch(self, wake: Wake) -> None:
        self._threaded().watch(wake)

    def close(self) -> None:
        self.abort()
        if self._thread is not None:
            self._thread.close()
        super().close()

    def __del__(self) -> None:
        if not self._closed and self._watchdog.serving and not sys.is_finalizing():
            self.abort()
            # In urllib3-future even the close takes the pool's lock.
            self._watchdog.defer(partial(self._guard.release, self._raw))

    def _threaded(self) -> ThreadSource[bytes]:
        if self._thread is None:
            self._thread = ThreadSource(self._chunks, interrupt=lambda thread: True)
        return self._thread


class Gunzip(Filter[bytes, bytes]):
    """Decompresses a source of bytes."""

    def __init__(self, inner: Source[bytes], corrupt_message: str) -> None:
        super().__init__(inner)
        self._decoder = GzipDecoder(corrupt_message)

    def read(self, timeout: float | None) -> list[bytes] | Quiet | None:
        if not self._decoder.has_backlog:
            chunks = self._inner.read(timeout)
            if chunks is None:
                self._decoder.finish()
            if not isinstance(chunks, list):
                return chunks
            self._decoder.feed(chunks[0])
        return [self._decoder.read(READ_SIZE)]

    def _has_backlog(self) -> bool:
        return self._decoder.has_backlog


def _decoded_chunks(raw: Any) -> Iterator[bytes]:
    while True:
        chunk = internals.take_withheld(raw, READ_SIZE)
        # Unlike read() and iter_content(), this does not wait for a full buffer.
        chunk = chunk or raw.read1(READ_SIZE, decode_content=True)
        if not chunk and raw.isclosed():  # urllib3-future also returns nothing in mid-body.
            return
        yield chunk


def _shared_body(response: Any, guard: ResponseGuard) -> Source[bytes]:
    """Read a body from an HTTP/2 or HTTP/3 connection, which others use and we must not shut down.

    Closing such a response waits for the read in progress. So the reading thread does that, once
    its read has returned, and the caller's own `close()` only asks for it.
    """
    raw = raw_of(response)
    internals.mark_consumed(response)
    raw.close = guard.abort
    chunks = takewhile(lambda _: not guard.aborted, _decoded_chunks(raw))
    closer = SimpleNamespace(close=partial(type(raw).close, raw))
    return ThreadSource(_checked(chunks, raw, guard), owner=closer)


def _unknown_chunks(response: Any, guard: ResponseGuard) -> Iterator[bytes]:
    """Read a body with no socket in sight: a test double, or a transport that we do not know."""
    if hasattr(response, "iter_content"):
        chunks = response.iter_content(READ_SIZE)
    else:
        chunks = response.stream(READ_SIZE, decode_content=True)
    try:
        # Nothing can shut this down, so an abort is noticed between the chunks.
        yield from _checked(takewhile(lambda _: not guard.aborted, chunks), raw_of(response), guard)
    finally:
        close_all(getattr(response, "raw", None))  # requests skips this after a full read.


def _checked(chunks: Iterator[bytes], raw: Any, guard: ResponseGuard) -> Iterator[bytes]:
    """Pass on what urllib3 reads, and raise for the ends that it wrongly takes for clean."""
    decoder = internals.decoder_of(raw)
    in_doubt = guard.transport is not None and internals.head_may_be_cut(raw)
    try:
        yield from chunks
    except Exception as error:
        raise _failure(error, guard)  # noqa: B904 (it has its cause)
    if guard.aborted:
        raise guard.abort_error()
    if guard.ended_by_reset:
        raise _failure(BadFraming(_RESET), guard)
    if in_doubt and not raw.tell():
        raise _failure(BadFraming(_HEAD_CUT), guard)
    if internals.decoder_is_unfinished(raw, decoder):
        raise cut_short("the compressed body stops before its end")
