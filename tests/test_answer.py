"""One answer for every provider, sharper deltas, and JSON while it grows."""

import copy
import json
import threading

import pytest

from syncstream import (
    Call,
    Delta,
    IncompleteStream,
    InvalidJson,
    Usage,
    anthropic_stream,
    gemini_stream,
    ollama_stream,
    open_stream,
    openai_chat_stream,
    openai_responses_stream,
)
from syncstream.testing import pause, wait_for

from .samples import (
    MESSAGE_START,
    RESPONSE_OUTPUT,
    SAMPLES,
    block,
    block_stop,
    call,
    candidate,
    line,
    response_event,
)
from .support import PATIENCE, TICK, chunk, drain, get, say, sse


def chat(*events, finish="stop", **options):
    return openai_chat_stream([*events, chunk(finish=finish)], **options)


def claude(*blocks, reason="end_turn", **fields):
    events = [each for n, b in enumerate(blocks) for each in (block(n, **b), block_stop(n))]
    end = {"type": "message_delta", "delta": {"stop_reason": reason}, **fields}
    return anthropic_stream([MESSAGE_START, *events, end, {"type": "message_stop"}])


def responses(*output, **fields):
    return openai_responses_stream(
        [response_event("completed", response={"output": [*output], **fields})]
    )


def gemini(*parts, reason="STOP", **fields):
    return gemini_stream([candidate(*parts, finishReason=reason) | fields])


@pytest.mark.parametrize("name", SAMPLES)
def test_answer_is_the_same_for_every_provider(name):
    answer = SAMPLES[name].read(SAMPLES[name].whole).answer()
    assert answer[:5] == ("Hi 🌍", "Hm.", "", "tool_calls", [Call("c1", "look", '{"a":1}')])
    assert (answer.format, answer.tool_calls[0].json()) == (name, {"a": 1})
    assert all(
        word in json.dumps(answer.messages, ensure_ascii=False) for word in ("Hi 🌍", "look")
    )


def test_answer_so_far_has_only_the_text_until_the_reply_is_whole(sample):
    reply = sample.read(sample.unfinished)
    assert reply.answer_so_far().messages == []
    with pytest.raises(IncompleteStream):
        reply.answer()
    answer = reply.answer_so_far()
    assert answer[:5] == ("Hi 🌍", "Hm.", "", None, [])
    assert ("Hi " in str(answer.messages), "look" in str(answer.messages)) == (True, False)
    reply = sample.read(sample.whole)
    assert reply.answer() == reply.answer_so_far()


TEXT = {"type": "text", "text": "a"}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "search", "input": {"q": 1}}
APPROVAL = {"type": "mcp_approval_request", "id": "r"}
OUTCOMES = [
    ("stop", lambda: chat(say("a"))),
    ("stop", lambda: openai_chat_stream([say("a"), {"usage": {"n": 1}}])),
    ("stop", lambda: claude(TEXT, reason="stop_sequence")),
    ("stop", lambda: claude(SEARCH, TEXT)),
    ("refusal", lambda: chat(chunk({"refusal": "no"}), finish="length")),
    ("refusal", lambda: chat(call(0, "a", "f", "{}"), finish="content_filter")),
    ("refusal", lambda: claude(reason="refusal")),
    ("refusal", lambda: gemini(reason="SAFETY")),
    ("refusal", lambda: gemini_stream([{"promptFeedback": {"blockReason": "OTHER"}}])),
    ("refusal", lambda: responses(incomplete_details={"reason": "content_filter"})),
    ("length", lambda: chat(call(0, "a", "f", "{}"), finish="length")),
    (
        "length",
        lambda: chat(call(0, "a", "f", "{}"), call(1, "b", "f", '{"a'), finish="tool_calls"),
    ),
    ("length", lambda: claude(TEXT, reason="model_context_window_exceeded")),
    ("length", lambda: gemini({"functionCall": {"name": "f", "willContinue": True}})),
    ("length", lambda: responses(incomplete_details={"reason": "max_output_tokens"})),
    ("length", lambda: ollama_stream([line(done=True) | {"done_reason": "length"}])),
    ("paused", lambda: claude(SEARCH, reason="pause_turn")),
    ("paused", lambda: responses(APPROVAL, RESPONSE_OUTPUT[2])),
    ("other", lambda: chat(say("a"), finish="tool_calls")),
    ("other", lambda: gemini(reason="OTHER")),
]


@pytest.mark.parametrize(("outcome", "make"), OUTCOMES)
def test_outcomes_that_have_nothing_to_run(outcome, make):
    answer = make().answer()
    assert (answer.outcome, answer.tool_calls) == (outcome, [])
    assert not any(word in str(answer.messages) for word in ("tool_calls", "unction", "'tool_use'"))


def test_call_with_no_id_or_arguments_gets_both_and_the_history_agrees():
    for reply in (chat(call(0, None, "f")), gemini({"functionCall": {"name": "f"}})):
        (id,) = {delta.tool_id for delta in reply}
        assert reply.answer().tool_calls == [Call(id, "f", "{}")]
    answer = chat(call(0, None, "f")).answer()
    (sent,) = answer.messages[0]["tool_calls"]
    assert (sent["id"], sent["function"]["arguments"]) == (answer.tool_calls[0].id, "{}")


def test_arguments_that_are_whole_but_wrong_are_the_models_to_correct():
    (wrong,) = chat(call(0, "a", "f", "{oops}")).answer().tool_calls
    with pytest.raises(InvalidJson, match="arguments of 'f'"):
        wrong.json()
    custom = {"type": "custom_tool_call", "call_id": "c", "name": "sh", "input": "echo {"}
    assert responses(custom).answer().tool_calls == [Call("c", "sh", "echo {", "custom")]


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"type": "shell_call", "environment": {"type": "local"}}, "tool_call"),
        ({"type": "shell_call"}, "tool_call"),
        ({"type": "shell_call", "environment": {"type": "container_reference"}}, "provider_tool"),
        ({"type": "tool_search_call", "execution": "client"}, "tool_call"),
        ({"type": "tool_search_call", "execution": "server"}, "provider_tool"),
        ({"type": "computer_call"}, "tool_call"),
        ({"type": "web_search_call"}, "provider_tool"),
        ({"type": "mcp_call", "name": "mcp_call"}, "provider_tool"),
    ],
)
def test_who_runs_a_call_in_responses(fields, kind):
    reply = responses({"call_id": "c", "action": {"a": 1}, "arguments": '{"a":1}', **fields})
    index = 0 if kind == "tool_call" else None
    assert {(d.kind, d.tool_index, d.tool_name) for d in reply} == {(kind, index, fields["type"])}
    expected = [Call("c", fields["type"], '{"a":1}', fields["type"])] * (kind == "tool_call")
    assert reply.answer().tool_calls == expected


def test_providers_tools_take_no_place_among_the_callers():
    own = {"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}}
    assert list(claude(SEARCH, own, reason="tool_use")) == [
        Delta("provider_tool", '{"q":1}', 0, None, "s", "search"),
        Delta("tool_call", '{"a":1}', 0, 0, "t", "f"),
    ]
    ran = chunk({"executed_tools": [{"type": "search", "arguments": "{}", "output": "42"}]})
    for reply in (gemini({"executableCode": {"code": "1"}}, {"text": "a"}), chat(ran)):
        assert next(reply).kind == "provider_tool"


def test_audio_transcript_is_text_and_only_its_id_goes_back():
    answer = chat(chunk({"audio": {"id": "i", "transcript": "Hi", "data": "AAAA"}})).answer()
    assert answer.messages == [{"role": "assistant", "content": "Hi", "audio": {"id": "i"}}]
    assert answer.text == "Hi"


def test_turn_that_says_nothing_is_not_sent_back():
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    for reply in (
        chat(chunk({"role": "assistant", "content": "", "reasoning": "Hm."})),
        claude(thought, {"type": "text", "text": " "}),
        claude(SEARCH, reason="max_tokens"),
        responses(RESPONSE_OUTPUT[0], {"type": "message", "content": []}),
        gemini({"text": "Hm.", "thought": True}, {"text": "", "thoughtSignature": "s"}),
        ollama_stream([line(done=True, thinking="Hm.")]),
    ):
        assert reply.answer().messages == []
    unsigned = {"type": "thinking", "thinking": "Hm."}
    kept = claude(thought, unsigned, TEXT | {"citations": None}).answer().messages
    assert kept == [{"role": "assistant", "content": [thought, TEXT]}]


def with_usage(**usage):
    return chat(say("a", usage=usage))


DETAILS = {"cached_tokens": 3, "reasoning_tokens": 2}
USAGES = [
    lambda: with_usage(
        prompt_tokens=10,
        completion_tokens=5,
        total_tokens=15,
        prompt_tokens_details=DETAILS,
        completion_tokens_details=DETAILS,
    ),
    lambda: with_usage(
        prompt_tokens=10,
        completion_tokens=3,
        total_tokens=15,
        prompt_cache_hit_tokens=3,
        completion_tokens_details=DETAILS,
    ),
    lambda: claude(
        usage={
            "cache_read_input_tokens": 3,
            "cache_creation_input_tokens": 6,
            "output_tokens": 5,
            "output_tokens_details": {"thinking_tokens": 2},
        }
    ),
    lambda: responses(
        usage={"input_tokens": 10, "output_tokens": 5}
        | dict.fromkeys(["input_tokens_details", "output_tokens_details"], DETAILS)
    ),
    lambda: gemini(
        usageMetadata={
            "promptTokenCount": 10,
            "cachedContentTokenCount": 3,
            "candidatesTokenCount": 3,
            "thoughtsTokenCount": 2,
        }
    ),
]


@pytest.mark.parametrize("make", USAGES)
def test_input_includes_cached_tokens_and_output_includes_reasoning(make):
    assert make().answer().usage == Usage(10, 5, 3, 2)


def test_usage_that_was_not_reported_is_none():
    assert chat(say("a")).answer().usage == Usage(None, None, None, None)
    assert with_usage(prompt_tokens=1, completion_tokens=0).answer().usage == Usage(1, 0)


@pytest.mark.parametrize(
    ("sent", "reasoning", "text"),
    [
        ("<think>a<b</think>\n\n c <think>d", "a<b", "c <think>d"),
        ("\n<think></think>c", "", "c"),
        ("<think>never closed</thi", "never closed</thi", ""),
        ("<thinking>a", "", "<thinking>a"),
        (" <thi", "", " <thi"),
        ("a<think>b</think>", "", "a<think>b</think>"),
    ],
)
def test_think_tags_however_they_are_cut(sent, reasoning, text):
    for pieces in (sent, *((sent[:at], sent[at:]) for at in range(len(sent)))):
        ollama = ollama_stream([*(line(content=piece) for piece in pieces), line(done=True)])
        for reply in (chat(*map(say, pieces)), ollama):
            assert "".join(reply.iter_text()) == text
            answer = reply.answer()
            assert (answer.reasoning, answer.messages[0]["content"]) == (reasoning, sent)
    assert chat(say(sent), think_tags=False).answer().text == sent


def test_time_to_first_token_counts_from_the_request(serve):
    server = serve(sse(chunk()), pause(TICK), sse(say("a", finish="stop")), before=pause(TICK))
    # A plain response does not say when its headers came, so a late reader counts less of the rest.
    for response, least in ((open_stream("GET", server.url), 2 * TICK), (get(server), TICK)):
        reply = openai_chat_stream(response)
        assert reply.time_to_first_token is None
        reply.result()
        assert least < reply.time_to_first_token < PATIENCE


def test_drafts_grow_and_are_never_changed():
    pieces = ["```json\n", '{"a": [1', "2, ", '"x', 'y"], "b', '": tr', "ue}", "\n```"]
    drafts = [(draft, copy.deepcopy(draft)) for draft in chat(*map(say, pieces)).iter_json()]
    assert [then for draft, then in drafts if draft == then] == [
        {"a": []},
        {"a": [12]},
        {"a": [12, "x"]},
        {"a": [12, "xy"]},
        {"a": [12, "xy"], "b": True},
    ]


def test_one_draft_covers_the_deltas_that_are_waiting(serve):
    go = threading.Event()
    server = serve(sse(*map(say, "[1,2,")), wait_for(go), sse(say("3]", finish="stop")))
    drafts = openai_chat_stream(get(server)).iter_json()
    assert (next(drafts), drafts.poll()) == ([1, 2], False)
    go.set()
    assert list(drafts) == [[1, 2, 3]]


def test_items_come_once_they_are_whole():
    text = '{"n": 1, "cities": [{"a": [1]}, "x", 3]}'
    reply = chat(*map(say, text))
    cities = reply.iter_json_items("cities")
    assert (next(cities), reply.answer_so_far().text[-4:]) == ({"a": [1]}, "[1]}")
    assert list(cities) == ["x", 3]
    assert list(chat(say("[null, 0]")).iter_json_items()) == [None, 0]


def test_json_of_one_call_and_of_text_that_was_read_before():
    events = [say("12"), call(0, "a", "f"), call(1, "b", "g", "[1"), call(1, arguments="]")]
    assert list(chat(*events).iter_json(tool_index=1)) == [[], [1]]
    reply = chat(*events)
    reply.result()
    assert (list(reply.iter_json()), list(reply.iter_json(tool_index=0))) == ([12], [{}])
    drain(reply.iter_json(tool_index=2), InvalidJson)


@pytest.mark.parametrize(
    ("text", "path"), [('{"a": [1, ', "a"), ('{"b": [1]}', "a"), ("Sure!", "a")]
)
def test_json_that_is_unfinished_or_missing_raises_but_the_answer_stands(text, path):
    reply = chat(say(text), finish="length")
    items, error = drain(reply.iter_json_items(path), InvalidJson)
    assert (items, error.partial) == ([1] if '"a"' in text else [], reply.result())
    assert reply.answer().outcome == "length"


def test_json_from_a_reply_that_is_not_whole_raises_that():
    drain(openai_chat_stream([say("[1]")]).iter_json(), IncompleteStream)


def test_number_that_a_token_limit_may_have_cut_is_withheld():
    assert drain(chat(say("12"), finish="length").iter_json(), InvalidJson)[0] == []
    assert list(chat(say("true"), finish="length").iter_json()) == [True]


def test_responses_call_with_no_id_or_arguments_is_sent_back_with_both():
    reply = responses({"type": "function_call", "name": "f", "arguments": ""})
    (id,) = {delta.tool_id for delta in reply}
    answer = reply.answer()
    assert answer.tool_calls == [Call(id, "f", "{}")]
    assert (answer.messages[0]["call_id"], answer.messages[0]["arguments"]) == (id, "{}")


@pytest.mark.parametrize("type", ["function_call", "custom_tool_call", "shell_call"])
def test_responses_call_that_is_marked_incomplete_is_not_run(type):
    answer = responses({"type": type, "call_id": "c", "name": "f", "status": "incomplete"}).answer()
    assert (answer.outcome, answer.tool_calls, answer.messages) == ("length", [], [])


def test_usage_includes_a_compaction():
    totals = {"input_tokens": 10, "output_tokens": 2}
    compaction = {"input_tokens": 100, "cache_read_input_tokens": 50, "output_tokens": 7}
    steps = [compaction | {"type": "compaction"}, totals | {"type": "message"}]
    delta = {"stop_reason": "end_turn"}
    end = {"type": "message_delta", "delta": delta, "usage": totals | {"iterations": steps}}
    assert anthropic_stream([end]).answer().usage == Usage(160, 9, 50)
