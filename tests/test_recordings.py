"""Real providers' streams, from a folder beside the checkout."""

import json
import random
import re

import pytest

from syncstream import IncompleteStream, ProviderError, StreamError, ndjson_stream, sse_stream
from syncstream.testing import Script, cut

from .naive import naive_sse
from .samples import SAMPLES
from .support import SHARED, drain, get, pieces, sweep

FOLDER = SHARED / "streams"
PATHS = sorted([*FOLDER.glob("*/*.sse"), *FOLDER.glob("*/*.ndjson")])
# These have no expected result beside them. Their own tests are in test_more_recordings.py.
MORE = sorted(p for name in SAMPLES for p in (SHARED / "more-streams" / name).glob("*.sse"))

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="no recordings in ../shared/streams")


def each(paths):
    return pytest.mark.parametrize(
        "path", paths or [None], ids=lambda p: p and f"{p.parent.name}/{p.stem}"
    )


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


SAYINGS = {"content", "refusal", "reasoning", "reasoning_content", "tool_calls", "thinking"}
SAYINGS |= {"response", "text", "functionCall", "executableCode", "codeExecutionResult"}


def has_content(event):
    """Judge an event by the providers' documents, with none of the package's code."""
    if kind := event.get("event_type"):
        return kind in ("step.start", "step.delta")
    if kind := event.get("type"):
        return kind.endswith(("block_start", "block_delta", ".delta", "output_item.added"))
    holders = [event, event.get("message") or {}] if "done" in event else []
    holders += [choice.get("delta") or {} for choice in event.get("choices") or []]
    for candidate in event.get("candidates") or []:
        holders += candidate.get("content", {}).get("parts", [])
    return any(holder.get(key) for holder in holders for key in SAYINGS)


def payload_of(line):
    text = line.decode().removeprefix("data:").strip()
    return json.loads(text) if text.startswith("{") and text.endswith("}") else {}


def finishes(line):
    if line.strip() == b"data: [DONE]":
        return True
    event = payload_of(line)
    return bool(
        any(c.get("finish_reason") for c in event.get("choices") or [])
        or any(c.get("finishReason") for c in event.get("candidates") or [])
        or event.get("promptFeedback", {}).get("blockReason")
        or event.get("type") in ("message_delta", "response.completed", "response.incomplete")
        or event.get("done")
        or ("choices" in event and event.get("usage") and not has_content(event))
    )


@each(PATHS)
def test_items_over_http(serve, path):
    body = path.read_bytes()
    response = get(serve(pieces(body, random.Random(5), 900)))
    if path.suffix == ".sse":
        events = [(e.data, e.event, e.last_event_id) for e in sse_stream(response)]
        assert events == naive_sse(body + b"\n\n") != []
    else:
        assert list(ndjson_stream(response)) == [json.loads(line) for line in body.splitlines()]


@each(PATHS)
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


@each(PATHS)
def test_prefix_before_the_finish_raises(path):
    lines = path.read_bytes().splitlines(keepends=True)
    finish = next((at for at, line in enumerate(lines) if finishes(line)), len(lines) - 1)
    for at in sweep(range(finish + 1), 24):
        prefix, line = b"".join(lines[:at]), lines[at]
        for more in (b"", line[: len(line) // 2], line.rstrip()[:-1]):
            with pytest.raises(StreamError):
                SAMPLES[path.parent.name].read(prefix + more).result()


@each(PATHS + MORE)
def test_no_cut_before_more_content_passes_as_whole(serve, session, path):
    read, body = SAMPLES[path.parent.name].read, path.read_bytes()
    events = re.findall(rb"(?s).+?(?:\r?\n\r?\n|\Z)" if path.suffix == ".sse" else rb".+\n?", body)
    lines = [max(event.splitlines(), key=lambda line: line[:5] == b"data:") for event in events]
    last = max((at for at, line in enumerate(lines) if has_content(payload_of(line))), default=0)
    server = serve(handler=lambda request: Script(body[: int(request.body)], cut()))
    for count in sweep(range(1, last + 1), 12):
        prefix, following = b"".join(events[:count]), events[count]
        # A finish that is followed by a clean end cannot be told from the truth.
        seems_finished = finishes(lines[count - 1])
        sources = [
            prefix + following[: following.find(b"{") + 9] if b"{" in following else None,
            session.post(server.url, data=str(len(prefix)), stream=True),
            None if seems_finished else prefix,
        ]
        never_promised = b'"choices"' in prefix and b'"finish_reason"' not in prefix
        if path.suffix == ".sse" and not (seems_finished or never_promised):
            sources.append(prefix + b"data: [DONE]\n\n")
        for source in sources:
            if source is not None:
                drain(read(source), (IncompleteStream, ProviderError))
