"""Bedrock's binary framing, ConverseStream, and Claude inside that framing."""

import gzip
import json
import random
import struct

import pytest

from syncstream import (
    Delta,
    EventTooLarge,
    IncompleteStream,
    InvalidJson,
    NotAnEventStream,
    ProviderError,
    Usage,
    WrongFormat,
    anthropic_stream,
    bedrock_stream,
    sse_stream,
)
from syncstream._cli.command import main
from syncstream._formats.aws_events import AwsEventParser
from syncstream.testing import Script, cut, stall

from .samples import SAMPLES, checksummed, converse_delta, converse_start, frame, frames, invoked
from .support import PATIENCE, SHARED, deliveries, drain, get, pieces, saw_disconnect
from .test_recordings import each, without_nulls

RECORDINGS = sorted((SHARED / "more-streams").glob("bedrock-*/*.eventstream"))
recorded = pytest.mark.skipif(not RECORDINGS, reason="no recordings in ../shared/more-streams")

SAY = converse_delta(0, text="a")
USAGE = {"metadata": {"usage": {"inputTokens": 1}}}
CALL = converse_start(1, toolUse={"toolUseId": "c", "name": "f", "type": "tool_use"})
CALL_STOP = {"contentBlockStop": {"contentBlockIndex": 1}}
CLAUDE = frames(*map(invoked, SAMPLES["anthropic"].events))


def stop(reason="end_turn"):
    return {"messageStop": {"stopReason": reason}}


def reply_of(*events, reason="end_turn"):
    return bedrock_stream(frames(*events, stop(reason), USAGE))


def content(result):
    return result["output"]["message"]["content"]


def reader_of(path):
    return bedrock_stream if path.parent.name == "bedrock-converse" else anthropic_stream


def expected_of(path):
    return without_nulls(json.loads(path.with_suffix(".expected.json").read_bytes()))


def test_any_damaged_byte_raises_after_the_frames_before_it():
    one = frames(SAY)
    for at in range(2 * len(one)):
        body = bytearray(2 * one + frames(stop()))
        body[at] ^= 0xFF
        deltas, error = drain(bedrock_stream(body), IncompleteStream)
        assert len(deltas) == at // len(one)
        assert "checksum" in str(error)


def test_half_a_frame_is_a_broken_connection():
    assert "middle of a frame" in str(drain(bedrock_stream(frames(SAY)[:-1]), IncompleteStream)[1])
    assert content(bedrock_stream(frames(SAY, stop(), USAGE)[:-1]).result()) == [{"text": "a"}]
    drain(bedrock_stream(frames(SAY, stop(), SAY, stop(), USAGE)[:-1]), IncompleteStream)


@pytest.mark.parametrize("before", [b"", frames(SAY)])
@pytest.mark.parametrize("size", [1001, 2**32 - 1])
def test_large_frame_is_refused_from_its_prelude(serve, before, size):
    server = serve(before + checksummed(struct.pack(">II", size, 0)), stall())
    reply = bedrock_stream(get(server), max_event_size=1000, total_timeout=PATIENCE)
    assert len(drain(reply, EventTooLarge)[0]) == bool(before)
    assert saw_disconnect(server)


def test_frame_of_exactly_the_limit_passes():
    assert bedrock_stream(frames(SAY, stop()), max_event_size=len(frames(SAY))).result()


def test_headers_of_every_type_padding_and_unknown_events_are_passed_over():
    values = [b"", b"", b"1", b"22", b"4444", b"8" * 8, b"\0\1\xff", b"\0\1s", b"8" * 8, b"u" * 16]
    headers = b"".join(b"\1h" + bytes([kind]) + value for kind, value in enumerate(values))
    body = frame(b'{"p": "abc", "a": 1}', headers, event_type="new") + frame() + frames(stop())
    for chunks in deliveries(body):
        assert list(bedrock_stream(chunks).iter_events()) == [{"new": {"a": 1}}, stop()]


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (frame(raw_headers=b"\1h\x0a"), IncompleteStream),
        (frame(raw_headers=b"\1h\7\0\5a"), IncompleteStream),
        (checksummed(struct.pack(">II", 0, 0)), IncompleteStream),
        (frame(b'{"lost', event_type="contentBlockDelta"), InvalidJson),
        (frames({"chunk": {"bytes": "not base64"}}), InvalidJson),
    ],
)
def test_unreadable_frame_with_good_checksums_raises(bad, error):
    assert drain(bedrock_stream(frames(SAY) + bad + frames(stop())), error)[0]


@pytest.mark.parametrize("read", [bedrock_stream, anthropic_stream])
@pytest.mark.parametrize(
    ("kind", "retryable"),
    [
        ("throttlingException", True),
        ("serviceUnavailableException", True),
        ("internalServerException", True),
        ("modelStreamErrorException", True),
        ("modelTimeoutException", True),
        ("validationException", False),
        ("accessDeniedException", False),
    ],
)
def test_exception_and_error_frames(read, kind, retryable):
    for body in (
        frame(b'{"message": "no"}', message_type="exception", exception_type=kind),
        frame(b"no", message_type="exception", exception_type=kind),
        frame(message_type="error", error_code=kind, error_message="no"),
        frames({kind: {"message": "no"}}),
    ):
        _, error = drain(read(body), ProviderError)
        assert (error.payload, error.retryable) == ({"type": kind, "message": "no"}, retryable)
        assert error.partial


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (CLAUDE, "anthropic_stream"),
        (b'{"metrics": {"latencyMs": 1}, "output": {}}', "ConverseStream"),
        ({"output": {}, "stopReason": "end_turn"}, "ConverseStream"),
        (b"<html>Sign in</html>", "Sign in"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0", "not an AWS event stream"),
    ],
)
def test_other_bodies_are_named(source, advice):
    assert advice in str(drain(bedrock_stream(source), WrongFormat)[1])


def test_parser_alone_refuses_text():
    with pytest.raises(WrongFormat, match="sse_stream"):
        AwsEventParser().feed(b"data: not a frame\n\n")


def test_claude_is_the_same_in_either_framing():
    expected = anthropic_stream(SAMPLES["anthropic"].whole).answer()
    for source in (CLAUDE, pieces(CLAUDE, random.Random(1), 1)):
        assert anthropic_stream(source).answer() == expected


@pytest.mark.parametrize("flag", ["--verbose", "--gzip"])
@pytest.mark.parametrize(
    ("format", "body"),
    [("anthropic", CLAUDE), ("bedrock", SAMPLES["bedrock"].whole)],
    ids=["a", "b"],
)
def test_command_reads_frames(tmp_path, capsys, flag, format, body):
    (path := tmp_path / "saved").write_bytes(gzip.compress(body) if flag == "--gzip" else body)
    assert main([str(path), "--format", format, flag]) == 0
    assert "Hi 🌍" in capsys.readouterr().out


def test_metadata_is_the_last_event_only_after_the_stop(serve):
    assert bedrock_stream(frames(USAGE, SAY, stop())).answer().usage == Usage(1)
    drain(bedrock_stream(frames(SAY, USAGE)), IncompleteStream)
    assert bedrock_stream(frames(SAY, USAGE), require_finish=False).answer().text == "a"
    response = get(serve(frames(SAY, stop(), USAGE), stall()))
    assert bedrock_stream(response, grace=10 * PATIENCE, total_timeout=PATIENCE).result()


def test_second_message_and_malformed_output_raise():
    _, error = drain(reply_of(SAY, {"messageStart": {}}, SAY), IncompleteStream)
    assert content(error.partial) == [{"text": "a"}]
    drain(reply_of(SAY, reason="malformed_tool_use"), ProviderError)


@pytest.mark.parametrize(
    ("arguments", "reason", "outcome"),
    [
        ("", "tool_use", "tool_calls"),
        ("", "max_tokens", "length"),
        ('{"a"', "tool_use", "length"),
        ("{}", "guardrail_intervened", "refusal"),
    ],
)
def test_call_is_sent_back_only_if_it_will_be_run(arguments, reason, outcome):
    reply = reply_of(
        SAY, CALL, converse_delta(1, toolUse={"input": arguments}), CALL_STOP, reason=reason
    )
    answer = reply.answer()
    use = [{"toolUse": {"toolUseId": "c", "name": "f", "input": {}}}] * (outcome == "tool_calls")
    assert (answer.outcome, answer.messages[0]["content"]) == (outcome, [{"text": "a"}, *use])
    assert ("input" in content(reply.result())[1]["toolUse"]) == (outcome != "length")


def test_providers_tool_is_no_call_and_needs_its_result():
    use = converse_start(0, toolUse={"toolUseId": "s", "name": "run", "type": "server_tool_use"})
    reply = reply_of(use, converse_start(1, toolResult={"toolUseId": "s"}))
    assert list(reply) == [Delta("provider_tool", "", 0, None, "s", "run")]
    assert (reply.answer().outcome, len(reply.answer().messages[0]["content"])) == ("stop", 2)
    assert reply_of(use).answer().messages == []


def test_unsigned_reasoning_and_blank_text_are_not_sent_back():
    unsigned = converse_delta(0, reasoningContent={"text": "Hm."})
    reply = reply_of(unsigned, converse_delta(1, text=" "), converse_delta(2, text="a"))
    assert reply.answer().messages[0]["content"] == [{"text": "a"}]


@pytest.mark.parametrize(("parts", "whole"), [(["YQ==", "Yg=="], "YWI="), ([b"a", b"b"], b"ab")])
def test_blob_goes_back_in_the_form_that_it_came_in(parts, whole):
    events = [converse_delta(0, reasoningContent={"redactedContent": part}) for part in parts]
    reply = bedrock_stream([*events, converse_delta(1, text="a"), stop()])
    assert content(reply.result())[0]["reasoningContent"] == {"redactedContent": "YWI="}
    assert reply.answer().messages[0]["content"][0]["reasoningContent"]["redactedContent"] == whole


def test_input_includes_the_cache():
    usage = {
        "inputTokens": 1,
        "outputTokens": 2,
        "cacheReadInputTokens": 4,
        "cacheWriteInputTokens": 8,
    }
    assert bedrock_stream([stop(), {"metadata": {"usage": usage}}]).answer().usage == Usage(
        13, 2, 4
    )


@recorded
@each(RECORDINGS)
def test_recording_whole_and_in_pieces(serve, path):
    body = path.read_bytes()
    for source in (get(serve(body)), *(pieces(body, random.Random(6), n) for n in (1, 7, 300))):
        assert without_nulls(reader_of(path)(source).result()) == expected_of(path)


@recorded
@each(RECORDINGS)
def test_no_cut_of_a_recording_before_its_finish_passes(serve, session, path):
    read, body, ends = reader_of(path), path.read_bytes(), [0]
    while ends[-1] < len(body):
        ends.append(ends[-1] + struct.unpack_from(">I", body, ends[-1])[0])
    server = serve(handler=lambda request: Script(body[: int(request.body)], cut()))
    for end in ends[1:-1]:  # The finish is the last frame but one.
        for length in (end - 1, end, end + 5) if end < ends[-2] else (end - 1,):
            drain(read(body[:length]), IncompleteStream)
        drain(read(session.post(server.url, data=str(end - 1), stream=True)), IncompleteStream)
    assert read(body[: ends[-2]]).answer().text == read(body).answer().text


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize("kind", [None, "application/vnd.amazon.eventstream", "text/event-stream"])
def test_a_plain_sse_stream_names_the_reader_for_frames(serve, kind, size):
    body = SAMPLES["bedrock"].whole
    chunks = [body[at : at + size] for at in range(0, len(body), size)]
    events = sse_stream(get(serve(Script(chunks, headers={"Content-Type": kind}))))
    items, error = drain(events, NotAnEventStream)
    assert items == []
    assert "read it with bedrock_stream" in str(error)
