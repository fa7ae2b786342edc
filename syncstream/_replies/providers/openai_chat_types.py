"""The shape of a finished reply in OpenAI's Chat Completions."""

from typing import Any, TypedDict

from .merge import Json


class ToolFunction(TypedDict):
    name: str
    arguments: str


class ToolCall(TypedDict):
    id: str
    type: str
    function: ToolFunction


class _ChatMessageExtras(TypedDict, total=False):
    tool_calls: list[ToolCall]
    refusal: str | None
    reasoning: str | None
    reasoning_content: str | None
    reasoning_details: list[Json]
    annotations: list[Json]
    audio: Json | None


class ChatMessage(_ChatMessageExtras):
    role: str
    content: Any  # a str or None; a list of parts if the server sent parts


class ChatChoice(TypedDict):
    index: int
    message: ChatMessage
    finish_reason: str | None
    logprobs: Json | None


class ChatCompletion(TypedDict):
    id: str
    object: str
    created: int
    model: str
    choices: list[ChatChoice]
    usage: Json | None
