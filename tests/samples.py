"""One small, whole reply in each format. Each thinks "Hm.", says "Hi 🌍" and calls one tool."""

import json
import struct
from base64 import b64encode
from typing import NamedTuple
from zlib import crc32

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
        return (frames if self.read is syncstream.bedrock_stream else sse)(*events)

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


def checksummed(data):
    return data + struct.pack(">I", crc32(data))


def frame(payload=b"", raw_headers=b"", **headers):
    """One of AWS's frames. `event_type="x"` is the header `:event-type`."""
    for name, value in headers.items():
        name, value = f":{name.replace('_', '-')}".encode(), value.encode()
        raw_headers += bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
    lengths = struct.pack(">II", 16 + len(raw_headers) + len(payload), len(raw_headers))
    return checksummed(checksummed(lengths) + raw_headers + payload)


def frames(*events):
    return b"".join(
        frame(json.dumps(body).encode(), event_type=kind, message_type="event")
        for event in events
        for kind, body in event.items()
    )


def invoked(event):
    """A model's own event, as InvokeModelWithResponseStream wraps it."""
    return {"chunk": {"bytes": b64encode(json.dumps(event).encode()).decode()}}


def converse_start(index, **start):
    return {"contentBlockStart": {"contentBlockIndex": index, "start": start}}


def converse_delta(index, **delta):
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}


def step(index, kind, **fields):
    return {"event_type": "step.start", "index": index, "step": {"type": kind, **fields}}


def step_delta(index, kind, **fields):
    return {"event_type": "step.delta", "index": index, "delta": {"type": kind, **fields}}


def interaction(kind, **fields):
    return {"event_type": f"interaction.{kind}", "interaction": {"id": "i", **fields}}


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
    "gemini-interactions": Sample(
        syncstream.gemini_interactions_stream,
        syncstream.GeminiInteractionsAccumulator,
        [
            interaction("created", status="in_progress"),
            step(0, "thought"),
            step_delta(0, "thought_summary", content={"type": "text", "text": "Hm."}),
            step(1, "model_output"),
            *(step_delta(1, "text", text=half) for half in HALVES),
            step(2, "function_call", id="c1", name="look", arguments={}),
            step_delta(2, "arguments_delta", arguments='{"a":1}'),
            {"event_type": "step.stop", "index": 2},
            interaction("completed", status="requires_action", usage={"total_tokens": 2}),
            "[DONE]",
        ],
        9,
        "requires_action",
        lambda result: result["steps"][1]["content"][0]["text"],
        {"event_type": "interaction.status_update", "interaction_id": "i", "status": "in_progress"},
        {"event_type": "error", "error": ERROR},
    ),
    "bedrock": Sample(
        syncstream.bedrock_stream,
        syncstream.BedrockAccumulator,
        [
            {"messageStart": {"role": "assistant"}},
            converse_delta(0, reasoningContent={"text": "Hm."}),
            *(converse_delta(1, text=half) for half in HALVES),
            converse_start(2, toolUse={"toolUseId": "c1", "name": "look"}),
            converse_delta(2, toolUse={"input": '{"a":1}'}),
            {"contentBlockStop": {"contentBlockIndex": 2}},
            {"messageStop": {"stopReason": "tool_use"}},
            {"metadata": {"usage": {"totalTokens": 2}}},
        ],
        7,
        "tool_use",
        lambda result: result["output"]["message"]["content"][1]["text"],
        converse_delta(1, text=""),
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
