"""The server that plays scripts."""

from __future__ import annotations

import http.client
import itertools
import json
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from ._script import Script
from ._wire import Cut, Wire


class Request:
    """What a client sent, and what became of the response.

    It has `method`, `path`, `headers`, and `body` as bytes. Requests with an equal `connection`
    shared one, and `disconnected` is an event that is set when the client closes it.
    """

    def __init__(self, line: bytes, file: IO[bytes], connection: int) -> None:
        self.method, self.path, _ = line.decode("latin-1").split(" ", 2)
        self.headers = http.client.parse_headers(file)
        self.body = _read_body(file, self.headers)
        self.connection = connection
        """Counts connections from 0, so equal numbers mean that one was reused."""
        self.disconnected = threading.Event()
        """Set once the client has closed the connection that this was the latest request on."""

    def json(self) -> Any:
        """Parse `body`, or raise `ValueError`."""
        return json.loads(self.body)

    def __repr__(self) -> str:
        return f"<Request {self.method} on connection {self.connection}>"


def _read_body(file: IO[bytes], headers: http.client.HTTPMessage) -> bytes:
    if headers.get("Transfer-Encoding", "").lower() != "chunked":
        return file.read(int(headers.get("Content-Length", 0)))
    chunks = []
    while size := int(file.readline(), 16):
        chunks.append(file.read(size))
        file.readline()
    file.readline()
    return b"".join(chunks)


class ScriptedServer:
    """Listens on 127.0.0.1 from its creation until `close()`, or the end of its `with` block.

    Each request gets the next script, and the last script serves all that follow. In place of a
    script, give a function that makes one from the `Request`. `tls` is a server's context for
    HTTPS, and `port` is a free one by default. Send requests to `url`, and find them in `requests`.
    """

    def __init__(
        self,
        *scripts: Script | Callable[[Request], Script],
        tls: ssl.SSLContext | None = None,
        port: int = 0,
    ) -> None:
        if not scripts or not all(isinstance(s, Script) or callable(s) for s in scripts):
            raise TypeError("give one or more Scripts, or functions that return one")
        self.requests: list[Request] = []
        self._scripts = scripts
        self._tls = tls
        self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._changed = threading.Condition()  # guards `requests` and the three below
        self._open: dict[threading.Thread, socket.socket] = {}
        self._failures: list[Exception] = []
        self._closed = False
        self._acceptor = threading.Thread(target=self._accept, name="scripted-server", daemon=True)
        self._acceptor.start()

    def wait_for_request(self, index: int = 0, timeout: float = 10) -> Request:
        """Return `requests[index]` once it has come, or raise `TimeoutError` after `timeout`."""
        with self._changed:
            if not self._changed.wait_for(lambda: len(self.requests) > index, timeout):
                raise TimeoutError(f"request {index} did not come within {timeout:g} s")
            return self.requests[index]

    def close(self) -> None:
        """Drop every connection and stop. If a script had a bug, raise its error."""
        with self._changed:
            if self._closed:
                return
            self._closed = True
            threads = [self._acceptor, *self._open]
            for sock in self._open.values():
                with suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)
        # A connection wakes accept() on every platform.
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port), 1).close()
        for thread in threads:
            thread.join(5)
        self._listener.close()
        if self._failures:
            raise self._failures[0]

    def __enter__(self) -> ScriptedServer:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _accept(self) -> None:
        for number in itertools.count():
            sock, _ = self._listener.accept()
            with self._changed:
                if self._closed:
                    sock.close()
                    return
                try:
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    if self._tls:
                        sock = self._tls.wrap_socket(sock, True, do_handshake_on_connect=False)
                except OSError:  # the client has left already
                    sock.close()
                    continue
                thread = threading.Thread(
                    target=self._serve, args=(sock, number), name="scripted-server", daemon=True
                )
                self._open[thread] = sock
                thread.start()

    def _serve(self, sock: socket.socket, number: int) -> None:
        request = None
        try:
            with sock.makefile("rb") as file:
                while line := file.readline():
                    try:
                        request = Request(line, file, number)
                    except (ValueError, http.client.HTTPException):
                        break  # the client left in mid-request
                    if not self._script_for(request).play(Wire(sock), request.method):
                        raise Cut
        except Cut:
            request = None
        except (ConnectionError, ssl.SSLError):
            pass
        except Exception as error:
            request = None
            self._failures.append(error)
        with self._changed:
            del self._open[threading.current_thread()]
            sock.close()
            if request is not None and not self._closed:
                request.disconnected.set()

    def _script_for(self, request: Request) -> Script:
        with self._changed:
            script = self._scripts[min(len(self.requests), len(self._scripts) - 1)]
            self.requests.append(request)
            self._changed.notify_all()
        return script if isinstance(script, Script) else script(request)
