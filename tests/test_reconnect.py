import logging
import socket
import threading
import urllib.request
from functools import partial

import pytest
import requests

from syncstream import (
    CancelToken,
    EventTooLarge,
    HTTPStatusError,
    IdleTimeout,
    IncompleteStream,
    NotAnEventStream,
    ReadTimeout,
    ResponseTimeout,
    SseEvent,
    TotalTimeout,
    iterate_with_idle_timeout,
    iterate_with_terminal_grace,
    open_stream,
    openai_chat_stream,
    sse_stream_reconnecting,
)
from syncstream._feeds.backoff import Backoff
from syncstream.testing import Script, cut, pause, stall, wait_for

from .support import (
    PATIENCE,
    PING,
    TICK,
    A,
    B,
    data,
    drain,
    eventually,
    in_thread,
    saw_disconnect,
    say,
    sse,
)

STOP = Script(status=204)


def follow(server, **options):
    """Return a subscription that hardly waits, and the list of its reconnections."""
    seen = []
    options = {"reconnect_delay": 0.001, "on_reconnect": lambda *a: seen.append(a), **options}
    return sse_stream_reconnecting(getattr(server, "url", server), **options), seen


def ids(server):
    return [request.headers["Last-Event-ID"] for request in server.requests]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((1,), 3),
        ((3,), 12),
        ((10**6,), 60),
        ((3, 200), 0.2),
        ((3, 0), 12),
        ((1, 10**99), 60),
        ((1, 200, 1), 1),
        ((3, None, 1), 12),
        ((1, None, float("inf")), 60),
    ],
)
def test_delay_policy(arguments, expected):
    assert Backoff(3, 60, 0).delay(*arguments) == expected
    assert Backoff(3, 60, 0.5).delay(*arguments, chance=lambda: 1) == expected * 1.5


@pytest.mark.parametrize("end", [(), cut()], ids=["end", "cut"])
@pytest.mark.parametrize("framing", ["chunked", "close"])
def test_unfinished_event_is_dropped_with_its_id(serve, end, framing):
    first = Script(b'id: 1\ndata: x\n\nid: 2\ndata: {"a', end, framing=framing)
    server = serve(first, Script(PING), Script(A), STOP)
    stream, _ = follow(server)
    assert list(stream) == [
        SseEvent("x", id="1", last_event_id="1"),
        SseEvent("a", last_event_id="1"),
    ]
    assert ids(server) == [None, "1", "1", "1"]
    assert (stream.stats.events, stream.stats.bytes) == (2, 47)


def test_connects_at_the_first_next_with_our_headers_and_the_callers(serve):
    server = serve(Script("id:\n\n", headers={"Set-Cookie": "node=2"}), STOP)
    stream, _ = follow(server, headers={"X-Key": "k", "last-event-id": "7"}, params={"q": 1})
    assert (server.requests, stream.response) == ([], None)
    assert list(stream) == []
    first, second = server.requests
    assert (first.method, first.path, first.headers["X-Key"]) == ("GET", "/?q=1", "k")
    assert (first.headers["Accept"], first.headers["Cache-Control"]) == (
        "text/event-stream",
        "no-cache",
    )
    assert (ids(server), second.headers["Cookie"]) == (["7", None], "node=2")


@pytest.mark.parametrize(
    ("id", "sent"),
    [("🌍", "🌍"), ("  a\t", "a"), ("\x1c\x0b", ""), ("a\x85\u2028b: c", "a\x85\u2028b: c")],
)
def test_any_id_is_sent_back_as_utf8(serve, id, sent):
    server = serve(Script(f"id: {id}\nretry: {'9' * 99}\n\n"), STOP)
    assert list(follow(server, max_delay=0.001)[0]) == []
    assert (ids(server)[1] or "").encode("latin-1").decode() == sent


def test_servers_retry_and_retry_after_set_the_waits(serve, caplog):
    busy = Script(status=503, headers={"Retry-After": "1"})
    server = serve(Script("id: 1\nretry: 200\n\n"), busy, Script(A), Script(status=404))
    stream, seen = follow(server, params={"key": "secret"})
    with caplog.at_level(logging.INFO, "syncstream"):
        events, error = drain(stream, HTTPStatusError)
    assert (data(events), error.status_code) == (["a"], 404)
    assert [(attempt, delay) for _, attempt, delay in seen] == [(1, 0.2), (2, 1), (1, 0.2)]
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING", "INFO"]
    assert "HTTP 503" in caplog.text
    assert "secret" not in caplog.text


def test_redirect_keeps_our_headers_and_is_not_remembered(serve):
    moved = Script(status=307, headers={"Location": "new"})
    server = serve(moved, Script(A), STOP)
    assert data(follow(server, last_event_id="5")[0]) == ["a"]
    assert [request.path for request in server.requests] == ["/", "/new", "/"]
    assert ids(server) == ["5"] * 3


def test_empty_bodies_back_off_until_the_retries_run_out(serve):
    server = serve()
    stream, seen = follow(server, max_retries=3)
    assert list(stream) == []
    assert (seen, len(server.requests)) == ([(None, n + 1, 0.001 * 2**n) for n in range(3)], 4)


@pytest.mark.parametrize("sign_of_life", [A, b"id: 1\n\n", pause(30 * TICK)])
def test_attempts_start_again_after_a_sign_of_life(serve, sign_of_life):
    stream, seen = follow(
        serve(Script(), Script(), Script(sign_of_life), STOP), max_delay=20 * TICK
    )
    list(stream)
    assert [attempt for _, attempt, _ in seen] == [1, 2, 1]


@pytest.mark.parametrize(
    ("script", "options", "error"),
    [
        *((Script(status=status), {}, HTTPStatusError) for status in (408, 425, 429, 500, 599)),
        (Script(cut(reset=True), framing="raw"), {}, requests.ConnectionError),
        (Script(PING, cut()), {}, IncompleteStream),
        (Script("dat"), {}, IncompleteStream),
        (Script(before=stall()), {"response_timeout": 20 * TICK}, ResponseTimeout),
        (Script(stall()), {"read_timeout": 20 * TICK}, ReadTimeout),
        (Script(stall()), {"timeout": 20 * TICK}, ReadTimeout),
        (Script(A, stall()), {"idle_timeout": 20 * TICK}, IdleTimeout),
    ],
)
def test_what_can_heal_is_retried(serve, script, options, error):
    stream, seen = follow(serve(script, Script(B), STOP), **options)
    assert data(stream)[-1] == "b"
    assert isinstance(seen[0][0], error)


@pytest.mark.parametrize(
    ("script", "error"),
    [
        (Script(status=401), HTTPStatusError),
        (Script("<html>"), NotAnEventStream),
        (Script(b"data: " + b"x" * 99), EventTooLarge),
    ],
)
def test_what_cannot_heal_is_raised(serve, script, error):
    stream, seen = follow(serve(script), max_event_size=50)
    drain(stream, error)
    assert seen == []


def test_bad_url_or_certificate_is_raised(serve, certificate):
    drain(follow("http://")[0], requests.exceptions.InvalidURL)
    drain(follow(serve(tls=certificate[0]))[0], requests.exceptions.SSLError)


def test_handshake_cut_by_a_restart_is_retried():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stream, seen = follow(f"https://127.0.0.1:{listener.getsockname()[1]}", max_retries=1)
        reading = in_thread(list, stream)
        for _ in range(2):
            with listener.accept()[0] as peer:
                peer.recv(9999)
        assert isinstance(reading.exception(PATIENCE), requests.exceptions.SSLError)
    assert len(seen) == 1


def test_should_reconnect_replaces_the_judgement_but_not_204(serve):
    server = serve(Script(status=401), Script(A), STOP)
    assert data(follow(server, should_reconnect=lambda *_: True)[0]) == ["a"]
    drain(follow(serve(status=503), should_reconnect=lambda *_: False)[0], HTTPStatusError)


def test_error_in_a_callback_is_not_retried(serve):
    def broken(*_):
        raise ConnectionError

    for option in ("is_progress", "on_comment", "on_reconnect"):
        server = serve(A, PING)
        drain(follow(server, **{option: broken})[0], ConnectionError)
        assert len(server.requests) == 1


def test_connect_function_resumes_a_post_with_a_get(serve, session):
    server = serve(Script("id: p\ndata:\n\n"), Script(A), STOP)

    def connect(headers):
        method = "GET" if "Last-Event-ID" in headers else "POST"
        return session.request(method, server.url, headers=headers, stream=True)

    assert data(follow(connect)[0]) == ["", "a"]
    assert ([r.method for r in server.requests], ids(server)[1]) == (["POST", "GET", "GET"], "p")


@pytest.mark.parametrize("how", ["close", "cancel"])
@pytest.mark.parametrize("where", ["connect", "function", "error body", "read", "wait"])
def test_stop_is_quiet_and_no_request_follows(serve, how, where):
    scripts = {"error body": Script(stall(), status=503), "read": Script(stall()), "wait": Script()}
    server, token = serve(scripts.get(where, Script(before=stall()))), CancelToken()
    target = (
        server if where != "function" else lambda _: open_stream("GET", server.url, cancel=token)
    )
    stream, seen = follow(target, cancel=token, reconnect_delay=60)
    reading = in_thread(list, stream)
    server.wait_for_request(0, PATIENCE)
    assert eventually(
        lambda: seen if where == "wait" else where not in scripts or stream.response is not None
    )
    stream.close() if how == "close" else token.cancel()
    assert reading.result(PATIENCE) == []
    assert saw_disconnect(server)
    assert (len(server.requests), len(seen)) == (1, where == "wait")


def test_total_timeout_spans_connections_and_waits(serve):
    drain(follow(serve(A), total_timeout=3 * TICK)[0], TotalTimeout)
    drain(follow(serve(A), total_timeout=3 * TICK, reconnect_delay=60)[0], TotalTimeout)


@pytest.mark.parametrize("then", [(), cut(), stall()])
def test_terminal_event_ends_the_subscription(serve, then):
    server = serve(Script(A), Script(B, then))
    assert data(follow(server, is_terminal=lambda e: e.data == "b", grace=TICK)[0]) == ["a", "b"]
    assert len(server.requests) == 2


def test_what_arrived_within_the_grace_reaches_a_slow_reader(serve):
    seen = threading.Event()
    server = serve(A, wait_for(seen), B, stall())
    stream, _ = follow(server, is_terminal=bool, grace=10 * TICK)
    next(stream)
    seen.set()
    assert saw_disconnect(server)
    assert data(stream) == ["b"]


def test_quiet_is_normal_whatever_the_environment_says(serve, monkeypatch):
    monkeypatch.setenv("PI_STREAM_IDLE_TIMEOUT_MS", "1")
    monkeypatch.setenv("PI_STREAM_FIRST_EVENT_TIMEOUT_MS", "1")
    server = serve(Script(pause(TICK), A, pause(TICK), B), STOP)
    assert data(follow(server)[0]) == ["a", "b"]


@pytest.mark.usefixtures("no_collections")
@pytest.mark.parametrize("first", [Script(), Script(status=503), Script(PING, cut())])
def test_dropped_subscription_closes_its_connection(serve, first):
    server = serve(first, Script(A, stall()))
    assert next(follow(server)[0]).data == "a"
    assert saw_disconnect(server, 1)


@pytest.mark.parametrize(
    "option",
    [
        {"last_event_id": "a\r\nX: y"},
        {"last_event_id": 7},
        {"reconnect_delay": -1},
        {"max_delay": None},
        {"jitter": -1},
        {"max_retries": -1},
        {"read_timeout": -1},
        {"max_event_size": 0},
        {"idle_timout": 5},
    ],
)
@pytest.mark.parametrize("target", ["http://127.0.0.1:9", print])
def test_bad_option_is_refused_at_the_call(target, option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        sse_stream_reconnecting(target, **option)


@pytest.mark.parametrize(
    "wrap",
    [
        openai_chat_stream,
        lambda stream: iterate_with_terminal_grace(stream, is_terminal=bool),
        lambda stream: openai_chat_stream(iterate_with_idle_timeout(stream)),
    ],
)
def test_grace_of_a_reply_or_wrapper_stops_the_reconnecting(serve, wrap):
    server = serve(sse(say("a", finish="stop")))
    stream = wrap(follow(server)[0])
    assert (len(list(stream)), len(server.requests), stream.response.status_code) == (1, 1, 200)


@pytest.mark.parametrize("named", [{}, {"timeout": 600, "idle_timeout": None}])
def test_some_read_limit_always_stands(serve, monkeypatch, named):
    monkeypatch.setattr("syncstream._core.rules.FEED_READ_TIMEOUT", TICK)
    drain(follow(serve(stall()), max_retries=0, **named)[0], ReadTimeout)
    wrapped = iterate_with_idle_timeout(
        follow(serve(pause(3 * TICK), A), max_retries=0)[0], read_timeout=None
    )
    assert data(wrapped) == ["a"]


def test_retries_run_out_with_no_delay_at_all(serve):
    server = serve()
    assert (list(follow(server, max_delay=0, max_retries=2)[0]), len(server.requests)) == ([], 3)


def test_stop_iteration_from_a_connect_function_is_no_clean_end():
    drain(follow(lambda _: next(iter([])))[0], RuntimeError)


class Refused(Exception):
    status_code = 503


def post_and_raise(url):
    requests.post(url, timeout=PATIENCE)
    raise Refused


@pytest.mark.parametrize("post", [post_and_raise, partial(urllib.request.urlopen, data=b"")])
def test_refusal_that_does_not_show_its_request_may_have_followed_a_post(serve, post):
    server = serve(Script(status=503), STOP)
    _, error = drain(follow(lambda _: post(server.url))[0], (Refused, urllib.error.HTTPError))
    getattr(error, "close", int)()
    assert len(server.requests) == 1


def test_connect_function_may_return_what_urlopen_does(serve):
    server = serve(Script("id: 1\ndata: a\n\n"), Script("id: 2\ndata: b\n\n"), STOP)
    request = partial(urllib.request.Request, server.url, None)
    assert data(follow(lambda headers: urllib.request.urlopen(request(headers)))[0]) == ["a", "b"]


def checking_its_status(server, method="GET"):
    def connect(headers):
        response = open_stream(method, server.url, headers=headers, params={"key": "secret"})
        response.raise_for_status()
        return response

    return connect


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_connect_function_that_raises_for_a_503_is_called_again_when_asked(serve, caplog, method):
    busy = Script("busy", stall(), status=503, headers={"Retry-After": "0.02"})
    server = serve(busy, Script("id: 1\ndata: a\n\n"), STOP)
    feed, seen = follow(checking_its_status(server, method))
    assert data(feed) == ["a"]
    assert (type(seen[0][0]), seen[0][2]) == (requests.HTTPError, 0.02)
    assert saw_disconnect(server)
    assert "failed with HTTP 503" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize(("method", "status"), [("GET", 404), ("POST", 500)])
def test_connect_function_that_raises_for_a_final_status_is_not_called_again(serve, method, status):
    feed, seen = follow(checking_its_status(serve(Script(status=status), STOP), method))
    with pytest.raises(requests.HTTPError, match=str(status)) as raised:
        next(feed)
    raised.value.response.close()
    assert seen == []
