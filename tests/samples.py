"""One small, whole reply in each format. Each thinks "Hm.", says "Hi 🌍" and calls one tool."""

import json
from typing import NamedTuple

import syncstream

from .support import chunk, say, sse


class Sample(NamedTuple):
    read: object
    accumulator: type
    events: list
    finishing: int  # the position of the event that makes the reply whole
    finish_reason: str
    text_of: object
    ping: object
    error: dict

    def encode(self, events):
        if self.read is syncstream.ollama_stream:
            return "".join(json.dumps(event) + "\n" for event in events).encode()
        return sse(*events)

    @property
    def unfinished(self):
        return self.encode(self.events[: self.finishing])

    @property
    def whole(self):
        return self.encode(self.events)


def call(index=0, id=None, name=None, arguments=None, **extra):
    fragment = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return chunk({"tool_calls": [fragment | extra]})


def block(index, **fields):
    return {"type": "content_block_start", "index": index, "content_block": fields}


def block_delta(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


def block_stop(index, **fields):
    return {"type": "content_block_stop", "index": index, **fields}


def response_event(kind, index=None, **fields):
    return {
        "type": f"response.{kind}",
        **({} if index is None else {"output_index": index}),
        **fields,
    }


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **fields}]}


def line(done=False, **message):
    return {"model": "m", "message": {"role": "assistant", "content": "", **message}, "done": done}


HALVES = ("Hi \ud83c", "\udf0d")
ERROR = {"message": "overloaded"}
MESSAGE_START = {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 1}}}
RESPONSE_CALL = {"type": "function_call", "id": "f", "call_id": "c1", "name": "look"}
RESPONSE_OUTPUT = [
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "message", "content": [{"type": "output_text", "text": "Hi 🌍"}]},
    RESPONSE_CALL | {"arguments": '{"a":1}'},
]

SAMPLES = {
    "openai-chat": Sample(
        syncstream.openai_chat_stream,
        syncstream.OpenAIChatAccumulator,
        [
            chunk({"role": "assistant"}, id="x", model="m", created=1),
            chunk({"reasoning_content": "Hm."}),
            *map(say, HALVES),
            call(0, "c1", "look", '{"a"'),
            call(0, arguments=":1}"),
            chunk(finish="tool_calls"),
            {"choices": [], "usage": {"total_tokens": 2}},
            "[DONE]",
        ],
        6,
        "tool_calls",
        lambda result: result["choices"][0]["message"]["content"],
        chunk({"role": "assistant", "content": ""}),
        {"error": ERROR},
    ),
    "anthropic": Sample(
        syncstream.anthropic_stream,
        syncstream.AnthropicAccumulator,
        [
            MESSAGE_START,
            block(0, type="thinking", thinking=""),
            block_delta(0, "thinking_delta", thinking="Hm."),
            block(1, type="text", text=""),
            *(block_delta(1, "text_delta", text=half) for half in HALVES),
            block(2, type="tool_use", id="c1", name="look", input={}),
            block_delta(2, "input_json_delta", partial_json='{"a":1}'),
            block_stop(2),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"n": 2}},
            {"type": "message_stop"},
        ],
        9,
        "tool_use",
        lambda result: result["content"][1]["text"],
        {"type": "ping"},
        {"type": "error", "error": ERROR},
    ),
    "openai-responses": Sample(
        syncstream.openai_responses_stream,
        syncstream.OpenAIResponsesAccumulator,
        [
            response_event("created", response={"id": "r", "status": "in_progress", "output": []}),
            response_event("output_item.added", 0, item={"type": "reasoning"}),
            response_event("reasoning_summary_text.delta", 0, summary_index=0, delta="Hm."),
            response_event("output_item.added", 1, item={"type": "message"}),
            *(response_event("output_text.delta", 1, content_index=0, delta=h) for h in HALVES),
            response_event("output_item.added", 2, item=RESPONSE_CALL),
            response_event("function_call_arguments.delta", 2, delta='{"a":1}'),
            response_event("output_item.done", 2, item=RESPONSE_OUTPUT[2]),
            response_event(
                "completed",
                response={"status": "completed", "output": RESPONSE_OUTPUT, "usage": {"n": 2}},
            ),
        ],
        9,
        "completed",
        lambda result: result["output"][1]["content"][0]["text"],
        response_event("in_progress", response={"id": "r"}),
        response_event("failed", response={"status": "failed", "error": ERROR}),
    ),
    "gemini": Sample(
        syncstream.gemini_stream,
        syncstream.GeminiAccumulator,
        [
            candidate({"text": "Hm.", "thought": True}),
            *(candidate({"text": half}) for half in HALVES),
            candidate({"functionCall": {"id": "c1", "name": "look", "args": {"a": 1}}}),
            candidate({"text": ""}, finishReason="STOP") | {"usageMetadata": {"n": 2}},
        ],
        4,
        "STOP",
        lambda result: result["candidates"][0]["content"]["parts"][1]["text"],
        candidate({"text": ""}),
        {"error": ERROR},
    ),
    "ollama": Sample(
        syncstream.ollama_stream,
        syncstream.OllamaAccumulator,
        [
            line(thinking="Hm."),
            *(line(content=half) for half in HALVES),
            line(tool_calls=[{"id": "c1", "function": {"name": "look", "arguments": {"a": 1}}}]),
            line(done=True) | {"done_reason": "stop", "eval_count": 2},
        ],
        4,
        "stop",
        lambda result: result["message"]["content"],
        line(),
        {"error": ERROR},
    ),
}
