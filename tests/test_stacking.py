"""The outcome of a fault is the same, however the pieces are stacked."""

import math
import threading
import time
import traceback
from contextlib import suppress

import pytest

from syncstream import (
    CancelToken,
    IdleTimeout,
    IncompleteStream,
    ProviderError,
    StreamCancelled,
    TotalTimeout,
    iterate_with_idle_timeout,
    iterate_with_terminal_grace,
    merge_streams,
    openai_chat_stream,
    relay,
    sse_stream,
    sse_stream_reconnecting,
)
from syncstream.testing import cut, pause, repeat, stall, wait_for

from .support import (
    PATIENCE,
    PING,
    TICK,
    A,
    B,
    chunk,
    data,
    drain,
    get,
    python,
    saw_disconnect,
    say,
    sse,
    sweep,
    takes,
)

HALF = sse(say("half"))
FINISH = sse(chunk(finish="stop"))
BARE_ERROR = b'{"error": {"message": "overloaded"}}\n'
IDLE = {"idle_timeout": 2 * TICK, "first_event_timeout": PATIENCE}


def foreign(server):
    with sse_stream(get(server), read_timeout=PATIENCE) as events:
        yield from events


def subscription(server, **options):
    return sse_stream_reconnecting(server.url, should_reconnect=lambda *_: False, **options)


SOURCES = {
    "response": get,
    "stream": lambda server, **options: sse_stream(get(server), **options),
    "subscription": subscription,
    "foreign": foreign,
}
WRAPPERS = {"none": None, "idle": iterate_with_idle_timeout, "grace": iterate_with_terminal_grace}
FAULTS = {
    "pings": (repeat(PING, TICK / 5), IDLE, IdleTimeout),
    "empty deltas": (repeat(sse(chunk()), TICK / 5), IDLE, IdleTimeout),
    "cut": (cut(), {}, IncompleteStream),
    "provider error": (sse({"error": {"message": "overloaded"}}), {}, ProviderError),
    "total": (stall(), {"total_timeout": 6 * TICK}, TotalTimeout),
    "cancel": (stall(), {}, StreamCancelled),
    "close": (stall(), {}, None),
}


def stackings():
    """Yield each order of the pieces, with each piece that could be given the options."""
    for source in SOURCES:
        orders = [(source, "reply")]
        for wrapper in ("idle", "grace"):
            orders += [(source, "reply", wrapper), (source, "reply", "text", wrapper)]
            if source != "response":
                orders += [(source, wrapper, "reply"), (source, wrapper)]
        if source in ("stream", "subscription"):
            orders += [(source,)]
        for order in orders:
            # A subscription's own idle limit and token have rules of their own, tested below.
            holders = [piece for piece in order if piece in ("stream", "reply", *WRAPPERS)]
            for holder in holders or [source]:
                yield order, holder


def cases():
    for fault in FAULTS:
        # These wait out a limit, which is most of this file's time.
        most = {"total": 16, "pings": 32, "empty deltas": 32}.get(fault, math.inf)
        for order, holder in sweep(stackings(), most):
            needs_reply = fault in ("empty deltas", "provider error")
            is_own = holder == "subscription" and fault in ("pings", "cancel")
            if ("reply" in order or not needs_reply) and not is_own:
                yield pytest.param(order, holder, fault, id=f"{'>'.join(order)}-{holder}-{fault}")


def stack(server, order, holder, options):
    """Return the outermost piece, and the reply if there is one."""
    makers = {
        **SOURCES,
        **WRAPPERS,
        "reply": openai_chat_stream,
        "text": lambda reply: reply.iter_text(),
    }
    top, reply = server, None
    for piece in order:
        top = makers[piece](top, **(options if piece == holder else {}))
        reply = top if piece == "reply" else reply
    return top, reply


def text_of(message):
    return message["choices"][0]["message"]["content"]


@pytest.mark.parametrize(("order", "holder", "fault"), list(cases()))
def test_the_outcome_does_not_depend_on_the_stacking(serve, order, holder, fault):
    step, options, expected = FAULTS[fault]
    if fault == "total" and order[0] in ("subscription", "foreign"):
        options = {"total_timeout": 20 * TICK}  # These connect inside the total, on a thread.
    server, token = serve(HALF, step), CancelToken()
    top, reply = stack(server, order, holder, {**options, "cancel": token})
    next(top)
    if fault == "close":
        top.close()
        assert list(top) == []
    else:
        if fault == "cancel":
            token.cancel()
        rest, error = drain(top, expected)
        assert rest == []
        assert reply is None or text_of(error.partial) == "half"
    if reply is not None:
        with pytest.raises(expected or IncompleteStream) as caught:
            reply.result()
        assert text_of(caught.value.partial) == "half"
    if order[0] != "foreign" and fault not in ("cut", "provider error"):
        assert saw_disconnect(server)


def test_a_limit_on_a_reply_over_a_subscription_raises_and_does_not_redial(serve):
    server = serve(HALF, repeat(sse(chunk()), TICK / 5))
    reply = openai_chat_stream(sse_stream_reconnecting(server.url, reconnect_delay=0), **IDLE)
    with takes(2 * TICK):
        assert drain(reply.iter_text(), IdleTimeout)[0] == ["half"]
    assert len(server.requests) == 1


@pytest.mark.parametrize("source", ["stream", "subscription"])
def test_a_wrappers_limit_goes_by_the_inner_is_progress(serve, source):
    server = serve(A, repeat(B, TICK / 5))
    events = SOURCES[source](server, is_progress=lambda event: event.data == "a")
    with takes(2 * TICK):
        drain(iterate_with_idle_timeout(events, **IDLE), IdleTimeout)


def test_a_subscriptions_own_token_is_quiet_only_without_a_reply(serve):
    server, token = serve(HALF, stall()), CancelToken()
    events = iterate_with_idle_timeout(subscription(server, cancel=token))
    reply = openai_chat_stream(subscription(server, cancel=token))
    next(events), next(reply)
    token.cancel()
    assert list(events) == []
    assert text_of(drain(reply, StreamCancelled)[1].partial) == "half"


@pytest.mark.parametrize("source", ["stream", "subscription"])
@pytest.mark.parametrize("first", [bool, next, lambda events: events.poll(PATIENCE)])
def test_a_bare_error_after_the_finish_is_raised(serve, source, first):
    events = SOURCES[source](serve(sse(chunk({"role": "assistant"})) + HALF + FINISH + BARE_ERROR))
    first(events)
    with pytest.raises(ProviderError, match="overloaded"):
        openai_chat_stream(events).result()


def test_a_wrapped_reply_is_relayed_without_its_reasoning():
    body = sse(chunk({"reasoning_content": "secret"})) + HALF + FINISH + sse("[DONE]")
    sent = b"".join(relay(iterate_with_idle_timeout(openai_chat_stream(body))))
    assert sent == b"".join(relay(openai_chat_stream(body)))
    assert b"half" in sent and b"secret" not in sent


def test_a_comment_is_reported_between_its_neighbours(serve):
    seen = []
    response = get(serve(b"data: 1\n\n: mark\n\ndata: 2\n\n"))
    for event in sse_stream(response, on_comment=lambda text: seen.append(text.strip())):
        seen.append(event.data)
    assert seen == ["1", "mark", "2"]


def failing(error):
    yield "last"
    raise error


def test_an_applications_own_timeout_is_not_forgiven_in_the_grace():
    class Timeout(Exception):
        pass

    items = iterate_with_terminal_grace(failing(Timeout()), is_terminal=bool, grace=PATIENCE)
    assert drain(items, Timeout)[0] == ["last"]


@pytest.mark.parametrize("reset", [False, True])
def test_a_cut_under_httpx_is_forgiven_only_in_the_grace(serve, reset):
    httpx = pytest.importorskip("httpx")

    def read(is_terminal):
        go = threading.Event()
        server = serve(b"last\n", wait_for(go), cut(reset=reset))
        with httpx.stream("GET", server.url) as response:
            lines = response.iter_lines()
            items = iterate_with_terminal_grace(lines, is_terminal=is_terminal, grace=PATIENCE)
            assert next(items) == "last"
            go.set()
            return list(items)

    assert read(bool) == []
    with pytest.raises(httpx.TransportError):
        read(None)


def test_a_grace_suspends_a_subscriptions_own_limits(serve):
    server = serve(A, pause(4 * TICK), B)
    events = sse_stream_reconnecting(server.url, reconnect_delay=0, **IDLE)
    assert data(iterate_with_terminal_grace(events, is_terminal=bool, grace=PATIENCE)) == ["a", "b"]
    assert len(server.requests) == 1


@pytest.mark.parametrize("reader", [lambda reply: reply.iter_events(), relay])
def test_a_slow_consumer_is_not_idle(serve, reader):
    go = threading.Event()
    steps = sse(chunk()), wait_for(go), pause(TICK), HALF, FINISH, sse("[DONE]")
    if reader is relay:
        steps = HALF, *steps
    reply = openai_chat_stream(get(serve(*steps)), idle_timeout=10 * TICK)
    items = reader(reply)
    next(items)
    time.sleep(11 * TICK)
    go.set()
    list(items)
    assert text_of(reply.result()).endswith("half")


def test_an_error_that_is_false_is_raised_all_the_same():
    class Problems(Exception):
        def __len__(self):
            return 0

    def items():
        return iterate_with_idle_timeout(failing(Problems()))

    for reader in (items(), items().batches(), merge_streams([items()])):
        assert len(drain(reader, Problems)[0]) == 1
    with pytest.raises(Problems):
        openai_chat_stream(failing(Problems())).result()


@pytest.mark.parametrize(
    "read",
    [next, lambda reply: reply.result(), lambda reply: next(reply.batches())],
    ids=["next", "result", "batches"],
)
def test_reading_a_failed_stream_again_does_not_grow_its_traceback(read):
    reply = openai_chat_stream(HALF)
    _, error = drain(reply, IncompleteStream)

    def depth_after(count):
        for _ in range(count):
            with suppress(IncompleteStream):
                read(reply)
        return len(traceback.extract_tb(error.__traceback__))

    assert depth_after(1) == depth_after(10_000)


def test_a_relayed_generators_database_connection_is_closed(tmp_path):
    pytest.importorskip("django")
    code = """
        import sys, threading, django
        from django.conf import settings
        from syncstream import relay

        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}
        settings.configure(DATABASES={"default": database}, ROOT_URLCONF="__main__")
        django.setup()
        from django.core.wsgi import get_wsgi_application
        from django.db import connections, models
        from django.http import StreamingHttpResponse
        from django.test import RequestFactory
        from django.urls import path

        class Note(models.Model):
            class Meta:
                app_label = "notes"

        with connections["default"].schema_editor() as editor:
            editor.create_model(Note)
        used = []

        def counts():
            used.append((connections["default"], threading.current_thread()))
            yield Note.objects.count()

        urlpatterns = [path("", lambda request: StreamingHttpResponse(relay(counts())))]
        body = get_wsgi_application()(RequestFactory().get("/").environ, lambda *_: None)
        assert b"".join(body).startswith(b"data: 0")
        body.close()
        [(connection, thread)] = used
        thread.join(10)
        print(connection.connection)
    """
    assert python(code, str(tmp_path / "db")) == "None"
