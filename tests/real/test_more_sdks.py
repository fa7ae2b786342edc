"""Bedrock and Gemini's Interactions, against their own SDKs on loopback."""

import json
from contextlib import closing

import pytest

from syncstream import (
    CancelToken,
    IdleTimeout,
    IncompleteStream,
    StreamCancelled,
    anthropic_stream,
    bedrock_stream,
    gemini_interactions_stream,
    open_reply,
)
from syncstream._formats.aws_events import AwsEventParser
from syncstream.testing import Script, stall

from .. import test_bedrock, test_gemini_interactions
from ..samples import SAMPLES, frame, frames, interaction, invoked, step, step_delta
from ..support import PATIENCE, TICK, drain, saw_disconnect, sse
from ..test_bedrock import CLAUDE, SAY, expected_of, reader_of, recorded
from ..test_recordings import each, without_nulls
from .test_sdk_sockets import aws

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore")]

THROTTLED = frame(b"{}", message_type="exception", exception_type="throttlingException")


def from_boto3(read, server, **fields):
    client = aws("bedrock-runtime", server.url)
    if read is bedrock_stream:
        return client.converse_stream(modelId="m", **fields)
    return client.invoke_model_with_response_stream(modelId="m", body="{}")


@pytest.fixture
def ask_gemini():
    genai, clients = pytest.importorskip("google.genai"), []

    def ask(server, input="Hi"):
        clients.append(genai.Client(api_key="x", http_options={"base_url": server.url}))
        return clients[-1].interactions.create(model="m", input=input, stream=True)

    yield ask
    for client in clients:
        client.close()


@recorded
@each(test_bedrock.RECORDINGS)
def test_framing_agrees_with_botocore(path):
    theirs = pytest.importorskip("botocore.eventstream").EventStreamBuffer()
    theirs.add_data(path.read_bytes())
    expected = [
        {m.headers[":event-type"]: {k: v for k, v in json.loads(m.payload).items() if k != "p"}}
        for m in theirs
    ]
    assert AwsEventParser().feed(path.read_bytes()) == expected != []


@recorded
@each(test_bedrock.RECORDINGS)
def test_recording_through_boto3_and_back(serve, path):
    read, body = reader_of(path), path.read_bytes()
    reply = read(from_boto3(read, serve(body)))
    expected = expected_of(path)
    expected["usage"].pop("serverToolUsage", None)  # boto3 drops what its model does not list.
    assert without_nulls(reply.result()) == expected
    if read is bedrock_stream:  # boto3 checks the messages, and encodes their blobs.
        server = serve(body)
        with closing(from_boto3(read, server, messages=reply.answer().messages)["stream"]):
            assert json.loads(server.requests[0].body)["messages"] == read(body).answer().messages


@pytest.mark.parametrize("unwrap", [False, True])
@pytest.mark.parametrize("error", [IdleTimeout, StreamCancelled])
@pytest.mark.parametrize("read", [bedrock_stream, anthropic_stream])
def test_stopping_closes_boto3s_socket(serve, read, error, unwrap):
    claude = map(invoked, SAMPLES["anthropic"].events[:3])
    server = serve(frames(SAY) if read is bedrock_stream else frames(*claude), stall())
    source, token = from_boto3(read, server), CancelToken()
    source = (source.get("stream") or source["body"]) if unwrap else source
    idle = 4 * TICK if error is IdleTimeout else PATIENCE
    reply = read(source, first_event_timeout=PATIENCE, idle_timeout=idle, cancel=token)
    next(reply)
    if error is StreamCancelled:
        token.cancel()
    assert drain(reply, error)[1].partial
    assert saw_disconnect(server)


def test_boto3s_errors_have_partial(serve):
    for rest in (THROTTLED, frames(SAY)[:-1] + b"?", frames(SAY)[:-1]):
        reply = bedrock_stream(from_boto3(bedrock_stream, serve(frames(SAY), rest)))
        _, error = drain(reply, Exception)
        assert isinstance(error, IncompleteStream) or "botocore" in type(error).__module__
        assert error.partial["output"]["message"]["content"] == [{"text": "a"}]


def test_throttling_inside_boto3s_stream_is_retried(serve):
    server = serve(Script(THROTTLED), Script(CLAUDE))
    reply = open_reply(
        lambda: anthropic_stream(from_boto3(anthropic_stream, server)), retry_delay=0
    )
    assert reply.answer().text == "Hi 🌍"


@recorded
@each(test_gemini_interactions.RECORDINGS)
def test_recording_through_genai_and_back(serve, ask_gemini, path):
    from google.genai.interactions import Interaction

    body = path.read_bytes()
    direct = gemini_interactions_stream(body)
    reply = gemini_interactions_stream(ask_gemini(serve(body)))
    assert reply.answer() == direct.answer()
    for result in (direct.result(), reply.result()):
        steps = Interaction.model_validate(result).steps
        assert [each.model_dump(exclude_none=True) for each in steps] == result["steps"]
    ask_gemini(server := serve(body), reply.answer().messages).close()
    assert json.loads(server.requests[0].body)["input"] == reply.answer().messages


def test_step_that_genai_does_not_know_is_kept(serve, ask_gemini):
    body = sse(
        step(0, "new", a=1), step_delta(0, "new", b=2), interaction("completed", status="completed")
    )
    result = gemini_interactions_stream(ask_gemini(serve(body))).result()
    assert result["steps"] == [{"type": "new", "a": 1, "b": 2}]


def test_genai_stream_that_stops_short(serve, ask_gemini):
    half = sse(step_delta(0, "text", text="a"))
    assert drain(gemini_interactions_stream(ask_gemini(serve(half))), IncompleteStream)[0]
    server = serve(half, stall())
    limits = {"first_event_timeout": PATIENCE, "idle_timeout": 4 * TICK}
    assert drain(gemini_interactions_stream(ask_gemini(server), **limits), IdleTimeout)[0]
    assert saw_disconnect(server)
