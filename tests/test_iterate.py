import contextvars
import itertools
import queue
import threading
import time

import pytest

from syncstream import (
    CancelToken,
    FirstEventTimeout,
    IdleTimeout,
    ReadTimeout,
    StreamCancelled,
    iterate_with_idle_timeout,
    iterate_with_terminal_grace,
    openai_chat_stream,
    sse_stream,
)
from syncstream.testing import pause, repeat, stall

from .support import PATIENCE, PING, TICK, A, B, blocked_in, data, drain, get, saw_disconnect, takes

IDLE = {"first_event_timeout": PATIENCE, "idle_timeout": TICK}


class Stuck:
    """Yields its items, then blocks until it is released."""

    def __init__(self, *items):
        self.items, self.pulled = items, []
        self.release, self.closed = threading.Event(), threading.Event()

    def __iter__(self):
        for item in self.items:
            self.pulled.append(item)
            yield item
        self.release.wait(2 * PATIENCE)
        yield "late"

    def close(self):
        self.closed.set()


def test_items_and_errors_pass_through():
    assert list(iterate_with_idle_timeout([None, 0, [], ValueError])) == [None, 0, [], ValueError]
    assert drain(iterate_with_idle_timeout(1 // n for n in (1, 0)), ZeroDivisionError)[0] == [1]


def test_caller_is_freed_and_the_source_closed_once_it_returns():
    source, calls = Stuck(1), []
    stream = iterate_with_idle_timeout(
        source, on_idle=lambda: calls.append("idle"), error_message="stalled", **IDLE
    )
    with takes(TICK):
        items, error = drain(stream, IdleTimeout)
    drain(stream, IdleTimeout)
    assert (items, str(error), calls) == ([1], "stalled", ["idle"])
    source.release.set()
    assert source.closed.wait(PATIENCE)


def test_first_event_has_its_own_message_and_hook():
    source = Stuck()
    stream = iterate_with_idle_timeout(
        source,
        idle_timeout=TICK,
        error_message="stalled",
        first_event_error_message="never began",
        on_first_event_timeout=source.release.set,
    )
    items, error = drain(stream, FirstEventTimeout)
    assert (items, str(error)) == ([], "never began")
    assert source.closed.wait(PATIENCE)


@pytest.mark.parametrize("blocks", [True, False])
def test_bad_hook_changes_no_outcome(blocks):
    source = Stuck(1)
    hook = (lambda: source.release.wait(2 * PATIENCE)) if blocks else (lambda: 1 / 0)
    with takes(TICK):
        drain(iterate_with_idle_timeout(source, on_idle=hook, **IDLE), IdleTimeout)
    source.release.set()


def test_source_is_pulled_on_demand_and_closed_with_the_stream():
    source = Stuck(1, 2, 3)
    with iterate_with_idle_timeout(source) as stream:
        assert (next(stream), next(stream)) == (1, 2)
    assert source.closed.wait(PATIENCE)
    assert source.pulled == [1, 2]


def test_dropped_stream_closes_a_source_that_never_started():
    source = Stuck(1)
    iterate_with_idle_timeout(source)
    assert source.closed.wait(PATIENCE)
    assert source.pulled == []


def test_source_runs_in_a_copy_of_the_callers_context():
    variable = contextvars.ContextVar("v")
    variable.set("caller")

    def source():
        yield variable.get()
        variable.set("source")

    assert list(iterate_with_idle_timeout(source())) == ["caller"]
    assert variable.get() == "caller"


def test_cancel_frees_a_caller_that_waits_on_a_queue():
    inbox, token = queue.Queue(), CancelToken()
    with pytest.raises(TypeError, match=r"iter\(q.get"):
        iterate_with_idle_timeout(inbox)
    stream = iterate_with_idle_timeout(iter(inbox.get, None), cancel=token)
    reading = blocked_in(lambda: next(stream))
    token.cancel()
    assert isinstance(reading.exception(PATIENCE), StreamCancelled)
    inbox.put(None)


def test_endless_items_that_are_no_progress_time_out():
    stream = iterate_with_idle_timeout(itertools.repeat(0), idle_timeout=TICK, is_progress=bool)
    drain(stream, FirstEventTimeout)


def test_grace_after_a_terminal_item_ends_quietly_and_runs_its_hook():
    source = Stuck("end", "usage")
    stream = iterate_with_terminal_grace(
        source, is_terminal="end".__eq__, grace=20 * TICK, on_grace_end=source.release.set
    )
    with takes(20 * TICK):
        assert list(stream) == ["end", "usage"]
    assert source.closed.wait(PATIENCE)


def test_finished_at_fixes_the_deadline():
    source, finished = Stuck(1), []
    stream = iterate_with_terminal_grace(
        source, finished_at=lambda: time.monotonic() if finished else None, grace=2 * TICK
    )
    finished.append(next(stream))
    with takes(2 * TICK):
        assert list(stream) == []
    source.release.set()


def test_grace_that_has_passed_pulls_nothing():
    source, calls = Stuck(1), []
    stream = iterate_with_terminal_grace(
        source, finished_at=lambda: time.monotonic() - 5, on_grace_end=lambda: calls.append(1)
    )
    assert (list(stream), source.pulled, calls) == ([], [], [1])


def test_natural_end_runs_no_hook():
    calls = []
    stream = iterate_with_terminal_grace(
        [1, 2], is_terminal=bool, on_grace_end=lambda: calls.append(1)
    )
    assert (list(stream), calls) == ([1, 2], [])


def test_only_a_cut_is_forgiven_in_the_grace():
    def source(error):
        yield 1
        raise error

    assert list(iterate_with_terminal_grace(source(ConnectionError), is_terminal=bool)) == [1]
    of_an_sdk = type("APIConnectionError", (Exception,), {})
    assert list(iterate_with_terminal_grace(source(of_an_sdk), is_terminal=bool)) == [1]
    for error in (KeyError, FileNotFoundError):
        drain(iterate_with_terminal_grace(source(error), is_terminal=bool), error)


def test_wall_clock_reading_is_refused():
    stream = iterate_with_terminal_grace([1], finished_at=time.time)
    assert "time.monotonic()" in str(drain(stream, ValueError)[1])


def test_grace_wrapper_adds_no_timeout(monkeypatch):
    monkeypatch.setenv("PI_STREAM_IDLE_TIMEOUT_MS", "1")
    source = (time.sleep(TICK) for _ in range(2))
    assert list(iterate_with_terminal_grace(source)) == [None, None]


def test_wrapping_our_stream_adds_no_thread_and_aborts_its_socket(serve):
    server = serve(A, stall())
    threads = []
    inner = sse_stream(
        get(server), is_progress=lambda _: not threads.append(threading.current_thread())
    )
    stream = iterate_with_idle_timeout(inner, **IDLE)
    assert data(drain(stream, IdleTimeout)[0]) == ["a"]
    assert (threads, stream.stats.bytes) == ([threading.current_thread()], len(A))
    assert stream.response is inner.response
    assert saw_disconnect(server)


def test_wrapper_replaces_default_limits_but_not_named_ones(serve, monkeypatch):
    monkeypatch.setenv("PI_STREAM_IDLE_TIMEOUT_MS", str(1000 * TICK))
    inner = sse_stream(get(serve(A, pause(3 * TICK), B)))
    assert data(iterate_with_idle_timeout(inner, idle_timeout=PATIENCE)) == ["a", "b"]
    inner = sse_stream(get(serve(A, pause(3 * TICK), B)), idle_timeout=PATIENCE)
    assert data(iterate_with_idle_timeout(inner)) == ["a", "b"]
    inner = sse_stream(get(serve(A, stall())), **IDLE)
    drain(iterate_with_idle_timeout(inner, idle_timeout=None), IdleTimeout)
    drain(iterate_with_terminal_grace(sse_stream(get(serve(A, stall())))), IdleTimeout)


def test_wrappers_read_timeout_sees_the_inner_streams_pings(serve):
    inner = sse_stream(get(serve([(PING, pause(TICK))] * 25, A, stall())))
    events, _ = drain(iterate_with_idle_timeout(inner, read_timeout=20 * TICK), ReadTimeout)
    assert data(events) == ["a"]


def test_inner_cancel_stops_buffered_items(serve):
    token = CancelToken()
    stream = iterate_with_idle_timeout(sse_stream(get(serve(A + B, stall())), cancel=token))
    next(stream)
    token.cancel()
    assert drain(stream, StreamCancelled)[0] == []


def test_wrapping_a_reply_aborts_its_socket_too(serve):
    server = serve(repeat(PING, TICK))
    text = openai_chat_stream(get(server)).iter_text()
    drain(iterate_with_idle_timeout(text, idle_timeout=TICK), FirstEventTimeout)
    assert saw_disconnect(server)


@pytest.mark.parametrize("grace_is_outer", [True, False])
def test_grace_of_either_stream_suspends_the_limits_of_both(serve, grace_is_outer):
    options = [{"is_terminal": bool, "grace": PATIENCE}, IDLE | {"total_timeout": 20 * TICK}]
    outer, inner = options if grace_is_outer else reversed(options)
    stream = sse_stream(get(serve(A, pause(25 * TICK), B)), **inner)
    assert data(iterate_with_terminal_grace(stream, **outer)) == ["a", "b"]
