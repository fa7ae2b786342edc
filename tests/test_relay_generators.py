"""Stopping a generator that is waiting for a request of its own."""

import contextvars
import queue
import threading
from types import SimpleNamespace

import pytest

from syncstream import (
    FirstEventTimeout,
    StreamCancelled,
    iterate_with_idle_timeout,
    merge_streams,
    open_reply,
    open_stream,
    openai_chat_stream,
    relay,
    sse_stream,
)
from syncstream.resumable import ResumableStreams
from syncstream.testing import Script, stall, wait_for

from .support import PATIENCE, TICK, data, drain, saw_disconnect, say, sse, with_gil


def send(server):
    return openai_chat_stream(open_stream("GET", server.url))


def race(server):
    return open_reply(lambda: send(server))


def relayed(generator):
    """Start to read a generator, and return the function that stops it."""
    body = relay(generator, keepalive=TICK)
    next(body)
    return body.close


def resumable(generator):
    streams = ResumableStreams()
    id = streams.start(generator)
    return lambda: streams.cancel(id)


def polled(stream):
    stream.poll(TICK)
    return stream.close


def guarded(generator):
    return polled(iterate_with_idle_timeout(generator))


def parsed(generator):
    return polled(sse_stream(generator))


def guarded_and_relayed(generator):
    return relayed(iterate_with_idle_timeout(generator))


def merged_and_relayed(generator):
    return relayed(merge_streams([iterate_with_idle_timeout(generator)]))


def nested(generator):
    return relayed(item for item in iterate_with_idle_timeout(generator))


@pytest.mark.parametrize(
    "start",
    [
        *(relayed, resumable, guarded, parsed, guarded_and_relayed, merged_and_relayed),
        pytest.param(nested, marks=with_gil),
    ],
)
@pytest.mark.parametrize(("ask", "has_headers"), [(send, False), (race, False), (race, True)])
def test_stop_drops_the_request_but_lets_the_generator_clean_up(serve, start, ask, has_headers):
    server = serve(Script(stall()) if has_headers else Script(before=stall()))
    other, statuses = serve("ok"), queue.SimpleQueue()

    def answer():
        try:
            yield ask(server)
        finally:
            with open_stream("GET", other.url) as response:
                statuses.put(response.status_code)

    stop = start(answer())
    server.wait_for_request(0, PATIENCE)
    stop()
    assert saw_disconnect(server)
    assert statuses.get(timeout=PATIENCE) == 200


@pytest.mark.parametrize("ask", [send, race])
def test_request_that_comes_after_the_stop_is_not_sent(serve, ask):
    server, go, errors = serve(Script(before=stall())), threading.Event(), queue.SimpleQueue()

    def answer():
        errors.put(None)
        go.wait(PATIENCE)
        try:
            yield ask(server)
        except Exception as error:
            errors.put(error)

    stop = relayed(answer())
    errors.get(timeout=PATIENCE)
    stop()
    go.set()
    assert isinstance(errors.get(timeout=PATIENCE), StreamCancelled)
    assert not server.requests


@pytest.mark.parametrize("ask", [send, race])
def test_reply_that_the_generator_has_kept_outlives_the_stop(serve, ask):
    go, kept = threading.Event(), queue.SimpleQueue()
    server = serve(sse(say("a")), wait_for(go), sse(say("b", finish="stop"), "[DONE]"))

    def answer():
        kept.put(ask(server))
        yield "started"

    stop = relayed(answer())
    reply = kept.get(timeout=PATIENCE)
    stop()
    go.set()
    assert reply.answer().text == "ab"


def test_stream_that_the_generator_has_started_outlives_the_stop(serve):
    go, ids, streams = threading.Event(), queue.SimpleQueue(), ResumableStreams()
    server = serve(Script(sse(say("a", finish="stop"), "[DONE]"), before=wait_for(go)))

    def inner():
        yield race(server)

    def outer():
        ids.put(streams.start(inner()))
        yield "started"

    stop = relayed(outer())
    server.wait_for_request(0, PATIENCE)
    stop()
    go.set()
    assert data(sse_stream(streams.follow(ids.get(timeout=PATIENCE)))) == ["a", "[DONE]"]


@pytest.mark.parametrize("ask", [send, race])
def test_timeout_drops_the_request_too(serve, ask):
    server = serve(Script(before=stall()))
    replies = (ask(each) for each in [server])
    drain(iterate_with_idle_timeout(replies, first_event_timeout=20 * TICK), FirstEventTimeout)
    assert saw_disconnect(server)


def test_stop_does_not_reach_a_later_thread_that_has_the_generators_id(serve, monkeypatch):
    """The system hands a finished thread's id to the next one, and a context is inherited."""
    server, go, contexts = serve("ok"), threading.Event(), []

    def answer():
        contexts.append((contextvars.copy_context(), threading.get_ident()))
        yield "a"
        go.wait(PATIENCE)

    limits = {"first_event_timeout": PATIENCE, "idle_timeout": TICK}
    drain(iterate_with_idle_timeout(answer(), **limits), TimeoutError)
    go.set()
    ((context, ident),) = contexts
    with monkeypatch.context() as patch:
        same_id = SimpleNamespace(**vars(threading) | {"get_ident": lambda: ident})
        patch.setattr("syncstream._http.attempt.threading", same_id)
        with context.run(open_stream, "GET", server.url) as response:
            assert response.text == "ok"
