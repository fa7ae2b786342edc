"""A CONNECT proxy on loopback, plain or behind TLS."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def connect_proxy(tls=None):
    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            client = tls.wrap_socket(self.request, server_side=True) if tls else self.request
            with client, suppress(OSError):
                head = b""
                while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
                    head += byte
                port = int(head.split()[1].rpartition(b":")[2])
                with socket.create_connection(("127.0.0.1", port)) as origin:
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    while True:
                        for side in select.select([client, origin], [], [])[0]:
                            if not (data := side.recv(65536)):
                                return
                            (origin if side is client else client).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel, bind_and_activate=True) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()
