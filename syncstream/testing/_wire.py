"""The server's end of one connection."""

from __future__ import annotations

import selectors
import socket
import struct
from time import monotonic

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # needs no descriptor


class Cut(Exception):
    """The script ends the connection here."""


class Wire:
    """Every method raises `ConnectionError` or `SSLError` once the client has gone."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.chunked = False

    def send(self, data: bytes) -> None:
        if data:
            self.sock.sendall(b"%x\r\n%b\r\n" % (len(data), data) if self.chunked else data)

    def wait(self, seconds: float) -> None:
        """Sleep, but notice a disconnect at once."""
        deadline = monotonic() + seconds
        with _Selector() as selector:
            selector.register(self.sock, selectors.EVENT_READ)
            while (left := deadline - monotonic()) > 0:
                if selector.select(min(left, 3600)) and not self.sock.recv(4096):
                    raise ConnectionResetError

    def cut(self, reset: bool) -> None:
        if reset:
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise Cut
