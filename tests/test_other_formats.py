"""The merge rules of Anthropic, OpenAI Responses, Gemini and Ollama."""

import json

import pytest

from syncstream import (
    Delta,
    IncompleteStream,
    InvalidJson,
    OpenAIResponsesAccumulator,
    ProviderError,
    SseEvent,
    accumulate_anthropic_message,
    anthropic_stream,
    gemini_stream,
    ollama_stream,
    openai_responses_stream,
    sse_stream_reconnecting,
)
from syncstream.testing import Script, cut

from .samples import (
    MESSAGE_START,
    RESPONSE_CALL,
    RESPONSE_OUTPUT,
    SAMPLES,
    block,
    block_delta,
    block_stop,
    candidate,
    line,
    response_event,
)
from .support import chunk, drain, sse

TOOL = {"type": "tool_use", "id": "t", "name": "f"}


def anthropic(*events, stop_reason="max_tokens"):
    end = {"type": "message_delta", "delta": {"stop_reason": stop_reason}}
    return accumulate_anthropic_message([MESSAGE_START, *events, end])


@pytest.mark.parametrize(
    ("fragments", "stopped", "expected"),
    [
        (['{"a"', ": 1}"], True, {"input": {"a": 1}}),
        ([""], True, {"partial_json": ""}),  # max_tokens came before its first fragment
        ([], False, {"partial_json": ""}),
        (['{"a": "b'], False, {"partial_json": '{"a": "b'}),
        (["{oops}"], True, {"partial_json": "{oops}"}),
        (["12"], False, {"partial_json": "12"}),
    ],
)
@pytest.mark.parametrize("start", [{"input": {}}, {}])
def test_anthropic_tool_input_is_never_guessed(start, fragments, stopped, expected):
    deltas = [block_delta(0, "input_json_delta", partial_json=text) for text in fragments]
    message = anthropic(block(0, **TOOL, **start), *deltas, *[block_stop(0)] * stopped)
    assert message["content"] == [TOOL | expected]


@pytest.mark.parametrize("start", [{"input": {}}, {}])
def test_anthropic_call_without_arguments_has_an_empty_input(start):
    message = anthropic(block(0, **TOOL, **start), block_stop(0), stop_reason="tool_use")
    assert message["content"] == [TOOL | {"input": {}}]


def test_anthropic_keeps_what_the_next_turn_needs():
    message = anthropic(
        block(0, type="thinking", thinking="", signature=""),
        block_delta(0, "signature_delta", signature="s"),
        block(1, type="redacted_thinking", data="d"),
        block(2, type="text", text="a", citations=None),
        *[block_delta(2, "citations_delta", citation={"n": 1})] * 2,
        block_delta(2, "future_delta", text="?"),
        block(3, type="compaction", content=None),
        block_delta(3, "compaction_delta", content="c"),
        block_delta(4, "text_delta", text="no start"),
    )
    assert message["content"] == [
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "redacted_thinking", "data": "d"},
        {"type": "text", "text": "a", "citations": [{"n": 1}] * 2},
        {"type": "compaction", "content": "c"},
        {"type": "text", "text": "no start"},
    ]


def test_anthropic_message_delta_overwrites_but_never_erases():
    delta = {"delta": {"container": 1}, "extra": 2, "usage": {"input_tokens": None, "out": 0}}
    message = anthropic({"type": "message_delta", **delta})
    assert (message["container"], message["extra"]) == (1, 2)
    assert message["usage"] == {"input_tokens": 1, "out": 0}


def test_anthropic_content_given_at_the_start_is_kept():
    content = [TOOL | {"input": {"a": 1}}]
    start = {"type": "message_start", "message": {"content": content, "stop_reason": "tool_use"}}
    reply = anthropic_stream([start])
    assert list(reply) == [Delta("tool_call", '{"a":1}', 0, 0, "t", "f")]
    assert reply.result()["content"] == content


def test_anthropic_block_marked_incomplete_leaves_the_content():
    events = [
        block(0, **TOOL),
        block_delta(0, "input_json_delta", partial_json="{}"),
        block_stop(0, incomplete=True),
    ]
    message = anthropic(*events)
    assert (message["content"], message["incomplete_content"][0]["partial_json"]) == ([], "{}")
    fallback = {"type": "fallback", "to": {"model": "other"}}
    message = anthropic(*events, block(0, **fallback))
    assert (message["content"], message["model"]) == ([fallback], "other")


def test_anthropic_is_whole_at_message_stop_but_not_at_a_gateways_done():
    assert anthropic_stream([MESSAGE_START, {"type": "message_stop"}]).result()["content"] == []
    drain(anthropic_stream([MESSAGE_START, "[DONE]"]), IncompleteStream)


def test_responses_without_indexes_or_a_final_output():
    reply = openai_responses_stream(
        [
            response_event("output_item.added", item={"type": "message", "id": "m"}),
            response_event("output_item.added", item=RESPONSE_CALL),
            response_event("output_text.delta", item_id="m", delta="a"),
            response_event("output_text.annotation.added", item_id="m", annotation={"n": 1}),
            response_event("function_call_arguments.delta", item_id="rotated", delta="{}"),
            response_event("web_search_call.searching"),
            response_event("incomplete", response={"output": []}),
        ]
    )
    part = {"type": "output_text", "text": "a", "annotations": [{"n": 1}]}
    assert reply.result() == {
        "status": "incomplete",
        "output": [
            {"type": "message", "id": "m", "content": [part]},
            RESPONSE_CALL | {"arguments": "{}"},
        ],
    }


@pytest.mark.parametrize("done_events", [True, False])
def test_responses_says_text_that_came_without_deltas(done_events):
    done = [response_event("output_item.done", n, item=i) for n, i in enumerate(RESPONSE_OUTPUT)]
    end = response_event("completed", response={"output": RESPONSE_OUTPUT})
    deltas = openai_responses_stream([*done * done_events, end])
    assert [d.text for d in deltas] == ["Hm.", "Hi 🌍", "", '{"a":1}']


def parts(*sent):
    events = [*map(candidate, sent), {"candidates": [{"finishReason": "MAX_TOKENS"}]}]
    return gemini_stream(events).result()["candidates"][0]["content"]["parts"]


def test_gemini_joins_text_but_leaves_signed_and_other_parts_alone():
    a, thought = {"text": "a"}, {"text": "t", "thought": True}
    signed, code = {"text": "", "thoughtSignature": "s"}, {"executableCode": {}}
    assert parts(thought, a, {"text": ""}, a, signed, a, code, {}) == [
        thought,
        {"text": "aa"},
        signed,
        a,
        code,
    ]


def streamed_call(*pieces, last=({"functionCall": {}},)):
    more = [{"functionCall": {"partialArgs": [piece], "willContinue": True}} for piece in pieces]
    return parts({"functionCall": {"name": "f", "willContinue": True}}, *more, *last)


def test_gemini_builds_arguments_by_path():
    assert streamed_call(
        {"jsonPath": "$.a[0].b", "stringValue": "x"},
        {"jsonPath": "$.a[0].b", "stringValue": "y"},
        {"jsonPath": "$.a[0].b"},
        {"jsonPath": "$.a[1]", "numberValue": 0},
        {"jsonPath": "$['c.d']", "boolValue": False},
        {"jsonPath": "$.e", "nullValue": "NULL_VALUE"},
    ) == [{"functionCall": {"name": "f", "args": {"a": [{"b": "xy"}, 0], "c.d": False, "e": None}}}]


def test_gemini_call_that_was_never_closed_says_so():
    assert streamed_call(last=()) == [{"functionCall": {"name": "f", "willContinue": True}}]


@pytest.mark.parametrize("path", ["$.a[1000000000]", "$[0]", "a", "$.a[*]"])
def test_gemini_refuses_a_path_it_cannot_follow(path):
    with pytest.raises(InvalidJson):
        streamed_call({"jsonPath": path, "numberValue": 1})


def test_gemini_citations_append_and_a_blocked_prompt_is_a_result():
    cited = {"candidates": [{"finishReason": "STOP", "citationMetadata": {"sources": [1]}}]}
    (merged,) = gemini_stream([cited, cited]).result()["candidates"]
    assert merged["citationMetadata"] == {"sources": [1, 1]}
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}}
    reply = gemini_stream([blocked])
    assert (reply.result(), reply.finish_reason) == (blocked, "SAFETY")


def test_ollama_generate_joins_and_equal_calls_both_count():
    events = [{"response": "a", "logprobs": [1], "done": done} for done in (False, True)]
    assert ollama_stream(events).result() == {"response": "aa", "logprobs": [1, 1], "done": True}
    tool = {"function": {"name": "f", "arguments": {}}}
    reply = ollama_stream([line(tool_calls=[tool]), line(done=True, tool_calls=[tool])])
    assert [delta.tool_index for delta in reply] == [0, 1]
    assert reply.result()["message"]["tool_calls"] == [tool, tool]


def test_responses_says_each_text_once_whichever_event_carries_it():
    events = [
        response_event("output_text.delta", 0, delta="Hi 🌍"),
        response_event("output_text.done", 0, text="Hi 🌍"),
        response_event("output_item.added", 1, item=RESPONSE_CALL),
        response_event("function_call_arguments.done", 1, arguments='{"a":1}'),
    ]
    reply = openai_responses_stream([*events, response_event("completed", response={})])
    assert reply.result()["output"][1] == RESPONSE_OUTPUT[2]
    end = response_event("completed", response={"output": RESPONSE_OUTPUT})
    assert [d.text for d in openai_responses_stream([*events, end])] == [
        "Hi 🌍",
        "",
        '{"a":1}',
        "Hm.",
    ]


def test_responses_that_completes_as_failed_is_an_error():
    end = response_event("completed", response={"status": "failed"})
    for event in (end, response_event("failed")):
        drain(openai_responses_stream([event]), ProviderError)


@pytest.mark.parametrize(
    "after",
    [
        [candidate({"text": "a"}, finishReason="STOP"), candidate({"executableCode": {}})],
        [candidate({"text": "a"}, finishReason="FINISH_REASON_UNSPECIFIED")],
        [{"promptFeedback": {"blockReason": "BLOCKED_REASON_UNSPECIFIED"}}],
    ],
)
def test_gemini_needs_a_real_finish_after_its_last_content(after):
    drain(gemini_stream(after), IncompleteStream)


@pytest.mark.parametrize(
    ("name", "event", "is_progress"),
    [
        ("anthropic", MESSAGE_START, False),
        ("anthropic", block_delta(0, "thinking_delta", thinking=""), False),
        ("anthropic", block_delta(0, "thinking_delta", thinking="", estimated_tokens=5), True),
        ("openai-responses", response_event("created", response={}), False),
        ("openai-responses", response_event("keep_alive"), False),
        ("openai-responses", response_event("web_search_call.searching", 0), True),
        ("openai-chat", chunk({"graph": {"sources": None}}), False),
        ("openai-chat", chunk({"audio": {"data": "AAAA"}}), True),
        ("ollama", line() | {"completed": 1}, True),
    ],
)
def test_what_counts_as_progress(name, event, is_progress):
    accumulator = SAMPLES[name].accumulator()
    for each in (*SAMPLES[name].events[:2], event):
        accumulator.feed(each)
    assert accumulator.progressed is is_progress


@pytest.mark.parametrize("name", ["anthropic", "openai-responses"])
def test_name_of_an_event_stands_for_its_type(name):
    sample = SAMPLES[name]
    named = [
        SseEvent(json.dumps({k: v for k, v in event.items() if k != "type"}), event["type"])
        for event in sample.events
    ]
    assert sample.read(named).result() == sample.read(sample.events).result()


def test_anthropic_delta_goes_to_a_block_of_its_own_type():
    think, text = (block_delta(0, f"{k}_delta", **{k: "a"}) for k in ("thinking", "text"))
    events = [block(0, type="thinking"), think, text, think, text, block_stop(0)]
    assert anthropic_stream([MESSAGE_START, *events, {"type": "message_stop"}]).result()[
        "content"
    ] == [{"type": "thinking", "thinking": "aa"}, {"type": "text", "text": "aa"}]


def test_anthropic_start_of_the_open_block_may_be_repeated():
    text = [block(0, type="text", text=""), block_delta(0, "text_delta", text="a")]
    call = [block(1, **TOOL, input={}), block_delta(1, "input_json_delta", partial_json=" ")]
    other = block(1, **TOOL | {"id": "u"}, input={})
    message = anthropic(*text * 3, *call * 2, other, stop_reason="tool_use")
    assert [each.get("text", each.get("id")) for each in message["content"]] == ["aaa", "t", "u"]


def test_anthropic_replay_under_the_same_id_is_not_said_twice():
    first = [MESSAGE_START, block(0, type="text", text="a")]
    assert anthropic(*first)["content"] == [{"type": "text", "text": "a"}]
    assert drain(anthropic_stream(first * 2), IncompleteStream)[0] == [Delta("text", "a")]


def test_gemini_grounding_and_logprobs_append():
    supports = {"groundingSupports": [{"groundingChunkIndices": [1]}]}
    events = [
        candidate(groundingMetadata={"groundingChunks": ["a"]}, logprobsResult={"chosen": [1]}),
        candidate(
            groundingMetadata={"groundingChunks": ["b"], **supports},
            logprobsResult={"chosen": [2]},
            finishReason="STOP",
        ),
    ]
    (merged,) = gemini_stream(events).result()["candidates"]
    assert merged["groundingMetadata"] == {"groundingChunks": ["a", "b"], **supports}
    assert merged["logprobsResult"] == {"chosen": [1, 2]}


def test_call_with_no_id_gets_one_in_its_deltas_alone():
    part = {"functionCall": {"name": "f", "args": {}}}
    reply = gemini_stream([candidate(part, part, finishReason="STOP")])
    assert len({delta.tool_id for delta in reply} - {None}) == 2
    assert reply.result()["candidates"][0]["content"]["parts"] == [part, part]


def function_call(name, index):
    item = {"type": "function_call", "id": f"fc_{name}", "call_id": name, "name": name}
    whole = item | {"arguments": '{"a": 1}'}
    return whole, [
        response_event("output_item.added", index, item=item),
        response_event("function_call_arguments.delta", index, delta='{"a": 1}'),
        response_event("output_item.done", index, item=whole),
    ]


def said(reply):
    """The text, and then each call's name and arguments, as the deltas give them."""
    texts = {}
    for delta in reply:
        key = (delta.tool_index, delta.tool_name)
        texts[key] = texts.get(key, "") + delta.text
    return [(name, text) for (_, name), text in texts.items()]


MESSAGE = [
    response_event("output_item.added", 0, item={"type": "message"}),
    response_event("output_text.delta", 0, delta="Hi 🌍"),
]


@pytest.mark.parametrize("has_output", [True, False])
def test_responses_items_may_share_an_index(has_output):
    (read, reading), (pay, paying) = function_call("read", 0), function_call("pay", 0)
    output = [RESPONSE_OUTPUT[1], read, pay]
    end = response_event("completed", response={"output": output * has_output})
    reply = openai_responses_stream([*MESSAGE, *reading, *paying, end])
    assert said(reply) == [(None, "Hi 🌍"), ("read", '{"a": 1}'), ("pay", '{"a": 1}')]
    assert reply.result()["output"] == output


@pytest.mark.parametrize("carrier", range(3))
def test_responses_deltas_catch_up_with_the_whole(carrier):
    whole, (added, _, item_done) = function_call("f", 0)
    events = [
        response_event("function_call_arguments.done", 0, arguments=whole["arguments"]),
        item_done,
        response_event("completed", response={"output": [whole]}),
    ]
    start = [added, response_event("function_call_arguments.delta", 0, delta='{"a"')]
    assert said(openai_responses_stream(start + events[carrier:])) == [("f", '{"a": 1}')]


def test_responses_resumed_between_two_calls_says_each_once():
    (read, _), (pay, paying) = function_call("read", 0), function_call("pay", 1)
    end = response_event("completed", response={"output": [read, pay]})
    assert [name for name, _ in said(openai_responses_stream([*paying, end]))] == ["pay", "read"]


def numbered(events):
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


@pytest.mark.parametrize("resumed_at", [0, 3, 6])
def test_responses_replay_after_a_reconnect_is_skipped(serve, resumed_at):
    sample = SAMPLES["openai-responses"]
    events = numbered(sample.events)
    server = serve(Script(sse(*events[:6]), cut()), Script(sse(*events[resumed_at:])))
    reply = sample.read(sse_stream_reconnecting(server.url, reconnect_delay=0))
    assert [event.json() for event in reply.iter_events()] == events


def test_responses_numbers_count_only_in_a_replay():
    sample = SAMPLES["openai-responses"]
    events, expected = numbered(sample.events), list(sample.read(sample.events))
    assert list(sample.read(events[:6] + events)) == expected
    zeros = [event | {"sequence_number": 0} for event in sample.events]
    assert list(sample.read(zeros)) == expected
    assert drain(sample.read(zeros[:6] + zeros), IncompleteStream)[0] == expected[:3]


def test_responses_action_is_a_call_and_its_diff_is_kept_as_it_grows():
    operation = {"type": "create_file", "path": "p", "diff": ""}
    item = {"type": "apply_patch_call", "call_id": "c", "operation": operation}
    whole = item | {"operation": operation | {"diff": "+ab"}}
    events = [
        response_event("output_item.added", 0, item=item),
        *(response_event("apply_patch_call_operation_diff.delta", 0, delta=d) for d in "+ab"),
    ]
    assert drain(openai_responses_stream(events), IncompleteStream)[1].partial["output"] == [whole]
    events += [
        response_event("output_item.done", 0, item=whole),
        response_event("completed", response={"output": [whole]}),
    ]
    ((name, arguments),) = said(openai_responses_stream(events))
    assert (name, json.loads(arguments)) == ("apply_patch_call", whole["operation"])


@pytest.mark.parametrize(
    ("given", "fragments", "expected"),
    [
        ({}, ["{}", '{"a":', "1}"], '{"a":1}'),
        ({"a": 1}, ['{"a":1}'], '{"a":1}'),
        ({"a": 1}, [""], '{"a":1}'),
        ({}, ["{}", " "], "{}"),
    ],
)
def test_anthropic_arguments_are_said_once(given, fragments, expected):
    deltas = [block_delta(0, "input_json_delta", partial_json=text) for text in fragments]
    events = [MESSAGE_START, block(0, **TOOL, input=given), *deltas, block_stop(0)]
    reply = anthropic_stream([*events, {"type": "message_stop"}])
    assert said(reply) == [("f", expected)]
    assert reply.result()["content"][0]["input"] == json.loads(expected)


def test_responses_content_that_only_an_opening_or_a_part_carries():
    whole, _ = function_call("f", 1)
    reply = openai_responses_stream(
        [
            response_event("content_part.done", 0, part=RESPONSE_OUTPUT[1]["content"][0]),
            response_event("output_item.added", 1, item=whole),
            response_event("completed", response={}),
        ]
    )
    assert said(reply) == [(None, "Hi 🌍"), ("f", whole["arguments"])]
    assert reply.result()["output"] == [RESPONSE_OUTPUT[1], whole]


def test_responses_text_is_said_once_however_the_end_divides_it():
    def message(text):
        return {"type": "message", "content": [{"type": "output_text", "text": text}]}

    emptied = response_event("output_item.done", 0, item={"type": "message", "content": []})
    end = response_event("completed", response={"output": [message("Hi "), message("🌍")]})
    assert said(openai_responses_stream([*MESSAGE, emptied, end])) == [(None, "Hi 🌍")]


def test_responses_restart_under_new_numbers_is_a_second_generation():
    start = SAMPLES["openai-responses"].events[:6]
    assert len(drain(openai_responses_stream(numbered(start * 2)), IncompleteStream)[0]) == 3


@pytest.mark.parametrize("stream", ["output_text", "reasoning_summary_text"])
def test_responses_deltas_in_a_row_each_go_to_their_own_part(stream):
    place, type = ("content", "message") if stream == "output_text" else ("summary", "reasoning")

    def delta(item, part, text):
        return response_event(f"{stream}.delta", item, delta=text, **{f"{place}_index": part})

    accumulator = OpenAIResponsesAccumulator()
    # Some servers give every item the same index, so "f" belongs to the item that came before it.
    another = response_event("output_item.added", 1, item={"type": type, "id": "new"})
    firsts = [delta(0, 0, "a"), delta(0, 0, "b"), delta(0, 1, "c"), delta(1, 1, "d")]
    for event in [*firsts, delta(1, 1, "e"), another, delta(1, 1, "f")]:
        accumulator.feed(event)
    texts = [[part["text"] for part in item[place]] for item in accumulator.snapshot()["output"]]
    assert texts == [["ab", "c"], ["de"], ["f"]]
