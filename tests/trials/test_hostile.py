"""Broken servers get a named error or a right result, in bounded time and memory."""

import copy
import json
import resource
import time
import tracemalloc
from pathlib import Path

import pytest
import requests

import syncstream
from syncstream import InvalidJson, StreamError, openai_chat_stream, sse_stream

from ..samples import SAMPLES, block, block_delta, call, candidate, line, response_event
from ..support import PATIENCE, chunk, drain, say
from . import LONG, isolated, size
from .fuzz import CORPUS, check_reply


def survive(url, path, reader, options):
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + 2**29, resource.RLIM_INFINITY))
    started, count = time.monotonic(), 0
    try:
        for _ in getattr(syncstream, reader)(requests.get(f"{url}/{path}", stream=True), **options):
            count += 1
    except StreamError as error:
        return {
            "error": type(error).__name__,
            "items": count,
            "seconds": round(time.monotonic() - started, 2),
            "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        }


LIMIT = size({"max_event_size": 2**20}, {})
IDLE = {"first_event_timeout": PATIENCE, "idle_timeout": size(0.2, 1)}


@pytest.mark.parametrize(
    ("path", "reader", "options", "error", "items"),
    [
        ("endless-line", "sse_stream", LIMIT, "EventTooLarge", 1),
        ("endless-line", "lines_of", LIMIT, "EventTooLarge", 2),
        ("endless-data", "sse_stream", LIMIT, "EventTooLarge", 1),
        ("bomb", "sse_stream", LIMIT, "EventTooLarge", 1),
        ("comments", "sse_stream", IDLE, "IdleTimeout", 1),
        ("blank-lines", "sse_stream", IDLE, "IdleTimeout", 1),
        ("empty-deltas", "openai_chat_stream", IDLE, "IdleTimeout", 1),
        ("stray-json", "openai_chat_stream", IDLE, "IdleTimeout", 1),
        ("deep-json", "anthropic_stream", {}, "InvalidJson", 0),
        ("too-long", "sse_stream", {}, "IncompleteStream", 1),
    ],
)
def test_broken_server(origin, path, reader, options, error, items):
    figures = isolated(survive, origin, path, reader, options)
    assert (figures["error"], figures["items"]) == (error, items)


def test_deep_json_is_named_or_read():
    drain(syncstream.ndjson_stream(b"[" * 100_000), InvalidJson)
    deep = "[" * 800 + "]" * 800
    reply = openai_chat_stream([f'{{"choices": [{{"finish_reason": "stop"}}], "x": {deep}}}'])
    assert str(reply.result()["x"]) == deep


def mutations(value):
    """Yield the value with each of its fields in turn replaced by one of each type, or removed."""
    yield from (
        None,
        True,
        0,
        -1,
        10**9,
        1.5,
        "",
        "x",
        "\ud83c",
        [],
        [None],
        ["x"],
        [{}],
        {},
        {"x": []},
    )
    if isinstance(value, (dict, list)):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            for replacement in mutations(value[key]):
                changed = copy.copy(value)
                changed[key] = replacement
                yield changed
            changed = copy.copy(value)
            del changed[key]
            yield changed


@pytest.mark.parametrize("name", CORPUS)
def test_wrong_type_in_every_field(name):
    events, outcomes = CORPUS[name], set()
    for position, event in enumerate(events):
        for mutant in mutations(event):
            outcomes.add(check_reply(name, [*events[:position], mutant, *events[position:]]))
    assert {"result", "InvalidJson"} <= outcomes


def ending(name, events):
    return SAMPLES[name].read, SAMPLES[name].encode([*events, *SAMPLES[name].events[-3:]])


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
}


def cost(read, body):
    def run():
        stream = read(body)
        return stream.result() if hasattr(stream, "result") else list(stream)

    def seconds():
        started = time.process_time()
        run()
        return time.process_time() - started

    tracemalloc.start()
    assert json.dumps(run(), default=repr)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds() for _ in range(size(1, 5))), peak


@pytest.mark.parametrize("name", GROWTH)
def test_ten_times_the_input_costs_about_ten_times(name):
    n = size(300, 10_000)
    small, large = cost(*GROWTH[name](n)), cost(*GROWTH[name](10 * n))
    time_ratio, memory_ratio = (b / a for a, b in zip(small, large, strict=True))
    print(f"\n{name}: time x{time_ratio:.1f}, memory x{memory_ratio:.1f}")
    assert memory_ratio < 15
    assert time_ratio < 20 or not LONG
