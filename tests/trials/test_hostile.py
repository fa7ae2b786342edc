"""Broken servers get a named error or a right result, in bounded time and memory."""

import copy
import multiprocessing
import resource
import signal
import time
from unittest.mock import ANY

import pytest
import requests

import syncstream
from syncstream import InvalidJson, StreamError, openai_chat_stream

from ..support import PATIENCE, URLLIB3_FUTURE, drain, sweep
from . import LONG, isolated, size
from .census import cap_memory
from .fuzz import CORPUS, check_reply


def survive(url, path, reader, options):
    cap_memory()
    signal.alarm(size(60, 300))
    name, _, view = reader.partition(".")
    started, count, ending = time.monotonic(), 0, None
    try:
        stream = getattr(syncstream, name)(requests.get(f"{url}/{path}", stream=True), **options)
        for _ in getattr(stream, view)() if view else stream:
            count += 1
    except StreamError as error:
        ending = type(error).__name__
    return {
        "error": ending,
        "items": count,
        "seconds": round(time.monotonic() - started, 2),
        "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def survive_each(url, cases):
    """Give each case a process and a cap of its own. A fork costs far less than a new Python."""
    fork, figures = multiprocessing.get_context("fork"), []
    results = fork.SimpleQueue()
    for case in cases:
        child = fork.Process(target=lambda *args: results.put(survive(url, *args)), args=case)
        child.start()
        child.join()
        assert child.exitcode == 0, case
        figures.append(results.get())
    return figures


LIMIT = size({"max_event_size": 2**20}, {})
REPLY_LIMIT = {"max_reply_size": size(2**20, 2**25)}  # The default is half of the cap.
IDLE = {"first_event_timeout": PATIENCE, "idle_timeout": size(0.2, 1)}
GZIP = {"gzip": True}

# Each is a path of the origin, a reader, its options, its error, and how many items come first.
BROKEN_SERVERS = {
    "text": [
        ("endless-line", "sse_stream", LIMIT, "EventTooLarge", 1),
        ("endless-line", "lines_of", LIMIT, "EventTooLarge", 2),
        ("endless-data", "sse_stream", LIMIT, "EventTooLarge", 1),
        ("comments", "sse_stream", IDLE, "IdleTimeout", 1),
        ("blank-lines", "sse_stream", IDLE, "IdleTimeout", 1),
        ("empty-deltas", "openai_chat_stream", IDLE, "IdleTimeout", 1),
        ("stray-json", "openai_chat_stream", IDLE, "IdleTimeout", 1),
        ("deep-json", "anthropic_stream", {}, "InvalidJson", 0),
    ],
    "framing": [
        ("too-long", "sse_stream", {}, "IncompleteStream", 1),
        ("endless-chunk-size", "sse_stream", {}, "IncompleteStream", 1),
        ("endless-chunk", "sse_stream", LIMIT, "EventTooLarge", 1),
        ("endless-trailers", "sse_stream", IDLE, "IdleTimeout", 1),
        ("bomb", "sse_stream", LIMIT, "EventTooLarge", 1),
        ("bomb-file", "sse_stream", LIMIT | GZIP, "EventTooLarge", 1),
        ("empty-members", "sse_stream", IDLE | GZIP, "IdleTimeout", 1),
        ("endless-file-name", "sse_stream", IDLE | GZIP, "IdleTimeout", 1),
        ("huge-frame", "bedrock_stream", {}, "EventTooLarge", 1),
        ("empty-frames", "bedrock_stream", IDLE, "IdleTimeout", 1),
        ("deep-frame", "bedrock_stream", {}, "InvalidJson", 1),
    ],
    "replies": [
        ("endless-bedrock", "bedrock_stream", REPLY_LIMIT, "EventTooLarge", ANY),
        ("far-block", "bedrock_stream", {}, "IncompleteStream", 2),
        ("endless-interaction", "gemini_interactions_stream", REPLY_LIMIT, "EventTooLarge", ANY),
        ("status-updates", "gemini_interactions_stream", IDLE, "IdleTimeout", 1),
        ("far-step", "gemini_interactions_stream", {}, "IncompleteStream", 1),
        ("like-events", "openai_chat_stream", REPLY_LIMIT, "EventTooLarge", ANY),
        ("endless-thought", "openai_chat_stream.iter_text", REPLY_LIMIT, "EventTooLarge", 0),
        ("endless-spaces", "openai_chat_stream", REPLY_LIMIT, "EventTooLarge", 1),
        ("deep-answer", "openai_chat_stream.iter_json", {}, "InvalidJson", ANY),
        ("endless-number", "openai_chat_stream.iter_json_items", REPLY_LIMIT, "EventTooLarge", 1),
    ],
}


# urllib3-future does its own framing, and refuses these in its own way.
NOT_OURS = ("endless-chunk", "endless-trailers") if URLLIB3_FUTURE else ()


@pytest.mark.parametrize("kind", BROKEN_SERVERS)
def test_broken_server(origin, kind):
    cases = [case for case in BROKEN_SERVERS[kind] if case[0] not in NOT_OURS]
    outcomes = isolated(survive_each, origin, [case[:3] for case in cases], quiet=True)
    for (path, reader, _, error, items), figures in zip(cases, outcomes, strict=True):
        print(f"\n{path}, {reader}: {figures}", end="")
        assert (figures["error"], figures["items"]) == (error, items), path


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
        for mutant in sweep(mutations(event), 10_000 if LONG else 40):
            outcomes.add(check_reply(name, [*events[:position], mutant, *events[position:]]))
    assert {"result", "InvalidJson"} <= outcomes
