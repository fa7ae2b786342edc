"""What each protocol writes, and generators that yield whole replies."""

import queue
import threading

import pytest

from syncstream import (
    IncompleteStream,
    ProviderError,
    SseEvent,
    StreamCancelled,
    ollama_stream,
    openai_chat_stream,
    relay,
    sse_stream,
)
from syncstream.testing import cut, repeat, stall

from .samples import SAMPLES, call
from .support import PATIENCE, TICK, chunk, drain, get, saw_disconnect, say, sse

DONE = SseEvent("[DONE]", "done")
NATIVE = ["openai-chat", "openai-responses", "anthropic", "gemini"]


def chat(*events, finish="stop"):
    return openai_chat_stream([*events, chunk(finish=finish)])


def events(body):
    return list(sse_stream(b"".join(body)))


def parts(source):
    sent = events(relay(source, protocol="ai-sdk"))
    return [event.json() if event.data != "[DONE]" else event.data for event in sent]


def types(source):
    return [part if part == "[DONE]" else part["type"] for part in parts(source)]


@pytest.mark.parametrize(
    ("reply", "text", "outcome"),
    [
        (lambda: chat(chunk({"refusal": "No."})), "No.", "refusal"),
        (lambda: chat(say("a\r\nb"), finish="length"), "a\nb", "length"),
        (lambda: openai_chat_stream([say("a", index=1, finish="odd")]), "a", "other"),
    ],
)
def test_plain_sends_a_refusal_and_any_unusual_outcome(reply, text, outcome):
    finish = SseEvent(f'{{"outcome":"{outcome}"}}', "finish")
    assert events(relay(reply())) == [SseEvent(text), finish, DONE]


def test_plain_sends_neither_reasoning_nor_calls(sample):
    assert events(relay(sample.read(sample.whole))) == [SseEvent("Hi "), SseEvent("🌍"), DONE]


def test_keepalives_go_out_while_the_model_only_reasons(serve):
    server = serve(repeat(sse(chunk({"reasoning": "Hm."})), TICK / 20))
    body = relay(openai_chat_stream(get(server)), keepalive=TICK)
    assert next(body).startswith(b":")
    body.close()


def test_ai_sdk_sends_a_reply_as_a_step(sample):
    sent = parts(sample.read(sample.whole))
    about = {"toolCallId": "c1", "toolName": "look"}
    assert [part for part in sent if "inputTextDelta" not in part] == [
        {"type": "start"},
        {"type": "start-step"},
        {"type": "reasoning-start", "id": "1"},
        {"type": "reasoning-delta", "id": "1", "delta": "Hm."},
        {"type": "reasoning-end", "id": "1"},
        {"type": "text-start", "id": "2"},
        {"type": "text-delta", "id": "2", "delta": "Hi "},
        {"type": "text-delta", "id": "2", "delta": "🌍"},
        {"type": "text-end", "id": "2"},
        {"type": "tool-input-start", **about},
        {"type": "tool-input-available", **about, "input": {"a": 1}},
        {"type": "finish-step"},
        {"type": "finish", "finishReason": "tool-calls"},
        "[DONE]",
    ]
    assert "".join(part["inputTextDelta"] for part in sent if "inputTextDelta" in part) == '{"a":1}'


def test_ai_sdk_offers_no_call_from_a_reply_that_is_not_whole(sample):
    *before, last = parts(sample.read(sample.unfinished))
    assert last == {"type": "error", "errorText": "IncompleteStream"}
    assert not {"tool-input-available", "finish"} & {part["type"] for part in before}


@pytest.mark.parametrize(
    ("arguments", "finish"), [("{}", "length"), ("{x}", "stop"), ("[NaN]", "stop")]
)
def test_ai_sdk_shows_a_call_that_cannot_be_run_as_an_error(arguments, finish):
    sent = types(chat(call(0, "a", "f", arguments), finish=finish))
    assert ("tool-input-error" in sent, "tool-input-available" in sent) == (True, False)


def test_ai_sdk_sends_other_items_as_text_parts_or_data():
    output = {"type": "tool-output-available", "toolCallId": "c", "output": 1}
    assert parts(["a\n\n", "b", output, [1]])[1:-2] == [
        {"type": "text-start", "id": "1"},
        {"type": "text-delta", "id": "1", "delta": "a\n\n"},
        {"type": "text-delta", "id": "1", "delta": "b"},
        {"type": "text-end", "id": "1"},
        output,
        {"type": "data-json", "data": [1]},
    ]
    assert types([]) == ["start", "finish", "[DONE]"]


def test_body_has_the_headers_for_its_protocol():
    plain, ai_sdk = relay([]), relay([], protocol="ai-sdk")
    assert ai_sdk.headers == plain.headers | {"x-vercel-ai-ui-message-stream": "v1"}
    assert plain.headers["Content-Type"].startswith("text/event-stream")
    plain.close(), ai_sdk.close()


@pytest.mark.parametrize("name", NATIVE)
def test_native_passes_every_event_and_ends_with_the_providers_last(name):
    sample = SAMPLES[name]
    without_last = [e for e in sample.events if e not in ("[DONE]", {"type": "message_stop"})]
    for source in (sample.whole, sample.events, without_last):
        sent = events(relay(sample.read(source), protocol="native"))
        assert len(sent) == len(sample.events)
        assert sample.read(sent).result() == sample.read(sample.whole).result()
    if name == "anthropic":
        assert [event.event for event in sent] == [event["type"] for event in sample.events]


@pytest.mark.parametrize("name", NATIVE)
def test_native_ends_a_failure_with_an_error_that_names_only_its_class(name):
    sample = SAMPLES[name]
    for source in (sample.unfinished, [*sample.events, {"error": "private"}]):
        body = b"".join(relay(sample.read(source), protocol="native"))
        _, error = drain(sample.read(body), ProviderError)
        assert error.payload["message"] in ("IncompleteStream", "ProviderError")
        assert (b"private" in body, b"[DONE]" in body) == (False, False)


@pytest.mark.parametrize("name", ["openai-chat", "openai-responses", "anthropic"])
def test_native_runs_on_end_before_it_sends_the_providers_last_event(name):
    sample, sent = SAMPLES[name], []
    sent += relay(sample.read(sample.whole), protocol="native", on_end=sent.append)
    assert sent[-2] is None
    assert [event.data for event in events(sent[-1:])] == [events([sample.whole])[-1].data]


def test_geminis_keepalive_is_a_blank_line(serve):
    body = relay(SAMPLES["gemini"].read(get(serve(stall()))), protocol="native", keepalive=TICK)
    assert next(body) == b"\n"
    body.close()


def test_what_a_protocol_cannot_send_is_refused():
    with pytest.raises(TypeError, match="one Reply"):
        relay([], protocol="native")
    with pytest.raises(ValueError, match="SSE format"):
        relay(ollama_stream(b""), protocol="native")
    with pytest.raises(ValueError, match="ai-sdk"):
        relay([], protocol="vercel")


def test_generator_is_resumed_once_its_reply_has_been_relayed_whole():
    def agent():
        yield (first := chat(say("a"), call(0, "c", "f", "{}")))
        yield first.answer_so_far().outcome
        yield chat(say("b"), finish="length")

    assert [event.data for event in events(relay(agent()))] == [
        *("a", "tool_calls", "b"),
        *('{"outcome":"length"}', "[DONE]"),
    ]
    assert types(agent()).count("start-step") == 2


@pytest.mark.parametrize("how", ["fails", "client leaves"])
def test_reply_and_then_its_generator_are_closed_and_it_is_never_resumed(serve, how):
    server = serve(sse(say("a")), cut() if how == "fails" else stall())
    seen, closed, ends = [], threading.Event(), queue.SimpleQueue()

    def agent():
        reply = openai_chat_stream(get(server))
        try:
            yield reply
            seen.append("resumed")
        finally:
            seen.append("open" in repr(reply).partition(")")[2])
            closed.set()

    body = relay(agent(), keepalive=None, on_end=ends.put)
    assert next(body) == b"data: a\n\n"
    if how == "fails":
        assert b"stream_error" in b"".join(body)
    else:
        body.close()
        assert saw_disconnect(server)
    assert (closed.wait(PATIENCE), seen) == (True, [False])
    assert type(ends.get_nowait()) is (IncompleteStream if how == "fails" else StreamCancelled)
