import threading
import time

import pytest

from syncstream import (
    FirstEventTimeout,
    IdleTimeout,
    ReadTimeout,
    TotalTimeout,
    ndjson_stream,
    sse_stream,
)
from syncstream.testing import cut, drip, pause, repeat, stall, wait_for

from .support import PATIENCE, PING, TICK, A, B, data, drain, get, saw_disconnect, takes

HALF = b"data: half"


def is_a(event):
    return event.data == "a"


@pytest.mark.parametrize(
    ("option", "error", "start"),
    [
        ("first_event_timeout", FirstEventTimeout, b""),
        ("idle_timeout", IdleTimeout, A),
        ("read_timeout", ReadTimeout, b""),
        ("total_timeout", TotalTimeout, b""),
    ],
)
def test_each_limit_on_each_transport(serve, transport, framing, option, error, start):
    tls, kwargs = transport
    server = serve(start + HALF, stall(), tls=tls, **framing)
    response = get(server, **kwargs)
    with takes(TICK):
        stream = sse_stream(response, **{"first_event_timeout": PATIENCE, option: TICK})
        events, caught = drain(stream, error)
    assert data(events) == (["a"] if start else [])
    assert f"raise {option}" in str(caught)
    assert caught.response is response
    assert "timed out" in repr(stream)
    assert saw_disconnect(server)


@pytest.mark.parametrize(
    "filler", [repeat(PING, TICK / 5), repeat(b"\n", TICK / 5), drip(b"data: " + b"x" * 9999, 0.01)]
)
def test_pings_blank_lines_and_half_events_are_no_progress(serve, filler):
    server = serve(A, filler)
    stream = sse_stream(get(server), first_event_timeout=PATIENCE, idle_timeout=10 * TICK)
    events, error = drain(stream, IdleTimeout)
    assert data(events) == ["a"]
    assert "after 1 event, only pings" in str(error)
    assert saw_disconnect(server)


def test_silence_is_not_blamed_on_pings(serve):
    stream = sse_stream(get(serve(A, stall())), first_event_timeout=PATIENCE, idle_timeout=TICK)
    assert "ping" not in str(drain(stream, IdleTimeout)[1])


def test_pings_keep_the_read_timeout_away(serve):
    server = serve([(PING, pause(TICK))] * 30, A)
    assert data(sse_stream(get(server), read_timeout=20 * TICK, idle_timeout=PATIENCE)) == ["a"]


def test_steady_events_outlast_every_limit_but_the_total(serve):
    server = serve([(A, pause(TICK))] * 30)
    limits = dict.fromkeys(["idle_timeout", "first_event_timeout", "read_timeout"], 20 * TICK)
    assert len(list(sse_stream(get(server, timeout=20 * TICK), **limits))) == 30


@pytest.mark.parametrize("is_progress", [None, lambda event: False])
def test_slow_loop_body_causes_no_timeout(serve, is_progress):
    awake = threading.Event()
    server = serve(A, wait_for(awake), B)
    stream = sse_stream(
        get(server), idle_timeout=20 * TICK, read_timeout=20 * TICK, is_progress=is_progress
    )
    next(stream)
    time.sleep(25 * TICK)
    awake.set()
    assert data(stream) == ["b"]


def test_items_that_are_no_progress_are_yielded_but_restart_no_clock(serve):
    server = serve(b"1\n", repeat(b"0\n", TICK / 5))
    stream = ndjson_stream(
        get(server), first_event_timeout=PATIENCE, idle_timeout=10 * TICK, is_progress=bool
    )
    items, _ = drain(stream, IdleTimeout)
    assert (items[0], set(items[1:])) == (1, {0})


def test_idle_timeout_alone_covers_the_first_event(serve):
    drain(sse_stream(get(serve(stall())), idle_timeout=TICK), FirstEventTimeout)


def test_total_timeout_withholds_buffered_items(serve):
    server = serve(A + B, stall())
    stream = sse_stream(get(server), total_timeout=20 * TICK)
    assert next(stream).data == "a"
    assert saw_disconnect(server)  # with nobody reading
    assert drain(stream, TotalTimeout)[0] == []


def test_zero_turns_waits_off_but_expires_the_total():
    assert data(sse_stream(A, idle_timeout=0, first_event_timeout=0, read_timeout=0)) == ["a"]
    assert data(sse_stream(A, idle_timeout=1e300, total_timeout=float("inf"))) == ["a"]
    assert drain(sse_stream(A, total_timeout=0), TotalTimeout)[0] == []


def test_timeout_of_requests_is_the_default_read_timeout(serve, framing):
    response = get(serve(A, HALF, stall(), **framing), timeout=20 * TICK)
    with takes(20 * TICK):
        assert data(drain(sse_stream(response), ReadTimeout)[0]) == ["a"]


def test_named_idle_timeout_replaces_that_of_requests(serve):
    response = get(serve(A, pause(25 * TICK), B), timeout=20 * TICK)
    assert data(sse_stream(response, idle_timeout=PATIENCE)) == ["a", "b"]


def test_named_first_event_timeout_replaces_it_until_the_first_event(serve):
    response = get(serve(pause(25 * TICK), A, stall()), timeout=20 * TICK)
    events, _ = drain(sse_stream(response, first_event_timeout=PATIENCE), ReadTimeout)
    assert data(events) == ["a"]


def test_grace_ends_a_server_that_never_closes(serve, transport, framing):
    tls, kwargs = transport
    server = serve(A + B + HALF, stall(), tls=tls, **framing)
    stream = sse_stream(get(server, **kwargs), is_terminal=is_a, grace=TICK)
    with takes(TICK):
        assert data(stream) == ["a", "b"]
    assert saw_disconnect(server)


@pytest.mark.parametrize("then", [repeat(A, TICK / 5), repeat(A * 999), cut()])
def test_later_items_do_not_extend_the_grace_and_a_cut_is_an_end(serve, then):
    assert set(data(sse_stream(get(serve(A, then)), is_terminal=is_a, grace=2 * TICK))) == {"a"}


def test_grace_replaces_every_other_limit(serve):
    limits = dict.fromkeys(["idle_timeout", "read_timeout", "total_timeout"], 20 * TICK)
    response = get(serve(A, pause(25 * TICK), B))
    assert data(sse_stream(response, is_terminal=is_a, grace=PATIENCE, **limits)) == ["a", "b"]


def test_what_arrived_within_the_grace_reaches_a_slow_reader(serve, transport, framing):
    tls, kwargs = transport
    seen = threading.Event()
    server = serve(A, wait_for(seen), B, B, stall(), tls=tls, **framing)
    stream = sse_stream(get(server, **kwargs), is_terminal=is_a, grace=10 * TICK)
    next(stream)
    seen.set()
    assert saw_disconnect(server)
    assert data(stream) == ["b", "b"]


@pytest.mark.parametrize("option", ["is_progress", "is_terminal"])
@pytest.mark.parametrize(
    ("raised", "caught"), [(KeyError, KeyError), (OSError, OSError), (StopIteration, RuntimeError)]
)
def test_error_in_a_predicate_reaches_the_caller_and_closes(serve, option, raised, caught):
    def predicate(event):
        if event.data == "b":
            raise raised

    server = serve(A + B + A, stall())
    assert data(drain(sse_stream(get(server), **{option: predicate}), caught)[0]) == ["a"]
    assert saw_disconnect(server)
