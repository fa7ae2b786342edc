"""The engine in simulated time: when each thing happens, and the invariants that it states."""

import traceback
from functools import partial

import pytest

from syncstream import (
    CancelToken,
    FirstEventTimeout,
    HTTPStatusError,
    IdleTimeout,
    IncompleteStream,
    ReadTimeout,
    StreamCancelled,
    TotalTimeout,
    WrongFormat,
    arm_pre_response_timeout,
    lines_of,
    ndjson_stream,
    openai_chat_stream,
    relay,
    sse_stream,
)
from syncstream import iterate_with_idle_timeout as guard
from syncstream import iterate_with_terminal_grace as graced
from syncstream._core.clock import NEVER
from syncstream._core.sources import Callback
from syncstream._core.stream import engine_of

from .simulation import CONNECT, END, WAYS_TO_READ, World
from .support import PING, chunk, drain, say, sse

STOP = chunk(finish="stop")
USAGE = {"choices": [], "usage": {"total_tokens": 2}}
DONE = "[DONE]"

# This has the name and the home of httpx's error, which is all that the engine goes by.
HttpxCut = type("ReadError", (type("NetworkError", (Exception,), {"__module__": "httpx"}),), {})


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)


@pytest.fixture(params=WAYS_TO_READ)
def trace(request, world):
    """The times must be the same however a stream is read."""
    return lambda stream, body=0: world.trace(request.param(world, stream), body)


def is_last(item):
    return item == "last"


def is_news(item):
    return item != "noise"


def fail(*arguments):
    raise KeyError("a bug of the caller's")


def pings(start, stop, *items):
    """One step each second, off the beat, so that none comes just as a limit passes."""
    return [(when + 0.25, *items) for when in range(start, stop)]


def chat(world, *steps, **options):
    """Return a reply whose steps hold events, which are sent as bytes."""
    steps = [
        (when, sse(*what) if isinstance(what[0], dict) or what[0] == DONE else what[0])
        for when, *what in steps
    ]
    return openai_chat_stream(world.response(*steps), **options)


# The defaults, by value


@pytest.mark.parametrize("read", [sse_stream, ndjson_stream, lines_of, openai_chat_stream])
def test_readers_wait_ten_minutes(world, trace, read):
    assert trace(read(world.response())) == [(600, FirstEventTimeout)]
    first = b"1\n" if read is ndjson_stream else sse(say("a"))
    assert trace(read(world.response((601, first))))[-1] == (1201, IdleTimeout)


def test_idle_wrapper_waits_ten_minutes_and_the_grace_wrapper_has_no_limit(world, trace):
    assert trace(guard(world.source((1, "a")))) == [(1, "a"), (601, IdleTimeout)]
    assert trace(graced(world.source((2000, "a"), (4000, END)))) == [(2000, "a"), (4000, END)]


def test_subscription_redials_after_five_silent_minutes_and_has_no_idle_limit(world, trace):
    steps = (1, CONNECT), (2, "a"), (300,), (599,), (898,), (1200, CONNECT)
    stream, source = world.subscribe(*steps)
    assert trace(stream) == [(2, "a"), (1500, ReadTimeout)]
    assert [(when, type(error)) for when, error in source.redials] == [
        (1198, ReadTimeout),
        (1500, ReadTimeout),
    ]


def test_timeout_given_to_requests_is_the_read_limit(world, trace):
    assert trace(sse_stream(world.response((3, PING), timeout=5))) == [(8, ReadTimeout)]
    assert trace(world.subscribe((9, CONNECT), timeout=5)[0]) == [(14, ReadTimeout)]


def test_grace_is_three_seconds(world, trace):
    stream = graced(world.source((1, "last"), (2, "b"), (3, "last"), (5, "c")), is_terminal=is_last)
    assert trace(stream) == [(1, "last"), (2, "b"), (3, "last"), (4, END)]


@pytest.mark.parametrize(
    ("events", "options", "end", "warns"),
    [
        ([say("a"), STOP], {}, (4, END), False),
        ([say("a"), STOP], {"idle_timeout": 1.5, "total_timeout": 2}, (4, END), False),
        ([say("a"), STOP, DONE], {}, (1.1, END), False),
        ([say("a"), STOP, DONE], {"grace": 9}, (1.1, END), False),
        ([say("a"), STOP], {"grace": 9}, (10, END), False),
        ([say("a", finish="stop")], {}, (31, END), True),
        ([say("a", finish="stop")], {"idle_timeout": 20}, (21, IdleTimeout), False),
        ([say("a", finish="stop")], {"idle_timeout": 2, "grace": 9}, (10, END), False),
        ([say("a"), STOP], {"is_terminal": is_last}, (601, IdleTimeout), False),
        ([say("a")], {"is_terminal": bool}, (4, IncompleteStream), False),
    ],
)
def test_replys_wait_for_its_end(world, trace, caplog, events, options, end, warns):
    reply = chat(world, (1, *events), *pings(2, 40, PING), **options)
    assert trace(reply.iter_text()) == [(1, "a"), end]
    assert ["quiet for 30 s" in message for message in caplog.messages] == [True] * warns


@pytest.mark.parametrize(("total", "expected"), [(None, 2), (9, 2), (1.5, 1.5)])
def test_error_body_is_read_for_two_seconds(world, total, expected):
    response = world.response((1, b"over"), (1.25, b"loaded"), (2.5, b"!"), status=503)
    with pytest.raises(HTTPStatusError) as caught:
        sse_stream(response, total_timeout=total)
    assert (world.now, caught.value.body, response.source.closes) == (expected, "overloaded", 1)


# The limits


@pytest.mark.parametrize("platform", ["linux", "win32"])
@pytest.mark.parametrize(
    ("options", "steps", "expected"),
    [
        ({"first_event_timeout": 5}, pings(1, 9), [(5, FirstEventTimeout)]),
        ({"idle_timeout": 5}, [(4, "a"), (8, "b"), (9,)], [(4, "a"), (8, "b"), (13, IdleTimeout)]),
        ({"read_timeout": 5}, [(4,), (8, "a"), (12,)], [(8, "a"), (17, ReadTimeout)]),
        ({"total_timeout": 5}, [(4, "a"), (6, "b")], [(4, "a"), (5, TotalTimeout)]),
        ({"total_timeout": 0}, [(0, "a")], [(0, TotalTimeout)]),
        ({"first_event_timeout": 9, "idle_timeout": 1}, [(2, "a")], [(2, "a"), (3, IdleTimeout)]),
    ],
)
def test_each_limit_passes_on_time(world, trace, platform, options, steps, expected):
    world.set_platform(platform)
    source = world.source(*steps)
    assert trace(guard(source, **options)) == expected
    assert (source.aborted_at, source.closes) == (pytest.approx(expected[-1][0]), 1)


def test_replys_limit_replaces_its_streams_and_a_wrappers_does_not(world, trace):
    assert trace(guard(guard(world.source(), idle_timeout=2), idle_timeout=9))[0][0] == 2
    reply = openai_chat_stream(guard(world.source(), idle_timeout=2), idle_timeout=9)
    assert trace(reply) == [(11, FirstEventTimeout)]


def test_wait_limits_count_from_the_first_read_and_a_total_from_its_own_call(world, trace):
    stream = guard(world.source(), idle_timeout=5)
    world.sleep(20)
    assert trace(stream) == [(25, FirstEventTimeout)]
    stream = guard(world.source())
    world.sleep(5)
    guard(stream, total_timeout=4)
    world.sleep(1)
    assert trace(stream) == [(34, TotalTimeout)]


@pytest.mark.parametrize("options", [{}, {"is_progress": is_news}])
def test_slow_loop_body_is_not_idle(world, trace, options):
    source = world.source((1, "a"), (12, "b"))
    stream = guard(source, idle_timeout=2, read_timeout=2, **options)
    assert trace(stream, body=10) == [(1, "a"), (12, "b"), (24, IdleTimeout)]


def test_waits_for_items_that_are_no_progress_add_up_and_their_loop_bodies_do_not(world, trace):
    source = world.source((1, "a"), (13, "noise"), (25, "noise"))
    assert trace(guard(source, idle_timeout=5, is_progress=is_news), body=10) == [
        (1, "a"),
        (13, "noise"),
        (25, "noise"),
        (36, IdleTimeout),
    ]


def test_slow_body_over_a_replys_empty_events_is_not_idle(world, trace):
    reply = chat(world, (1, say("a")), (12, chunk()), (23, chunk()), idle_timeout=5)
    assert [when for when, _ in trace(reply.iter_events(), body=10)] == [1, 12, 23, 36]


def test_slow_relay_client_is_not_idle(world):
    source = world.source((1, "noise"), (12, "a"), (23, END))
    body = relay(guard(source, idle_timeout=3, is_progress=is_news), keepalive=2)
    assert world.trace(body, body=10)[:3] == [
        (1, sse("noise")),
        (12, sse("a")),
        (23, b"event: done\ndata: [DONE]\n\n"),
    ]


def test_time_spent_on_a_backlog_of_useless_events_counts(world):
    def slow_test(event):
        world.sleep(1)
        return False

    stream = guard(world.source(*[(0, chunk())] * 99), idle_timeout=5, is_progress=slow_test)
    [(when, error)] = world.trace(openai_chat_stream(stream))
    assert (error, 5 <= when <= 25) == (FirstEventTimeout, True)


def test_time_spent_judging_useless_items_counts_although_each_is_delivered(world):
    stream = guard(
        world.source((0, *["noise"] * 4)), idle_timeout=5, is_progress=lambda _: world.sleep(1)
    )
    assert world.trace(stream)[-1] == (5, FirstEventTimeout)


def test_total_drops_the_connection_and_the_queue_while_nobody_reads(world, trace):
    source = world.source((1, "a", "b"))
    assert trace(guard(source, total_timeout=5), body=10) == [(1, "a"), (11, TotalTimeout)]
    assert source.aborted_at == 5


@pytest.mark.parametrize("step", [(1, "a"), (1, "noise"), (1, Callback(int), "a")])
@pytest.mark.parametrize("options", [{}, {"is_progress": is_news}])
def test_watchdog_keeps_only_the_total_during_a_loop_body(world, step, options):
    source = world.source(step)
    stream = guard(source, idle_timeout=2, total_timeout=9, **options)
    next(stream)
    world.sleep(20)
    assert source.aborted_at == 9


def test_limits_hold_when_a_flood_keeps_the_watchdog_from_running(world, trace):
    world.watchdog_runs = False
    for options, end in [({"total_timeout": 4}, TotalTimeout), ({"idle_timeout": 4}, IdleTimeout)]:
        start, source = world.now, world.source((0, "a"), *[(0,)] * 99)
        source.read_takes = 1
        when, error = trace(guard(source, **options))[-1]
        assert (error, when - start) == (end, 4 if end is TotalTimeout else 21)


def test_plain_read_blocks_and_seldom_troubles_the_watchdog(world):
    source = world.source(*pings(1, 100, "a"), (100, END))
    assert len(list(guard(source))) == 99
    assert (set(source.timeouts), world.alarms) == ({None}, 1)


def test_backlog_with_nothing_to_ask_is_ready_all_at_once(world):
    stream = guard(world.source((0, "a", "b", "c")))
    assert (next(stream), list(engine_of(stream)[0].intake.tally.ready)) == ("a", ["b", "c"])


def test_read_on_windows_comes_up_for_air(world):
    world.set_platform("win32")
    source = world.source((1, END))
    assert (list(guard(source)), set(source.timeouts)) == ([], {0.1})


def test_watchdog_that_read_a_stale_deadline_looks_again(world):
    stream = guard(world.source(), total_timeout=5)
    alarms = []
    world.register = lambda entry: alarms.append(entry[2]())
    guard(stream, total_timeout=4)
    del world.register
    [timer] = alarms
    timer.wake_at = NEVER
    timer.expire(world.monotonic())
    world.sleep(4)
    assert "timed out" in repr(stream)


# Predicates


def test_item_is_progress_only_if_every_test_agrees(world, trace):
    source = world.source((1, "a"), (2, "noise"), (3, "b"))
    stream = guard(guard(source, is_progress=is_news), is_progress="b".__ne__, idle_timeout=5)
    assert trace(stream)[-1] == (6, IdleTimeout)


def test_test_for_the_end_has_no_say_in_progress(world, trace):
    stream = guard(world.source((1, "a"), (3, "b")), is_terminal=is_last, idle_timeout=5)
    assert trace(stream)[-1] == (8, IdleTimeout)


@pytest.mark.parametrize(
    ("options", "end"), [({}, 6), ({"is_terminal": is_last}, 6), ({"is_progress": bool}, 8)]
)
def test_format_decides_what_is_progress_unless_the_caller_does(world, trace, options, end):
    reply = chat(world, (1, say("a")), (3, chunk()), idle_timeout=5, **options)
    assert trace(reply.iter_text()) == [(1, "a"), (end, IdleTimeout)]


def test_predicates_around_the_text_see_the_text(world, trace):
    seen = []
    reply = chat(world, (1, say("a")), (2, say("noise")), (3, chunk()), is_progress=bool)
    text = guard(reply.iter_text(), is_progress=is_news, is_terminal=seen.append, idle_timeout=5)
    assert trace(text) == [(1, "a"), (2, "noise"), (6, IdleTimeout)]
    assert seen == ["a", "noise"]


def test_item_is_not_delivered_if_a_predicate_raises_on_it(world, trace):
    source = world.source((1, "a", "b", "c"))
    stream = guard(source, is_progress=lambda item: item != "b" or fail())
    assert (trace(stream), source.closes) == ([(1, "a"), (1, KeyError)], 1)


def test_stop_iteration_from_a_callback_is_not_a_clean_end(world):
    _, error = drain(guard(world.source((1, "a")), is_progress=lambda _: next(iter(()))), Exception)
    assert (type(error), type(error.__cause__)) == (RuntimeError, StopIteration)
    assert "StopIteration" in str(error)


def test_later_wrapper_sees_the_items_that_were_waiting(world):
    seen = []
    stream = guard(world.source((1, "a", "b", "c"), (2, END)))
    next(stream)
    guard(stream, is_terminal=seen.append)
    assert (stream.stats.events, seen) == (1, [])
    assert (next(stream), seen) == ("b", ["b"])
    assert (list(stream), seen, stream.stats.events) == (["c"], ["b", "c"], 3)


def test_callbacks_run_in_order_with_the_items_and_are_no_progress(world):
    seen = []
    note = partial(Callback, seen.append)
    source = world.source((1, note(1)), (2, "a", note(2), "b"), (4, note(3)))
    stream = guard(source, idle_timeout=5)
    with pytest.raises(IdleTimeout):
        seen.extend(stream)
    assert (seen, world.now, stream.stats) == ([1, "a", 2, "b", 3], 7, (2, 0, 2))


def test_stats_count_what_was_delivered(world):
    world.sleep(5)
    stream = guard(world.source((6,), (7, "a", "b"), (8, "c")))
    assert stream.stats == (0, 0, None)
    assert [(next(stream), stream.stats) for _ in "abc"] == [
        ("a", (1, 0, 2)),
        ("b", (2, 0, 2)),
        ("c", (3, 0, 2)),
    ]


# The grace


def test_grace_suspends_every_limit(world, trace):
    limits = {"idle_timeout": 2, "read_timeout": 2, "total_timeout": 3}
    stream = guard(world.source((1, "last")), is_terminal=is_last, grace=9, **limits)
    assert trace(stream) == [(1, "last"), (10, END)]


@pytest.mark.parametrize("limit", ["idle_timeout", "read_timeout"])
def test_grace_suspends_a_connections_limits(world, trace, limit):
    stream, source = world.subscribe((0, CONNECT), (1, "last"), (5, "b"), **{limit: 2})
    assert trace(graced(stream, is_terminal=is_last, grace=9)) == [(1, "last"), (5, "b"), (10, END)]
    assert source.redials == []


@pytest.mark.parametrize(
    ("last", "end"),
    [(END, END), (ConnectionResetError(), END), (HttpxCut(), END), (KeyError(), KeyError)],
)
def test_grace_forgives_a_cut_but_no_other_error_and_never_redials(world, trace, last, end):
    hooks = []
    stream, source = world.subscribe((0, CONNECT), (1, "last"), (2, last), (3, CONNECT))
    graced(stream, is_terminal=is_last, on_grace_end=lambda: hooks.append(1))
    assert (trace(stream), source.redials, hooks) == ([(1, "last"), (2, end)], [], [])


@pytest.mark.parametrize("looks_clean", [True, False])
def test_what_arrived_in_the_grace_is_read_after_it(world, looks_clean):
    hooks = []
    source = world.source((1, "last"), (2, "b"), *[(3,)] * 40, (3, "c"), (5, "too late"))
    source.abort_looks_clean = looks_clean
    stream = graced(source, is_terminal=is_last, on_grace_end=lambda: hooks.append(world.now))
    assert world.trace(stream, body=10) == [(1, "last"), (11, "b"), (21, "c"), (31, END)]
    assert (source.aborted_at, hooks) == (4, [31])


def test_error_that_arrived_in_the_grace_is_raised_after_it(world):
    stream = graced(world.source((1, "last"), (2, KeyError())), is_terminal=is_last)
    assert world.trace(stream, body=10) == [(1, "last"), (11, KeyError)]


def test_test_for_the_end_is_not_asked_again_once_it_has_passed(world):
    answers = [True]
    stream = graced(world.source((1, "a", "b")), is_terminal=lambda item: answers.pop())
    assert list(stream) == ["a", "b"]


def test_grace_counts_from_finished_at(world, trace):
    def finished_at():
        assert world.now < 3, "it is not asked again once it has answered"
        return reading if world.now > 1 else None

    reading = world.monotonic() + 1
    stream = graced(world.source((2, "a"), (3, "b")), finished_at=finished_at, grace=5)
    assert trace(stream) == [(2, "a"), (3, "b"), (6, END)]


def test_grace_that_is_over_before_the_first_read_takes_what_has_arrived_and_never_waits(world):
    source = world.source((0, "a"), (0,), (0, "b"), (1, "too late"))
    stream = graced(source, finished_at=lambda: world.monotonic() - 9)
    assert (world.trace(stream), source.timeouts) == ([(0, "a"), (0, "b"), (0, END)], [0] * 4)


def test_finished_at_in_the_future_is_refused(world, trace):
    stream = graced(world.source((0, "a")), finished_at=lambda: 1e9)
    assert trace(stream) == [(0, ValueError)]
    assert "time.monotonic()" in str(drain(stream, ValueError)[1])


def test_each_test_for_the_end_has_its_own_grace(world, trace):
    inner = graced(world.source((1, "last")), is_terminal=is_last, grace=9)
    assert trace(graced(inner, is_terminal="never".__eq__, grace=1))[-1] == (10, END)


def test_content_takes_a_replys_grace_back(world, trace):
    reply = chat(world, (1, say("a"), STOP), (3, say("b")), idle_timeout=9)
    assert trace(reply.iter_text()) == [(1, "a"), (3, "b"), (12, IdleTimeout)]


def test_replys_grace_is_not_restarted_by_empty_events(world, trace):
    reply = chat(world, (1, say("a"), STOP), *pings(2, 9, chunk()))
    assert trace(reply.iter_text()) == [(1, "a"), (4, END)]


def test_slow_loop_body_does_not_use_up_a_replys_grace(world):
    reply = chat(world, (1, say("a"), STOP), (9, USAGE))
    assert [when for when, _ in world.trace(reply.iter_events(), body=10)] == [1, 11, 21, 31]
    assert reply.usage == USAGE["usage"]


@pytest.mark.parametrize(
    ("events", "last", "end", "redials"),
    [
        ([say("a"), STOP], HttpxCut(), (2, END), 0),
        ([say("a", finish="stop")], END, (2, END), 0),
        ([say("a", finish="stop")], HttpxCut(), (2, HttpxCut), 1),
        ([say("a")], END, (2, IncompleteStream), 1),
        ([say("a"), STOP], KeyError(), (2, KeyError), 0),
    ],
)
def test_reply_redials_only_if_something_is_missing(world, trace, events, last, end, redials):
    stream, source = world.subscribe((0, CONNECT), (1, *events), (2, last))
    assert trace(openai_chat_stream(stream).iter_text()) == [(1, "a"), end]
    assert len(source.redials) == redials


@pytest.mark.parametrize(("last", "end"), [(END, END), (HttpxCut(), IncompleteStream)])
def test_callers_grace_does_not_make_a_doubtful_reply_whole_at_a_cut(world, trace, last, end):
    reply = chat(world, (1, say("a", finish="stop")), (2, last), is_terminal=bool)
    assert trace(reply.iter_text()) == [(1, "a"), (2, end)]


def test_reply_is_told_that_an_end_was_clean(world):
    unknown = {"not": "of any format"}
    assert world.trace(chat(world, (3, unknown), (4, END))) == [(4, WrongFormat)]


def test_reply_hears_of_a_new_connection(world):
    steps = (0, CONNECT), (1, say("a", id="one")), (2, END), (3, CONNECT), (4, say("b", id="two"))
    reply = openai_chat_stream(world.subscribe(*steps)[0])
    assert world.trace(reply.iter_text()) == [(1, "a"), (4, IncompleteStream)]


# Subscriptions


def test_subscriptions_own_limits_start_afresh_with_each_connection(world, trace):
    steps = (20, CONNECT), (40, CONNECT), (44, "a"), (45, "b"), (46,), (60, CONNECT), (61, END)
    stream, source = world.subscribe(*steps, first_event_timeout=5, idle_timeout=2)
    assert trace(stream) == [(44, "a"), (45, "b"), (61, END)]
    assert [(when, type(error)) for when, error in source.redials] == [
        (25, FirstEventTimeout),
        (47, IdleTimeout),
        (61, type(None)),
    ]
    assert "after 2 events" in str(source.redials[1][1])


def test_wrappers_limits_run_through_a_backoff_and_raise(world, trace):
    stream, source = world.subscribe((0, CONNECT), (1, "a"), (2, END), (3, CONNECT), (4, END))
    source.steps.append((50, CONNECT))
    assert trace(guard(stream, idle_timeout=9)) == [(1, "a"), (10, IdleTimeout)]
    assert source.redials == [(2, None), (4, None)]


def test_slow_loop_body_is_not_counted_against_a_connection(world, trace):
    steps = (0, CONNECT), (1, "noise"), (12, "a")
    stream, _ = world.subscribe(*steps, idle_timeout=3, is_progress=is_news)
    assert trace(stream, body=10) == [(1, "noise"), (12, "a"), (25, IdleTimeout)]


def test_failure_in_deciding_to_redial_ends_the_stream(world, trace):
    stream, source = world.subscribe((0, CONNECT), (1, END))
    source.redial = fail
    assert (trace(stream), source.closes) == ([(1, KeyError)], 1)


def test_only_a_subscriptions_own_token_with_no_reply_is_quiet(world, trace):
    def end(wrap, fired, *steps):
        tokens = {"own": CancelToken(), "other": CancelToken()}
        stream, _ = world.subscribe(*steps, cancel=tokens["own"])
        stream = wrap(stream, cancel=tokens["other"])
        for name in fired:
            tokens[name].cancel(name)
        return trace(stream)[-1][1]

    assert end(guard, ["own"]) == end(guard, ["own", "other"]) == END
    assert end(guard, ["other"]) == end(guard, ["other", "own"]) == StreamCancelled
    assert end(openai_chat_stream, ["own"]) == StreamCancelled
    assert end(guard, [], (0, StreamCancelled(None))) == StreamCancelled


def test_subscriptions_own_token_does_not_hide_an_earlier_error(world, trace):
    token = CancelToken()
    stream, _ = world.subscribe(cancel=token, total_timeout=0)
    token.cancel()
    assert trace(stream) == [(0, TotalTimeout)]


# Polls and batches


def test_poll_comes_back_on_time_and_consumes_nothing(world):
    stream = guard(world.source((1,), (2,), (5, "a"), (9, END)))
    polls = [(stream.poll(timeout), world.now) for timeout in (0, 0.5, 3, 9, 9)]
    assert polls == [(False, 0), (False, 0.5), (False, 3.5), (True, 5), (True, 5)]
    assert (next(stream), stream.poll(None), world.now, list(stream)) == ("a", True, 9, [])


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_poll_waits_its_full_time_however_many_reads_that_takes(world, platform):
    world.set_platform(platform)
    assert (guard(world.source(*pings(0, 30))).poll(40), world.now) == (False, pytest.approx(40))


@pytest.mark.parametrize("last", [END, HttpxCut()])
def test_poll_looks_past_a_lost_connection(world, last):
    assert world.subscribe((0, CONNECT), (0, last), (0, CONNECT), (0, "a"))[0].poll()


def test_poll_of_the_text_is_not_met_by_other_events(world):
    text = chat(world, (1, chunk()), (3, say("a"))).iter_text()
    assert (text.poll(2), text.poll(2), world.now, next(text)) == (False, True, 3, "a")


@pytest.mark.parametrize(("count", "found"), [(15, True), (16, False)])
def test_poll_looks_past_some_pings_but_comes_back_from_a_flood(world, count, found):
    assert guard(world.source(*[(0,)] * count, (0, "a"))).poll() is found


def test_empty_poll_reads_once(world):
    source = world.source()
    assert (guard(source).poll(), source.timeouts) == (False, [0])


def test_time_between_empty_polls_counts_as_waiting(world):
    source = world.source()
    stream = guard(source, idle_timeout=5)
    assert not stream.poll()
    world.sleep(20)
    assert source.aborted_at == NEVER
    assert (stream.poll(), world.trace(stream)) == (True, [(20, FirstEventTimeout)])


@pytest.mark.parametrize("read", [lambda stream: stream.poll(), lambda stream: None])
def test_item_that_came_between_polls_meets_the_limit(world, read):
    source = world.source((1,), (2,), (3, "a"), *pings(21, 24), (24, "b"))
    stream = guard(source, idle_timeout=5)
    assert not stream.poll()
    world.sleep(20)
    read(stream)
    assert world.trace(stream) == [(20, "a"), (24, "b"), (29, IdleTimeout)]
    # A source that reads on a thread needs a moment to pass on what lies behind a ping.
    assert source.timeouts[1:4] == [0, source.lag, source.lag]


@pytest.mark.parametrize("then", [lambda stream: stream.poll(1), lambda stream: None])
def test_each_late_look_gets_its_full_number_of_reads(world, then):
    burst = [(1,)] * 14
    steps = *burst, (1, "a"), *[(21,)] * 15, (21, "b"), *[(41,)] * 16, (41, "c")
    stream = guard(world.source(*steps), idle_timeout=5)
    seen = []
    for _ in range(3):
        assert not stream.poll()
        world.sleep(20)
        then(stream)
        seen += world.trace(map(next, [stream]))[:1]
    assert seen == [(20, "a"), (40, "b"), (60, "c")]


def test_grace_of_a_polled_stream_is_judged_by_its_next_read(world):
    source = world.source((1, "last"), (6, "b"))
    stream = graced(source, is_terminal=is_last)
    assert (stream.poll(2), next(stream)) == (True, "last")
    world.sleep(9)
    assert (source.aborted_at, stream.poll(), next(stream)) == (NEVER, True, "b")
    assert (stream.poll(), list(stream), world.now) == (True, [], 10)


def test_watchdog_takes_over_a_grace_that_began_in_a_poll(world):
    source = world.source((1, "last"), (2, "b"))
    stream = graced(source, is_terminal=is_last)
    assert (stream.poll(9), next(stream), next(stream)) == (True, "last", "b")
    world.sleep(9)
    assert source.aborted_at == 4


def test_watchdog_keeps_the_grace_again_once_the_polling_stops(world):
    source = world.source((2, "last"))
    stream = graced(source, is_terminal=is_last)
    assert (stream.poll(1), next(stream)) == (False, "last")
    world.sleep(9)
    assert source.aborted_at == 5


@pytest.mark.parametrize("options", [{}, {"is_progress": bool}])
def test_batch_goes_out_when_it_is_full_or_old_and_before_an_error(world, options):
    source = world.source((1, "a", "b", "c"), (2, "d"), (3, "e"), (9, "f"), (10, KeyError()))
    assert world.trace(guard(source, **options).batches(2, 4)) == [
        (1, ["a", "b"]),
        (2, ["c", "d"]),
        (7, ["e"]),
        (10, ["f"]),
        (10, KeyError),
    ]


def test_work_on_a_batch_is_not_idle(world):
    stream = guard(world.source((1, "a")), idle_timeout=5)
    assert world.trace(stream.batches(9, 2), body=10) == [(3, ["a"]), (16, IdleTimeout)]


def test_merge_is_woken_for_what_is_at_hand_and_for_every_stop(world):
    def watch(stream):
        woken = []
        return engine_of(stream)[0].watch(lambda: woken.append(True)), woken

    at_once = ((None, NEVER), [True])
    for options in ({}, {"is_progress": bool}):
        stream = guard(world.source((0, "a", "b")), **options)
        next(stream)
        assert watch(stream) == at_once
    assert watch(graced(world.source(), finished_at=fail))[0] == (None, NEVER)
    for stop in ("halt", "end", "drain"):
        source = world.source()
        stream = guard(source, idle_timeout=5)
        waiting, woken = watch(stream)
        assert (waiting, woken) == ((source, world.monotonic() + 5), [])
        source.wake()
        getattr(engine_of(stream)[0].outcome, stop)(*[KeyError()] * (stop != "drain"))
        assert (woken, watch(stream)) == ([True, True], at_once)


# Invariant 1: one reader, and it alone closes the source


def test_second_reader_gets_an_error_and_the_first_goes_on(world):
    second = []
    stream = guard(world.source((3, "a"), (4, END)))
    for when in (1, 2):
        world.at(when, lambda: second.append(drain(stream, RuntimeError)[1]))
    assert world.trace(stream) == [(3, "a"), (4, END)]
    assert ["another thread" in str(error) for error in second] == [True, True]


def test_close_leaves_the_cleaning_up_to_the_reader(world):
    source = world.source()
    stream = guard(source)
    closes = []
    world.at(1, lambda: (stream.close(), stream.close(), closes.append(source.closes)))
    assert (world.trace(stream), closes, source.closes) == ([(1, END)], [0], 1)


def test_close_with_no_reader_cleans_up_at_once_and_only_once(world):
    source = world.source((0, "a", "b"))
    stream = guard(source)
    next(stream)
    stream.close()
    assert source.closes == 1
    stream.close()
    assert (list(stream), source.closes) == ([], 1)


def test_signal_handler_may_close_in_the_middle_of_a_close(world):
    source, closes = world.source(), []
    stream = guard(source)
    source.close = lambda: closes.append(stream.close())
    stream.close()
    assert (len(closes), list(stream)) == (1, [])


# Invariant 2: no stop is mistaken for the end of the body


@pytest.mark.parametrize("looks_clean", [True, False])
@pytest.mark.parametrize(
    ("limit", "error"),
    [("idle_timeout", IdleTimeout), ("total_timeout", TotalTimeout), (None, StreamCancelled)],
)
def test_abort_does_not_hide_its_cause(world, trace, looks_clean, limit, error):
    token = CancelToken()
    stream, source = world.subscribe((0, "a"), (99, CONNECT))
    source.abort_looks_clean = looks_clean
    world.at(6, token.cancel)
    guard(stream, cancel=token, **({limit: 5} if limit else {}))
    assert trace(stream) == [(0, "a"), (5 if limit else 6, error)]
    assert (source.redials, source.closes) == ([], 1)


def test_first_cause_stays(world):
    token = CancelToken()
    stream = guard(world.source(), cancel=token, total_timeout=1)
    token.cancel("why")
    world.sleep(2)
    stream.close()
    assert drain(stream, StreamCancelled)[1].reason == "why"


def test_stream_keeps_its_timed_token_alive(world):
    stream = guard(world.source(), cancel=arm_pre_response_timeout(None, 5).token)
    assert world.trace(stream) == [(5, StreamCancelled)]
    stream = guard(world.source())
    engine_of(stream)[0].follow(arm_pre_response_timeout(None, 5).token)  # as for `open_stream`
    assert world.trace(stream) == [(10, StreamCancelled)]


# Invariant 3: everything is judged before the next read


def test_source_is_not_read_while_items_wait(world):
    source = world.source((0, "a", "b"), (0, "c"))
    stream = guard(source, is_progress=bool)
    assert [(next(stream), len(source.timeouts)) for _ in "abc"] == [("a", 1), ("b", 1), ("c", 2)]


# Invariant 4: no item is dropped in silence


def test_ctrl_c_halts_the_stream_and_is_raised_only_once(world):
    source = world.source((1, KeyboardInterrupt()))
    stream = guard(source)
    drain(stream, KeyboardInterrupt)
    assert source.closes == 1
    assert "interrupted by KeyboardInterrupt" in str(drain(stream, IncompleteStream)[1])


@pytest.mark.parametrize("read", [guard, lambda source: openai_chat_stream(guard(source))])
def test_unfinished_batch_is_dropped_with_an_error(world, read):
    token = CancelToken()
    stream = read(world.source((0, say("a")), (2, say("b")), (3, say("c"))))
    next(guard(stream, cancel=token))
    world.at(4, token.cancel)
    assert world.trace(stream.batches(9, None)) == [(4, StreamCancelled)]
    assert stream.stats.events == (1 if read is guard else 3)


def test_ctrl_c_that_loses_the_last_batch_is_not_forgotten(world):
    def interrupt():
        raise KeyboardInterrupt

    source = world.source((0, "a"), (0, END))
    source.close = interrupt
    stream = guard(source)
    drain(stream.batches(9, 1), KeyboardInterrupt)
    assert world.trace(stream.batches()) == [(0, IncompleteStream)]


def test_cancel_after_a_good_ending_matters_only_if_it_drops_something(world):
    def ended(*items):
        """Return a stream that is cancelled just as it closes its source."""
        token, source = CancelToken(), world.source((0, *items), (0, END))
        source.close = token.cancel
        return guard(source, cancel=token)

    assert world.trace(ended("a")) == [(0, "a"), (0, END)]
    assert world.trace(ended().batches(9, 1)) == [(0, END)]
    assert world.trace(ended("a").batches(9, 1)) == [(0, StreamCancelled)]
    # The text of a choice other than 0 is queued only at the end.
    reply = openai_chat_stream(ended(say("a", index=1), chunk(finish="stop", index=1)))
    assert world.trace(reply.iter_text()) == [(0, StreamCancelled)]


@pytest.mark.parametrize(
    ("events", "whole"),
    [([say("a")], False), ([say("a", finish="stop")], False), ([say("a"), STOP], True)],
)
def test_closed_reply_has_a_result_only_if_a_cut_would_have_left_it_whole(world, events, whole):
    reply = chat(world, (1, *events))
    world.at(2, reply.close)
    assert world.trace(reply.iter_text()) == [(1, "a"), (2, END)]
    results = world.trace(map(type(reply).result, [reply]))
    assert results[-1] == (2, END if whole else IncompleteStream)


@pytest.mark.parametrize("closed", [True, False])
def test_relay_tells_a_stopped_subscription_from_one_that_ended(world, closed):
    token = CancelToken()
    stream, _ = world.subscribe((2, END), cancel=token)
    world.at(1 if closed else 3, token.cancel)
    assert (b"stream_error" in b"".join(relay(stream))) is closed


# Invariant 5: the outcome never changes


def test_error_is_the_same_each_time_and_its_traceback_does_not_grow(world):
    token = CancelToken()
    stream = guard(world.source((1, "a")), is_progress=fail, cancel=token)

    def raised():
        _, error = drain(stream, KeyError)
        return error, [frame.name for frame in traceback.extract_tb(error.__traceback__)]

    first = raised()
    token.cancel()
    stream.close()
    assert (raised(), first[1][-1]) == (first, "fail")


def test_timeout_is_the_same_error_each_time(world):
    stream = guard(world.source(), total_timeout=1)
    assert drain(stream, TotalTimeout)[1] is drain(stream, TotalTimeout)[1]


def test_later_wrapper_leaves_the_outcome_alone(world):
    stream = guard(world.source(), idle_timeout=1)
    _, error = drain(stream, FirstEventTimeout)
    assert drain(guard(stream, error_message="other"), FirstEventTimeout)[1] is error


def test_reply_judges_for_itself_an_end_that_came_before_it(world):
    stream = guard(world.source((1, END)))
    assert list(stream) == []
    assert world.trace(openai_chat_stream(stream)) == [(1, IncompleteStream)]


def test_error_that_is_false_is_still_raised(world):
    errors = type("Errors", (Exception,), {"__len__": lambda self: 0})
    assert world.trace(guard(world.source((1, errors())))) == [(1, errors)]


def test_end_stays_quiet(world):
    token = CancelToken()
    stream = guard(world.source((1, END)), cancel=token, total_timeout=5)
    assert list(stream) == []
    world.sleep(9)
    token.cancel()
    assert (list(stream), "ended" in repr(stream)) == ([], True)


# What a stop says


def test_hook_runs_once_before_the_close_and_the_message_is_the_callers(world):
    source, closes = world.source((1, "a")), []
    stream = guard(source, on_idle=lambda: closes.append(source.closes), error_message="slow")
    assert [str(drain(stream, IdleTimeout)[1]) for _ in "12"] == ["slow", "slow"]
    assert (closes, source.closes) == ([0], 1)


def test_error_has_the_response_the_count_and_the_partial_reply(world):
    reply = chat(world, (1, say("a"), say("b")))
    _, error = drain(reply, IdleTimeout)
    assert (error.response, error.partial) == (reply.response, reply.snapshot())
    assert (error.response.status_code, "after 2 events" in str(error)) == (200, True)


def test_error_keeps_a_response_of_its_own_and_a_foreign_one_gets_none(world):
    ours = IncompleteStream("cut")
    ours.response = "its own"
    assert drain(sse_stream(world.response((1, ours))), IncompleteStream)[1].response == "its own"
    assert not hasattr(drain(sse_stream(world.response((1, KeyError()))), KeyError)[1], "response")


@pytest.mark.parametrize(
    ("steps", "options", "state"),
    [
        ([(1, END)], {}, "ended"),
        ([(1, "last")], {"is_terminal": is_last}, "ended"),
        ([], {"idle_timeout": 1}, "timed out"),
        ([], {"total_timeout": 1}, "timed out"),
        ([(1, KeyError())], {}, "stopped by KeyError"),
        ([], {}, "closed"),
    ],
)
def test_repr_gives_the_state(world, steps, options, state):
    stream = guard(world.source(*steps), **options)
    assert repr(stream).startswith("<Stream open:")
    world.at(9, stream.close)
    world.trace(stream)
    assert repr(stream).startswith(f"<Stream {state}:")


def test_repr_from_another_thread_gives_the_cause_before_the_reader_has_woken(world):
    source, seen = world.source(), []
    stream, abort = guard(source, idle_timeout=1), source.abort
    source.abort = lambda: (abort(), seen.append(repr(stream)))
    world.trace(stream)
    assert seen[0].startswith("<Stream timed out:")
