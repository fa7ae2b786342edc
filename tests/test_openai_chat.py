import json
from itertools import combinations_with_replacement
from unittest.mock import ANY

import pytest

from syncstream import (
    Delta,
    IncompleteStream,
    OpenAIChatAccumulator,
    WrongFormat,
    accumulate_openai_tool_calls,
    openai_chat_stream,
    sse_stream,
)

from .samples import call
from .support import chunk, drain, say, sse


def reply_to(*events):
    return openai_chat_stream([*events, "[DONE]"], require_finish=False)


def result(*events):
    return reply_to(*events).result()


def message(*deltas):
    return result(*map(chunk, deltas))["choices"][0]["message"]


CALLS = {
    "two at one index": (
        [call(0, "a", "f", "{"), call(0, arguments="}"), call(0, "b", "f", "[]")],
        [("a", "f", "{}"), ("b", "f", "[]")],
    ),
    "two with no index": (
        [call(None, "a", "f", "{}"), call(None, "b", "g", "["), call(None, arguments="]")],
        [("a", "f", "{}"), ("b", "g", "[]")],
    ),
    "two with neither index nor id": (
        [call(None, "", "f", "{}"), call(None, "", "f", "[]")],
        [(ANY, "f", "{}"), (ANY, "f", "[]")],
    ),
    "two at one index with no id": (
        [call(0, "", "f", '{"a":"}'), call(0, "", "f", '{"}'), call(0, "", "f", "{}")],
        [(ANY, "f", '{"a":"}{"}'), (ANY, "f", "{}")],
    ),
    "two with one id": (
        [call(0, "a", "f", "{}"), call(0, "a", "g", "{}"), call(1, "a", "g", "{}")],
        [("a", "f", "{}"), ("a", "g", "{}"), ("a", "g", "{}")],
    ),
    "one whose index drifts": (
        [call(0, "a", "f", "{"), call(1, "a", None, "}")],
        [("a", "f", "{}")],
    ),
    "an empty fragment": ([call(0, "", "", "", type="function")], []),
    "interleaved by id": (
        [call(0, "a", "f", "{"), call(0, "b", "g", "[]"), call(0, "a", None, "}")],
        [("a", "f", "{}"), ("b", "g", "[]")],
    ),
    "a new id on each fragment": (
        [call(0, "a", "f", "{"), call(0, "b", "", "}")],
        [("a", "f", "{}")],
    ),
    "the name twice": (
        [call(0, "a", "look", "{"), call(0, None, "look", "}")],
        [("a", "look", "{}")],
    ),
    "the name in fragments": ([call(0, "a", "lo"), call(0, None, "ok")], [("a", "look", "")]),
    "the id after the name": ([call(0, None, "f"), call(0, "a", None, "{}")], [("a", "f", "{}")]),
    "arguments as an object": ([call(0, "a", "f", {"é": 1})], [("a", "f", '{"é":1}')]),
    "arguments as an empty object": ([call(0, "a", "f", {})], [("a", "f", "{}")]),
    "{} and then the arguments": (
        [call(0, "a", "f", "{}"), call(0, arguments='{"sym"'), call(0, arguments=': "X"}')],
        [("a", "f", '{"sym": "X"}')],
    ),
    "that with the name again": (
        [call(0, "a", "f", "{}"), call(0, None, "f", '{"n":1}')],
        [("a", "f", '{"n":1}')],
    ),
    "two with one id, told apart by their index": (
        [
            call(0, "a", "f"),
            call(1, "a", "g"),
            call(0, "a", None, "[0]"),
            call(1, "a", None, "[1]"),
        ],
        [("a", "f", "[0]"), ("a", "g", "[1]")],
    ),
    "that with another call between": (
        [call(0, "a", "f", {}), call(1, "b", "g", "{}"), call(0, arguments='{"n":1}')],
        [("a", "f", '{"n":1}'), ("b", "g", "{}")],
    ),
    "the arguments and then {}": (
        [call(0, "a", "f", '{"n":1}'), call(0, arguments="{}")],
        [("a", "f", '{"n":1}')],
    ),
    "the arguments and then all of them again": (
        [call(0, "a", "f", '{"n":'), call(0, arguments="1}"), call(0, "a", "f", '{"n":1}')],
        [("a", "f", '{"n":1}')],
    ),
    "{} inside the arguments": (
        [call(0, "a", "f", '{"n":'), call(0, arguments="{}"), call(0, arguments="}")],
        [("a", "f", '{"n":{}}')],
    ),
    "the index is a key": (
        [call(10**9, "c", "h"), call(-1, "a", "f"), call(1, "b", "g")],
        [("a", "f", ""), ("b", "g", ""), ("c", "h", "")],
    ),
    "none": ([say("a"), chunk({"tool_calls": []})], []),
}


@pytest.mark.parametrize(("events", "expected"), CALLS.values(), ids=CALLS)
def test_tool_calls(events, expected):
    assert accumulate_openai_tool_calls(sse_stream(sse(*events, "[DONE]"))) == [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in expected
    ]


@pytest.mark.parametrize("events", [events for events, _ in CALLS.values()], ids=CALLS)
@pytest.mark.parametrize("end", [chunk(finish="tool_calls"), {"usage": {"n": 1}}])
def test_deltas_add_up_to_the_calls_and_each_call_has_one_id(events, end):
    reply, said = openai_chat_stream([say("a"), *events, end]), {}
    for delta in reply:
        if delta.kind == "tool_call":
            assert delta.tool_index <= len(said)
            id, text = said.get(delta.tool_index, (delta.tool_id, ""))
            assert id == delta.tool_id
            said[delta.tool_index] = id, text + delta.text
    calls = reply.result()["choices"][0]["message"].get("tool_calls", [])
    assert sorted(said.values()) == sorted((c["id"], c["function"]["arguments"]) for c in calls)


def test_calls_with_no_id_get_unique_ones():
    events = [call(0, None, "f", "{}"), call(1, "", "f", "{}"), "[DONE]"]
    ids = [each["id"] for _ in range(2) for each in accumulate_openai_tool_calls(events)]
    assert len(set(filter(None, ids))) == 4


def test_deltas_tell_calls_at_one_index_apart():
    deltas = reply_to(call(5, "a", "f"), call(5, "b", "g", "{}"))
    assert list(deltas) == [
        Delta("tool_call", "", 0, 0, "a", "f"),
        Delta("tool_call", "{}", 0, 1, "b", "g"),
    ]


def test_extra_content_on_a_call_is_kept():
    erasures = [call(0, type=None, extra_content=e) for e in (None, {"g": {"s": None}})]
    events = [call(0, "a", "f", extra_content={"g": {"s": 1}}), *erasures]
    (kept,) = accumulate_openai_tool_calls([*events, "[DONE]"])
    assert (kept["type"], kept["extra_content"]) == ("function", {"g": {"s": 1}})


def test_tool_call_helper_logs_bad_json_but_still_needs_the_end(caplog):
    assert len(accumulate_openai_tool_calls(sse('{"bad', call(0, "a", "f"), "[DONE]"))) == 1
    assert "skipping an event" in caplog.text
    with pytest.raises(IncompleteStream):
        accumulate_openai_tool_calls([call(0, "a", "f", "{")])


def test_identity_is_the_first_real_value_and_the_rest_the_last():
    assert result(
        {"choices": [], "id": "", "created": 0, "model": "", "filter": [1]},
        say("a", id="one", created=5, model="m", usage={"n": 1}, tier="x"),
        chunk(finish="length", id="two", created=6, usage=None, tier=""),
        {"usage": {"n": 2}},
    ) == {
        "id": "one",
        "object": "chat.completion",
        "created": 5,
        "model": "m",
        "filter": [1],
        "tier": "x",
        "usage": {"n": 2},
        "choices": [
            {
                "index": 0,
                "finish_reason": "length",
                "logprobs": None,
                "message": {"role": "assistant", "content": "a"},
            }
        ],
    }


def test_choices_merge_by_index_and_each_must_finish():
    events = [say("x", index=1), say("a"), say("y", index=1, finish="stop"), say("b", finish="")]
    assert [c["message"]["content"] for c in result(*events)["choices"]] == ["ab", "xy"]
    drain(openai_chat_stream(events), IncompleteStream)


def test_only_the_delta_counts():
    both = {"delta": {"content": "a"}, "text": "a", "message": {"content": "a"}, "stop_reason": 7}
    (choice,) = result({"choices": [both]})["choices"]
    assert (choice["message"]["content"], choice["stop_reason"]) == ("a", 7)
    legacy = [{"choices": [{"text": t, "finish_reason": "stop"}]} for t in ("a", "")] + ["[DONE]"]
    drain(openai_chat_stream(legacy), WrongFormat)


def test_text_joins_labels_of_the_stream_go_and_lists_append():
    delta = {
        "role": "assistant",
        "channel": "c",
        "token_id": 7,
        "refusal": "no",
        "annotations": [{"a": 1}],
    }
    assert message(delta | {"new": {"x": 1}}, delta | {"new": {"x": None, "y": 2}}) == {
        "role": "assistant",
        "content": None,
        "refusal": "nono",
        "annotations": [{"a": 1}] * 2,
        "new": {"x": 1, "y": 2},
    }


def test_logprobs_append():
    event = {"choices": [{"delta": {}, "logprobs": {"content": [1], "refusal": None}}]}
    assert result(event, event)["choices"][0]["logprobs"] == {"content": [1, 1], "refusal": None}


def test_reasoning_under_several_names_is_said_once():
    details = [{"type": "reasoning.text", "text": "r"}]
    events = [
        chunk({"reasoning": "r", "reasoning_content": "r", "reasoning_details": details}),
        chunk({"reasoning_details": details}),
    ]
    assert list(reply_to(*events)) == [Delta("reasoning", "r")] * 2


def test_reasoning_details_merge_by_index_and_type_but_encrypted_ones_stand_alone():
    text, sealed = {"type": "text", "index": 0}, {"type": "encrypted", "index": 0, "data": "x"}
    entries = [
        text | {"text": "a", "signature": ""},
        sealed,
        text | {"text": "b", "signature": "s"},
    ]
    merged = message(*({"reasoning_details": [entry]} for entry in [*entries, sealed]))
    assert merged["reasoning_details"] == [text | {"text": "ab", "signature": "s"}, sealed, sealed]


def test_executed_tools_overwrite_and_audio_joins():
    merged = message(
        {
            "executed_tools": [{"index": 0, "arguments": "a"}],
            "audio": {"id": "i", "transcript": "x"},
        },
        {
            "executed_tools": [{"index": 0, "type": "t", "arguments": "b"}],
            "audio": {"transcript": "y"},
        },
    )
    assert merged["executed_tools"] == [{"index": 0, "type": "t", "arguments": "b"}]
    assert merged["audio"] == {"id": "i", "transcript": "xy"}


def test_legacy_function_call_joins():
    parts = [{"name": "f", "arguments": "{"}, {"arguments": "}"}, {"name": "", "arguments": ""}]
    merged = message(*({"function_call": part} for part in parts))
    assert merged["function_call"] == {"name": "f", "arguments": "{}"}


def test_content_parts_join_with_their_neighbours():
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    image = {"type": "image_url", "image_url": "u"}
    contents = ["", [thinking("a")], [thinking("b"), image, image], "c", "d"]
    reply = reply_to(*map(say, contents))
    assert [d.kind for d in reply] == ["reasoning", "reasoning", "text", "text"]
    assert reply.result()["choices"][0]["message"]["content"] == [
        thinking("ab"),
        image,
        image,
        {"type": "text", "text": "cd"},
    ]


def test_custom_tool_call_joins_its_input():
    opening = {"index": 0, "id": "a", "type": "custom", "custom": {"name": "sh", "input": ""}}
    pieces = [{"index": 0, "custom": {"input": text}} for text in ("ls ", "-l")]
    assert message(*({"tool_calls": [each]} for each in (opening, *pieces)))["tool_calls"] == [
        {"id": "a", "type": "custom", "custom": {"name": "sh", "input": "ls -l"}}
    ]


def test_content_that_makes_no_delta_still_needs_another_finish():
    events = [chunk(finish="stop"), chunk({"audio": {"data": "AAAA"}})]
    drain(openai_chat_stream(events), IncompleteStream)


@pytest.mark.parametrize("signed_text", ["", "Hm, yes."])
def test_thinking_blocks_join_up_to_their_signature(signed_text):
    def thinking(text, signature=None):
        return {"type": "thinking", "thinking": text, "signature": signature}

    sealed = {"type": "redacted_thinking", "data": "x"}
    blocks = [thinking("Hm, "), thinking("yes."), thinking(signed_text, "s"), sealed, thinking("b")]
    reply = reply_to(*(chunk({"thinking_blocks": [block]}) for block in blocks))
    assert [delta.text for delta in reply] == ["Hm, ", "yes.", "b"]
    merged = reply.result()["choices"][0]["message"]["thinking_blocks"]
    assert merged == [thinking("Hm, yes.", "s"), sealed, thinking("b")]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, "one two") for name in ("thinking", "plan_text", "toolContent", "x_reasoning")),
        *((name, "two") for name in ("phase", "context", "text_id")),
    ],
)
def test_unknown_field_joins_if_its_name_says_that_it_is_text(name, expected):
    assert message({name: "one "}, {name: "two"})[name] == expected


@pytest.mark.parametrize(
    "last",
    [
        chunk(finish="stop", x_vendor={"id": "r", "usage": {"n": 2}}),
        {"choices": [{"delta": {"content": "b"}, "finish_reason": "stop", "usage": {"n": 2}}]},
    ],
)
def test_usage_is_found_inside_a_servers_own_field(last):
    reply = reply_to(say("a"), last)
    assert reply.result()["usage"] == reply.usage == {"n": 2}


def test_token_sent_as_a_number_is_text():
    assert list(reply_to(*map(say, [4, 0, 1.5, True])).iter_text()) == ["4", "0", "1.5", "true"]


def test_text_of_an_only_choice_with_another_index_comes_at_the_end():
    events = [say("a", index=1), say("b", index=1, finish="length")]
    reply = reply_to(*events)
    assert (list(reply.iter_text()), reply.finish_reason) == (["ab"], "length")
    assert list(reply_to(*events, say("c")).iter_text()) == ["c"]


def test_field_that_reports_progress_is_progress_while_it_changes():
    accumulator, seen = OpenAIChatAccumulator(), []
    for done in (1, 2, 2):
        accumulator.feed(chunk({"role": "assistant"}, prompt_progress={"processed": done}))
        seen.append(accumulator.progressed)
    assert seen == [True, True, False]


def test_stop_at_a_tool_that_the_provider_runs_is_no_finish():
    tool = {"index": 0, "type": "search", "arguments": "{}"}
    started, ran = (chunk({"executed_tools": [t]}) for t in (tool, tool | {"output": "42"}))
    drain(openai_chat_stream([started, chunk(finish="stop")]), IncompleteStream)
    assert openai_chat_stream([started, ran, chunk(finish="stop")]).result()["choices"]


def test_placeholder_goes_whatever_comes_with_it():
    events = [call(0, "a", "f", "{}"), call(0, arguments='{"n":1}')]
    for event in events:
        event["choices"][0]["finish_reason"] = "tool_calls"
    assert [delta.text for delta in reply_to(*events)] == ['{"n":1}']


def splits_of(text):
    """Yield the text a character at a time, and in every way of cutting it up to twice."""
    yield list(text)
    for first, second in combinations_with_replacement(range(len(text)), 2):
        yield [text[:first], text[first:second], text[second:]]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ('{}{"n":{}}', {"n": {}}),
        (' {\n} { "n":1}', {"n": 1}),
        ("{}{ }[1]", [1]),
        (" { } ", {}),
        (' { "\ud83c\udf0d":1}', {"🌍": 1}),
    ],
)
def test_placeholder_goes_however_it_is_split(sent, expected):
    for first, *rest in splits_of(sent):
        events = [call(0, "a", "f", first), *(call(0, arguments=text) for text in rest)]
        reply = reply_to(*events)
        said = "".join(delta.text for delta in reply)
        assert said == reply.answer().tool_calls[0].arguments, (first, rest)
        assert json.loads(said) == expected
        assert list(reply_to(*events).iter_json(tool_index=0))[-1] == expected


@pytest.mark.parametrize("start", [" ", "{", " { "])
def test_what_may_begin_a_placeholder_is_kept_when_the_reply_is_cut(start):
    accumulator = OpenAIChatAccumulator()
    assert accumulator.feed(call(0, "a", "f", start)) == [Delta("tool_call", "", 0, 0, "a", "f")]
    (made,) = accumulator.snapshot()["choices"][0]["message"]["tool_calls"]
    assert made["function"]["arguments"] == start
    assert [delta.text for delta in accumulator.finish(clean=False)] == [start]


def test_call_that_begins_with_half_a_character_still_opens_before_the_next():
    reply = reply_to(call(0, "a", "f", "\ud83c"), call(1, "b", "g"), call(0, arguments="\udf0d"))
    assert [(delta.tool_index, delta.text) for delta in reply] == [(0, ""), (1, ""), (0, "🌍")]


def test_a_reply_that_is_cut_delivers_what_it_held_back():
    deltas, _ = drain(openai_chat_stream(sse(call(0, "a", "f", "{"))), IncompleteStream)
    assert [delta.text for delta in deltas] == ["", "{"]


def test_what_a_finish_released_is_not_said_again():
    finish = chunk(finish="tool_calls")
    events = [call(0, "a", "f", "{"), finish, call(0, arguments=" "), call(0, arguments='"n":1}')]
    assert "".join(delta.text for delta in reply_to(*events, finish)) == '{ "n":1}'


def test_each_signature_has_a_block_of_its_own_and_only_one():
    blocks = [{"thinking": text, "signature": s} for text, s in ("a1", "a1", ("", "2"), ("", "3"))]
    assert message(*({"thinking_blocks": [b]} for b in blocks))["thinking_blocks"] == blocks[1:]
