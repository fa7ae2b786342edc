"""`open_reply` with the providers' own SDKs as senders."""

import json
import threading
from contextlib import ExitStack

import pytest

import syncstream
from syncstream import CancelToken, FirstEventTimeout, StreamCancelled, open_reply
from syncstream.testing import Script, cut, stall, wait_for

from ..samples import frame, frames
from ..support import PATIENCE, TICK, chunk, eventually, in_thread, saw_disconnect, say, sse
from ..test_open_reply import opened
from .test_sdk_sockets import named

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore")]

ASK = {"model": "m", "messages": [], "stream": True}


class OpenAI:
    start = sse(chunk({"role": "assistant"}))
    text = sse(say("a"))
    end = sse(chunk(finish="stop"), "[DONE]")
    overloaded = sse({"error": {"type": "server_error", "message": "Sorry"}})
    invalid = sse({"error": {"type": "invalid_request_error", "message": "No"}})

    @staticmethod
    def sender(url, enter):
        client = enter(
            pytest.importorskip("openai").OpenAI(api_key="x", base_url=url, max_retries=0)
        )
        create = client.chat.completions.create
        return lambda: syncstream.openai_chat_stream(create(**ASK))


class Anthropic:
    start = named({"type": "message_start", "message": {"content": [], "usage": {}}})
    text = named(
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
    )
    end = named(
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    )
    overloaded = named({"type": "error", "error": {"type": "overloaded_error", "message": "Sorry"}})
    invalid = named({"type": "error", "error": {"type": "invalid_request_error", "message": "No"}})

    @staticmethod
    def sender(url, enter):
        sdk = pytest.importorskip("anthropic")
        create = enter(sdk.Anthropic(api_key="x", base_url=url, max_retries=0)).messages.create
        return lambda: syncstream.anthropic_stream(create(**ASK, max_tokens=1))


def exception(kind, message):
    headers = {"message_type": "exception", "exception_type": kind}
    return frame(json.dumps({"message": message}).encode(), **headers)


class Boto3:
    start = frames({"messageStart": {"role": "assistant"}})
    text = frames({"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "a"}}})
    end = frames(
        {"messageStop": {"stopReason": "end_turn"}}, {"metadata": {"usage": {"inputTokens": 1}}}
    )
    overloaded = exception("throttlingException", "Sorry")
    invalid = exception("validationException", "No")

    @staticmethod
    def sender(url, enter):
        config = pytest.importorskip("botocore.config").Config(retries={"total_max_attempts": 1})
        keys = {"aws_access_key_id": "x", "aws_secret_access_key": "x", "region_name": "us-east-1"}
        client = pytest.importorskip("boto3").client(
            "bedrock-runtime", endpoint_url=url, config=config, **keys
        )
        return lambda: syncstream.bedrock_stream(client.converse_stream(modelId="m"))


@pytest.fixture(params=[OpenAI, Anthropic, Boto3])
def sdk(request):
    return request.param


@pytest.fixture
def after(sdk, serve):
    """Return a server that plays this script and then a whole reply, and a sender to it."""
    with ExitStack() as stack:

        def start(script):
            server = serve(script, Script(sdk.start, sdk.text, sdk.end))
            return server, sdk.sender(server.url, stack.enter_context)

        yield start


def refusal(status, code="x", **headers):
    body = json.dumps({"error": {"code": code}, "message": "No"})
    return Script(body, status=status, headers={"Content-Type": "application/json", **headers})


def test_failures_that_may_pass_are_retried(sdk, after):
    refusals = map(refusal, (408, 429, 500, 529))
    breaks = Script(cut(), framing="raw"), Script(sdk.start, cut()), Script(sdk.start)
    for failure in (*refusals, *breaks, Script(sdk.start, sdk.overloaded)):
        reply, seen = opened(after(failure)[1])
        assert not isinstance(reply, Exception)
        assert (list(reply.iter_text()), reply.answer().outcome, len(seen)) == (["a"], "stop", 1)


def test_other_failures_are_not(sdk, after):
    refusals = [refusal(400), refusal(403), refusal(503, **{"x-should-retry": "false"})]
    refusals += [refusal(429, **{"Retry-After": "61"})]
    refusals += [refusal(429, "insufficient_quota")] * (sdk is not Boto3)
    for failure in (*refusals, Script(sdk.start, sdk.invalid)):
        server, send = after(failure)
        error, seen = opened(send)
        assert (isinstance(error, Exception), seen, len(server.requests)) == (True, [], 1)


def test_retry_after_is_kept(after):
    _, ((_, _, delay),) = opened(after(refusal(429, **{"retry-after-ms": "200"}))[1])
    assert delay == pytest.approx(0.2)


def test_failure_after_the_first_delta_is_not_retried(sdk, after):
    server, send = after(Script(sdk.start, sdk.text, sdk.overloaded))
    reply, _ = opened(send)
    with pytest.raises(Exception, match="Sorry"):
        reply.answer()
    assert (reply.answer_so_far().text, len(server.requests)) == ("a", 1)


def test_stall_after_the_headers_is_disconnected_and_retried(sdk, after):
    server, send = after(Script(sdk.start, stall()))
    reply, seen = opened(send, first_event_timeout=20 * TICK)
    assert (reply.answer().text, type(seen[0][0])) == ("a", FirstEventTimeout)
    assert saw_disconnect(server)


def test_cancelled_request_is_closed_when_its_headers_come(sdk, after):
    released, token = threading.Event(), CancelToken()
    server, send = after(Script(sdk.start, stall(), before=wait_for(released)))
    opening = in_thread(open_reply, send, cancel=token)
    server.wait_for_request(0, PATIENCE)
    token.cancel()
    assert type(opening.exception(PATIENCE)) is StreamCancelled
    released.set()
    assert (saw_disconnect(server), len(server.requests)) == (True, 1)
    assert eventually(lambda: "syncstream-request" not in str(threading.enumerate()))
