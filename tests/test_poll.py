"""Waiting without ending the stream: `poll` and `batches`."""

import itertools
import signal
import threading
import time

import pytest

from syncstream import (
    CancelToken,
    FirstEventTimeout,
    IdleTimeout,
    IncompleteStream,
    ReadTimeout,
    StreamCancelled,
    TotalTimeout,
    iterate_with_idle_timeout,
    openai_chat_stream,
    relay,
    sse_stream,
    sse_stream_reconnecting,
)
from syncstream.testing import Script, chat_script, cut, pause, repeat, stall, wait_for

from .support import (
    PATIENCE,
    PING,
    TICK,
    URLLIB3_FUTURE,
    A,
    B,
    blocked_in,
    chunk,
    data,
    drain,
    eventually,
    get,
    saw_disconnect,
    say,
    sse,
    takes,
)
from .wires import events_of, lines, sets, threads_started

line = lines()


def test_poll_waits_and_then_consumes_nothing(line):
    go = threading.Event()
    events = events_of(line, wait_for(go), A, stall())
    with events, threads_started() as threads:
        assert not events.poll()
        with takes(TICK):
            assert not events.poll(TICK)
        go.set()
        assert events.poll(None) and events.poll() and events.poll()
        assert events.stats.events == 0
        assert next(events).data == "a"
        assert not events.poll()
    assert len(threads) == line.has_thread


def test_a_poll_in_the_middle_of_an_event_loses_nothing(serve, transport, framing):
    tls, arguments = transport
    go = threading.Event()
    server = serve(A + B[:4], wait_for(go), B[4:], stall(), tls=tls, **framing)
    with sse_stream(get(server, **arguments)) as events, threads_started() as threads:
        assert next(events).data == "a"
        assert not events.poll() and not events.poll(TICK)
        go.set()
        assert eventually(events.poll)
        assert next(events).data == "b"
    assert threads == [] or URLLIB3_FUTURE


def test_poll_is_true_at_the_end_and_leaves_an_error_to_next(line):
    ended, broken = events_of(line), events_of(line, A, cut())
    assert ended.poll(PATIENCE) and list(ended) == [] and ended.poll()
    assert next(broken).data == "a"
    assert broken.poll(PATIENCE) and broken.poll()
    assert drain(broken, IncompleteStream)[0] == []
    assert broken.poll()


def test_a_close_wakes_a_poll(line):
    events = events_of(line, stall())
    polling = blocked_in(lambda: events.poll(10 * PATIENCE))
    events.close()
    assert polling.result(PATIENCE) is True
    assert list(events) == []


@pytest.mark.parametrize("flood", [PING * 999, sse(chunk()) * 99], ids=["pings", "empty deltas"])
def test_a_flood_does_not_hold_a_poll(serve, flood):
    with openai_chat_stream(get(serve(repeat(flood)))) as reply, takes(TICK):
        assert not reply.poll(TICK) and not reply.poll()


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ("first_event_timeout", FirstEventTimeout),
        ("read_timeout", ReadTimeout),
        ("total_timeout", TotalTimeout),
    ],
)
def test_a_polled_stream_times_out(line, option, error):
    with takes(2 * TICK):
        events = events_of(line, stall(), **{option: 2 * TICK})
        assert eventually(events.poll)
    drain(events, error)


def test_the_time_between_false_polls_counts(line):
    events = events_of(line, A, stall(), idle_timeout=8 * TICK, first_event_timeout=None)
    next(events)
    time.sleep(9 * TICK)
    assert not events.poll()
    time.sleep(9 * TICK)
    assert events.poll()
    drain(events, IdleTimeout)


@pytest.mark.parametrize("then", ["poll", "next"])
@pytest.mark.parametrize("pings", [0, 3, 100])
def test_a_limit_that_passed_between_calls_is_judged_after_reading(line, then, pings):
    go, sent = threading.Event(), threading.Event()
    steps = wait_for(go), *line.backlog(*[PING] * pings, A), sets(sent), stall()
    with events_of(line, *steps, idle_timeout=2 * TICK) as events:
        assert not events.poll()
        go.set()
        assert sent.wait(PATIENCE)
        line.settle(3 * TICK)
        assert then == "next" or events.poll()
        assert next(events).data == "a"


def test_a_grace_that_passed_between_polls_is_judged_after_reading(line):
    go, sent = threading.Event(), threading.Event()
    steps = A, wait_for(go), B, sets(sent), stall()
    events = events_of(line, *steps, is_terminal=bool, grace=4 * TICK)
    assert events.poll(PATIENCE) and next(events).data == "a"
    time.sleep(5 * TICK)
    go.set()
    assert sent.wait(PATIENCE)
    time.sleep(TICK)
    if not line.has_thread:  # A thread reads only once it has been asked to.
        assert events.poll()
        assert data(events) == ["b"]
    assert events.poll(PATIENCE)
    events.close()


@pytest.mark.parametrize(
    "script", [Script(before=stall()), Script(status=503)], ids=["connect", "backoff"]
)
def test_poll_is_on_time_between_connections(serve, script):
    server = serve(script)
    with sse_stream_reconnecting(server.url, reconnect_delay=600, max_delay=600) as events:
        assert not events.poll()
        server.wait_for_request()
        with takes(2 * TICK):
            assert not events.poll(2 * TICK)
    assert len(server.requests) == 1


def test_polling_alone_drives_a_subscription_past_a_silent_connection(line):
    server = line.serve(A, stall())
    options = {"idle_timeout": 2 * TICK, "reconnect_delay": 0, **line.arguments}
    with sse_stream_reconnecting(server.url, **options) as events:
        for _ in range(2):
            assert eventually(events.poll)
            assert next(events).data == "a"
    assert len(server.requests) >= 2


def test_what_a_poll_reads_ahead_is_there_for_every_iterator(line):
    go, thought = threading.Event(), chunk({"reasoning_content": "hm"})
    server = line.serve(sse(thought), wait_for(go), sse(say("a"), chunk(finish="stop"), "[DONE]"))
    reply = openai_chat_stream(get(server, **line.arguments))
    texts = reply.iter_text()
    assert reply.poll(PATIENCE) and not texts.poll(TICK)
    go.set()
    assert texts.poll(PATIENCE) and reply.iter_events().poll()
    assert [delta.text for delta in reply] == ["hm", "a"]
    assert reply.result()["choices"][0]["message"]["content"] == "a"


@pytest.mark.parametrize("body", [[], [sse(say("a"))]], ids=["empty", "read"])
def test_a_reply_over_a_stream_that_has_ended_is_not_whole(serve, body):
    events = sse_stream(get(serve(*body)))
    assert len(list(events)) == len(body)
    with pytest.raises(IncompleteStream):
        openai_chat_stream(events).result()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda events: events.poll(-1), ValueError),
        (lambda events: events.poll("1"), TypeError),
        (lambda events: events.batches(0), ValueError),
        (lambda events: events.batches(1.5), TypeError),
        (lambda events: events.batches(max_wait=-1), ValueError),
    ],
)
def test_a_bad_argument_is_refused_and_harms_nothing(call, error):
    events = sse_stream(A)
    with pytest.raises(error):
        call(events)
    assert data(events) == ["a"]


def test_a_batch_goes_out_when_full_and_the_rest_before_the_end(line):
    events = events_of(line, A * 2, pause(TICK), B * 3)
    with threads_started() as threads:
        batches = [data(batch) for batch in events.batches(3, max_wait=None)]
    assert batches == [["a", "a", "b"], ["b", "b"]]
    assert len(threads) <= line.has_thread
    assert list(events_of(line).batches()) == []


def test_by_default_a_batch_is_what_has_arrived(line):
    with events_of(line, pause(TICK), A * 3, stall()) as events:
        assert data(next(events.batches())) == ["a"] * 3


def test_max_wait_counts_from_the_first_item(line):
    with takes(4 * TICK), events_of(line, pause(2 * TICK), A, stall()) as events:
        assert data(next(events.batches(max_wait=2 * TICK))) == ["a"]


def test_a_flood_does_not_hold_a_batch_past_max_wait():
    def slowly(event):
        time.sleep(TICK / 10)
        return True

    events = sse_stream([A] * 500, is_progress=slowly)
    assert len(next(events.batches(max_wait=TICK))) < 50


@pytest.mark.parametrize(("end", "error"), [(cut(), IncompleteStream), (stall(), IdleTimeout)])
def test_an_unfinished_batch_goes_out_before_an_error(line, end, error):
    events = events_of(line, A + B, end, idle_timeout=4 * TICK, first_event_timeout=None)
    batches, _ = drain(events.batches(max_wait=None), error)
    assert [data(batch) for batch in batches] == [["a", "b"]]


@pytest.mark.parametrize("stop", ["close", "cancel", "total"])
def test_a_halt_drops_an_unfinished_batch(line, stop):
    token, total = CancelToken(), 6 * TICK if stop == "total" else None
    events = events_of(line, A, stall(), cancel=token, total_timeout=total)
    events.poll(PATIENCE)
    reading = blocked_in(lambda: list(events.batches(max_wait=None)))
    if stop == "close":
        events.close()
        assert reading.result(PATIENCE) == []
    elif stop == "cancel":
        token.cancel()
        assert isinstance(reading.exception(PATIENCE), StreamCancelled)
    else:
        assert isinstance(reading.exception(PATIENCE), TotalTimeout)
    assert events.stats.events == 0


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals")
def test_ctrl_c_drops_an_unfinished_batch_and_says_so(serve):
    main = threading.get_ident()
    server = serve(A, PING, stall())
    events = sse_stream(get(server), on_comment=lambda _: signal.pthread_kill(main, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        next(events.batches(max_wait=None))
    assert drain(events, IncompleteStream)[0] == []
    assert saw_disconnect(server)


def test_the_time_spent_on_a_batch_is_not_idle(serve):
    go = threading.Event()
    server = serve(A, wait_for(go), pause(TICK), B)
    batches = sse_stream(get(server), idle_timeout=10 * TICK).batches()
    assert data(next(batches)) == ["a"]
    time.sleep(11 * TICK)
    go.set()
    assert [data(batch) for batch in batches] == [["b"]]


def test_replies_subscriptions_and_iterables_have_batches(serve):
    reply = openai_chat_stream(get(serve(chat_script("a b c"))))
    assert list(reply.iter_text().batches(2, None)) == [["a", " b"], [" c"]]
    with sse_stream_reconnecting(serve(A).url, reconnect_delay=0) as events:
        assert data(next(events.batches(3, None))) == ["a"] * 3
    with iterate_with_idle_timeout(itertools.count()) as numbers:
        assert next(numbers.batches(3, None)) == [0, 1, 2]


def test_relay_starts_no_thread(serve):
    response = get(serve(chat_script("a b", every=2 * TICK)))
    with threads_started() as threads:
        body = b"".join(relay(openai_chat_stream(response), keepalive=TICK / 5))
    assert b": keep-alive" in body and body.endswith(b"[DONE]\n\n")
    assert threads == [] or URLLIB3_FUTURE


@pytest.mark.skipif(URLLIB3_FUTURE, reason="its reads need a thread to be timed")
def test_the_notebook_starts_no_thread(serve):
    pytest.importorskip("IPython")
    from syncstream.notebook import show

    response = get(serve(chat_script("a b", every=3 * TICK)))
    with threads_started() as threads:
        message = show(openai_chat_stream(response))["choices"][0]["message"]
    assert (message["content"], threads) == ("a b", [])
