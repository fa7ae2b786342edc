"""The right to shut a socket down, and giving it up before anyone else uses that socket."""

from __future__ import annotations

import _socket
import errno
import os
import socket
import struct
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import urllib3

from .._core.cancel import CancelToken
from .._core.sources import Wake, aborted
from .._errors import StreamCancelled
from . import internals
from .openssl import forget_tls_errors
from .receiver import receive_into

_RESET_ON_CLOSE = struct.pack("hh" if os.name == "nt" else "ii", 1, 0)


class SocketGuard:
    """A hold on a TCP socket, through which any thread can wake its reader until `let_go()`."""

    def __init__(self, sock: socket.socket | None) -> None:
        self.aborted = False
        self.pid = os.getpid()
        """The process that reads. A forked child shares the socket, and must leave it alone."""
        self.wake: Wake | None = None
        """Tells a merge of an abort, since the socket may be closed before its selector looks."""
        self._held = True
        self._sock = internals.system_socket(sock)
        # An open file keeps the descriptor ours, even if urllib3 closes the socket during abort().
        self._pin = None if sock is None else sock.makefile("rb", buffering=0)
        # Keeps abort() and let_go() apart. Re-entrant, as a signal handler may abort during either.
        self._lock = threading.RLock()

    def abort(self) -> None:
        if self.pid != os.getpid():
            return
        with self._lock:
            if self._held:
                self.aborted = True
                if self._sock is not None:
                    # close() leaves a reader asleep. SSLSocket.shutdown would drop the TLS layer
                    # and hand it ciphertext. SHUT_RD does not stop a server that keeps sending.
                    with suppress(OSError):
                        # After a shutdown, a plain close() leaves a server that is blocked on our
                        # full window waiting for minutes. A reset frees it.
                        self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                    with suppress(OSError):
                        _socket.socket.shutdown(self._sock, socket.SHUT_RDWR)
        if (wake := self.wake) is not None:
            wake()

    def was_reset(self) -> bool:
        """After an empty read, return whether that was really a reset.

        eventlet and urllib3-future report the two alike. An orderly close leaves us connected, and
        a reset that only follows one leaves an error that no read has taken.
        """
        if (sock := self._sock) is not None:
            try:
                sock.getpeername()
            except OSError as error:
                is_cut_off = error.errno == errno.ENOTCONN
                return is_cut_off and not sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        return False

    def let_go(self) -> bool:
        """Make `abort()` harmless from now on. Only the first call returns true."""
        with self._lock:
            held, self._held = self._held, False
            if self._pin is not None:
                self._pin.close()
            self._sock = self._pin = None
        return held


class ResponseGuard(SocketGuard):
    """A urllib3 response's hold on its connection.

    urllib3 returns the connection to its pool inside the last read, and an abort just then would
    kill the next request on it. So the response's `release_conn` is made to let go first.
    """

    def __init__(self, raw: Any) -> None:
        transport = internals.transport_of(raw)
        self.transport: Any = None if tcp_socket(transport) is None else transport
        """What http.client reads from: a socket, or a TLS wrapper. `None` for a test double."""
        super().__init__(tcp_socket(self.transport))
        self.sent_at = 0.0
        """When `open_stream` sent the request, if it did."""
        self.claimed = False
        """Whether a stream has taken the response."""
        self.ended_by_reset = False
        """Whether a body that lasts until the close was cut by a reset that urllib3 let pass."""
        self.token: CancelToken | None = None
        """The one that was passed to `open_stream`."""

    def follow(self, token: CancelToken | None) -> None:
        """Abort when the token fires, whoever is reading the response by then."""
        self.token = token
        if token is not None:
            token.add_listener(self)

    def cancel(self, reason: object) -> None:
        self.abort()

    def abort_error(self) -> Exception:
        """Return what a reader raises after an abort."""
        token = self.token
        return StreamCancelled(token.reason) if token and token.cancelled else aborted()

    def read_into(self, buffer: Any) -> int:
        """Read for http.client, which would take an abort for the end of an unframed body."""
        sock = cast(socket.socket, tcp_socket(self.transport))
        try:
            count = receive_into(buffer, self.transport, sock, lambda: self.aborted)
        except OSError:
            forget_tls_errors()
            if not self.aborted:
                raise
            count = 0
        if self.aborted and not count:
            raise self.abort_error()
        return count

    def release(self, raw: Any) -> None:
        if not self._held:
            return
        if not raw.isclosed() or raw.status < 200:
            self.abort()  # The next request would get the rest of this body, or the real response.
        elif raw.length_remaining is None and not raw.chunked:
            self.ended_by_reset = self.was_reset()
        if self.let_go():
            if self.aborted:
                type(raw).close(raw)
            type(raw).release_conn(raw)

    def close(self, raw: Any) -> None:
        """Close the socket without taking the pool's lock, which a finalizer must not."""
        if self.pid != os.getpid() and internals.is_urllib3_future(raw):
            return  # urllib3-future would shut down the socket that the parent process is reading.
        if self._held:
            self.abort()
            type(raw).close(raw)
            if self._pin is not None:
                self._pin.close()
        elif raw.connection is None:  # or else another thread is in the middle of pooling it
            type(raw).close(raw)


def guard_of(raw: Any) -> ResponseGuard:
    """Return the one guard on a urllib3 response or a double of one."""
    attributes = getattr(raw, "__dict__", {})
    guard: ResponseGuard | None = attributes.get("_syncstream_guard")
    if guard is not None:
        return guard
    candidate = ResponseGuard(raw)
    guard = attributes.setdefault("_syncstream_guard", candidate)
    if guard is candidate and guard.transport is not None:
        raw.release_conn = _bind_weakly(guard.release, raw)
        raw.close = _bind_weakly(guard.close, raw)
        internals.skip_flush(raw)
        internals.replace_reads(raw, guard.read_into)
        if raw.isclosed():  # another thread read to the end before release_conn was ours
            guard.let_go()
    return guard


def is_response(source: object) -> bool:
    return hasattr(source, "iter_content") or isinstance(source, urllib3.BaseHTTPResponse)


def raw_of(response: Any) -> Any:
    """Return the urllib3 response, or for a double that has none, the double."""
    raw = getattr(response, "raw", None)
    return response if raw is None else raw


def tcp_socket(transport: Any) -> socket.socket | None:
    """Unwrap TLS-in-TLS and pyOpenSSL."""
    for _ in range(3):
        # Under eventlet, a plain socket is only the first of these, and a TLS one only the second.
        if isinstance(transport, (socket.socket, _socket.socket)):
            return cast(socket.socket, transport)
        transport = getattr(transport, "socket", None)
    return None


def _bind_weakly(method: Callable[[Any], None], raw: Any) -> Callable[[], None]:
    """A cycle through `raw` would keep a dropped response open until the next collection."""
    reference = weakref.ref(raw)

    def bound() -> None:
        if (target := reference()) is not None:
            method(target)

    return bound
