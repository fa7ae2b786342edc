"""Many streams in one loop."""

import itertools
import signal
import threading

import pytest

from syncstream import (
    CancelToken,
    FirstEventTimeout,
    IdleTimeout,
    IncompleteStream,
    StreamCancelled,
    TotalTimeout,
    abort,
    iterate_with_idle_timeout,
    merge_streams,
    openai_chat_stream,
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
    drain,
    get,
    saw_disconnect,
    say,
    sse,
    takes,
)
from .wires import events_of, lines, sets, threads_started

line = lines()


def by_key(pairs):
    found = {}
    for key, item in pairs:
        found.setdefault(key, []).append(getattr(item, "data", item))
    return found


def test_each_member_keeps_its_order_and_the_merge_ends_with_the_last(line):
    numbers = [str(number) for number in range(300)]
    members = {
        "fast": events_of(line, *map(sse, numbers)),
        "slow": events_of(line, A, pause(TICK), B[:3], pause(TICK), B[3:]),
        "empty": events_of(line),
    }
    with threads_started() as threads:
        merged = merge_streams(members)
        assert by_key(merged) == {"fast": numbers, "slow": ["a", "b"]}
    assert len(threads) == 3 * line.has_thread
    assert merged.stats.events == 302
    assert merged.stats.bytes == len(sse(*numbers) + A + B)


def test_no_event_hides_in_a_transport(serve, transport, framing):
    tls, arguments = transport
    go = threading.Event()
    server = serve(A, wait_for(go), B * 3000, stall(), tls=tls, **framing)
    members = [sse_stream(get(server, **arguments)) for _ in range(2)]
    with threads_started() as threads, merge_streams(members, idle_timeout=PATIENCE) as merged:
        assert by_key(itertools.islice(merged, 2)) == {0: ["a"], 1: ["a"]}
        assert not merged.poll(TICK)
        go.set()
        assert by_key(itertools.islice(merged, 6000)) == {0: ["b"] * 3000, 1: ["b"] * 3000}
    assert threads == [] or URLLIB3_FUTURE


def test_every_kind_of_stream_can_be_a_member(line):
    chat = line.serve(sse(say("a")), pause(TICK), sse(say("b"), chunk(finish="stop"), "[DONE]"))
    replies = [openai_chat_stream(get(chat, **line.arguments)) for _ in range(3)]
    feed = sse_stream_reconnecting(
        (server := line.serve(A)).url,
        reconnect_delay=0,
        should_reconnect=lambda error, attempt: len(server.requests) < 3,
        **line.arguments,
    )
    views = replies[0], replies[1].iter_text(), replies[2].iter_events()
    found = by_key(merge_streams([*views, feed, iterate_with_idle_timeout("xy"), sse_stream(B)]))
    assert [delta.text for delta in found[0]] == found[1] == ["a", "b"]
    assert len(found[2]) >= 3
    assert (found[3], found[4], found[5]) == (["a"] * 3, ["x", "y"], ["b"])
    assert {reply.result()["choices"][0]["message"]["content"] for reply in replies} == {"ab"}


def test_a_merge_of_nothing_ends():
    assert list(merge_streams([])) == list(merge_streams({})) == []


def test_bad_members_are_refused_and_the_good_ones_are_unharmed():
    events, reply = sse_stream(A), openai_chat_stream(sse(say("a")))
    for members in ([events, merge_streams([])], [events, [1]], events, 1):
        with pytest.raises(TypeError):
            merge_streams(members)
    for members in ([events, events], [reply, reply.iter_text()]):
        with pytest.raises(ValueError, match="only once"):
            merge_streams(members)
    with pytest.raises(TypeError, match="on_error"):
        merge_streams([events], on_error=1)
    assert next(events).data == "a"


@pytest.mark.parametrize("flood", [A * 999, PING * 999], ids=["events", "pings"])
def test_a_busy_member_starves_neither_a_quiet_one_nor_its_limit(serve, line, flood):
    quiet = events_of(line, pause(TICK), B, stall(), idle_timeout=4 * TICK, first_event_timeout=0)
    merged = merge_streams([sse_stream(get(serve(repeat(flood)))), quiet], total_timeout=PATIENCE)
    items, _ = drain((event.data for key, event in merged if key == 1), IdleTimeout)
    assert items == ["b"]


def test_members_take_turns_and_little_is_read_ahead():
    counters = [itertools.count(), itertools.count()]
    with merge_streams([iterate_with_idle_timeout(counter) for counter in counters]) as merged:
        next(merged)
        for _ in range(100):
            assert merged.poll(PATIENCE)
    # If one thread starts late, the other has one item delivered, one queued and one on order.
    assert all(next(counter) <= 3 for counter in counters)
    keys = [key for key, _ in merge_streams([sse_stream(A * 50), sse_stream(B * 50)])]
    assert keys == [0, 1] * 50


def test_an_error_follows_its_members_items_and_closes_the_rest(serve, line):
    other = serve(stall())
    members = [events_of(line, A + B, cut()), sse_stream(get(other))]
    merged = merge_streams(members)
    items, error = drain(merged, IncompleteStream)
    assert by_key(items) == {0: ["a", "b"]}
    assert error.response is members[0].response
    assert saw_disconnect(other)
    assert drain(merged, IncompleteStream) == ([], error)


def test_with_on_error_the_rest_go_on_under_their_own_limits(serve, line):
    go, errors = threading.Event(), {}

    def note(key, error):
        errors[key] = error
        if len(errors) == 4:
            go.set()

    members = {
        "cut": openai_chat_stream(get(serve(chat_script("a", then=cut())))),
        "first": events_of(line, stall(), first_event_timeout=2 * TICK),
        "total": events_of(line, stall(), total_timeout=3 * TICK),
        "pings": sse_stream(get(serve(repeat(PING, TICK / 5))), first_event_timeout=TICK),
        "good": events_of(line, wait_for(go), B),
    }
    assert by_key(merge_streams(members, on_error=note))["good"] == ["b"]
    assert errors.pop("cut").partial["choices"][0]["message"]["content"] == "a"
    kinds = {key: type(error) for key, error in errors.items()}
    assert kinds == {"first": FirstEventTimeout, "total": TotalTimeout, "pings": FirstEventTimeout}


def test_an_error_in_on_error_ends_the_merge(serve):
    other = serve(stall())
    members = [sse_stream(get(serve(cut()))), sse_stream(get(other))]
    drain(merge_streams(members, on_error=lambda key, error: 1 / 0), ZeroDivisionError)
    assert saw_disconnect(other)


def test_a_slow_loop_does_not_time_out_a_member_whose_item_has_arrived(line):
    go, sent = threading.Event(), threading.Event()
    steps = A, wait_for(go), *line.backlog(PING, B), sets(sent), stall()
    member = events_of(line, *steps, idle_timeout=2 * TICK, first_event_timeout=None)
    with merge_streams([member]) as merged:
        next(merged)
        go.set()
        assert sent.wait(PATIENCE)
        line.settle(3 * TICK)
        assert next(merged)[1].data == "b"


def test_a_reply_that_is_left_open_ends_by_its_grace(line):
    server = line.serve(sse(say("a"), chunk(finish="stop")), stall())
    reply = openai_chat_stream(get(server, **line.arguments), grace=2 * TICK)
    with takes(2 * TICK):
        assert list(merge_streams([reply.iter_text()])) == [(0, "a")]


def test_a_subscription_between_connections_holds_up_nobody(serve):
    feeds = [
        sse_stream_reconnecting(serve(script).url, reconnect_delay=600, max_delay=600)
        for script in (Script(before=stall()), Script(status=503))
    ]
    silent = sse_stream_reconnecting(
        serve(A, stall()).url, idle_timeout=2 * TICK, reconnect_delay=0
    )
    with merge_streams([*feeds, silent], total_timeout=PATIENCE) as merged:
        assert by_key(itertools.islice(merged, 2)) == {2: ["a", "a"]}


@pytest.mark.parametrize("stop", ["close", "cancel"])
def test_stopping_the_merge_from_another_thread_closes_every_member(line, stop):
    server, token = line.serve(stall()), CancelToken()
    members = [
        sse_stream(get(server, **line.arguments)),
        openai_chat_stream(get(server, **line.arguments)),
        sse_stream_reconnecting(server.url, **line.arguments),
    ]
    merged = merge_streams(members, cancel=token)
    reading = blocked_in(lambda: list(merged))
    server.wait_for_request(2)
    if stop == "close":
        merged.close()
        assert reading.result(PATIENCE) == []
    else:
        token.cancel()
        assert isinstance(reading.exception(PATIENCE), StreamCancelled)
    assert all(saw_disconnect(server, index) for index in range(3))
    with pytest.raises(IncompleteStream):
        members[1].result()


@pytest.mark.parametrize(
    ("stop", "errors"),
    [
        (lambda member, token: member.close(), []),
        (lambda member, token: token.cancel(), [StreamCancelled]),
        (lambda member, token: abort(member.response), [IncompleteStream]),
        (lambda member, token: member.response.close(), [IncompleteStream]),
    ],
    ids=["close", "cancel", "abort", "close the response"],
)
def test_stopping_a_member_from_another_thread_wakes_the_merge(line, stop, errors):
    token, seen = CancelToken(), []
    member = events_of(line, stall(), cancel=token)
    merged = merge_streams([member], on_error=lambda key, error: seen.append(error))
    assert not merged.poll(TICK)
    reading = blocked_in(lambda: list(merged))
    stop(member, token)
    assert reading.result(PATIENCE) == []
    assert len(seen) == len(errors) and all(map(isinstance, seen, errors))


@pytest.mark.parametrize("kept", [False, True], ids=["members dropped", "members kept"])
def test_a_dropped_merge_closes_its_members(line, no_collections, kept):
    server = line.serve(A, stall())
    members = [
        sse_stream(get(server, **line.arguments)),
        sse_stream_reconnecting(server.url, **line.arguments),
    ]
    merged = merge_streams(members)
    assert by_key(itertools.islice(merged, 2)) == {0: ["a"], 1: ["a"]}
    if not kept:
        members.clear()
    del merged
    assert saw_disconnect(server, 0) and saw_disconnect(server, 1)


@pytest.mark.parametrize(
    ("option", "error"), [("idle_timeout", IdleTimeout), ("total_timeout", TotalTimeout)]
)
def test_the_limits_of_a_merge_apply_to_the_whole(serve, option, error):
    server = serve(A, repeat(PING, TICK / 5))
    members = [sse_stream(get(server)) for _ in range(2)]
    assert all(member.poll(PATIENCE) for member in members)
    with takes(4 * TICK):
        drain(merge_streams(members, on_error=print, **{option: 4 * TICK}), error)
    assert saw_disconnect(server, 0) and saw_disconnect(server, 1)


def test_a_merge_has_no_default_timeout(serve, monkeypatch):
    member = sse_stream(get(serve(pause(4 * TICK), A)))
    monkeypatch.setenv("PI_STREAM_IDLE_TIMEOUT_MS", "1")
    monkeypatch.setenv("PI_STREAM_FIRST_EVENT_TIMEOUT_MS", "1")
    assert by_key(merge_streams([member])) == {0: ["a"]}


@pytest.mark.parametrize("on_error", [None, lambda key, error: pytest.fail(repr(error))])
def test_the_grace_of_a_merge_ends_it_quietly(serve, line, on_error):
    members = [
        events_of(line, A, stall()),
        openai_chat_stream(get(serve(stall()))),
        sse_stream_reconnecting(serve(before=stall()).url),
    ]
    options = {"is_terminal": lambda pair: pair[0] == 0, "grace": 2 * TICK}
    merged = merge_streams(members, on_error=on_error, **options)
    with takes(2 * TICK):
        assert by_key(merged) == {0: ["a"]}
    with pytest.raises(IncompleteStream):
        members[1].result()


def test_a_merge_has_batches():
    merged = merge_streams([sse_stream(A * 50), sse_stream(B * 50)])
    assert [len(batch) for batch in merged.batches(60)] == [60, 40]


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals")
@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_what_a_signal_handler_raises_ends_the_merge(serve, error):
    def handle(number, frame):
        raise error

    server = serve(stall())
    merged = merge_streams([sse_stream(get(server))], total_timeout=PATIENCE)
    assert not merged.poll()
    before = signal.signal(signal.SIGUSR1, handle)
    threading.Timer(4 * TICK, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
    try:
        assert type(drain(merged, error)[1]) is error
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert saw_disconnect(server)
