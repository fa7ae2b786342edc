"""The shape of a finished reply in OpenAI's Responses."""

from typing import TypedDict

from .merge import Json


class _OutputItemExtras(TypedDict, total=False):
    id: str
    status: str
    role: str
    content: list[Json]
    summary: list[Json]
    call_id: str
    name: str
    arguments: str


class OutputItem(_OutputItemExtras):
    """One item in the `output` of an `OpenAIResponse`. Its `type` says which other keys it has."""

    type: str


class OpenAIResponse(TypedDict):
    """The result of `openai_responses_stream`: the provider's own JSON, as a dict."""

    id: str
    object: str
    model: str
    status: str
    output: list[OutputItem]
    incomplete_details: Json | None
    usage: Json | None
