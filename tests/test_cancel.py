"""Stopping a stream from another thread: cancel, close and abort."""

import pytest

from syncstream import (
    CancelToken,
    FirstEventTimeout,
    IncompleteStream,
    ResponseTimeout,
    StreamCancelled,
    abort,
    arm_pre_response_timeout,
    sse_stream,
)
from syncstream.testing import repeat, stall

from .support import (
    PATIENCE,
    PING,
    TICK,
    A,
    B,
    blocked_in,
    data,
    drain,
    get,
    in_thread,
    saw_disconnect,
    takes,
)


@pytest.mark.parametrize("how", ["cancel", "close", "abort", "response.close"])
def test_stop_wakes_the_reader_on_each_transport(serve, transport, framing, how):
    tls, kwargs = transport
    server = serve(A + b"data: half", stall(), tls=tls, **framing)
    token = CancelToken()
    stream = sse_stream(get(server, **kwargs), cancel=token)
    next(stream)
    reading = blocked_in(lambda: next(stream, "quiet"))
    if how == "close":
        stream.close()
        stream.close()
        assert reading.result(PATIENCE) == "quiet"
    elif how == "cancel":
        token.cancel("stop")
        error = reading.exception(PATIENCE)
        assert (type(error), error.reason) == (StreamCancelled, "stop")
    else:
        abort(stream.response) if how == "abort" else stream.response.close()
        assert type(reading.exception(PATIENCE)) is IncompleteStream
    assert saw_disconnect(server)


def test_cancel_stops_a_server_that_keeps_sending(serve, transport, framing):
    tls, kwargs = transport
    server = serve(repeat(PING * 100), tls=tls, **framing)
    token = CancelToken()
    stream = sse_stream(get(server, **kwargs), cancel=token, on_comment=lambda _: token.cancel())
    drain(stream, StreamCancelled)
    assert saw_disconnect(server)


def test_buffered_items_are_stopped_and_the_first_cause_wins(serve):
    server = serve(A + B, stall())
    token = CancelToken()
    cancelled, closed = (sse_stream(get(server), cancel=token) for _ in range(2))
    next(cancelled), next(closed)
    closed.close()
    token.cancel()
    assert saw_disconnect(server, 0)  # with nobody reading
    cancelled.close()
    assert drain(cancelled, StreamCancelled)[0] == []
    assert list(closed) == []


def test_timeout_is_not_undone_by_a_later_cancel(serve):
    token = CancelToken()
    stream = sse_stream(get(serve(stall())), cancel=token, idle_timeout=TICK)
    drain(stream, FirstEventTimeout)
    token.cancel()
    drain(stream, FirstEventTimeout)


def test_token_that_fired_earlier_stops_a_new_stream(serve):
    server = serve(A, stall())
    token = CancelToken()
    token.cancel()
    stream = sse_stream(get(server), cancel=token)
    assert saw_disconnect(server)
    assert drain(stream, StreamCancelled)[0] == []


def test_stopping_after_the_end_harms_no_later_request(serve, session):
    server = serve(A, B)
    token = CancelToken()
    first = sse_stream(session.get(server.url, stream=True), cancel=token)
    list(first)
    second = sse_stream(session.get(server.url, stream=True))
    first.close(), token.cancel(), abort(first.response), first.response.close()
    assert (data(second), list(first)) == (["a", "b"], [])
    assert session.get(server.url).content == A + B
    assert {request.connection for request in server.requests} == {0}


def test_close_from_the_streams_own_callback(serve):
    stream = sse_stream(get(serve(PING, stall())), on_comment=lambda _: stream.close())
    assert list(stream) == []


def test_abort_wakes_a_reader_that_is_not_ours(serve):
    server = serve(stall())
    with get(server) as response:
        reading = in_thread(lambda: list(response.iter_lines()))
        abort(response)
        assert isinstance(reading.exception(PATIENCE), OSError)
    assert saw_disconnect(server)


def test_abort_refuses_what_is_no_response():
    with pytest.raises(TypeError, match="close"):
        abort(sse_stream(A))


def test_second_reader_gets_a_clear_error_and_harms_nothing(serve):
    stream = sse_stream(get(serve(stall())))
    reading = blocked_in(lambda: list(stream))
    with pytest.raises(RuntimeError, match="another thread"):
        next(stream)
    assert not reading.done()
    stream.close()
    assert reading.result(PATIENCE) == []


def test_token_keeps_its_first_reason_and_wakes_waiters():
    token = CancelToken()
    assert (token.cancelled, token.reason, token.wait(0)) == (False, None, False)
    with takes(TICK):
        assert token.wait(TICK) is False
    waiting = in_thread(token.wait)
    token.cancel("first")
    token.cancel("second")
    assert (waiting.result(PATIENCE), token.cancelled, token.reason) == (True, True, "first")
    assert repr(token) == "<CancelToken cancelled>"


def test_pre_response_timer_fires_with_its_reason_even_if_only_its_token_is_kept():
    parent = CancelToken()
    with takes(TICK):
        token = arm_pre_response_timeout(parent, TICK).token
        assert token.wait(PATIENCE)
    assert isinstance(token.reason, ResponseTimeout)
    assert not parent.cancelled


def test_cleared_timer_still_follows_cancel():
    parent = CancelToken()
    with arm_pre_response_timeout(parent, 10 * TICK) as timer:
        pass
    assert not timer.token.wait(12 * TICK)
    parent.cancel("stop")
    assert timer.token.reason == "stop"


@pytest.mark.parametrize("timeout", [None, 0, -1])
@pytest.mark.parametrize("parent", [None, CancelToken()])
def test_without_a_timeout_the_token_is_cancel_itself(parent, timeout):
    with arm_pre_response_timeout(parent, timeout) as timer:
        assert timer.token is parent


def test_cancel_after_the_grace_never_drops_items_quietly(serve):
    server, token = serve(A + B, stall()), CancelToken()
    stream = sse_stream(get(server), is_terminal=bool, grace=0, cancel=token)
    next(stream)
    assert saw_disconnect(server)
    token.cancel()
    drain(stream, StreamCancelled)
