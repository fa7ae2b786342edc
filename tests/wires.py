"""Serving the same steps over each transport and in each encoding."""

import threading
import time
import zlib
from contextlib import contextmanager
from functools import partial

import pytest

from syncstream import sse_stream
from syncstream.testing import Script

from .support import TICK, URLLIB3_FUTURE, get


def encoded(encoding, *steps):
    """Return a script whose steps can each be decoded as soon as it arrives."""
    if encoding == "identity":
        return Script(*steps)
    if encoding == "gzip":
        packer = zlib.compressobj(wbits=31)
        pack, flush, end = packer.compress, partial(packer.flush, zlib.Z_SYNC_FLUSH), packer.flush
    else:
        packer = pytest.importorskip("brotli").Compressor()
        pack, flush, end = packer.process, packer.flush, packer.finish
    packed = [pack(step) + flush() if isinstance(step, bytes) else step for step in steps]
    return Script(*packed, end(), headers={"Content-Encoding": encoding})


def sets(event):
    """Return a step that tells the test that the steps before it have been sent."""
    return lambda wire: event.set()


@contextmanager
def threads_started():
    """List the threads that this one starts, apart from the process's one watchdog."""
    names, start, caller = [], threading.Thread.start, threading.get_ident()

    def record(thread):
        if threading.get_ident() == caller and thread.name != "syncstream-watchdog":
            names.append(thread.name)
        start(thread)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading.Thread, "start", record)
        yield names


class Line:
    """One way for a body to travel."""

    def __init__(self, serve, encoding, tls=None, **arguments):
        self.arguments = arguments
        """Those with which requests reaches the servers."""
        self.has_thread = encoding == "br" or URLLIB3_FUTURE
        self._serve = partial(serve, tls=tls)
        self._encoding = encoding

    def serve(self, *steps):
        return self._serve(encoded(self._encoding, *steps))

    def backlog(self, *chunks):
        """Return steps whose bytes a reader finds at once when it comes back after `settle()`.

        A thread has just one read waiting. Each further one needs a turn of the scheduler, which a
        busy machine may not give it in time.
        """
        return [b"".join(chunks)] if self.has_thread else chunks

    def settle(self, seconds):
        """Sleep for at least this long, and until a thread has surely read what was sent."""
        time.sleep(max(seconds, 10 * TICK) if self.has_thread else seconds)


def lines():
    """Return the fixture that runs a test in each encoding, and over TLS."""

    @pytest.fixture(params=["identity", "gzip", "br", "tls"])
    def line(request, serve, certificate):
        if request.param == "tls":
            return Line(serve, "identity", certificate[0], verify=certificate[1])
        return Line(serve, request.param)

    return line


def events_of(line, *steps, **options):
    return sse_stream(get(line.serve(*steps), **line.arguments), **options)
