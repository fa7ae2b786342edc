import concurrent.futures
import contextvars
import pickle
import socket
import threading

import pytest
import requests
from urllib3 import Retry

from syncstream import (
    CancelToken,
    HTTPStatusError,
    IncompleteStream,
    ReadTimeout,
    ResponseTimeout,
    StreamAdapter,
    StreamCancelled,
    open_stream,
    sse_stream,
)
from syncstream.testing import Script, cut, drip, pause, repeat, stall, wait_for

from .support import (
    PATIENCE,
    TICK,
    URLLIB3_FUTURE,
    A,
    B,
    data,
    drain,
    eventually,
    get,
    in_thread,
    saw_disconnect,
    takes,
)


def redirect(*steps, **kwargs):
    return Script(*steps, status=307, headers={"Location": "/next"}, **kwargs)


def start(server, **kwargs):
    """Return a request that the server has seen, with the token that cancels it."""
    token = CancelToken()
    opening = in_thread(open_stream, "GET", server.url, cancel=token, **kwargs)
    server.wait_for_request(0, PATIENCE)
    return opening, token


def workers_ended():
    return eventually(lambda: all(t.name != "syncstream-request" for t in threading.enumerate()))


def test_sends_what_requests_would_but_asks_for_no_compression(serve):
    server = serve(A)
    response = open_stream("POST", server.url, json={"a": 1}, params={"q": "x"})
    assert data(sse_stream(response)) == ["a"]
    (request,) = server.requests
    assert (request.method, request.path, request.json()) == ("POST", "/?q=x", {"a": 1})
    assert request.headers["Accept-Encoding"] == "identity"
    assert saw_disconnect(server)  # nobody else could reuse that connection
    assert pickle.loads(pickle.dumps(response.request)).url == response.url


def test_callers_choice_of_encoding_stands(serve, session):
    server = serve()
    open_stream("GET", server.url, headers={"accept-encoding": "gzip"}).close()
    session.headers["Accept-Encoding"] = "br"
    open_stream("GET", server.url, session=session).close()
    assert [r.headers["Accept-Encoding"] for r in server.requests] == ["gzip", "br"]


def test_callers_session_is_used_and_not_changed(serve, session):
    server, seen, variable = serve(A), [], contextvars.ContextVar("v")
    variable.set("caller")
    session.auth = ("user", "pass")
    session.hooks["response"].append(lambda *_, **__: seen.append(variable.get()))
    before = (dict(session.headers), dict(session.adapters), list(session.hooks["response"]))
    for hooks in (None, {"response": lambda *_, **__: seen.append("own")}):
        list(sse_stream(open_stream("GET", server.url, session=session, hooks=hooks)))
    assert seen == ["caller", "own"]
    assert before == (dict(session.headers), dict(session.adapters), session.hooks["response"])
    assert [(r.connection, "Authorization" in r.headers) for r in server.requests] == [
        (0, True)
    ] * 2


def test_cancel_before_the_headers_closes_the_socket_at_once(serve, transport):
    tls, kwargs = transport
    server = serve(before=stall(), tls=tls)
    opening, token = start(server, **kwargs)
    token.cancel("stop")
    assert opening.exception(PATIENCE).reason == "stop"
    assert saw_disconnect(server)


def test_dripped_headers_time_out(serve):
    server = serve(drip(b"HTTP/1.1 200 OK\r\nX: " + b"x" * 9999, TICK), framing="raw")
    with takes(10 * TICK), pytest.raises(ResponseTimeout, match="raise response_timeout"):
        open_stream("GET", server.url, response_timeout=10 * TICK)
    assert saw_disconnect(server)


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_cancel_in_a_handshake_or_an_upload_closes_the_socket(scheme):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, token = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", CancelToken()
        opening = in_thread(open_stream, "POST", url, data=bytes(50_000_000), cancel=token)
        with listener.accept()[0] as peer:
            peer.recv(1)
            token.cancel()
            assert isinstance(opening.exception(PATIENCE), StreamCancelled)
            assert workers_ended()


def test_deadline_spans_redirects(serve, session):
    server = serve(redirect(before=pause(TICK)))
    with takes(4 * TICK), pytest.raises(ResponseTimeout):
        open_stream("GET", server.url, session=session, response_timeout=4 * TICK)
    assert workers_ended()
    assert len(server.requests) <= 8


def test_late_response_is_closed_and_its_redirect_not_followed(serve, session):
    late = threading.Event()
    server = serve(redirect(stall(), before=wait_for(late)))
    opening, token = start(server, session=session)
    token.cancel()
    assert isinstance(opening.exception(PATIENCE), StreamCancelled)
    late.set()
    assert saw_disconnect(server)
    assert workers_ended()
    assert len(server.requests) == 1


def test_cancel_inside_a_redirects_body_follows_nothing(serve, session):
    server = serve(redirect(b"x", stall()))
    _, token = start(server, session=session)
    token.cancel()
    assert saw_disconnect(server)
    assert workers_ended()
    assert len(server.requests) == 1


def test_backstop_ends_an_attempt_on_a_plain_session(serve, session):
    server = serve(before=stall())
    with pytest.raises(ResponseTimeout):
        open_stream("GET", server.url, session=session, response_timeout=TICK, timeout=(9, None))
    assert saw_disconnect(server)


def test_deadline_and_backstop_never_touch_the_body(serve):
    server = serve(A, pause(25 * TICK + 0.6), B)
    assert data(sse_stream(open_stream("GET", server.url, response_timeout=20 * TICK))) == [
        "a",
        "b",
    ]


def test_callers_timeout_becomes_the_read_timeout(serve):
    drain(sse_stream(open_stream("GET", serve(stall()).url, timeout=20 * TICK)), ReadTimeout)


def test_cancel_in_a_retry_sleep_harms_no_other_request_and_retries_no_more(serve, session):
    sleeping, woken, finish = threading.Event(), threading.Event(), threading.Event()

    class Sleeps(Retry):
        def sleep(self, response=None):
            sleeping.set()
            woken.wait(PATIENCE)

    session.mount("http://", StreamAdapter(max_retries=Sleeps(5, status_forcelist=[503])))
    server = serve(Script(status=503), Script(A, wait_for(finish), B))
    opening, token = start(server, session=session)
    assert sleeping.wait(PATIENCE)
    other = sse_stream(session.get(server.url, stream=True))
    token.cancel()
    assert isinstance(opening.exception(PATIENCE), StreamCancelled)
    woken.set(), finish.set()
    assert data(other) == ["a", "b"]
    assert workers_ended()
    assert [request.connection for request in server.requests] == [0, 0]


def test_cancel_closes_a_reused_connection(serve, session):
    session.mount("http://", StreamAdapter())
    server = serve(Script(A), Script(before=stall()))
    session.get(server.url)
    opening, token = start(server, session=session)
    assert server.wait_for_request(1).connection == 0
    token.cancel()
    assert isinstance(opening.exception(PATIENCE), StreamCancelled)
    assert saw_disconnect(server, 1)


def test_cancel_stays_in_force_for_the_reader(serve):
    server, token = serve(A, stall()), CancelToken()
    stream = sse_stream(open_stream("GET", server.url, cancel=token))
    next(stream)
    token.cancel()
    drain(stream, StreamCancelled)
    assert saw_disconnect(server)


def test_fired_token_sends_nothing(serve):
    server, token = serve(), CancelToken()
    token.cancel()
    with pytest.raises(StreamCancelled):
        open_stream("GET", server.url, cancel=token, response_timeout=None)
    assert workers_ended()
    assert server.requests == []


def test_errors_of_requests_and_bad_arguments_reach_the_caller():
    with pytest.raises(requests.exceptions.MissingSchema):
        open_stream("GET", "no-scheme")
    with pytest.raises(ValueError, match="response_timeout"):
        open_stream("GET", "http://127.0.0.1:9", response_timeout=-1)
    with pytest.raises(TypeError, match="CancelToken"):
        open_stream("GET", "http://127.0.0.1:9", cancel=threading.Event())


def test_timeout_closes_a_body_that_the_adapter_drains_before_a_retry(serve, session):
    session.mount("http://", StreamAdapter(max_retries=Retry(3, status_forcelist=[503])))
    server = serve(drip(b"x" * 9999, TICK), status=503)
    with pytest.raises(ResponseTimeout):
        open_stream("GET", server.url, session=session, response_timeout=20 * TICK)
    assert saw_disconnect(server)
    assert workers_ended()
    assert len(server.requests) == 1


def test_cancel_wakes_response_text_which_never_returns_half(serve, transport, framing):
    if URLLIB3_FUTURE and framing["framing"] == "close":
        pytest.skip("urllib3-future reads the socket itself, and takes the shutdown for the end")
    tls, kwargs = transport
    server, token = serve(A, stall(), tls=tls, **framing), CancelToken()
    response = open_stream("GET", server.url, cancel=token, **kwargs)
    reading = in_thread(lambda: response.text)
    with pytest.raises(concurrent.futures.TimeoutError):
        reading.result(TICK)
    token.cancel()
    expected = requests.RequestException if URLLIB3_FUTURE else StreamCancelled
    assert isinstance(reading.exception(PATIENCE), expected)
    assert saw_disconnect(server)


@pytest.mark.parametrize("own", [True, False], ids=["own session", "plain session"])
def test_redirect_with_an_endless_body_is_followed(serve, session, own):
    server = serve(redirect(repeat(b"x" * 9999, 0.001)), Script(A))
    response = open_stream(
        "GET", server.url, session=None if own else session, response_timeout=PATIENCE
    )
    assert data(sse_stream(response)) == ["a"]
    assert len(response.history[0].content) == 65536
    assert saw_disconnect(server)


def test_redirect_keeps_a_short_body_and_its_connection(serve, session):
    server = serve(redirect(b"moved"), Script(A))
    response = open_stream("GET", server.url, session=session)
    assert (response.history[0].text, data(sse_stream(response))) == ("moved", ["a"])
    assert [request.connection for request in server.requests] == [0, 0]


def hints(status):
    return b"HTTP/1.1 %d Wait\r\nLink: </style.css>\r\n\r\n" % status


@pytest.mark.parametrize("status", [102, 103])
def test_interim_responses_are_skipped(serve, session, status):
    session.mount("http://", StreamAdapter())
    server = serve(Script(A, before=[hints(status), pause(TICK), hints(status)]), Script(B))
    responses = (open_stream("GET", server.url, session=session) for _ in range(2))
    assert [data(sse_stream(response)) for response in responses] == [["a"], ["b"]]
    assert [request.connection for request in server.requests] == [0, 0]


@pytest.mark.skipif(URLLIB3_FUTURE, reason="urllib3-future skips interim responses itself")
@pytest.mark.parametrize("status", [102, 103])
@pytest.mark.parametrize("use", ["stream", "text", "close"])
def test_interim_response_on_a_plain_session_never_answers_the_next_request(
    serve, session, status, use
):
    server = serve(Script(A, before=[hints(status), pause(10 * TICK)]), Script(B))
    if use == "stream":
        with pytest.raises(HTTPStatusError, match="StreamAdapter"):
            sse_stream(session.get(server.url, stream=True))
    elif use == "text":
        assert open_stream("GET", server.url, session=session).text == ""
    else:
        open_stream("GET", server.url, session=session).close()
    assert session.get(server.url).content == B
    assert [request.connection for request in server.requests] == [0, 1]


@pytest.mark.parametrize("send", [get, lambda server: open_stream("GET", server.url)])
@pytest.mark.parametrize("last", [b"Transfer-Encoding: chunked", b"Content-Encoding: deflate"])
def test_cut_inside_the_headers_is_never_a_clean_end(serve, send, last):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n%b\r\n\r" % last
    ends = range(len(b"HTTP/1.1 200"), len(head) + 1)
    server = serve(*(Script(head[:end], cut(), framing="raw") for end in ends))
    for _ in ends:
        with pytest.raises(requests.ConnectionError if URLLIB3_FUTURE else IncompleteStream):
            list(sse_stream(send(server)))


def test_whole_headers_and_no_body_are_an_empty_stream(serve):
    assert list(sse_stream(get(serve(framing="close")))) == []
    bare = serve(b"HTTP/1.1 200 OK\r\n\r\n", framing="raw")
    assert list(sse_stream(open_stream("GET", bare.url))) == []


def test_session_that_buffers_the_body_is_named_as_the_cause(serve):
    class Caching(requests.Session):
        def send(self, request, **kwargs):
            response = super().send(request, **kwargs)
            self.saved = response.content
            return response

    server = serve(A, stall())
    with Caching() as session, pytest.raises(ResponseTimeout, match="the whole body") as caught:
        open_stream("GET", server.url, session=session, response_timeout=20 * TICK)
    assert caught.value.seconds == 20 * TICK
    assert saw_disconnect(server)


def test_response_timeout_carries_its_option_and_length(serve):
    with pytest.raises(ResponseTimeout) as caught:
        open_stream("GET", serve(Script(before=stall())).url, response_timeout=2 * TICK)
    assert (caught.value.option, caught.value.seconds) == ("response_timeout", 2 * TICK)
