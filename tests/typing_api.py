"""The API as a user's editor sees it. mypy checks this file; nothing runs it."""

from decimal import Decimal
from typing import Any

import requests
from typing_extensions import assert_type

import syncstream
from syncstream import Delta, SseEvent, Stream, ToolCall
from syncstream.resumable import ResumableStreams


def readers(response: requests.Response) -> None:
    with syncstream.sse_stream(response, idle_timeout=30) as events:
        assert_type(next(events), SseEvent)
    assert_type(syncstream.ndjson_stream(b""), Stream[Any])
    assert_type(syncstream.ndjson_stream(b"", loads=Decimal), Stream[Decimal])
    assert_type(syncstream.iterate_with_idle_timeout([1], grace=1), Stream[int])
    assert_type(syncstream.collect(syncstream.lines_of(b""), lambda n, s: n + len(s), 0), int)
    syncstream.sse_stream(response, idle_timout=30)  # type: ignore[call-arg]


def replies(response: requests.Response) -> None:
    with syncstream.openai_chat_stream(response) as reply:
        assert_type(next(reply), Delta)
        assert_type(next(reply.iter_text()), str)
        assert_type(reply.result()["choices"][0]["message"]["tool_calls"][0], ToolCall)
    assert_type(syncstream.accumulate_anthropic_message(response)["content"][0]["type"], str)


def fixed_signatures(streams: ResumableStreams) -> None:
    assert_type(syncstream.relay(["a"], keepalive=3), syncstream.Relay)
    assert_type(streams.start(["a"]), str)
    syncstream.relay(["a"], idle_timeout=3)  # type: ignore[call-arg]
    streams.start(["a"], keepalive=3)  # type: ignore[call-arg]
    ResumableStreams(idle_timeout=3)  # type: ignore[call-arg]
