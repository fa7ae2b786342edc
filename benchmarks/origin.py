"""The server, in a process of its own. A path is /delivery/shape/text/ending/count."""

import functools
import multiprocessing
import os
import resource
import socket
import ssl
import tempfile
import threading
import time
import zlib
from contextlib import contextmanager

import trustme

from syncstream.testing import Script, ScriptedServer

from .crowd import serve_crowds
from .workloads import events

LIVE_GAP = 0.0005


@functools.lru_cache(maxsize=8)
def _writes(delivery, *workload):
    """Return the framed body, as the list of writes that send it."""
    pieces = events(*workload)
    if delivery == "close":
        return [b"".join(pieces)]
    if delivery == "bulk":
        body = b"".join(pieces)
        pieces = [body[at : at + 16384] for at in range(0, len(body), 16384)]
    elif delivery == "gzip":
        packer = zlib.compressobj(wbits=31)
        pieces = [packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) for event in pieces]
        pieces.append(packer.flush())
    chunks = [b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces]
    return chunks if delivery in ("live", "live-tls", "tls") else [b"".join(chunks)]


def _respond(request):
    delivery, shape, text, ending, count = request.path.split("/")[1:6]
    writes = _writes(delivery, shape, text, ending, int(count))

    def send(wire):
        # One TLS record an event, but in full packets: a backlog, not a race with the client.
        wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, delivery == "tls")
        for data in writes:
            if delivery.startswith("live"):
                time.sleep(LIVE_GAP)
            wire.sock.sendall(data)
        wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, False)

    return Script(
        send,
        framing="close" if delivery == "close" else "chunked",
        headers={"Content-Encoding": "gzip" if delivery == "gzip" else None},
    )


def _serve(pipe, trust):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trust)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ScriptedServer(_respond) as plain, ScriptedServer(_respond, tls=context) as secure:
        crowd = socket.create_server(("127.0.0.1", 0), backlog=2048)
        threading.Thread(target=serve_crowds, args=(crowd,), daemon=True).start()
        pipe.send((plain.url, secure.url, f"http://127.0.0.1:{crowd.getsockname()[1]}"))
        pipe.recv()


@contextmanager
def origin():
    """Yield a function from a path's parts to its URL, and the file that trusts the TLS server."""
    ours, theirs = multiprocessing.Pipe()
    with tempfile.NamedTemporaryFile(suffix=".pem") as trust:
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=_serve, args=(theirs, trust.name), daemon=True)
        process.start()
        first, *others = sorted(os.sched_getaffinity(0))
        if others:  # a core each, or the cost of a wake-up depends on where the kernel puts them
            os.sched_setaffinity(process.pid, others)
            os.sched_setaffinity(0, [first])
        plain, secure, crowd = ours.recv()

        def url(delivery, shape, count, text="ascii", ending="lf"):
            if delivery == "crowd":  # Its shape is the number of streams.
                return f"{crowd}/{shape}/{count}"
            base = secure if delivery.endswith("tls") else plain
            return f"{base}/{delivery}/{shape}/{text}/{ending}/{count}"

        try:
            yield url, trust.name
        finally:
            ours.send(None)
            process.join()
