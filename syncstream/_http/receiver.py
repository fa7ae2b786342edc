"""Timed reads of a socket, whatever TLS or green threads are wrapped around it."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Callable
from time import monotonic
from typing import Any

from .._core.clock import NEVER
from .._core.watchdog import LONGEST_WAIT, longest_wait
from .openssl import forget_tls_errors

READ_SIZE = 64 * 1024

_LIVE_READ_SIZE = 4096
_NO_WAIT = 25e-6  # seconds; a read that is back this soon found its data waiting
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Receiver:
    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self._is_tls = isinstance(transport, ssl.SSLSocket)
        self._recv = transport.read if self._is_tls else transport.recv
        self._size = READ_SIZE
        self._was_quiet = False
        self._timeout: float | None = None
        transport.settimeout(None)

    def receive(self, timeout: float | None) -> bytes | None:
        """Return what has come, `b""` at the end, or `None` if nothing came in time."""
        if timeout != self._timeout:
            self._set_timeout(timeout)
        began = monotonic() if self._is_tls else 0
        try:
            data: bytes = self._recv(self._size) or b""
        except OSError as error:
            if timeout is None or not _is_quiet(error):
                raise
            self._was_quiet = True
            return None
        self._was_quiet = False
        # Looking for more costs as much as a record, so a live stream, which waits, never looks.
        if self._is_tls and data and monotonic() - began < _NO_WAIT:
            data = self._with_backlog(data)
        # A waiting read holds its whole buffer, so a live stream gets a small one.
        self._size = READ_SIZE if len(data) >= _LIVE_READ_SIZE else _LIVE_READ_SIZE
        return data

    def may_hide_bytes(self) -> bool:
        """Return whether bytes may be waiting inside a TLS layer, where no selector sees them."""
        if self._is_tls:
            return bool(self._transport.pending())
        return not (self._was_quiet or isinstance(self._transport, socket.socket))

    def _set_timeout(self, timeout: float | None) -> None:
        """Set a little less than is asked for, and keep that while it is within a tenth.

        Each change is a system call, and the timeouts of successive reads differ only slightly.
        """
        if timeout and self._timeout and 0.9 * timeout <= self._timeout <= timeout:
            return
        self._timeout = 0.95 * timeout if timeout and timeout > 0.02 else timeout
        self._transport.settimeout(self._timeout)

    def _with_backlog(self, data: bytes) -> bytes:
        """A TLS read returns one record, and hosted APIs send one for each event. Join them."""
        records, room = [data], READ_SIZE
        if self._timeout != 0:
            self._set_timeout(0)
        try:
            while (room := room - len(data)) > 0 and (data := self._recv(room)):
                records.append(data)
        except OSError as error:
            if not _is_quiet(error):
                forget_tls_errors()
                self._recv = _raising(error)  # A reset is reported only once, so keep it.
        return b"".join(records)


def receive_into(buffer: Any, transport: Any, sock: socket.socket, stop: Callable[[], bool]) -> int:
    """Do `transport.recv_into`, but return 0 once `stop()` is true where nothing would wake it.

    `sock` is the socket beneath the transport, which holds the timeout.
    """
    if longest_wait() == LONGEST_WAIT:
        return int(transport.recv_into(buffer))
    timeout = sock.gettimeout()
    deadline = NEVER if timeout is None else monotonic() + timeout
    try:
        while True:
            sock.settimeout(max(0.001, min(deadline - monotonic(), longest_wait())))
            try:
                return int(transport.recv_into(buffer))
            except OSError as error:
                if not _is_quiet(error) or deadline <= monotonic():
                    raise
            if stop():
                return 0
    finally:
        sock.settimeout(timeout)


def _is_quiet(error: OSError) -> bool:
    """The kernel's ETIMEDOUT is a `TimeoutError` too, but it has an errno and means a dead peer."""
    timed_out = (
        isinstance(error, TimeoutError) and error.errno is None and "timed out" in str(error)
    )
    return timed_out or isinstance(error, _WOULD_BLOCK)


def _raising(error: OSError) -> Any:
    error.__traceback__ = None  # Its frames would keep a dropped stream alive.

    def recv(size: int) -> bytes:
        raise error

    return recv
