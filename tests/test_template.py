"""An event that repeats the previous one with other text is merged as if it had been parsed."""

import json
import random

import pytest

from syncstream import (
    AnthropicAccumulator,
    EventTooLarge,
    InvalidJson,
    OpenAIChatAccumulator,
    SseEvent,
    StreamError,
    sse_stream,
)

from .samples import block, block_delta, call
from .support import SHARED, chunk, say

TEXTS = ["a", "b c", "", "é\n", '"', "\\", "\ud83c", "\udf0d", "🌍", "<think>", "</think>", '"}']
JSON = ["{}", "{", "}", " ", "", '{"a":1}', '{"a":', "1", '"\ud83c', '\udf0d"']
CHAT = [
    say,
    lambda text: say(text, index=1),
    lambda text: say(text, finish="stop"),
    lambda text: say(text, usage={"total_tokens": len(text)}),
    lambda text: say(text, usage=None, obfuscation="x" * len(text)),
    lambda text: say(text, error=text if text == "b c" else None),
    lambda text: say("same", extra={"content": text}),
    lambda text: chunk({"role": "assistant", "content": text, "reasoning": None}),
    lambda text: chunk({"reasoning": text, "reasoning_content": "a"}),
    lambda text: chunk({"reasoning_content": text, "content": ""}),
    lambda text: chunk({"content": text, "annotations": [1]}),
    lambda text: chunk({"content": [{"type": "text", "text": text}]}),
    lambda text: {"choices": [{"delta": {"content": text}, "logprobs": {"content": [1]}}]},
    lambda text: {"choices": [{"delta": {"content": text}, "token_ids": [1]}]},
]
CHAT_CALLS = [
    lambda text: call(0, arguments=text),
    lambda text: call(0, arguments=text),
    lambda text: call(1, arguments=text),
    lambda text: call(None, arguments=text),
    lambda text: call(0, "a", "f", text),
    lambda text: call(1, "b", "g", text),
    lambda text: call(0, name="f", arguments=text),
    lambda text: chunk({"tool_calls": [{"index": 0, "custom": {"input": text}}]}),
    lambda text: {"choices": [], "usage": {"total_tokens": 1}},
    lambda text: chunk(finish="tool_calls"),
    lambda text: say("<thi"),
]
ANTHROPIC_CALLS = [
    lambda text: block_delta(0, "input_json_delta", partial_json=text),
    lambda text: block_delta(0, "input_json_delta", partial_json=text),
    lambda text: block_delta(1, "input_json_delta", partial_json=text),
    lambda text: block(0, type="tool_use", id="a", name="f", input={}),
    lambda text: block(1, type="server_tool_use", id="b", name="g", input={"n": 1}),
    lambda text: {"type": "content_block_stop", "index": 0},
]
ANTHROPIC = [
    lambda text: block_delta(0, "text_delta", text=text),
    lambda text: block_delta(1, "text_delta", text=text),
    lambda text: block_delta(0, "thinking_delta", thinking=text),
    lambda text: block_delta(2, "input_json_delta", partial_json=text),
    lambda text: block(0, type="text", text=text),
    lambda text: {"type": "content_block_stop", "index": 0},
    lambda text: {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
]


@pytest.fixture(autouse=True)
def _same_id_for_a_call_that_has_none(monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: "made-up")


def history(make, events):
    accumulator, steps = make(), []
    for event in events:
        try:
            deltas = list(accumulator.feed(event))
        except StreamError as error:
            return [*steps, type(error)]
        steps.append((deltas, accumulator.progressed, accumulator.finished))
    return [*steps, accumulator.finish(), accumulator.snapshot()]


@pytest.mark.parametrize(
    ("make", "shapes", "texts"),
    [
        (OpenAIChatAccumulator, CHAT, TEXTS),
        (OpenAIChatAccumulator, CHAT_CALLS, JSON),
        (AnthropicAccumulator, ANTHROPIC, TEXTS),
        (AnthropicAccumulator, ANTHROPIC_CALLS, JSON),
    ],
)
def test_runs_of_like_events_give_what_their_parsed_json_gives(make, shapes, texts):
    for seed in range(1000):
        rng = random.Random(seed)
        runs = rng.choices(shapes, k=4)
        payloads = [shape(rng.choice(texts)) for shape in runs for _ in range(rng.randint(1, 9))]
        events = [SseEvent(json.dumps(p)[:-1] + " " * rng.randrange(2) + "}") for p in payloads]
        assert history(make, events) == history(make, payloads), seed


@pytest.mark.parametrize(
    ("folder", "make"),
    [("openai-chat", OpenAIChatAccumulator), ("anthropic", AnthropicAccumulator)],
)
def test_recordings_give_the_deltas_that_their_parsed_json_gives(folder, make):
    if not (paths := sorted(SHARED.glob(f"*streams/{folder}*/*.sse"))):
        pytest.skip("no recordings in ../shared/streams")
    for path in paths:
        events = [event for event in sse_stream(path.read_bytes()) if event.data.startswith("{")]
        parsed = [event if event.event == "error" else event.json() for event in events]
        assert history(make, events)[:-1] == history(make, parsed)[:-1], path.name


def after_like_events(**options):
    accumulator = OpenAIChatAccumulator(**options)
    for _ in range(5):
        accumulator.feed(SseEvent(json.dumps(say("a"))))
    return accumulator


@pytest.mark.parametrize(("old", "new"), [('"a"', '"\\x"'), ('"a"', '"\n"'), ("]}", "]}}")])
def test_a_like_event_that_is_not_json_is_refused(old, new):
    with pytest.raises(InvalidJson):
        after_like_events().feed(SseEvent(json.dumps(say("a")).replace(old, new)))


def test_like_events_count_towards_the_size_limit():
    event = SseEvent(json.dumps(say("é"), ensure_ascii=False))
    accumulator = after_like_events(max_reply_size=7 * len(event.data) + 1)
    accumulator.feed(event)
    with pytest.raises(EventTooLarge):
        accumulator.feed(event)
    assert accumulator.snapshot()["choices"][0]["message"]["content"] == "aaaaaé"
