"""Windows, simulated: there neither a shutdown nor Ctrl-C wakes a call that is blocked."""

import _thread
import socket
import sys
import threading
import zlib

import pytest
import requests

from syncstream import (
    CancelToken,
    IdleTimeout,
    StreamCancelled,
    iterate_with_idle_timeout,
    open_stream,
    sse_stream,
)
from syncstream.testing import pause

from .support import PATIENCE, TICK, URLLIB3_FUTURE, A, B, data, drain, get, in_thread

pytestmark = pytest.mark.skipif(URLLIB3_FUTURE, reason="its own reads cannot be cut into slices")


@pytest.fixture
def on_windows(serve, monkeypatch):
    """Start a server that sends a body and then hangs, with this process posing as Windows."""
    over = threading.Event()

    def start(*steps, **script):
        server = serve(*steps, lambda wire: over.wait(), **script)
        monkeypatch.setattr(sys, "platform", "win32")
        monkeypatch.setattr(socket, "SHUT_RDWR", socket.SHUT_WR)  # This wakes no reader.
        return server

    yield start
    monkeypatch.undo()
    over.set()


@pytest.fixture(params=[None, "deflate"])
def stalled(request, on_windows):
    """A server that stalls after one event, which either we or urllib3 will read."""
    packer = zlib.compressobj()
    body = packer.compress(A) + packer.flush(zlib.Z_SYNC_FLUSH) if request.param else A
    return on_windows(body, headers={"Content-Encoding": request.param})


def read_in_a_with_block(response, error, **options):
    with response:
        return data(drain(sse_stream(response, **options), error)[0])


def test_timeout_ends_a_read(stalled):
    limits = {"first_event_timeout": PATIENCE, "idle_timeout": 3 * TICK}
    reading = in_thread(read_in_a_with_block, get(stalled), IdleTimeout, **limits)
    assert reading.result(PATIENCE) == ["a"]


def test_cancel_ends_a_read(stalled):
    token = CancelToken()
    reading = in_thread(read_in_a_with_block, get(stalled), StreamCancelled, cancel=token)
    threading.Timer(3 * TICK, token.cancel).start()
    assert reading.result(PATIENCE) in (["a"], [])


def test_cancel_ends_response_text(stalled):
    token = CancelToken()
    response = open_stream("GET", stalled.url, cancel=token)
    threading.Timer(3 * TICK, token.cancel).start()
    assert isinstance(in_thread(lambda: response.text).exception(PATIENCE), StreamCancelled)


def test_slices_neither_end_a_quiet_stream_nor_lose_the_timeout_of_requests(on_windows):
    server = on_windows(A, pause(0.3), B)
    with sse_stream(get(server)) as stream:
        assert [next(stream).data, next(stream).data] == ["a", "b"]
    chunks = open_stream("GET", server.url, timeout=0.3 + 15 * TICK).iter_content(None)
    assert drain(chunks, requests.ConnectionError)[0] == [A, B]


@pytest.mark.parametrize("wait", ["body", "iterable", "token"])
def test_ctrl_c_ends_a_wait(on_windows, wait):
    server, over = on_windows(), threading.Event()
    waits = {
        "body": sse_stream(get(server)),
        "iterable": iterate_with_idle_timeout(iter(over.wait, True)),
        "token": iter(CancelToken().wait, True),
    }
    with pytest.raises(KeyboardInterrupt):
        # Like Ctrl-C on Windows, this sets a flag and interrupts no system call.
        threading.Timer(3 * TICK, _thread.interrupt_main).start()
        next(waits[wait])
    over.set()
    waits["body"].close()
