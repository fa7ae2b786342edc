"""The shape of a finished reply in OpenAI's Chat Completions."""

from typing import Any, TypedDict

from .merge import Json


class ToolFunction(TypedDict):
    """The `function` of a `ToolCall`. Its `arguments` are JSON text."""

    name: str
    arguments: str


class ToolCall(TypedDict):
    """A tool call in a chat message. Its `function` has a `name`, and `arguments` as JSON text."""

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
    """The `message` of a `ChatChoice`."""

    role: str
    content: Any  # a str or None; a list of parts if the server sent parts


class ChatChoice(TypedDict):
    """One of the `choices` of a `ChatCompletion`."""

    index: int
    message: ChatMessage
    finish_reason: str | None
    logprobs: Json | None


class ChatCompletion(TypedDict):
    """The result of `openai_chat_stream`: a dict shaped like a response that was not streamed."""

    id: str
    object: str
    created: int
    model: str
    choices: list[ChatChoice]
    usage: Json | None
