"""Gemini's Interactions."""

import json
import random

import pytest

from syncstream import (
    Call,
    Delta,
    IncompleteStream,
    ProviderError,
    gemini_interactions_stream,
)

from .samples import interaction, step, step_delta
from .support import SHARED, drain, pieces, sse
from .test_recordings import each

RECORDINGS = sorted((SHARED / "more-streams" / "gemini-interactions").glob("*.sse"))
recorded = pytest.mark.skipif(not RECORDINGS, reason="no recordings in ../shared/more-streams")

SAY = step_delta(0, "text", text="a")
SAID = {"type": "model_output", "content": [{"type": "text", "text": "a"}]}
CALL = step(1, "function_call", id="c", name="f", arguments={})


def reply_of(*events, status="completed", **fields):
    last = interaction("completed", status=status, **fields)
    return gemini_interactions_stream(sse(interaction("created"), *events, last, "[DONE]"))


def test_done_is_no_finish():
    body = sse(SAY, "[DONE]")
    assert drain(gemini_interactions_stream(body), IncompleteStream)[1].partial["steps"] == [SAID]
    assert gemini_interactions_stream(body, require_finish=False).answer().text == "a"


def test_second_interaction_raises_with_the_first():
    _, error = drain(reply_of(SAY, interaction("created", id="j"), SAY), IncompleteStream)
    assert (error.partial["id"], error.partial["steps"]) == ("i", [SAID])


def test_failed_status_raises():
    drain(reply_of(SAY, status="cancelled"), ProviderError)
    drain(reply_of({"event_type": "interaction.status_update", "status": "failed"}), ProviderError)
    failed = reply_of(status="failed", errors=[{"code": "unavailable"}])
    assert drain(failed, ProviderError)[1].retryable


@pytest.mark.parametrize(
    ("events", "status", "outcome"),
    [
        ([], "completed", "stop"),
        ([], "requires_action", "paused"),
        ([CALL], "incomplete", "length"),
        ([CALL, step_delta(1, "arguments_delta", arguments='{"a"')], "requires_action", "length"),
        ([step(1, "thought", signature="s")], "budget_exceeded", "length"),
    ],
)
def test_outcome_and_what_is_sent_back(events, status, outcome):
    answer = reply_of(SAY, *events, status=status).answer()
    assert (answer.outcome, answer.messages) == (outcome, [SAID])


@pytest.mark.parametrize(
    "more", [[], [step_delta(0, "arguments_delta", arguments='{"a":1}')]], ids=["once", "twice"]
)
def test_arguments_in_the_start_are_told_once(more):
    reply = reply_of(step(0, "function_call", id="c", name="f", arguments={"a": 1}), *more)
    assert "".join(delta.text for delta in reply) == '{"a":1}'
    assert reply.answer().tool_calls == [Call("c", "f", '{"a":1}')]


def test_providers_tool():
    reply = reply_of(
        step(0, "google_search_call", id="s"),
        step_delta(0, "google_search_call", arguments={"q": 1}, signature="x"),
        step(1, "google_search_result", call_id="s"),
        step_delta(1, "google_search_result", result=[1]),
    )
    opening = Delta("provider_tool", "", 0, None, "s", "google_search_call")
    assert list(reply) == [opening, opening._replace(text='{"q":1}')]
    assert reply.answer().outcome == "stop"
    assert reply.answer().messages == [
        {"type": "google_search_call", "id": "s", "arguments": {"q": 1}, "signature": "x"},
        {"type": "google_search_result", "call_id": "s", "result": [1]},
    ]


def test_annotations_and_media_keep_their_places():
    note = step_delta(0, "text_annotation_delta", annotations=[{"url": "u"}])
    reply = reply_of(SAY, note, SAY, step_delta(0, "image", data="aQ=="), step_delta(0, "new"), SAY)
    assert reply.result()["steps"][0]["content"] == [
        {"type": "text", "text": "aa", "annotations": [{"url": "u"}]},
        {"type": "image", "data": "aQ=="},
        {"type": "text", "text": "a"},
    ]


def test_steps_in_the_last_event_count_only_if_none_were_streamed():
    for streamed in ([], [SAY]):
        answer = reply_of(*streamed, steps=[SAID]).answer()
        assert (answer.text, answer.messages) == ("a", [SAID])


@recorded
@each(RECORDINGS)
def test_recording_whole_and_in_pieces(path):
    body = path.read_bytes()
    events = [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data: {")]
    deltas = [event["delta"] for event in events if "delta" in event]
    for source in (body, *(pieces(body, random.Random(6), n) for n in (1, 7, 300))):
        reply = gemini_interactions_stream(source)
        answer, result = reply.answer(), reply.result()
        assert result == events[-1]["interaction"] | {"steps": answer.messages}
        assert answer.text == "".join(delta.get("text", "") for delta in deltas)
        assert [call.json() for call in answer.tool_calls] == [
            json.loads(delta["arguments"]) for delta in deltas if "arguments" in delta
        ]
        assert answer.messages[0]["signature"] in [delta.get("signature") for delta in deltas]
        assert answer.usage.input + answer.usage.output == result["usage"]["total_tokens"]
