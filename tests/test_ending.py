"""When a reply is whole: the model has finished, and the stream has ended."""

import json
from types import SimpleNamespace

import pytest

from syncstream import (
    AnthropicAccumulator,
    GeminiAccumulator,
    IdleTimeout,
    IncompleteStream,
    InvalidJson,
    OpenAIChatAccumulator,
    ProviderError,
    accumulate_openai_tool_calls,
    anthropic_stream,
    gemini_stream,
    openai_chat_stream,
    openai_responses_stream,
    sse_stream_reconnecting,
)
from syncstream.testing import Script, cut, pause, repeat, stall

from .samples import (
    MESSAGE_START,
    block,
    block_delta,
    block_stop,
    call,
    candidate,
    response_event,
)
from .support import PATIENCE, PING, TICK, chunk, drain, get, say, sse

DONE = "[DONE]"
STOP = chunk(finish="stop")
USAGE = {"choices": [], "usage": {"total_tokens": 2}}
THINK = chunk({"reasoning_content": "Hm."})
HALF_CALL = call(0, "a", "f", '{"path": "/ho')
CODE = {"executableCode": {"code": "6 * 7"}}
MESSAGE_STOP = {"type": "message_stop"}


def bare(event):
    """The event as it comes from a server that has no `finish_reason` key."""
    return event | {"choices": [{"delta": event["choices"][0]["delta"]}]}


def stop_reason(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"n": 1}}


def text_of(completion):
    return completion["choices"][0]["message"]["content"]


# Each standing as: whole at a clean end, whole at a broken one, and the silence that makes it so.
UNFINISHED = (False, False, None)
UNTRUSTED = (True, False, None)
DOUBTFUL = (True, False, 30)
FINISHED = (True, True, 3)
ENDED = (True, True, 0.1)

CHAT = {
    "nothing": ([], UNFINISHED),
    "only [DONE]": ([DONE], UNFINISHED),
    "only usage": ([USAGE], UNFINISHED),
    "text": ([say("a")], UNFINISHED),
    "a finish": ([say("a"), STOP], FINISHED),
    "a finish with no content at all": ([STOP], FINISHED),
    "a finish and [DONE]": ([say("a"), STOP, DONE], ENDED),
    "[DONE] where a finish was promised": ([say("a"), DONE], UNFINISHED),
    "[DONE] where an empty one was sent": ([say("a", finish=""), DONE], UNFINISHED),
    "[DONE] where none was promised": ([bare(say("a")), DONE], ENDED),
    "that in mid-call": ([bare(HALF_CALL), DONE], UNFINISHED),
    "that after a whole call": ([bare(call(0, "a", "f", "{}")), DONE], ENDED),
    "that after a call with no arguments": ([bare(call(0, "a", "f", " ")), DONE], ENDED),
    "that after junk behind a call": (
        [bare(call(0, "a", "f", "[]")), USAGE, bare(call(0, arguments="]")), DONE],
        UNFINISHED,
    ),
    "usage in place of a finish": ([say("a"), USAGE], FINISHED),
    "that in mid-call, too": ([HALF_CALL, USAGE, DONE], UNFINISHED),
    "that with an earlier call unfinished": (
        [HALF_CALL, call(1, "b", "g", "{}"), USAGE],
        UNFINISHED,
    ),
    "that before any content": ([chunk({"role": "assistant"}), USAGE, DONE], UNFINISHED),
    "that, and then more": ([say("a"), USAGE, say("b"), DONE], UNFINISHED),
    "usage with the content": ([say("a", usage={"n": 1}), DONE], UNFINISHED),
    "a running count on an empty delta": (
        [say("a", usage={"n": 1}), say("", usage={"n": 1})],
        UNFINISHED,
    ),
    "a running count, then usage alone": ([say("a", usage={"n": 1}), USAGE], FINISHED),
    "the usage of another choice": ([say("a"), say("x", index=1), STOP, USAGE], UNFINISHED),
    "a choice that opens after the finish": ([say("a"), STOP, chunk(index=1)], UNFINISHED),
    "a finish with content": ([say("a", finish="stop")], DOUBTFUL),
    "that with usage in the same event": ([say("a", finish="stop", usage={"n": 1})], DOUBTFUL),
    "that, then usage": ([say("a", finish="stop"), USAGE], FINISHED),
    "that, then the finish alone": ([say("a", finish="stop"), STOP], FINISHED),
    "a stop after only reasoning": ([THINK, STOP], DOUBTFUL),
    "that twice": ([THINK, STOP, STOP], DOUBTFUL),
    "that with its usage": ([THINK, STOP | {"usage": {"n": 1}}], DOUBTFUL),
    "that, then usage and the stop again": ([THINK, STOP, USAGE, STOP], FINISHED),
    "the token limit in reasoning": ([THINK, chunk(finish="length")], FINISHED),
    "reasoning after text": ([say("a"), THINK, STOP], FINISHED),
    "promised usage": ([say("a", usage=None), STOP], DOUBTFUL),
    "usage promised after the finish": ([say("a"), STOP, chunk(usage=None)], DOUBTFUL),
    "promised usage that came": ([say("a", usage=None), STOP, USAGE, chunk(usage=None)], FINISHED),
    "promised usage with the finish": (
        [say("a", usage=None), STOP | {"usage": {"n": 1}}],
        FINISHED,
    ),
    "promised usage that came too early": ([say("a", usage=None), USAGE, say("b"), STOP], DOUBTFUL),
    "content after the finish": ([say("a"), STOP, say("b")], UNFINISHED),
    "that, then another finish": ([say("a"), STOP, say("b"), STOP], UNTRUSTED),
    "that, then usage alone": ([say("a"), STOP, say("b"), USAGE], UNTRUSTED),
    "that, then [DONE]": ([say("a"), STOP, say("b"), DONE], ENDED),
    "half a call after the finish": ([say("a"), STOP, HALF_CALL, USAGE, DONE], UNFINISHED),
    "a reason that spells out none": ([say("a", finish="null"), DONE], UNFINISHED),
    "a running count in a server's own field": (
        [say(text, x={"usage": {"n": 1}}) for text in ("a", "")],
        UNFINISHED,
    ),
    "a count of zero": ([say("a"), chunk(usage={"n": 0})], UNFINISHED),
    "a running count on empty deltas alone": (
        [chunk(usage={"n": 1}), say("a"), chunk(usage={"n": 2})],
        UNFINISHED,
    ),
    "an image and usage": ([chunk({"images": [{"url": "u"}]}), USAGE], FINISHED),
    "an image after the finish": ([say("a"), STOP, chunk({"images": [{"url": "u"}]})], UNFINISHED),
    "citations after the finish": ([say("a"), STOP, chunk({"citations": ["u"]})], FINISHED),
    "content after [DONE]": ([say("a"), STOP, DONE, say("b")], ENDED),
}
SEARCH = [block(0, type="server_tool_use", id="s", name="search"), block_stop(0)]
TEXT = [block(1, type="text", text="a")]
ANTHROPIC = {
    "a stop reason": ([*TEXT, stop_reason("end_turn")], FINISHED),
    "message_stop with a block open": ([*TEXT, MESSAGE_STOP], UNFINISHED),
    "message_stop with none open": ([*TEXT, block_stop(1), MESSAGE_STOP], ENDED),
    "a stop at the provider's tool": ([*SEARCH, stop_reason("end_turn")], UNFINISHED),
    "that, then message_stop": ([*SEARCH, stop_reason("end_turn"), MESSAGE_STOP], ENDED),
    "an open call after the stop": (
        [*TEXT, stop_reason("end_turn"), block(2, type="tool_use"), MESSAGE_STOP],
        UNFINISHED,
    ),
    "a pause at the provider's tool": ([*SEARCH, stop_reason("pause_turn")], FINISHED),
    "a stop after only thinking": ([block(0, type="thinking"), stop_reason("end_turn")], DOUBTFUL),
}
GEMINI = {
    "a stop with text": ([candidate({"text": "a"}, finishReason="STOP")], DOUBTFUL),
    "a stop at code": ([candidate(CODE, finishReason="STOP")], UNFINISHED),
    "a signed stop after code": (
        [candidate(CODE), candidate({"thoughtSignature": "s"}, finishReason="STOP")],
        UNFINISHED,
    ),
    "a stop at code, then usage": (
        [candidate(CODE, finishReason="STOP"), {"usageMetadata": {"n": 1}}],
        UNFINISHED,
    ),
    "a stop at code, then the answer": (
        [candidate(CODE, finishReason="STOP"), candidate({"text": "42"}, finishReason="STOP")],
        DOUBTFUL,
    ),
    "usage is no finish here": (
        [candidate({"text": "a"}), {"usageMetadata": {"n": 1}}],
        UNFINISHED,
    ),
    "a blocked prompt": ([{"promptFeedback": {"blockReason": "SAFETY"}}], FINISHED),
}
CASES = {
    **{f"chat: {k}": (OpenAIChatAccumulator, openai_chat_stream, *v) for k, v in CHAT.items()},
    **{f"gemini: {k}": (GeminiAccumulator, gemini_stream, *v) for k, v in GEMINI.items()},
    **{
        f"anthropic: {name}": (AnthropicAccumulator, anthropic_stream, [MESSAGE_START, *events], to)
        for name, (events, to) in ANTHROPIC.items()
    },
}


def is_whole(reply):
    try:
        reply.result()
    except IncompleteStream:
        return False
    return True


@pytest.mark.parametrize(("kind", "read", "events", "expected"), CASES.values(), ids=CASES)
def test_standing(serve, kind, read, events, expected):
    clean, broken, wait = expected
    body = sse(*events)
    assert is_whole(read(body)) is clean
    assert is_whole(read(body + b": half a comm")) is clean
    assert is_whole(read(body + b"data: [DO")) is clean
    assert is_whole(read(get(serve(PING + body, cut())))) is broken
    assert is_whole(read(body + b'data: {"choi')) is broken
    assert is_whole(read(PING + body + b'{"error": {\n')) is broken

    accumulator = kind()
    for event in events:
        accumulator.feed(event)
    assert (accumulator.finished, accumulator.ended) == (clean, expected is ENDED)
    assert accumulator.ending.wait(None) == wait
    assert accumulator.ending.wait(7) == (0.1 if expected is ENDED else 7 if clean else None)


@pytest.mark.parametrize("last", [say("a"), HALF_CALL])
def test_forged_done_raises_at_once_and_is_not_yielded(serve, last):
    reply = openai_chat_stream(get(serve(sse(last, DONE), stall())))
    events, error = drain(reply.iter_events(), IncompleteStream)
    assert [event.json() for event in events] == [last]
    assert "require_finish=False" in str(error)
    assert error.partial == reply.snapshot()


def test_require_finish_false_believes_the_last_event_and_nothing_less():
    assert text_of(openai_chat_stream([say("a"), DONE], require_finish=False).result()) == "a"
    assert is_whole(anthropic_stream([MESSAGE_START, *TEXT, MESSAGE_STOP], require_finish=False))
    for events in ([say("a")], [DONE]):
        _, error = drain(openai_chat_stream(events, require_finish=False), IncompleteStream)
        assert "require_finish" not in str(error)


def test_usual_limits_go_on_after_a_doubtful_finish(serve):
    server = serve(sse(say("a", finish="stop")), repeat(PING, TICK / 5))
    drain(openai_chat_stream(get(server), idle_timeout=4 * TICK), IdleTimeout)


@pytest.mark.parametrize("events", [[say("a", finish="stop")], [STOP, say("a"), STOP]])
def test_callers_grace_applies_after_any_finish_but_forgives_no_cut(serve, events):
    pinging = serve(sse(*events), repeat(PING, TICK / 5))
    assert text_of(openai_chat_stream(get(pinging), grace=TICK).result()) == "a"
    assert not is_whole(openai_chat_stream(get(serve(sse(*events), cut())), grace=PATIENCE))


def test_what_follows_a_doubtful_finish_may_take_longer_than_the_grace(serve):
    events = [say("a", finish="stop", usage=None), say("b", finish="stop"), USAGE, DONE]
    result = openai_chat_stream(get(serve(sse(events[0]), pause(3.3), sse(*events[1:])))).result()
    assert (text_of(result), result["usage"]) == ("ab", USAGE["usage"])


@pytest.mark.parametrize(
    "reason", ["error", "abort", "network_error", "insufficient_system_resource", "ERROR"]
)
def test_finish_reason_that_reports_a_failure_raises(reason):
    _, error = drain(openai_chat_stream([say("a"), chunk(finish=reason), DONE]), ProviderError)
    assert reason in str(error)
    assert text_of(error.partial) == "a"


def test_failure_is_a_failure_in_every_format():
    drain(gemini_stream([candidate(finishReason="MALFORMED_FUNCTION_CALL")]), ProviderError)
    drain(anthropic_stream([MESSAGE_START, stop_reason("abort"), MESSAGE_STOP]), ProviderError)
    cancelled = response_event("done", response={"status": "cancelled"})
    drain(openai_responses_stream([cancelled]), ProviderError)


@pytest.mark.parametrize(
    ("reasons", "kept"),
    [
        (("tool_calls", "stop"), "tool_calls"),
        (("length", "stop"), "length"),
        (("stop", "length"), "length"),
    ],
)
def test_bare_stop_never_replaces_a_more_specific_reason(reasons, kept):
    reply = openai_chat_stream([say("a"), *(chunk(finish=reason) for reason in reasons)])
    assert reply.result()["choices"][0]["finish_reason"] == reply.finish_reason == kept


def test_response_done_is_a_last_event():
    events = [response_event("done", response={"status": "completed", "output": []})]
    assert openai_responses_stream(events).result()["status"] == "completed"
    events = [response_event("done", response={"status": "in_progress"})]
    assert not is_whole(openai_responses_stream(events))


def test_second_generation_raises_with_the_first():
    again = {"type": "message_start", "message": {"id": "other"}}
    first = [MESSAGE_START, block(0, type="text"), block_delta(0, "text_delta", text="a")]
    _, error = drain(anthropic_stream([*first, again, MESSAGE_STOP]), IncompleteStream)
    assert (error.partial["id"], error.partial["content"][0]["text"]) == ("m", "a")
    assert anthropic_stream([*first, block_stop(0), MESSAGE_STOP, again]).result()["id"] == "m"

    created = [response_event("created", response={"id": id}) for id in "ab"]
    events = [*created, response_event("completed", response={})]
    assert drain(openai_responses_stream(events), IncompleteStream)[1].partial["id"] == "a"


@pytest.mark.parametrize(("id", "expected"), [("one", "ab"), ("two", None)])
def test_chat_may_not_change_its_id_across_a_reconnect(serve, id, expected):
    rest = sse(say("b", id=id), chunk(finish="stop", id="ids may vary"), DONE)
    server = serve(Script(sse(say("a", id="one")), cut()), Script(rest))
    reply = openai_chat_stream(sse_stream_reconnecting(server.url, reconnect_delay=0))
    if expected:
        assert text_of(reply.result()) == expected
    else:
        assert text_of(drain(reply, IncompleteStream)[1].partial) == "a"


def model(event):
    return SimpleNamespace(model_dump=lambda: json.loads(json.dumps(event)))


def test_end_of_an_sdks_stream_stands_for_the_done_that_it_hides():
    assert text_of(openai_chat_stream([model(bare(say("a")))]).result()) == "a"
    assert not is_whole(openai_chat_stream([model(say("a"))]))
    assert not is_whole(openai_chat_stream([bare(say("a"))]))


@pytest.mark.parametrize(
    ("before", "broken"),
    [
        ('{"amount": 1', '{"choices": [{"delta": {"tool_calls": [{"function": {"arguments": "000'),
        ('{"amount": 1', '{"choi'),
        ("", '{"choi'),
        ("{}", '{oops "tool_calls"'),
    ],
)
def test_tool_call_helper_raises_for_an_event_that_may_have_held_part_of_a_call(before, broken):
    with pytest.raises(InvalidJson):
        accumulate_openai_tool_calls([call(0, "a", "f", before), broken, call(arguments="}"), DONE])


def test_tool_call_helper_needs_no_finish_for_whole_calls_and_stops_at_done():
    events = [call(0, "a", "f", "{"), "{oops", call(arguments="}"), DONE, {"error": "late"}]
    assert accumulate_openai_tool_calls(events)[0]["function"]["arguments"] == "{}"
    with pytest.raises(IncompleteStream):
        accumulate_openai_tool_calls([HALF_CALL, DONE])


@pytest.mark.parametrize(
    "last",
    [
        STOP | {"x_vendor": {"error": "over_capacity"}},
        {"choices": [{"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]},
        chunk(finish="schema_enforcement_failed"),
    ],
)
def test_failure_beside_a_finish_raises(last):
    drain(openai_chat_stream([say("a"), last, DONE]), ProviderError)


@pytest.mark.parametrize("broken", ['oices": [{"delta": {"tool_calls": [', '[{"tool_calls": []}]'])
def test_tool_call_helper_raises_for_an_event_that_has_lost_its_start(broken):
    with pytest.raises(InvalidJson):
        accumulate_openai_tool_calls([call(0, "a", "f", "[1"), broken, call(arguments="]"), DONE])
