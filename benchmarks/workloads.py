"""The events that the origin sends. Both processes build them from a name and a count."""

import functools
import json
import random
import struct
from zlib import crc32

WORDS = {
    "ascii": [
        "the",
        "quick",
        "brown",
        "fox",
        "jumps",
        "over",
        "a",
        "lazy",
        "dog",
        "while",
        "seven",
        "judges",
        "watch",
    ],
    "unicode": [
        "größe",
        "naïve",
        "日本語",
        "привет",
        "🌍",
        "the",
        "fox",
        "über",
        "ça",
        "你好",
        "a",
        "dog",
    ],
}


def dumps(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _rows(words):
    """Return a JSON document, cut into as many pieces as there are words, of about 4 characters."""
    rows = [
        {"id": at, "name": "".join(words[at : at + 3]), "tags": words[at : at + 2], "score": at / 8}
        for at in range(0, len(words), 20)
    ]
    text, count = dumps({"rows": rows}), len(words)
    return [text[len(text) * at // count : len(text) * (at + 1) // count] for at in range(count)]


def _openai(words):
    def chunk(delta, finish=None):
        return "data: " + dumps(
            {
                "id": "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG",
                "object": "chat.completion.chunk",
                "created": 1741570283,
                "model": "gpt-4o-2024-08-06",
                "service_tier": "default",
                "system_fingerprint": "fp_fc9f1d7035",
                "choices": [
                    {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
                ],
            }
        )

    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk({"content": word}) for word in words)
    yield chunk({}, "stop")
    yield "data: [DONE]"


def _named(kind, **fields):
    return f"event: {kind}\ndata: {dumps({'type': kind, **fields})}"


def _text_block(words):
    yield {"type": "text", "text": ""}
    yield from ({"type": "text_delta", "text": word} for word in words)


def _call_block(words):
    yield {"type": "tool_use", "id": "toolu_1", "name": "save", "input": {}}
    yield from ({"type": "input_json_delta", "partial_json": piece} for piece in _rows(words))


def _anthropic(words, block=_text_block):
    opening, *deltas = block(words)
    usage = {"input_tokens": 9, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield _named("message_start", message=message | {"usage": usage})
    yield _named("content_block_start", index=0, content_block=opening)
    yield from (_named("content_block_delta", index=0, delta=delta) for delta in deltas)
    yield _named("content_block_stop", index=0)
    yield _named("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
    yield _named("message_stop")


def _responses(words):
    yield _named("response.output_item.added", output_index=0, item={"type": "message"})
    where = {"item_id": "msg_" + "0" * 48, "output_index": 0, "content_index": 0}
    for number, word in enumerate(words):
        yield _named("response.output_text.delta", sequence_number=number, **where, delta=word)
    yield _named("response.completed", response={"status": "completed"})


def _gemini(words):
    for number, word in enumerate(words, 1):
        candidate = {"content": {"parts": [{"text": word}], "role": "model"}, "index": 0}
        if number == len(words):
            candidate["finishReason"] = "STOP"
        usage = {"promptTokenCount": 9, "totalTokenCount": 9 + number}
        yield "data: " + dumps({"candidates": [candidate], "usageMetadata": usage})


def _feed(words):
    rng = random.Random(0)
    for number, word in enumerate(words):
        size = rng.randint(470, 970)
        body = "".join(rng.choices(words, k=size // 3)).encode()[:size].decode(errors="ignore")
        yield f"id: {number}\nevent: update\ndata: {dumps({'title': word, 'body': body})}"


def _ollama(words):
    for number, word in enumerate(words, 1):
        yield dumps(
            {
                "model": "llama3.2",
                "created_at": "2026-05-04T22:47:29.281985Z",
                "message": {"role": "assistant", "content": word},
                "done": number == len(words),
            }
        )


def _frame(kind, **fields):
    """Return one of Bedrock's events, with the headers and the padding that it sends."""
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = dumps(fields | {"p": "abcdefghijklmnopqrstuvwxyz"}).encode()
    frame = b""
    for part in struct.pack(">II", 16 + len(headers + payload), len(headers)), headers + payload:
        frame += part
        frame += struct.pack(">I", crc32(frame))
    return frame


def _bedrock(words):
    yield _frame("messageStart", role="assistant")
    for word in words:
        yield _frame("contentBlockDelta", contentBlockIndex=0, delta={"text": word})
    yield _frame("contentBlockStop", contentBlockIndex=0)
    yield _frame("messageStop", stopReason="end_turn")
    yield _frame("metadata", usage={"inputTokens": 9, "outputTokens": len(words)})


SHAPES = {
    "openai": _openai,
    "openai-json": lambda words: _openai(_rows(words)),
    "anthropic": _anthropic,
    "anthropic-call": lambda words: _anthropic(words, _call_block),
    "feed": _feed,
    "responses": _responses,
    "gemini": _gemini,
    "ollama": _ollama,
}


@functools.lru_cache(maxsize=8)
def events(shape, text, ending, count):
    """Return each event as bytes. The shape "huge" is one event of `count` bytes."""
    if shape == "huge":
        return [b"data: " + b"x" * count + b"\n\n"]
    words = [" " + word for word in random.Random(1).choices(WORDS[text], k=count)]
    if shape == "bedrock":
        return list(_bedrock(words))
    newline = {"lf": "\n", "crlf": "\r\n"}[ending]
    end = "\n" if shape == "ollama" else "\n\n"
    return [(event + end).replace("\n", newline).encode() for event in SHAPES[shape](words)]
