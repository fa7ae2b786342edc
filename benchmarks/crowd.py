"""An origin for many live streams at once. One thread sends to each in turn, at a steady rate."""

import itertools
import socket
import time

from .workloads import events

EVENTS_A_SECOND = 10_000
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def serve_crowds(listener):
    """A path is /streams/count. Sending begins when that many streams have asked."""
    while True:
        socks, streams = [], None
        while len(socks) != streams:
            sock, _ = listener.accept()
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            streams, count = map(int, sock.recv(65536).split()[1].split(b"/")[1:])
            sock.sendall(_HEAD)
            socks.append(sock)
        chunks = [b"%x\r\n%b\r\n" % (len(e), e) for e in events("openai", "ascii", "lf", count - 3)]
        started = time.monotonic()
        for number, (chunk, sock) in enumerate(itertools.product(chunks, socks)):
            while time.monotonic() < started + number / EVENTS_A_SECOND:
                pass  # A sleep is too coarse, and would send them in bursts.
            sock.sendall(chunk)
        for sock in socks:
            with sock:
                sock.sendall(b"0\r\n\r\n")
