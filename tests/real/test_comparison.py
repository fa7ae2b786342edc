"""What the README's comparison says of the OpenAI and Anthropic SDKs, and of us on the same bytes.

A failure here may mean that an SDK has improved, and that the README must say so.
"""

import json
import threading
from concurrent.futures import wait
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from syncstream import (
    IdleTimeout,
    IncompleteStream,
    SseEvent,
    anthropic_stream,
    open_stream,
    openai_chat_stream,
    openai_responses_stream,
)
from syncstream.testing import cut, repeat, stall, wait_for

from ..samples import block, block_delta, response_event
from ..support import PATIENCE, PING, TICK, blocked_in, drain, in_thread, say, sse

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore")]

TIMEOUT = 10 * TICK


class Api(NamedTuple):
    package: str
    client: str
    create: object
    read: object
    half: list  # The events of an answer that has said "Half" and has not finished.
    ping: object


def named(*events):
    return [SseEvent(json.dumps(event), event=event["type"]) for event in events]


APIS = {
    "openai-chat": Api(
        "openai",
        "OpenAI",
        lambda client: client.chat.completions.create(model="m", messages=[], stream=True),
        openai_chat_stream,
        [sse(say("Half"))],
        PING,
    ),
    "openai-responses": Api(
        "openai",
        "OpenAI",
        lambda client: client.responses.create(model="m", input="", stream=True),
        openai_responses_stream,
        named(
            response_event("created", response={"id": "r", "output": []}),
            response_event("output_text.delta", 0, content_index=0, delta="Half"),
        ),
        PING,
    ),
    "anthropic": Api(
        "anthropic",
        "Anthropic",
        lambda client: client.messages.create(model="m", messages=[], max_tokens=9, stream=True),
        anthropic_stream,
        named(
            {"type": "message_start", "message": {"role": "assistant", "content": []}},
            block(0, type="text", text=""),
            block_delta(0, "text_delta", text="Half"),
        ),
        named({"type": "ping"})[0],
    ),
}


@pytest.fixture(params=APIS)
def api(request):
    return APIS[request.param]


@pytest.fixture
def theirs(api):
    """Open the SDK's stream on a server, and read the half of the answer that it sends."""
    make_client = getattr(pytest.importorskip(api.package), api.client)
    with ExitStack() as stack:

        def start(server, timeout=6 * PATIENCE):
            client = make_client(api_key="x", base_url=server.url, timeout=timeout, max_retries=0)
            stream = api.create(stack.enter_context(client))
            assert "Half" in repr([next(stream) for _ in api.half])
            return stream

        yield start


def ours(api, server, **options):
    texts = api.read(open_stream("POST", server.url), **options).iter_text()
    assert next(texts) == "Half"
    return texts


def test_only_we_time_out_behind_pings(serve, api, theirs):
    server = serve(api.half, repeat(api.ping, every=TICK))
    drain(ours(api, server, idle_timeout=TIMEOUT, first_event_timeout=PATIENCE), IdleTimeout)

    reading = in_thread(list, theirs(server, TIMEOUT))
    assert not wait([reading], 3 * TIMEOUT).done


def test_the_sdks_timeout_does_fire_in_silence(serve, api, theirs):
    """So it is the pings that defeat it in the test above."""
    error = in_thread(list, theirs(serve(api.half, stall()), TIMEOUT)).exception(PATIENCE)
    assert "Timeout" in type(error).__name__


def test_only_our_close_wakes_the_reader(serve, api, theirs):
    speak = threading.Event()
    server = serve(api.half, wait_for(speak), api.ping, stall())
    texts = ours(api, server)
    reading = blocked_in(lambda: list(texts))
    texts.close()
    assert reading.result(PATIENCE) == []

    stream = theirs(server)
    reading = in_thread(list, stream)
    assert not wait([reading], TIMEOUT).done  # By now it is waiting on the socket.
    closing = in_thread(stream.close)
    assert not wait([reading], 2 * TIMEOUT).done
    speak.set()  # Only the server's next bytes wake it, which shows that it had been closed.
    assert not wait([reading, closing], PATIENCE).not_done


@pytest.mark.parametrize("framing", ["chunked", "close"])
def test_only_we_report_half_an_answer_that_ends_cleanly(serve, api, theirs, framing):
    server = serve(api.half, framing=framing)
    drain(ours(api, server), IncompleteStream)
    assert list(theirs(server)) == []


def test_both_report_half_an_answer_whose_connection_breaks(serve, api, theirs):
    server = serve(api.half, cut())
    drain(ours(api, server), IncompleteStream)
    _, error = drain(theirs(server), Exception)
    assert "without sending complete message body" in f"{error} {error.__cause__}"
