"""Streams of the providers' own SDKs as sources, and our names against their types."""

import typing

import pytest

from syncstream import anthropic_stream, gemini_stream, openai_chat_stream

from ..samples import SAMPLES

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
    from syncstream._providers import openai_responses as ours

    union = pytest.importorskip("openai.types.responses").ResponseStreamEvent
    theirs = {
        typing.get_args(event.model_fields["type"].annotation)[0]: event.model_fields
        for event in typing.get_args(typing.get_args(union)[0])
    }
    for name in (*ours._PART_STREAMS, *ours._CALL_STREAMS):
        assert {"delta", "output_index", "item_id"} <= theirs[f"{name}.delta"].keys()
        assert {"text", "refusal", "arguments", "input"} & theirs[f"{name}.done"].keys()
    for name in ours._ENDS:
        assert "response" in theirs[name]
