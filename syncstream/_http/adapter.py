"""An adapter whose connections can be shut down before the headers are in."""

from __future__ import annotations

import functools
import http.client
import socket
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection

from . import internals
from .attempt import in_flight
from .socket_guard import SocketGuard, tcp_socket


class StreamAdapter(HTTPAdapter):
    """Lets `open_stream` close the socket at once on a timeout or cancel, so the server stops.

    Other requests go through it as through a plain `HTTPAdapter`, except that it reads past an
    interim response such as 103 Early Hints, and always speaks HTTP/1.1.
    """

    # `get_type_hints` would raise on requests' annotations, whose names exist only for checkers.
    __no_type_check__ = True

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        """For requests: return the pool that `HTTPAdapter` would for these `args` and `kwargs`."""
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        # Derived from the pool's own class, so that proxies, SOCKS and mocks keep theirs.
        base = pool.ConnectionCls
        if issubclass(base, HTTPConnection) and not issubclass(base, _Reporting):
            internals.keep_to_http1(pool)
            pool.ConnectionCls = _reporting(base)
        return pool

    def close(self) -> None:
        """Close every pooled connection, also those of pools that a response still refers to."""
        # urllib3 leaves a pool's connections open for as long as any response refers to it.
        for manager in (self.poolmanager, *self.proxy_manager.values()):
            # This mapping refuses iteration. urllib3-future has none, and closes its own pools.
            for key in getattr(manager.pools, "keys", tuple)():
                if (pool := manager.pools.get(key)) is not None:
                    pool.close()
        super().close()


@functools.lru_cache(maxsize=32)
def _reporting(base: type) -> type:
    is_plain = getattr(base, "response_class", None) is http.client.HTTPResponse
    members = {"response_class": internals.FinalResponse} if is_plain else {}
    return type(base.__name__, (_Reporting, base), members)


class _Reporting(HTTPConnection):
    """Lends its socket to the attempt in flight, from the connect until the headers."""

    _guard: SocketGuard | None = None

    def _new_conn(self) -> socket.socket:
        if attempt := in_flight.get():
            attempt.check()
        self.sock = sock = super()._new_conn()  # stored now, so that close() finds it if we raise
        self._lend(sock)
        return sock

    def request(self, *args: Any, **kwargs: Any) -> Any:
        if self._guard is None:
            self._lend(tcp_socket(self.sock))
        return super().request(*args, **kwargs)

    def getresponse(self, **kwargs: Any) -> Any:
        response = super().getresponse(**kwargs)
        # From here the connection can reach the pool, and another request, at any time.
        self._take_back()
        if attempt := in_flight.get():
            attempt.hold_response(response)  # urllib3 may read its body, and then retry
        return response

    def close(self) -> None:
        self._take_back()
        super().close()

    def _lend(self, sock: socket.socket | None) -> None:
        attempt = in_flight.get()
        if attempt is not None and sock is not None:
            # A duplicate, because the TLS handshake takes the descriptor away from `sock`.
            # The guard keeps it open beyond this block.
            with socket.fromfd(sock.fileno(), sock.family, sock.type) as duplicate:
                self._guard = SocketGuard(duplicate)
            attempt.hold(self._guard)

    def _take_back(self) -> None:
        guard, self._guard = self._guard, None
        if guard is not None:
            guard.let_go()
