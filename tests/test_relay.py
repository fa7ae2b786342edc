import asyncio
import contextvars
import itertools
import queue
import threading
from types import SimpleNamespace

import pytest

from syncstream import (
    Delta,
    IncompleteStream,
    SseEvent,
    StreamCancelled,
    anthropic_stream,
    iterate_with_idle_timeout,
    ndjson_stream,
    open_reply,
    openai_chat_stream,
    openai_responses_stream,
    relay,
    sse_stream,
    sse_stream_reconnecting,
)
from syncstream.testing import cut, stall

from .support import PATIENCE, TICK, blocked_in, data, get, python, saw_disconnect, say, sse

DONE = SseEvent("[DONE]", "done")


@pytest.fixture
def ends():
    return queue.SimpleQueue()


def events(body):
    return list(sse_stream(b"".join(body)))


def only(ends):
    value = ends.get(timeout=PATIENCE)
    assert ends.empty()
    return value


def test_items_of_each_kind_stay_data(ends):
    forged = "a\n\nevent: done"
    body = relay([SseEvent("x", "note"), forged, {"é": [1]}, None], on_end=ends.put)
    assert events(body) == [
        SseEvent("x", "note"),
        SseEvent(forged),
        SseEvent('{"é":[1]}'),
        SseEvent("null"),
        DONE,
    ]
    body.close()
    assert only(ends) is None


def test_reply_sends_its_text_alone_unless_asked():
    upstream = sse(say(" a", instructions="secret"), say("b", finish="stop"))
    assert events(relay(openai_chat_stream(upstream))) == [SseEvent(" a"), SseEvent("b"), DONE]
    assert events(relay(openai_chat_stream(upstream).iter_events())) == [
        *sse_stream(upstream),
        DONE,
    ]


def test_failure_follows_the_text_and_names_only_its_class(serve, ends, caplog):
    reply = openai_chat_stream(get(serve(sse(say("a"), say("b")), cut())))
    *text, last = events(relay(reply, on_end=ends.put))
    assert (data(text), last) == (
        ["a", "b"],
        SseEvent('{"error":"IncompleteStream"}', "stream_error"),
    )
    assert isinstance(only(ends), IncompleteStream)
    assert "connection broke" in caplog.text


def test_log_holds_no_query(caplog):
    assert events(relay(sse_stream_reconnecting("http:///?key=secret")))
    assert "InvalidURL" in caplog.text
    assert "secret" not in caplog.text


def test_item_that_cannot_be_sent_follows_those_that_can():
    source = ndjson_stream(b"1\n2\n", loads=lambda text: text if text == "1" else object())
    assert data(events(relay(source))) == ["1", '{"error":"TypeError"}']


@pytest.mark.parametrize("read", [sse_stream, openai_chat_stream])
@pytest.mark.parametrize("wrap", [iter, iterate_with_idle_timeout])
def test_source_closed_by_another_thread_is_not_reported_done(serve, read, wrap):
    source = read(get(serve(stall())))
    body = relay(wrap(source))
    source.close()
    assert [event.event for event in events(body)] == ["stream_error"]


@pytest.mark.parametrize("started", [True, False])
def test_silence_brings_keepalives_and_close_stops_upstream(serve, ends, started):
    server = serve(stall())
    body = relay(openai_chat_stream(get(server)), keepalive=TICK, on_end=ends.put)
    if started:
        assert [next(body)[:1] for _ in range(2)] == [b":", b":"]
    body.close()
    body.close()
    assert isinstance(only(ends), StreamCancelled)
    assert saw_disconnect(server)
    assert list(body) == []


def test_close_wakes_a_waiting_server_thread(serve, ends):
    body = relay(sse_stream(get(serve(stall()))), keepalive=None, on_end=ends.put)
    reading = blocked_in(lambda: list(body))
    body.close()
    assert reading.result(PATIENCE) == []
    assert isinstance(only(ends), StreamCancelled)


def test_dropped_body_still_ends(serve, ends):
    server = serve(stall())
    relay(sse_stream(get(server)), on_end=ends.put)
    assert isinstance(only(ends), StreamCancelled)
    assert saw_disconnect(server)


def test_slow_browser_holds_the_source_back():
    counter = itertools.count()
    body = relay(counter, keepalive=None)
    assert (next(body), next(body)) == (b"data: 0\n\n", b"data: 1\n\n")
    body.close()
    assert next(counter) == 2


def test_on_end_runs_on_this_thread_in_the_context_of_the_call(ends, caplog):
    variable = contextvars.ContextVar("v")

    def on_end(_):
        ends.put((variable.get(), threading.current_thread()))
        raise KeyError

    def view():
        variable.set("request")
        return relay([], on_end=on_end)

    assert events(contextvars.Context().run(view)) == [DONE]
    assert only(ends) == ("request", threading.current_thread())
    assert "on_end failed" in caplog.text


def test_what_is_no_stream_of_items_is_refused(serve):
    with get(serve()) as response:
        for source in ("text", {"a": 1}, None, response):
            with pytest.raises(TypeError, match="stream of items"):
                relay(source)


def test_async_body_gives_the_same_bytes_and_ends_off_the_loop(ends):
    async def main():
        body = aiter(relay(["a"], on_end=lambda error: ends.put((error, threading.get_ident()))))
        chunks = [chunk async for chunk in body]
        await body.aclose()
        return chunks + [chunk async for chunk in body]

    assert events(asyncio.run(main())) == [SseEvent("a"), DONE]
    error, thread = only(ends)
    assert (error, thread != threading.get_ident()) == (None, True)


@pytest.mark.parametrize("where", ["reading", "sending"])
def test_cancelled_task_stops_upstream(serve, ends, where):
    server = serve(b"data: a\n\n", stall())
    body = aiter(relay(sse_stream(get(server)), keepalive=None, on_end=ends.put))

    async def main():
        first = asyncio.Event()

        async def respond():
            async for _ in body:
                first.set()
                if where == "sending":
                    await asyncio.Event().wait()

        task = asyncio.create_task(respond())
        await first.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert isinstance(only(ends), StreamCancelled)
    assert saw_disconnect(server)


def test_import_brings_in_no_framework_and_starts_no_thread():
    code = """
        import sys, threading, requests
        before = set(sys.modules)  # urllib3-future brings asyncio with it.
        import syncstream
        heavy = {"flask", "django", "IPython", "asyncio", "syncstream.testing"}
        print(heavy & set(sys.modules) - before, threading.active_count())
    """
    assert python(code) == "set() 1"


def test_deltas_and_sdk_objects_are_sent_as_json_objects():
    delta, model, _ = events(relay([Delta("text", "a"), SimpleNamespace(model_dump=dict)]))
    assert (delta.json()["text"], model.json()) == ("a", {})


def test_on_end_that_would_never_run_is_refused():
    with pytest.raises(TypeError, match="plain function"):
        relay([], on_end=asyncio.sleep)


def test_async_body_frees_the_database_connection_that_on_end_opened(tmp_path):
    code = """
        import asyncio, sys, django.conf, django.db, syncstream
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}
        django.conf.settings.configure(DATABASES={"default": database})

        def save(error):
            used.append(django.db.connections["default"])
            used[0].ensure_connection()

        async def main():
            body = aiter(syncstream.relay([], on_end=save))
            [chunk async for chunk in body]
            await body.aclose()

        used = []
        asyncio.run(main())
        print(used[0].connection)
    """
    assert python(code, tmp_path / "db") == "None"


WHOLE = sse(say("a"), say("b"), say("c", finish="stop"), "[DONE]")


@pytest.mark.parametrize("protocol", ["plain", "ai-sdk"])
@pytest.mark.parametrize("wrap", [lambda reply: reply, lambda reply: [reply]])
@pytest.mark.parametrize("read", [next, list, lambda reply: reply.answer()])
def test_reply_that_was_read_before_is_sent_from_its_start(protocol, wrap, read):
    read(reply := openai_chat_stream(WHOLE))
    unread = relay(openai_chat_stream(WHOLE), protocol=protocol)
    assert events(relay(wrap(reply), protocol=protocol)) == events(unread)


def test_what_a_reply_has_said_is_sent_without_waiting_for_more(serve):
    next(reply := openai_chat_stream(get(serve(sse(say("a")), stall()))))
    body = relay(reply, keepalive=TICK)
    assert next(body) == b"data: a\n\n"
    body.close()


@pytest.mark.parametrize("read", [next, list, lambda reply: reply.answer()])
def test_native_refuses_a_reply_that_was_read_before(read):
    read(reply := openai_chat_stream(WHOLE))
    with pytest.raises(ValueError, match="has been read"):
        relay(reply, protocol="native")


def test_whole_reply_that_was_closed_unread_is_no_blank_success():
    def closed():
        message = {"type": "message", "content": [{"type": "output_text", "text": "a"}]}
        response = {"status": "completed", "output": [message]}
        whole = sse({"type": "response.completed", "response": response})
        reply = open_reply(lambda: openai_responses_stream(whole))
        reply.close()
        return reply

    assert events(relay(closed())) == [SseEvent("a"), DONE]
    assert "StreamCancelled" in events(relay(closed(), protocol="native"))[-1].data


def test_native_refuses_a_reply_whose_opening_event_was_taken():
    opening = {"type": "message_start", "message": {"id": "m", "content": []}}
    reply = anthropic_stream(sse(opening, {"type": "message_stop"}))
    next(reply.iter_events())
    with pytest.raises(ValueError, match="has been read"):
        relay(reply, protocol="native")
