"""What holds for a reply in every format."""

import copy
import json
import pickle
import threading
import time
from http.client import IncompleteRead
from types import SimpleNamespace

import pytest
import requests

from syncstream import (
    CancelToken,
    Delta,
    EventTooLarge,
    FirstEventTimeout,
    HTTPStatusError,
    IdleTimeout,
    IncompleteStream,
    InvalidJson,
    NotAnEventStream,
    ProviderError,
    SseEvent,
    StreamCancelled,
    WrongFormat,
    accumulate_anthropic_message,
    anthropic_stream,
    gemini_stream,
    iterate_with_idle_timeout,
    ndjson_stream,
    openai_chat_stream,
    sse_stream,
)
from syncstream.testing import cut, pause, repeat, stall, wait_for

from .samples import ERROR, SAMPLES, candidate
from .support import (
    PATIENCE,
    PING,
    TICK,
    blocked_in,
    chunk,
    deliveries,
    drain,
    get,
    saw_disconnect,
    say,
    sse,
    takes,
)

VIEWS = {
    "deltas": list,
    "text": lambda reply: list(reply.iter_text()),
    "events": lambda reply: list(reply.iter_events()),
    "result": lambda reply: reply.result(),
}
IDLE = {"first_event_timeout": PATIENCE, "idle_timeout": 4 * TICK}
FINISHED = sse(say("a"), chunk(finish="stop"))


def content(reply):
    return reply.result()["choices"][0]["message"]["content"]


def test_deltas_are_the_same_for_every_provider(serve, sample):
    reply = sample.read(get(serve(sample.whole)))
    assert (reply.finish_reason, reply.usage) == (None, None)
    deltas = list(reply)
    assert deltas[:3] == [Delta("reasoning", "Hm."), Delta("text", "Hi "), Delta("text", "🌍")]
    assert {d._replace(text="") for d in deltas[3:]} == {Delta("tool_call", "", 0, 0, "c1", "look")}
    assert "".join(d.text for d in deltas[3:]) == '{"a":1}'
    assert sample.text_of(reply.result()) == "Hi 🌍"
    assert reply.finish_reason == sample.finish_reason
    assert 2 in reply.usage.values()
    assert reply.stats.events == len(sample.events)
    assert sample.finish_reason in repr(reply)


def test_every_kind_of_source_gives_the_same_result(sample):
    expected = sample.read(sample.whole).result()
    events = copy.deepcopy(sample.events)
    dicts = [event for event in events if isinstance(event, dict)]
    reader = ndjson_stream if sample is SAMPLES["ollama"] else sse_stream
    text = sse(*events) if sample is SAMPLES["bedrock"] else sample.whole
    for source in (
        events,
        (event for event in events),
        [SseEvent(json.dumps(event)) for event in dicts],
        [SimpleNamespace(model_dump=event.copy) for event in dicts],
        reader(text),
        iterate_with_idle_timeout(reader(text)),
        (bytes([byte]) for byte in sample.whole),
    ):
        assert sample.read(source).result() == expected
    assert events == sample.events
    accumulator = sample.accumulator()
    assert [d for event in dicts for d in accumulator.feed(event)] == list(sample.read(events))
    assert accumulator.snapshot() == expected


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("end", [(), cut()], ids=["end", "cut"])
def test_half_an_answer_raises_with_the_text_so_far(serve, sample, view, end):
    reply = sample.read(get(serve(sample.unfinished, end)))
    with pytest.raises(IncompleteStream) as caught:
        VIEWS[view](reply)
    assert sample.text_of(pickle.loads(pickle.dumps(caught.value)).partial) == "Hi 🌍"
    assert caught.value.partial == reply.snapshot()
    assert drain(reply, IncompleteStream)[1] is caught.value


def test_body_that_ends_inside_an_event_is_incomplete_until_the_finish(sample):
    finish = len(sample.encode(sample.events[: sample.finishing + 1]).rstrip())
    for length in range(len(b"data:"), len(sample.whole)):
        reply = sample.read(sample.whole[:length])
        if length < finish:
            drain(reply, IncompleteStream)
        else:
            assert sample.text_of(reply.result()) == "Hi 🌍"


@pytest.mark.parametrize("other", SAMPLES.values(), ids=SAMPLES)
def test_another_format_is_refused_with_the_name_of_its_reader(sample, other):
    if other is not sample:
        body = other.whole.replace(b'{"model"', b'{"created_at": "now", "model"')
        for source in (other.events, body):
            _, error = drain(sample.read(source), WrongFormat)
            assert other.read.__name__ in str(error)
            assert not isinstance(error, requests.ConnectionError)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (sse({"choices": [{"text": "a"}]}, "[DONE]"), "legacy Completions"),
        (sse({"type": "message-start"}), "Cohere"),
        (sse({"token": {"text": "a"}}, "[DONE]"), "token"),
        (b'[{\n  "candidates": [\n', "alt=sse"),
        (b'{\n  "candidates": [\n', "alt=sse"),
        (b'{"id": "x", "choices": [{"message": {}}]}', '"stream": true'),
        ({"choices": [{"message": {}}]}, '"stream": true'),
        ({"type": "message", "stop_reason": None}, '"stream": true'),
    ],
)
def test_format_that_we_do_not_read_is_named(serve, source, advice):
    if isinstance(source, bytes):
        kind = "text/event-stream" if source.startswith(b"data") else "application/json"
        source = get(serve(source, headers={"Content-Type": kind}))
    assert advice in str(drain(openai_chat_stream(source), WrongFormat)[1])


def test_stream_with_nothing_to_say_is_incomplete_and_not_another_format(sample):
    for nothing in ([], ["[DONE]"], [{"type": "ping"}, {}, {"keep_alive": 1}, "wait"]):
        drain(sample.read(nothing), IncompleteStream)


def test_reply_over_its_size_raises_with_what_fitted(sample):
    size = len(sample.unfinished)
    flood = sample.events[: sample.finishing] + [sample.ping] * size
    for source in (sample.encode(flood), flood):
        _, error = drain(sample.read(source, max_reply_size=size), EventTooLarge)
        assert sample.text_of(error.partial) == "Hi 🌍"
        assert "max_reply_size" in str(error)
    assert sample.read(sample.whole, max_reply_size=None).result()


def test_any_error_gets_partial_unless_it_has_its_own():
    def failing(error):
        yield say("a")
        raise error

    _, error = drain(openai_chat_stream(failing(KeyError())), KeyError)
    assert error.partial["choices"][0]["message"]["content"] == "a"
    _, error = drain(openai_chat_stream(failing(IncompleteRead(b"own"))), IncompleteRead)
    assert error.partial == b"own"


def test_error_inside_the_stream_is_raised_and_not_yielded(serve, sample):
    server = serve(sample.unfinished, sample.encode([sample.error]), stall())
    events, error = drain(sample.read(get(server)).iter_events(), ProviderError)
    assert (len(events), error.payload) == (sample.finishing, ERROR)
    assert "overloaded" in str(error)
    assert sample.text_of(error.partial) == "Hi 🌍"
    assert saw_disconnect(server)


@pytest.mark.parametrize(
    ("sent", "payload"),
    [
        (b"event: error\ndata: boom\n\n", "boom"),
        (b'event: error\ndata: {"code": 1}\n\n', {"code": 1}),
        (b'data: {"error": "boom"}\n\n', "boom"),
        (b'data: {"type": "error", "code": "x"}\n\n', {"type": "error", "code": "x"}),
        (b'data: {"object": "error"}\n\n', {"object": "error"}),
        (b'data: {"choices": [{"error": {"code": 1}}]}\n\n', {"code": 1}),
        (b'{"error": "boom"}\n', "boom"),
        (b'{"object": "error"}\n', {"object": "error"}),
        (b'data: {"choices": [{"finish_reason": "error"}]}\n\n', {"finish_reason": "error"}),
        (b'{"a": 1}\nx\n{\r\n "error": {\r\n  "m": "}\\"}\\\\"\r\n }\r\n}', {"m": '}"}\\'}),
        (b'error: {"code": 1}\n\n', {"code": 1}),
    ],
)
def test_each_way_of_sending_an_error_even_after_the_finish(sent, payload):
    for chunks in deliveries(sent):
        for source in ([FINISHED, *chunks], sse_stream([FINISHED, *chunks])):
            deltas, error = drain(openai_chat_stream(source), ProviderError)
            assert (deltas, error.payload) == ([Delta("text", "a")], payload)


@pytest.mark.parametrize("body", [b'{"error": "no"}', b'{"error": "no"}\n'])
def test_json_in_place_of_the_stream_is_quoted(body):
    assert '"no"' in str(drain(openai_chat_stream(body), NotAnEventStream)[1])


def test_error_among_parsed_events_is_raised(sample):
    for source in ([sample.error], (event for event in [*sample.events, sample.error])):
        assert drain(sample.read(source), ProviderError)[1].payload == ERROR


def test_error_status_is_raised_by_the_call(serve):
    with pytest.raises(HTTPStatusError) as caught:
        openai_chat_stream(get(serve(status=429)))
    assert caught.value.partial["choices"] == []


def test_noise_is_skipped_but_lost_content_is_not(sample):
    noise = ["", "keep-alive", "[1]", {"type": "new"}, {"error": None}, None]
    noisy = [event for real in sample.events for event in (*noise, real)]
    assert sample.read(noisy).result() == sample.read(sample.events).result()
    broken = [*sample.events[: sample.finishing], '{"lost', *sample.events[sample.finishing :]]
    assert sample.text_of(drain(sample.read(broken), InvalidJson)[1].partial) == "Hi 🌍"
    drain(sample.read([object()]), TypeError)


@pytest.mark.parametrize("view", VIEWS)
def test_stall_behind_the_formats_own_pings_times_out(serve, sample, view):
    server = serve(sample.unfinished, repeat(sample.encode([sample.ping]), TICK / 10))
    with pytest.raises(IdleTimeout) as caught:
        VIEWS[view](sample.read(get(server), **IDLE))
    assert sample.text_of(caught.value.partial) == "Hi 🌍"
    assert saw_disconnect(server)


def test_bare_role_is_not_the_first_event(serve):
    response = get(serve(sse(chunk({"role": "assistant"})), stall()))
    drain(openai_chat_stream(response, first_event_timeout=4 * TICK), FirstEventTimeout)


def test_format_fills_in_the_predicates_of_a_stream_it_is_given(serve):
    sample = SAMPLES["anthropic"]
    pings = repeat(sse(sample.ping), TICK / 10)
    with pytest.raises(IdleTimeout):
        accumulate_anthropic_message(sse_stream(get(serve(sample.unfinished, pings)), **IDLE))
    message = accumulate_anthropic_message(sse_stream(get(serve(sample.whole, pings))))
    assert message["stop_reason"] == "tool_use"
    drain(anthropic_stream(sse_stream(sample.whole), max_event_size=9), EventTooLarge)


def test_callers_predicates_replace_the_formats(serve):
    slow = serve([(sse(chunk()), pause(TICK))] * 25, FINISHED)
    assert content(openai_chat_stream(get(slow), idle_timeout=20 * TICK, is_progress=bool)) == "a"
    late = serve(FINISHED, pause(3 * TICK), sse(say("b", finish="stop")))
    assert content(openai_chat_stream(get(late), grace=TICK, is_terminal=lambda _: False)) == "ab"


@pytest.mark.parametrize("then", [stall(), repeat(PING, TICK / 5), cut()])
def test_finish_reason_alone_is_whole_whatever_follows(serve, sample, then):
    server = serve(sample.encode(sample.events[: sample.finishing + 1]), then)
    assert sample.text_of(sample.read(get(server), grace=TICK).result()) == "Hi 🌍"


def test_grace_catches_usage(serve):
    response = get(serve(FINISHED, pause(3 * TICK), sse({"choices": [], "usage": {"n": 1}})))
    assert openai_chat_stream(response, grace=PATIENCE).result()["usage"] == {"n": 1}


def test_more_content_cancels_the_grace(serve):
    server = serve(FINISHED + sse(say("b")), pause(25 * TICK), sse(say("c", finish="stop")))
    assert content(openai_chat_stream(get(server), grace=20 * TICK)) == "abc"
    drain(openai_chat_stream(FINISHED + sse(say("b"))), IncompleteStream)


def test_a_new_choice_cancels_the_grace(serve):
    opening, rest = chunk({"role": "assistant"}, index=1), say("b", index=1, finish="stop")
    server = serve(FINISHED + sse(opening), pause(25 * TICK), sse(rest))
    assert len(openai_chat_stream(get(server), grace=20 * TICK).result()["choices"]) == 2


def test_slow_loop_body_does_not_use_up_the_grace(serve):
    awake = threading.Event()
    first, second = (sse(candidate({"text": text}, finishReason="STOP")) for text in "ab")
    text = gemini_stream(get(serve(first, wait_for(awake), second)), grace=20 * TICK).iter_text()
    next(text)
    time.sleep(25 * TICK)
    awake.set()
    assert list(text) == ["b"]


def test_last_event_waits_only_briefly_for_the_end(serve):
    server = serve(FINISHED + sse("[DONE]"), stall())
    with takes(0.1):
        assert content(openai_chat_stream(get(server), grace=10 * PATIENCE)) == "a"
    assert saw_disconnect(server)


def test_connection_is_reused_after_the_last_event(serve, session):
    server = serve(FINISHED + sse("[DONE]"), pause(0.01))
    for _ in range(5):
        assert content(openai_chat_stream(session.get(server.url, stream=True))) == "a"
    # The wait is a fixed 0.1 s, which a busy machine can miss now and then.
    assert len({request.connection for request in server.requests}) < 5


def test_iterators_share_one_position_and_snapshots_are_copies():
    reply = openai_chat_stream(
        sse(*map(say, "abcd"), say("x", index=1, finish="stop"), chunk(finish="stop"))
    )
    assert next(reply).text == "a"
    reply.snapshot()["choices"][0]["message"].clear()
    assert next(reply.iter_text()) == "b"
    assert next(reply.iter_events()).json() == say("c")
    assert reply.snapshot()["choices"][0]["message"]["content"] == "abc"
    assert list(reply.iter_text()) == ["d"]


@pytest.mark.parametrize("view", [iter, lambda r: r.iter_text(), lambda r: r.iter_events()])
def test_closing_any_iterator_is_quiet_but_result_raises(serve, view):
    server = serve(sse(say("a")), stall())
    reply = openai_chat_stream(get(server))
    iterator = view(reply)
    next(iterator)
    reading = blocked_in(lambda: list(iterator))
    iterator.close()
    assert reading.result(PATIENCE) == []
    assert saw_disconnect(server)
    with pytest.raises(IncompleteStream, match="closed"):
        reply.result()


def test_cancel_stops_pending_deltas_and_carries_the_partial():
    token = CancelToken()
    reply = openai_chat_stream([chunk({"reasoning": "r", "content": "a"})], cancel=token)
    next(reply)
    token.cancel()
    deltas, error = drain(reply, StreamCancelled)
    assert (deltas, error.partial) == ([], reply.snapshot())


def test_dropped_reply_closes_its_connection(serve):
    server = serve(sse(say("a")), stall())
    assert next(openai_chat_stream(get(server)).iter_text()) == "a"
    assert saw_disconnect(server)


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [(["a\ud83c"], "a\ufffd"), (["\ud83c", "b"], "\ufffdb"), (["\udf0d"], "\ufffd")],
)
def test_lone_surrogates_are_replaced_live_and_in_the_result(fragments, expected):
    reply = openai_chat_stream([*map(say, fragments), chunk(finish="stop", id="\ud83c")])
    assert "".join(reply.iter_text()) == content(reply) == expected
    assert reply.result()["id"] == "\ufffd"
