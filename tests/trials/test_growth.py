"""Ten times the input must cost about ten times the time and memory."""

import gc
import gzip
import json
import time
import tracemalloc
from functools import partial

import pytest

from syncstream import lines_of, merge_streams, openai_chat_stream, relay, sse_stream
from syncstream._http.framing import Chunked
from syncstream.resumable import ResumableStreams

from ..samples import (
    SAMPLES,
    block,
    block_delta,
    call,
    candidate,
    converse_delta,
    converse_start,
    line,
    response_event,
    step,
    step_delta,
)
from ..support import A, chunk, say, sse
from . import LONG, size


def ending(name, events):
    return SAMPLES[name].read, SAMPLES[name].encode([*events, *SAMPLES[name].events[-3:]])


def slices(body):
    return [body[at : at + 99] for at in range(0, len(body), 99)]


def chat(use, *texts):
    """`use` makes something to iterate over from a reply, which gets its events one by one."""
    events = [*(sse(say(text)) for text in texts), sse(chunk(finish="stop"), "[DONE]")]
    return lambda events: use(openai_chat_stream(events)), events


def sizes_of_drafts(reply):
    return map(len, reply.iter_json())


def ten_snapshots(reply, count):
    return [reply.snapshot() for at, _ in enumerate(reply) if at % (count // 10) == 0]


def relayed(protocol, count):
    return chat(partial(relay, protocol=protocol), *["word "] * count)


def stored_and_followed(reply):
    streams = ResumableStreams(ttl=60)
    id = streams.start(reply)
    return [*streams.follow(id), *streams.follow(id, "1")]


def merged(bodies):
    return merge_streams([sse_stream(body) for body in bodies])


GROWTH = {
    "one event": lambda n: (sse_stream, [b"data: ", *[b"x" * 99] * n]),
    "data lines": lambda n: (sse_stream, b"data: x\n" * n),
    "chat text": lambda n: ending("openai-chat", [say("word ")] * n),
    "chat arguments": lambda n: ending("openai-chat", [call(0, "a", "f", "word ")] * n),
    "chat calls": lambda n: ending("openai-chat", [call(i, str(i), "f") for i in range(n)]),
    "chat choices": lambda n: ending("openai-chat", [chunk(None, "stop", i) for i in range(n)]),
    "chat new fields": lambda n: ending("openai-chat", [chunk({"x": {i: 1}}) for i in range(n)]),
    "anthropic input": lambda n: ending(
        "anthropic",
        [block(0, type="x"), *[block_delta(0, "input_json_delta", partial_json="[]")] * n],
    ),
    "responses text": lambda n: ending(
        "openai-responses", [response_event("output_text.delta", 0, delta="word ")] * n
    ),
    "gemini text": lambda n: ending("gemini", [candidate({"text": "word "})] * n),
    "ollama calls": lambda n: ending("ollama", [line(tool_calls=[{}])] * n),
    "bedrock text": lambda n: ending("bedrock", [converse_delta(0, text="word ")] * n),
    "bedrock calls": lambda n: ending(
        "bedrock", [converse_start(i, toolUse={"toolUseId": str(i), "name": "f"}) for i in range(n)]
    ),
    "one frame": lambda n: (
        SAMPLES["bedrock"].read,
        slices(ending("bedrock", [converse_delta(0, text="x" * 99 * n)])[1]),
    ),
    "interactions text": lambda n: ending(
        "gemini-interactions", [step(0, "model_output"), *[step_delta(0, "text", text="word ")] * n]
    ),
    "interactions steps": lambda n: ending(
        "gemini-interactions", [step(i, "function_call", id=str(i), name="f") for i in range(n)]
    ),
    "gzip members": lambda n: (partial(lines_of, gzip=True), gzip.compress(b"word\n") * n),
    "chunks": lambda n: (lambda wire: [Chunked().feed(wire)], b"4\r\nword\r\n" * n),
    "think tags": lambda n: chat(iter, "<think>", *["</thin"] * n, "</think>a"),
    # A draft copies what is still open, so one flat array of this length would cost its square.
    "iter_json, a table": lambda n: chat(
        sizes_of_drafts, "[", *["[", *['"word",'] * 98, "0],"] * (n // 100), "0]"
    ),
    "iter_json, one string": lambda n: chat(sizes_of_drafts, '["', *["word "] * n, '"]'),
    "iter_json_items": lambda n: chat(lambda r: r.iter_json_items(), "[", *['{"a":1},'] * n, "0]"),
    "snapshots": lambda n: chat(partial(ten_snapshots, count=n), *["word "] * n),
    "answer": lambda n: chat(lambda reply: [reply.answer()], *["word "] * n),
    "merged events": lambda n: (merged, [[A] * (n // 2)] * 2),
    "merged members": lambda n: (merged, [A * 50] * (n // 50)),
    "batches": lambda n: (lambda body: sse_stream(body).batches(7), [A] * n),
    "one batch": lambda n: (lambda body: sse_stream(body).batches(n), [A] * n),
    "relay, plain": partial(relayed, "plain"),
    "relay, ai-sdk": partial(relayed, "ai-sdk"),
    "relay, native": partial(relayed, "native"),
    "resumable": lambda n: chat(stored_and_followed, *["word "] * n),
}


def cost(read, body):
    """Return the seconds and the peak memory. Only the long form is timed."""

    def run():
        stream = read(body)
        return stream.result() if hasattr(stream, "result") else list(stream)

    def seconds():
        gc.collect()
        started = time.process_time()
        run()
        return time.process_time() - started

    tracemalloc.start()
    assert json.dumps(run(), default=repr)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds() for _ in range(3)) if LONG else 1, peak


@pytest.mark.usefixtures("no_collections")  # When they fall would decide the ratios.
@pytest.mark.parametrize("name", GROWTH)
def test_ten_times_the_input_costs_about_ten_times(name):
    n = size(100, 10_000, full=300)
    small, large = cost(*GROWTH[name](n)), cost(*GROWTH[name](10 * n))
    time_ratio, memory_ratio = (b / a for a, b in zip(small, large, strict=True))
    print(f"\n{name}: time x{time_ratio:.1f}, memory x{memory_ratio:.1f}")
    assert memory_ratio < 15
    assert time_ratio < 20
