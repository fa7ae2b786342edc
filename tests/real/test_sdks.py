"""Streams of the providers' own SDKs as sources, and our names against their types."""

import json
import typing

import pytest

from syncstream import StreamError, anthropic_stream, gemini_stream, openai_chat_stream, sse_stream

from ..samples import SAMPLES
from ..support import SHARED, chunk, say, sse

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore")]


def well_formed(sample):
    """The SDKs cannot dump half a surrogate pair, so this sends the character whole."""
    return sample.whole.replace(b"\\ud83c", "🌍".encode()).replace(b"\\udf0d", b"")


def test_openai_stream(serve):
    body = well_formed(SAMPLES["openai-chat"])
    with pytest.importorskip("openai").OpenAI(api_key="x", base_url=serve(body).url) as client:
        stream = client.chat.completions.create(model="m", messages=[], stream=True)
        assert openai_chat_stream(stream).result() == openai_chat_stream(body).result()


def test_anthropic_stream(serve):
    events = well_formed(SAMPLES["anthropic"]).split(b"\n\n")[:-1]
    body = b"".join(b"event: %b\n%b\n\n" % (event.split(b'"')[3], event) for event in events)
    with pytest.importorskip("anthropic").Anthropic(
        api_key="x", base_url=serve(body).url
    ) as client:
        stream = client.messages.create(model="m", messages=[], max_tokens=1, stream=True)
        assert anthropic_stream(stream).result() == anthropic_stream(body).result()


def test_gemini_stream(serve):
    body = well_formed(SAMPLES["gemini"]).replace(b'"n":', b'"totalTokenCount":')
    genai = pytest.importorskip("google.genai")
    with genai.Client(api_key="x", http_options={"base_url": serve(body).url}) as client:
        result = gemini_stream(
            client.models.generate_content_stream(model="m", contents="")
        ).result()
    assert result == gemini_stream(body).result()


def test_responses_event_names_are_the_sdks():
    from syncstream._replies.providers.openai_responses import _CALL_STREAMS, _PART_STREAMS

    union = pytest.importorskip("openai.types.responses").ResponseStreamEvent
    theirs = {
        typing.get_args(event.model_fields["type"].annotation)[0]: event.model_fields
        for event in typing.get_args(typing.get_args(union)[0])
    }
    for name in (*_PART_STREAMS, *_CALL_STREAMS):
        assert {"delta", "output_index", "item_id"} <= theirs[f"{name}.delta"].keys()
        assert {"text", "refusal", "arguments", "input"} & theirs[f"{name}.done"].keys()
    for name in ("response.completed", "response.incomplete"):
        assert "response" in theirs[name]


def test_openai_stream_with_no_finish_reason(serve):
    body = sse({"choices": [{"index": 0, "delta": {"content": "a"}}]}, "[DONE]")
    with pytest.importorskip("openai").OpenAI(api_key="x", base_url=serve(body).url) as client:
        stream = client.chat.completions.create(model="m", messages=[], stream=True)
        assert openai_chat_stream(stream).result() == openai_chat_stream(body).result()


def test_openai_stream_with_a_forged_done(serve):
    server = serve(sse(say("a"), "[DONE]"))
    with pytest.importorskip("openai").OpenAI(api_key="x", base_url=server.url) as client:
        stream = client.chat.completions.create(model="m", messages=[], stream=True)
        with pytest.raises(StreamError, match="had not finished"):
            openai_chat_stream(stream).result()


def shaped(*events):
    """Give chunks the fields that the stricter SDKs insist on."""
    top = {"id": "x", "model": "m", "created": 1, "object": "chat.completion.chunk"}
    return sse(*(event | top for event in events), "[DONE]")


def test_openai_helper(serve):
    body = shaped(chunk({"role": "assistant"}), say("a"), say("b"), chunk(finish="stop"))
    with pytest.importorskip("openai").OpenAI(api_key="x", base_url=serve(body).url) as client:
        with client.chat.completions.stream(model="m", messages=[]) as stream:
            assert openai_chat_stream(stream).result() == openai_chat_stream(body).result()
        with pytest.raises(TypeError, match="with block"):
            openai_chat_stream(client.chat.completions.stream(model="m", messages=[]))


def test_mistral_stream(serve):
    body = shaped(chunk({"role": "assistant"}), say("a"), say("b", finish="stop"))
    sdk = pytest.importorskip("mistralai.client")
    with sdk.Mistral(api_key="x", server_url=serve(body).url) as client:
        stream = client.chat.stream(model="m", messages=[])
        assert openai_chat_stream(stream).result() == openai_chat_stream(body).result()


def replies_of(family):
    """Yield the name and the finished reply of each good recording in this format."""
    paths = sorted(SHARED.glob(f"*streams/{family}/*[en]"))
    if not paths:
        pytest.skip("no recordings in ../shared")
    for path in paths:
        if path.suffix != ".json":
            reply = SAMPLES[family].read(path.read_bytes())
            try:
                reply.result()
            except StreamError:
                continue
            yield path.stem, reply


def results_of(family):
    return ((name, reply.result()) for name, reply in replies_of(family))


def validate(kind, value):
    """Check a value against a request type. Pydantic checks an iterable only as it is read."""
    adapter = pytest.importorskip("pydantic").TypeAdapter(kind)
    adapter.dump_python(adapter.validate_python(value), mode="json", warnings=False)


def test_chat_results_are_fit_to_send_back():
    types = pytest.importorskip("openai.types.chat")
    for name, result in results_of("openai-chat"):
        for choice in result["choices"]:
            message = {key: value for key, value in choice["message"].items() if value is not None}
            assert not message.keys() & {"channel", "token_id", "index"}
            assert all(call["id"] for call in message.get("tool_calls", []))
            if name == "mistral-thinking-content-list":  # Only its own provider takes these parts.
                pytest.importorskip("mistralai.client.models").AssistantMessage(**message)
            else:
                validate(types.ChatCompletionAssistantMessageParam, message)


def test_anthropic_results_are_fit_to_send_back():
    kind = pytest.importorskip("anthropic.types.beta").BetaMessageParam
    for name, result in results_of("anthropic"):
        if name != "max-tokens-in-tool-json":  # Half a call has no input, on purpose.
            validate(kind, {"role": result["role"], "content": result["content"]})


def test_responses_results_are_fit_to_send_back():
    kind = pytest.importorskip("openai.types.responses").ResponseInputParam
    for _, result in results_of("openai-responses"):
        validate(kind, result["output"])


def test_gemini_results_are_fit_to_send_back():
    types = pytest.importorskip("google.genai.types")
    for _, result in results_of("gemini"):
        for candidate in result.get("candidates", []):
            types.Content.model_validate_json(json.dumps(candidate.get("content", {})))


def test_ollama_results_are_fit_to_send_back():
    kind = pytest.importorskip("ollama").Message
    for _, result in results_of("ollama"):
        if "message" in result:
            kind.model_validate(result["message"])


REQUEST_TYPES = {
    "openai-chat": ("openai.types.chat", "ChatCompletionAssistantMessageParam"),
    "openai-responses": ("openai.types.responses", "ResponseInputItemParam"),
    "anthropic": ("anthropic.types.beta", "BetaMessageParam"),
    "gemini": ("google.genai.types", "Content"),
    "ollama": ("ollama", "Message"),
}


@pytest.mark.parametrize("family", REQUEST_TYPES)
def test_messages_of_every_answer_are_fit_to_send_back(family):
    module, kind = REQUEST_TYPES[family]
    kind = getattr(pytest.importorskip(module), kind)
    for name, reply in replies_of(family):
        half = SAMPLES[family].read(SAMPLES[family].whole)
        next(half.iter_text())
        for message in (*reply.answer().messages, *half.answer_so_far().messages):
            if name == "mistral-thinking-content-list":
                pytest.importorskip("mistralai.client.models").AssistantMessage(**message)
            elif family == "gemini":  # Its signatures are base64, which is decoded only from JSON.
                kind.model_validate_json(json.dumps(message))
            else:
                validate(kind, message)


def test_message_agrees_with_litellms_builder(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or its import fetches a file
    litellm = pytest.importorskip("litellm")
    thoughts = [{"thinking": "Hm, "}, {"thinking": "yes."}, {"thinking": "", "signature": "s"}]
    body = shaped(
        *(
            chunk(
                {"reasoning_content": t["thinking"], "thinking_blocks": [{"type": "thinking", **t}]}
            )
            for t in thoughts
        ),
        *SAMPLES["openai-chat"].events[4:7],
    )
    chunks = [litellm.ModelResponseStream(**e.json()) for e in sse_stream(body) if "{" in e.data]
    theirs = litellm.stream_chunk_builder(chunks).choices[0].message.model_dump()
    for source in (body, chunks):
        ours = openai_chat_stream(source).result()["choices"][0]["message"]
        for key in ("reasoning_content", "thinking_blocks", "tool_calls"):
            assert ours[key] == theirs[key]
