"""Real providers' streams, from a folder beside the checkout."""

import json
import random

import pytest

from syncstream import ProviderError, StreamError, ndjson_stream, sse_stream

from .naive import naive_sse
from .samples import SAMPLES
from .support import SHARED, get, pieces

FOLDER = SHARED / "streams"
PATHS = sorted([*FOLDER.glob("*/*.sse"), *FOLDER.glob("*/*.ndjson")])

pytestmark = [
    pytest.mark.skipif(not FOLDER.is_dir(), reason="no recordings in ../shared/streams"),
    pytest.mark.parametrize(
        "path", PATHS or [None], ids=lambda p: p and f"{p.parent.name}/{p.stem}"
    ),
]


def without_nulls(value):
    if isinstance(value, dict):
        return {k: without_nulls(v) for k, v in value.items() if v is not None}
    return [without_nulls(v) for v in value] if isinstance(value, list) else value


def comparable(result, family):
    """Leave out what the recordings' README calls vendor metadata."""
    result = without_nulls(result)
    if family != "openai-chat" or "error" in result:
        return result
    for choice in result["choices"]:
        for key in choice.keys() - {"index", "finish_reason", "logprobs", "message"}:
            del choice[key]
        choice["message"].setdefault("role", "assistant")
        for label in ("channel", "token_id"):
            choice["message"].pop(label, None)
        for call in choice["message"].get("tool_calls", []):
            call.pop("index", None)
            call.setdefault("type", "function")
    return {key: result.get(key) for key in ("id", "model", "created", "usage", "choices")}


def content_of(event):
    """Return what an event says, by the providers' documents and none of the package's code."""
    deltas = [choice.get("delta") or {} for choice in event.get("choices") or []]
    parts = [
        p for c in event.get("candidates") or [] for p in c.get("content", {}).get("parts", [])
    ]
    if event.get("type") in ("content_block_start", "content_block_delta"):
        return [event]
    if str(event.get("type")).endswith((".delta", "output_item.added")):
        return [event]
    said = [
        *deltas,
        *parts,
        *([event["message"], event] if "done" in event and "message" in event else []),
    ]
    keys = ("content", "refusal", "reasoning", "reasoning_content", "tool_calls", "thinking")
    keys += ("text", "functionCall", "executableCode", "codeExecutionResult")
    return [each[key] for each in said for key in keys if each.get(key)] or (
        "done" in event and event.get("response")
    )


def finishes(line):
    """Judge a line by the providers' documents, with none of the package's code."""
    text = line.decode().removeprefix("data:").strip()
    if not text.startswith("{") or not text.endswith("}"):
        return text == "[DONE]"
    event = json.loads(text)
    return bool(
        any(c.get("finish_reason") for c in event.get("choices") or [])
        or any(c.get("finishReason") for c in event.get("candidates") or [])
        or event.get("promptFeedback", {}).get("blockReason")
        or event.get("type") in ("message_delta", "response.completed", "response.incomplete")
        or event.get("done")
        or ("choices" in event and event.get("usage") and not content_of(event))
    )


def test_items_over_http(serve, path):
    body = path.read_bytes()
    response = get(serve(pieces(body, random.Random(5), 900)))
    if path.suffix == ".sse":
        events = [(e.data, e.event, e.last_event_id) for e in sse_stream(response)]
        assert events == naive_sse(body + b"\n\n") != []
    else:
        assert list(ndjson_stream(response)) == [json.loads(line) for line in body.splitlines()]


def test_result_whole_and_in_pieces(serve, path):
    body, family = path.read_bytes(), path.parent.name
    expected = comparable(json.loads(path.with_suffix(".expected.json").read_bytes()), family)
    for source in (get(serve(body)), *(pieces(body, random.Random(6), n) for n in (1, 7, 300))):
        try:
            result = SAMPLES[family].read(source).result()
        except ProviderError as error:
            result = {"error": error.payload}
        if family == "openai-chat" and expected.get("usage") is None:
            result.pop("usage", None)  # It was in one of the vendor's own fields.
        assert comparable(result, family) == expected


def test_prefix_before_the_finish_raises(path):
    prefix = b""
    for line in path.read_bytes().splitlines(keepends=True):
        for more in (b"", line[: len(line) // 2], line.rstrip()[:-1]):
            with pytest.raises(StreamError):
                SAMPLES[path.parent.name].read(prefix + more).result()
        if finishes(line):
            break
        prefix += line
