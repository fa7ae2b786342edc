"""Stopping a stream of an SDK or of httpx disconnects, and harms no other request."""

import json
import socket
import threading
from contextlib import ExitStack

import pytest

from syncstream import (
    CancelToken,
    IdleTimeout,
    IncompleteStream,
    StreamCancelled,
    abort,
    iterate_with_idle_timeout,
    sse_stream,
)
from syncstream.testing import Script, stall, wait_for

from ..samples import frames
from ..support import PATIENCE, TICK, A, B, data, drain, in_thread, saw_disconnect, say, sse
from ..test_foreign import LIMITS, _no_thread_is_left, guarded, with_gil  # noqa: F401

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore")]


def named(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


CHAT = sse({**say("a"), "object": "chat.completion.chunk", "id": "1", "created": 1, "model": "m"})
RESPONSES = named({"type": "response.created", "response": {"output": []}})
MESSAGES = named(
    {"type": "message_start", "message": {"content": [], "usage": {}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
)
GEMINI = sse({"candidates": [{"content": {"parts": [{"text": "a"}]}}]})
BEDROCK = frames({"messageStart": {"role": "assistant"}})
ASK = {"model": "m", "messages": []}


def openai(url, enter):
    return enter(pytest.importorskip("openai").OpenAI(api_key="x", base_url=url))


def anthropic(url, enter):
    return enter(pytest.importorskip("anthropic").Anthropic(api_key="x", base_url=url)).messages


def gemini(url, enter):
    genai = pytest.importorskip("google.genai")
    client = enter(genai.Client(api_key="x", http_options={"base_url": url}))
    return client.models.generate_content_stream(model="m", contents="")


def aws(service, url):
    keys = {"aws_access_key_id": "x", "aws_secret_access_key": "x", "region_name": "us-east-1"}
    return pytest.importorskip("boto3").client(service, endpoint_url=url, **keys)


def httpx(url, enter, name="httpx"):
    return enter(enter(pytest.importorskip(name).Client()).stream("GET", url))


STREAMS = {
    "openai": (CHAT, lambda u, e: openai(u, e).chat.completions.create(**ASK, stream=True)),
    "openai-helper": (CHAT, lambda u, e: e(openai(u, e).chat.completions.stream(**ASK))),
    "responses": (RESPONSES, lambda u, e: e(openai(u, e).responses.stream(model="m", input=""))),
    "anthropic": (MESSAGES, lambda u, e: anthropic(u, e).create(**ASK, max_tokens=1, stream=True)),
    "anthropic-helper": (MESSAGES, lambda u, e: e(anthropic(u, e).stream(**ASK, max_tokens=1))),
    "text": (MESSAGES, lambda u, e: e(anthropic(u, e).stream(**ASK, max_tokens=1)).text_stream),
    "gemini": (GEMINI, gemini),
    "bedrock": (
        BEDROCK,
        lambda u, e: aws("bedrock-runtime", u).converse_stream(modelId="m")["stream"],
    ),
    "s3": (
        b"a\nb",
        lambda u, e: aws("s3", u).get_object(Bucket="b", Key="k")["Body"].iter_lines(1),
    ),
    "httpx": (A, lambda u, e: httpx(u, e).iter_bytes()),
    "httpx2": (A, lambda u, e: httpx(u, e, "httpx2").iter_lines()),
}


@pytest.fixture(params=[pytest.param(n, marks=[with_gil] * (n == "gemini")) for n in STREAMS])
def stalled(request, serve):
    """A server that stalls after its first item, and a client's stream of it."""
    body, connect = STREAMS[request.param]
    server = serve(body, stall())
    with ExitStack() as stack:
        yield server, connect(server.url, stack.enter_context)


@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: (item for item in s)])
def test_timeout_disconnects(stalled, wrap):
    server, source = stalled
    assert drain(guarded(wrap(source)), IdleTimeout)[0]
    assert saw_disconnect(server)


@pytest.mark.parametrize("while_reading", [True, False])
def test_cancel_disconnects(stalled, while_reading):
    server, source = stalled
    stream = iterate_with_idle_timeout(source, cancel=(token := CancelToken()))
    next(stream)
    while while_reading and stream.poll(TICK):
        next(stream)
    token.cancel()
    assert saw_disconnect(server)
    drain(stream, StreamCancelled)


@pytest.mark.parametrize("while_reading", [True, False])
def test_abort_disconnects(stalled, while_reading):
    server, source = stalled
    stream = iterate_with_idle_timeout(source)
    next(stream)
    while while_reading and stream.poll(TICK):
        next(stream)
    abort(source)
    assert saw_disconnect(server)
    error = drain(stream, Exception)[1]
    from_boto3 = type(error).__name__ in ("ProtocolError", "ResponseStreamingError")
    assert isinstance(error, IncompleteStream) or from_boto3


@pytest.mark.parametrize("name", ["httpx", "httpx2"])
def test_pooled_connection_is_left_alone(serve, certificate, name):
    go = threading.Event()
    server = serve(Script(A), Script(wait_for(go), B), tls=certificate[0])
    with pytest.importorskip(name).Client(verify=certificate[1]) as client:
        with client.stream("GET", server.url) as first:
            assert data(sse_stream(first.iter_bytes())) == ["a"]
        with client.stream("GET", server.url) as second:
            assert second.extensions["network_stream"] is first.extensions["network_stream"]
            abort(first)
            go.set()
            assert second.read() == B


def test_http2_connection_is_left_alone():
    """The server ends both requests only when the second has come, on the same connection."""
    h2 = pytest.importorskip("h2.connection")
    config = pytest.importorskip("h2.config").H2Configuration(client_side=False)

    def answer(listener):
        peer = h2.H2Connection(config)
        peer.initiate_connection()
        with listener.accept()[0] as sock:
            while received := sock.recv(65536):
                for event in peer.receive_data(received):
                    if type(event).__name__ == "RequestReceived":
                        peer.send_headers(event.stream_id, [(":status", "200")])
                        peer.send_data(event.stream_id, A)
                        if event.stream_id > 1:
                            peer.end_stream(1), peer.end_stream(event.stream_id)
                sock.sendall(peer.data_to_send())

    client = pytest.importorskip("httpx").Client(http1=False, http2=True, timeout=PATIENCE)
    with socket.create_server(("127.0.0.1", 0)) as listener, client:
        in_thread(answer, listener)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with client.stream("GET", url) as first:
            assert data(drain(sse_stream(first.iter_bytes(), **LIMITS), IdleTimeout)[0]) == ["a"]
            abort(first)
            second = client.get(url)
        assert (second.content, second.extensions["stream_id"]) == (A, 3)
