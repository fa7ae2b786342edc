"""Stopping a stream frees whatever its iterable was blocked in: a socket, a pipe or a stream."""

import csv
import http.client
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from urllib.request import urlopen

import pytest
from requests.exceptions import ChunkedEncodingError

from syncstream import (
    CancelToken,
    IdleTimeout,
    IncompleteStream,
    StreamCancelled,
    abort,
    iterate_with_idle_timeout,
    lines_of,
    merge_streams,
    openai_chat_stream,
    relay,
    sse_stream,
)
from syncstream.testing import Script, cut, stall, wait_for

from .support import (
    PATIENCE,
    TICK,
    A,
    B,
    blocked_in,
    data,
    drain,
    eventually,
    get,
    in_thread,
    python,
    saw_disconnect,
    say,
    sse,
    with_gil,
)

LIMITS = {"idle_timeout": TICK, "first_event_timeout": PATIENCE}
posix = pytest.mark.skipif(os.name != "posix", reason="only POSIX can wait for a pipe")


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert eventually(
        lambda: not [t for t in set(threading.enumerate()) - before if t.name == "syncstream-pump"]
    )


def passed_on(iterable):
    yield from iterable


def times_out(manager, stream_of):
    """Time out inside a `with` block, which must then exit. Return the items."""

    def run():
        with manager as thing:
            return drain(stream_of(thing), IdleTimeout)[0]

    return in_thread(run).result(PATIENCE)


def guarded(iterable):
    return iterate_with_idle_timeout(iterable, **LIMITS)


@pytest.mark.parametrize(
    "stream_of",
    [
        lambda r: guarded(r.iter_lines(1)),
        lambda r: guarded(line.decode() for line in r.iter_lines(1)),
        lambda r: sse_stream(r.iter_content(1), **LIMITS),
        pytest.param(lambda r: guarded(map(len, r.iter_lines(1))), marks=with_gil),
        pytest.param(lambda r: guarded(passed_on(r.iter_lines(1))), marks=with_gil),
    ],
)
def test_requests_block_exits_after_a_timeout(serve, framing, stream_of):
    server = serve(A, stall(), **framing)
    assert times_out(get(server), stream_of)
    assert saw_disconnect(server)


def test_reply_on_iter_content_over_each_transport(serve, transport):
    server = serve(sse(say("a")), stall(), tls=transport[0])
    response = get(server, **transport[1])
    times_out(response, lambda r: openai_chat_stream(r.iter_content(None), **LIMITS))
    assert saw_disconnect(server)


@pytest.mark.parametrize(
    "stream_of",
    [
        guarded,
        lambda r: sse_stream(r, **LIMITS),
        lambda r: guarded(line.decode() for line in r),
        pytest.param(lambda r: guarded(iter(r.readline, b"")), marks=with_gil),
    ],
)
def test_urlopen_block_exits_after_a_timeout(serve, framing, stream_of):
    server = serve(A, stall(), **framing)
    assert times_out(urlopen(server.url), stream_of)
    assert saw_disconnect(server)


@pytest.mark.parametrize("while_reading", [True, False])
def test_cancel_disconnects(serve, while_reading):
    server, token = serve(b"a\n", stall(), framing="close"), CancelToken()
    response = get(server)
    stream = iterate_with_idle_timeout(response.iter_lines(1), cancel=token)
    assert next(stream) == b"a"
    assert not (while_reading and stream.poll(TICK))
    token.cancel()
    assert saw_disconnect(server)
    assert drain(stream, StreamCancelled)[0] == []
    response.close()


@with_gil
def test_stop_frees_a_close_that_is_already_waiting(serve):
    response = urlopen(serve(A, stall()).url)
    stream = iterate_with_idle_timeout(iter(response.readline, b""))
    while stream.poll(4 * TICK) or not stream.stats.events:
        next(stream)
    closing = in_thread(response.close)
    assert eventually(response.isclosed)
    stream.close()
    closing.result(PATIENCE)


def test_closed_relay_disconnects(serve):
    server = serve(stall())
    response = get(server)
    body = relay((line.decode() for line in response.iter_lines()), keepalive=TICK)
    assert next(body).startswith(b":")
    body.close()
    assert saw_disconnect(server)
    response.close()


@pytest.mark.parametrize("client", ["requests", "urlopen"])
def test_abort_is_never_a_clean_end_or_half_a_line(serve, client):
    server = serve(b"a\nhal", stall(), framing="close")
    response = get(server) if client == "requests" else urlopen(server.url)
    stream = iterate_with_idle_timeout(response.iter_lines(1) if client == "requests" else response)
    assert next(stream).strip() == b"a"
    reading = blocked_in(lambda: drain(stream, (IncompleteStream, ChunkedEncodingError))[0])
    abort(response)
    assert reading.result(PATIENCE) == []
    assert saw_disconnect(server)
    response.close()


def test_clients_own_error_is_passed_on(serve):
    with get(serve(b"a\n", cut())) as response:
        lines = iterate_with_idle_timeout(response.iter_lines())
        assert drain(lines, ChunkedEncodingError)[0] == [b"a"]


def test_connection_that_is_free_again_is_left_alone(serve):
    server = serve(Script(A), Script(B))
    connection = http.client.HTTPConnection(server.url.split("/")[2])
    connection.request("GET", "/")
    first, sock = connection.getresponse(), connection.sock
    assert data(sse_stream(first)) == ["a"]
    abort(first)
    connection.request("GET", "/")
    assert (connection.getresponse().read(), connection.sock) == (B, sock)
    connection.close()


def test_response_that_a_generator_only_holds_is_left_alone(serve):
    go = threading.Event()
    response = get(serve(wait_for(go), A))

    def unrelated(response):
        yield 1
        go.wait()

    drain(guarded(unrelated(response)), IdleTimeout)
    go.set()
    assert response.content == A


@with_gil
def test_response_that_comes_after_the_stop_is_dropped(serve):
    go = threading.Event()
    server = serve(stall(), before=wait_for(go))

    def lazy():
        yield from get(server).iter_lines()

    stream = iterate_with_idle_timeout(lazy())
    stream.poll()
    server.wait_for_request(0, PATIENCE)
    stream.close()
    go.set()
    assert saw_disconnect(server)


@with_gil
def test_generator_blocked_in_our_stream_is_cancelled_and_may_clean_up(serve):
    server, billing, seen = serve(A, stall()), serve(B), []

    def events():
        try:
            yield from sse_stream(get(server))
        except StreamCancelled:
            seen.append(get(billing).content)

    assert data(drain(guarded(events()), IdleTimeout)[0]) == ["a"]
    assert saw_disconnect(server)
    assert eventually(lambda: seen) == [B]


@contextmanager
def pipe_with(content, *args, **kwargs):
    reading, writing = os.pipe()
    with open(writing, "wb", buffering=0) as pipe, open(reading, *args, **kwargs) as file:
        pipe.write(content)
        yield file


@posix
@pytest.mark.parametrize("mode", [("r",), ("rb",), ("rb", 0)])
@pytest.mark.parametrize(
    "iterable_of",
    [
        lambda file: file,
        lambda file: (line for line in file),
        lambda file: iter(file.readline, ""),
        lambda file: map(len, file),
        lambda file: csv.reader(str(line) for line in file),
        passed_on,
    ],
)
def test_pipe_block_exits_after_a_timeout(mode, iterable_of):
    assert len(times_out(pipe_with(b"a\nb\nc", *mode), lambda f: guarded(iterable_of(f)))) == 2


@posix
@pytest.mark.parametrize("buffering", [-1, 0])
def test_reader_of_a_pipe_keeps_its_buffer_and_needs_no_thread(buffering):
    def stream_of(file):
        assert file.readline() == b"header\n"
        before = set(threading.enumerate())
        stream = sse_stream(file, **LIMITS)
        assert stream.poll(PATIENCE)
        assert {t.name for t in set(threading.enumerate()) - before} <= {"syncstream-watchdog"}
        return stream

    assert data(times_out(pipe_with(b"header\n" + A + B, "rb", buffering), stream_of)) == ["a", "b"]


@posix
def test_cancel_wakes_the_reader_of_a_pipe():
    with pipe_with(b"half", "rb") as file:
        stream = lines_of(file, cancel=(token := CancelToken()))
        reading = blocked_in(lambda: drain(stream, StreamCancelled)[0])
        token.cancel()
        assert (reading.result(PATIENCE), file.closed) == ([], True)


@posix
def test_pipes_can_be_merged():
    command = [sys.executable, "-c", "import sys; print('a'); print('b', file=sys.stderr)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        merged = merge_streams({1: lines_of(child.stdout), 2: lines_of(child.stderr)})
        assert sorted(map(tuple, merged)) == [(1, "a"), (2, "b")]


@posix
def test_pipe_is_still_good_after_a_timeout_on_its_readline():
    reading, writing = os.pipe()
    with open(reading) as file:
        os.write(writing, b"a\n")
        assert drain(guarded(iter(file.readline, "")), IdleTimeout)[0] == ["a\n"]
        os.write(writing, b"b\n")
        os.close(writing)
        assert list(file) == ["b\n"]


@pytest.mark.parametrize(
    "source", ["iter(input, '')", "sys.stdin", "sys.stdin.buffer", "iter(lambda: input(), '')"]
)
def test_exit_after_a_timeout_on_stdin(source):
    code = f"""
        import sys, syncstream
        try:
            list(syncstream.iterate_with_idle_timeout({source}, first_event_timeout={TICK}))
        except TimeoutError:
            print("timed out")
    """
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "w"):
        assert python(code, stdin=stdin) == "timed out"


@with_gil
def test_block_exits_under_gevent(serve):
    pytest.importorskip("gevent")
    code = f"""
        from gevent import monkey; monkey.patch_all()
        import os, sys, requests, syncstream
        def time_out(items):
            try:
                list(syncstream.iterate_with_idle_timeout(items, first_event_timeout={TICK}))
            except TimeoutError:
                print("timed out")
        with requests.get(sys.argv[1], stream=True) as response:
            time_out(map(len, response.iter_lines()))
        if os.name == "posix":
            with open(os.pipe()[0]) as file:
                time_out(file)
    """
    assert set(python(code, serve(stall()).url).splitlines()) == {"timed out"}
