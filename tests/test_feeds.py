"""Subscriptions in either format: their cursors, and what they will and will not send again."""

import logging
import socket
from itertools import islice
from operator import itemgetter
from uuid import UUID

import pytest
import requests

from syncstream import (
    CancelToken,
    HTTPStatusError,
    IncompleteStream,
    InvalidJson,
    NotAnEventStream,
    ResponseTimeout,
    merge_streams,
    ndjson_stream_reconnecting,
    open_stream,
    sse_stream_reconnecting,
)
from syncstream.testing import Script, cut, stall

from .support import PATIENCE, TICK, A, B, data, drain, eventually

STOP = Script(status=204)
QUICK = {"reconnect_delay": 0.001}


def records(*numbers):
    return "".join(f'{{"n": {"null" if n is None else n}}}\n' for n in numbers)


def watch(server, method="GET", **options):
    def connect(cursor):
        return open_stream(method, server.url, params={"after": cursor})

    return ndjson_stream_reconnecting(connect, **{"cursor_of": itemgetter("n"), **QUICK, **options})


def numbers(items):
    return [item["n"] for item in items]


def paths(server):
    return [request.path for request in server.requests]


@pytest.mark.parametrize("end", [(), cut()], ids=["end", "cut"])
def test_ndjson_resumes_after_the_last_whole_line(serve, end):
    server = serve(Script(records(0, None), '{"n": 1}', end), Script(records(1)), STOP)
    feed = watch(server)
    assert (feed.cursor, server.requests) == (None, [])
    assert [(record["n"], feed.cursor) for record in feed] == [(0, 0), (None, 0), (1, 1)]
    assert paths(server) == ["/", "/?after=0", "/?after=1"]


def test_ndjson_url_needs_no_function_but_can_carry_no_cursor(serve):
    server = serve(Script("1.5\n"), Script("x\n2\n"), STOP)
    bad = []
    feed = ndjson_stream_reconnecting(server.url, loads=float, on_invalid=bad.append, **QUICK)
    assert (list(feed), [error.line for error in bad]) == ([1.5, 2.0], [b"x"])
    with pytest.raises(TypeError, match="function"):
        ndjson_stream_reconnecting(server.url, cursor=0)
    drain(watch(serve("x\n")), InvalidJson)


@pytest.mark.parametrize("raised", [KeyError, ConnectionError])
def test_error_in_cursor_of_follows_the_earlier_items_and_is_not_retried(serve, raised):
    def cursor_of(record):
        if record["n"] == 3:
            raise raised
        return record["n"]

    server = serve(records(1, 2, 3, 4))
    feed = watch(server, cursor_of=cursor_of)
    assert (numbers(drain(feed, raised)[0]), feed.cursor, len(server.requests)) == ([1, 2], 2, 1)


def test_cursor_moves_only_with_what_the_caller_is_given(serve):
    seen = []
    server = serve(Script(records(1, 2, 3)), Script(records(4, 5), stall()))
    feed = watch(server, cursor=0, on_reconnect=lambda *_: seen.append(feed.cursor))
    assert (feed.poll(PATIENCE), feed.cursor) == (True, 0)
    assert (next(feed)["n"], feed.cursor) == (1, 1)
    assert (numbers(next(feed.batches(3, None))), feed.cursor, seen) == ([2, 3, 4], 4, [1])
    assert paths(server) == ["/?after=0", "/?after=3"]
    feed.close()
    assert feed.cursor == 4


def test_batch_that_is_dropped_does_not_move_the_cursor(serve):
    token = CancelToken()
    feed = watch(serve(records(1, 2)), cancel=token, on_reconnect=lambda *_: token.cancel())
    assert (list(feed.batches(max_wait=None)), feed.cursor) == ([], None)


@pytest.mark.parametrize("size", [None, 1, 7])
def test_cursor_follows_a_merge(serve, size):
    feeds = [watch(serve(Script(records(*range(600))), STOP)) for _ in range(3)]
    merged, given = merge_streams(feeds), [None] * 3
    for batch in merged.batches(size, None) if size else ([item] for item in merged):
        for key, record in batch:
            given[key] = record["n"]
        merged.poll()
        assert [feed.cursor for feed in feeds] == given
    assert given == [599] * 3


def test_sse_cursor_is_the_last_event_id_even_with_no_data(serve):
    server = serve(Script("id: 1\n", A, B, "id: 2\n\n", cut()), Script("id:\n\n"), STOP)
    feed = sse_stream_reconnecting(server.url, cursor="0", **QUICK)
    assert (feed.cursor, next(feed).data, feed.cursor) == ("0", "a", "1")
    assert (data(feed), feed.cursor) == (["b"], None)
    assert [request.headers["Last-Event-ID"] for request in server.requests] == ["0", "2", None]


def test_sse_ids_may_be_in_the_data(serve):
    server = serve(Script('id: x\ndata: {"n": 0}\n\n'), Script('data: {"n": "a\\nb"}\n\n'))
    feed = sse_stream_reconnecting(server.url, cursor_of=lambda event: event.json()["n"], **QUICK)
    assert (len(drain(feed, ValueError)[0]), feed.cursor) == (1, 0)
    assert server.requests[1].headers["Last-Event-ID"] == "0"


def test_with_cursor_of_only_a_connection_that_moves_it_resets_the_backoff(serve):
    attempts = []
    scripts = [Script(records(n)) for n in (1, None, 1, 2)]
    list(watch(serve(*scripts, STOP), on_reconnect=lambda _, n, __: attempts.append(n)))
    assert attempts == [1, 2, 3, 1]


def test_servers_retry_doubles_only_while_requests_are_refused(serve):
    delays, busy = [], Script(status=503)
    server = serve(Script("retry: 1\n\n"), Script(), busy, busy, busy, Script(), STOP)
    list(sse_stream_reconnecting(server.url, on_reconnect=lambda *why: delays.append(why[2])))
    assert delays == [0.001, 0.001, 0.002, 0.004, 0.008, 0.001]


SENDERS = {
    "open_stream": lambda url, headers: open_stream("POST", url, headers=headers),
    "requests": lambda url, headers: requests.post(url, headers=headers, stream=True, timeout=5),
}


@pytest.fixture(params=SENDERS)
def post(request):
    def subscribe(url, **options):
        return sse_stream_reconnecting(lambda h: SENDERS[request.param](url, h), **QUICK, **options)

    return subscribe


@pytest.mark.parametrize(
    ("script", "error"),
    [
        (Script(A, cut()), IncompleteStream),
        (Script(A, "data: half"), IncompleteStream),
        (Script(status=500), HTTPStatusError),
        (Script(status=502), HTTPStatusError),
        (Script(cut(), framing="raw"), requests.ConnectionError),
        (Script(before=stall()), ResponseTimeout),
    ],
)
def test_post_that_may_have_run_is_not_repeated(serve, post, script, error):
    server = serve(script)
    limit = 20 * TICK if error is ResponseTimeout else PATIENCE
    drain(post(server.url, response_timeout=limit), error)
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [408, 425, 429, 503])
def test_post_that_was_turned_away_is_repeated_until_its_clean_end(serve, post, status):
    server = serve(Script(status=status), Script(A))
    assert (data(post(server.url)), len(server.requests)) == (["a"], 2)


def test_post_is_repeated_after_a_refused_connection(post):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        seen = []
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        feed = post(url, max_retries=2, on_reconnect=lambda *why: seen.append(why))
        drain(feed, requests.ConnectionError)
    assert len(seen) == 2


def test_post_that_was_redirected_to_a_get_has_still_run(serve, post):
    for last in (Script(A, cut()), Script(status=503)):
        server = serve(Script(status=303, headers={"Location": "/result"}), last)
        drain(post(server.url), (IncompleteStream, HTTPStatusError))
        assert len(server.requests) == 2


def test_post_has_run_even_if_the_request_that_it_was_redirected_to_fails(serve, post):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for url, error in [
            (f"http://127.0.0.1:{unused.getsockname()[1]}", requests.ConnectionError),
            (serve(cut(), framing="raw").url, requests.ConnectionError),
            (serve(before=stall()).url, ResponseTimeout),
        ]:
            server = serve(status=303, headers={"Location": url})
            drain(post(server.url, max_retries=1, response_timeout=10 * TICK), error)
            assert len(server.requests) == 1


def test_post_is_repeated_with_something_to_resume_from_or_if_the_caller_says(serve, post):
    assert data(post(serve(Script("id: 1\n", A, cut()), Script(B), STOP).url)) == ["a", "b"]
    server = serve(Script(A, cut()), Script(B), STOP)
    assert data(post(server.url, should_reconnect=lambda *_: True)) == ["a", "b"]
    assert numbers(watch(serve(Script(cut()), Script(records(1)), STOP), "POST", cursor=0)) == [1]


def test_get_from_a_function_is_repeated_after_a_timeout(serve):
    server = serve(Script(before=stall()), Script(A))
    feed = sse_stream_reconnecting(
        lambda headers: open_stream("GET", server.url), response_timeout=10 * TICK, **QUICK
    )
    with feed:
        assert next(feed).data == "a"


def test_get_with_nothing_to_resume_from_warns_once(serve, caplog):
    with caplog.at_level(logging.WARNING, "syncstream"):
        list(sse_stream_reconnecting(serve(Script("id: 1\n", A), STOP).url, **QUICK))
        assert caplog.text == ""
        with sse_stream_reconnecting(serve(A).url, **QUICK) as feed:
            assert len(list(islice(feed, 4))) == 4
    assert caplog.text.count("may have been missed") == 1


@pytest.mark.parametrize("follow", [sse_stream_reconnecting, ndjson_stream_reconnecting])
@pytest.mark.parametrize(
    "script",
    [
        Script(headers={"Content-Type": "Text/HTML"}),
        Script("later", status=202),
        Script(status=205),
    ],
)
def test_answer_that_is_no_feed_raises(serve, follow, script):
    server = serve(script)
    _, error = drain(follow(server.url, **QUICK), NotAnEventStream)
    assert (len(server.requests), error.body in ("", "later")) == (1, True)


def test_page_that_stalls_is_no_reason_to_reconnect(serve):
    server = serve("<html>\n", stall(), headers={"Content-Type": "text/html"})
    drain(sse_stream_reconnecting(server.url, read_timeout=10 * TICK, **QUICK), NotAnEventStream)
    assert eventually(lambda: server.requests[0].disconnected.is_set())


def test_unknown_lines_are_an_ordinary_end_once_the_feed_has_delivered(serve):
    server = serve(Script(A), Script("shutting down\n"), Script(B), STOP)
    assert data(sse_stream_reconnecting(server.url, **QUICK)) == ["a", "b"]
    drain(sse_stream_reconnecting(serve("shutting down\n").url, **QUICK), NotAnEventStream)


def typed(kind, *steps):
    return Script(*steps, headers={"Content-Type": kind})


@pytest.mark.parametrize("kind", ["application/json", "application/x-ndjson", "text/html"])
@pytest.mark.parametrize(
    ("body", "tries"), [("<html>Sign in</html>", 1), ('{"error": "no feed"}', 2), ("Denied", 2)]
)
def test_ndjson_body_with_no_newline_is_no_feed(serve, kind, body, tries):
    server = serve(typed(kind, body), typed(kind, body), STOP)
    _, error = drain(watch(server), NotAnEventStream)
    assert (len(server.requests), error.body, body in str(error)) == (tries, body, True)
    drain(watch(serve(typed(kind, body)), max_retries=0), (IncompleteStream, NotAnEventStream))


@pytest.mark.parametrize("end", [cut(), stall()], ids=["cut", "stall"])
def test_page_that_breaks_off_is_no_ndjson_feed_either(serve, end):
    drain(watch(serve(Script("<html>", end), STOP), read_timeout=10 * TICK), NotAnEventStream)


def test_error_for_a_body_with_no_newline_hides_the_query(serve):
    url = serve("bad key hunter2hunter2").url + "?key=hunter2hunter2"
    _, error = drain(ndjson_stream_reconnecting(url, max_retries=3, **QUICK), NotAnEventStream)
    assert ("bad key" in str(error), "hunter2" in str(error)) == (True, False)


@pytest.mark.parametrize("first", [['{"n": 1'], ["tru"], ["\n "], ["\ufeff"], ['{"n": 1}', cut()]])
def test_first_record_that_was_cut_short_is_asked_for_again(serve, first):
    assert numbers(watch(serve(Script(*first), Script(*first), Script(records(1)), STOP))) == [1]


def test_record_that_lost_only_its_newline_is_asked_for_again(serve):
    bodies = '{"n": 1}', records(1), '{"n": 2}', records(2)
    assert numbers(watch(serve(*map(Script, bodies), STOP))) == [1, 2]


def test_feed_that_has_delivered_may_end_with_no_newline_if_it_says_it_is_ndjson(serve):
    def feed(kind):
        bodies = records(1), "{}", "{}", records(2)
        return watch(serve(*(typed(kind, body) for body in bodies), STOP))

    assert numbers(feed("application/x-ndjson")) == [1, 2]
    assert numbers(drain(feed("application/json"), NotAnEventStream)[0]) == [1]


@pytest.mark.parametrize("cursor", [(4,), b"4", {"id": 4}, True])
def test_sse_cursor_that_would_be_sent_as_its_repr_is_refused(serve, cursor):
    server, message = serve(Script("data: a\n\n"), STOP), f"an int, not {type(cursor).__name__}"
    with pytest.raises(TypeError, match=message):
        sse_stream_reconnecting(server.url, cursor=cursor)
    with pytest.raises(TypeError, match=message):
        next(sse_stream_reconnecting(server.url, cursor_of=lambda _: cursor))


@pytest.mark.parametrize("cursor", [4, 1712345.5, UUID(int=4)])
def test_any_single_value_is_sent_as_its_text(serve, cursor):
    server = serve(STOP)
    assert list(sse_stream_reconnecting(server.url, cursor=cursor)) == []
    assert server.requests[0].headers["Last-Event-ID"] == str(cursor)


TWO_THEN_A_COMMENT = "id: 1\ndata: a\n\nid: 2\ndata: b\n\n: hello\n\nid: 3\ndata: c\n\n"


def test_a_cancel_leaves_the_cursor_before_the_batch_that_it_drops(serve):
    token, seen = CancelToken(), []

    def stop(comment):
        seen.append(feed.cursor)
        token.cancel()

    url = serve(TWO_THEN_A_COMMENT, stall()).url
    feed = sse_stream_reconnecting(url, cursor="0", cancel=token, on_comment=stop)
    assert list(feed.batches(max_wait=None)) == []
    assert (seen, feed.cursor, feed.stats.events) == (["0"], "0", 0)


def test_ctrl_c_leaves_the_cursor_before_the_batch_that_it_drops(serve):
    def interrupt(comment):
        raise KeyboardInterrupt

    url = serve(TWO_THEN_A_COMMENT, stall()).url
    feed = sse_stream_reconnecting(url, cursor="0", on_comment=interrupt)
    with pytest.raises(KeyboardInterrupt):
        next(feed.batches(max_wait=None))
    assert feed.cursor == "0"
