"""Recordings that each show one way in which real servers surprise a reader."""

import json

import pytest

from syncstream import IncompleteStream, WrongFormat
from syncstream.testing import cut, pause

from .samples import SAMPLES
from .support import SHARED, TICK, drain, get

FOLDER = SHARED / "more-streams"

pytestmark = pytest.mark.skipif(
    not FOLDER.is_dir(), reason="no recordings in ../shared/more-streams"
)


def recording(name):
    return SAMPLES[name.partition("/")[0]].read, (FOLDER / f"{name}.sse").read_bytes()


def reply_of(name):
    read, body = recording(name)
    return read(body)


def split_after(body, marker):
    """Cut a body after the first event that holds `marker`."""
    end = body.replace(b"\r\n\r\n", b"\r\r\n\n").index(b"\n\n", body.index(marker)) + 2
    return body[:end], body[end:]


def test_gemini_stop_before_the_result_of_its_code(serve):
    read, body = recording("gemini/stop-before-code-result")
    start, rest = split_after(body, b"STOP")
    reply = read(get(serve(start, pause(5 * TICK), rest)), grace=0)
    assert "".join(reply.iter_text()) == "résultats ✅ 42 et 142."
    for end in ((), cut()):
        drain(read(get(serve(start, end))), IncompleteStream)


def test_answer_after_the_finish(serve):
    read, body = recording("openai-chat/answer-after-finish")
    start, rest = split_after(body, b'"stop"')
    assert "".join(read(get(serve(start, pause(3.3), rest))).iter_text()) == "Hello"
    drain(read(get(serve(start, cut()))), IncompleteStream)


def test_second_message_start():
    _, error = drain(reply_of("anthropic/second-message-start"), IncompleteStream)
    assert error.partial["id"] == "msg_first"
    assert [("input" in block) for block in error.partial["content"]] == [False, False]


def test_channel_is_only_a_label():
    message = reply_of("openai-chat/groq-channel-tool-call").result()["choices"][0]["message"]
    assert message.keys() == {"role", "content", "reasoning", "tool_calls"}


def test_usage_under_x_groq():
    assert reply_of("openai-chat/usage-under-x-groq").result()["usage"]["total_tokens"] == 21


def test_call_with_no_id_and_no_finish():
    reply = reply_of("openai-chat/no-tool-id-no-finish")
    (delta,) = reply
    (call,) = reply.result()["choices"][0]["message"]["tool_calls"]
    assert (delta.tool_id, delta.text) == (call["id"], "{}")
    assert call["id"]


def test_apply_patch():
    read, body = recording("openai-responses/apply-patch")
    reply = read(body)
    arguments = "".join(delta.text for delta in reply if delta.tool_name == "apply_patch_call")
    assert json.loads(arguments) == reply.result()["output"][0]["operation"]
    _, error = drain(read(split_after(body, b'"delta":"##"')[0]), IncompleteStream)
    assert error.partial["output"][0]["operation"]["diff"] == "+##"


@pytest.mark.parametrize(
    ("name", "format"), [("cohere-v2", "Cohere"), ("legacy-completions", "legacy")]
)
def test_other_formats_are_named(sample, name, format):
    body = (FOLDER / "other" / f"{name}.sse").read_bytes()
    assert format in str(drain(sample.read(body), WrongFormat)[1])


def test_cut_arguments_that_are_reported_as_a_call():
    answer = reply_of("openai-chat/cut-arguments-reported-as-tool-calls").answer()
    assert (answer.outcome, answer.tool_calls) == ("length", [])
