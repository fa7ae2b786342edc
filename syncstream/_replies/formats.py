"""One entry point for each LLM format."""

from __future__ import annotations

from typing import Any

from .._core.options import ReplyOptions
from .._errors import InvalidJson, excerpt
from .._formats.sse import SseEvent
from .._log import log
from .._typing import Unpack
from .providers.anthropic import AnthropicAccumulator, AnthropicMessage
from .providers.bedrock import BedrockAccumulator, BedrockResponse
from .providers.delta import Delta
from .providers.gemini import GeminiAccumulator, GeminiResponse
from .providers.gemini_interactions import GeminiInteraction, GeminiInteractionsAccumulator
from .providers.merge import Json
from .providers.ollama import OllamaAccumulator, OllamaResponse
from .providers.openai_chat import OpenAIChatAccumulator
from .providers.openai_chat_types import ChatCompletion, ToolCall
from .providers.openai_responses import OpenAIResponsesAccumulator
from .providers.openai_responses_types import OpenAIResponse
from .reply import Reply, ReplySource


def openai_chat_stream(
    source: ReplySource, **options: Unpack[ReplyOptions]
) -> Reply[ChatCompletion]:
    """Read a reply from OpenAI's Chat Completions, or from a compatible server.

    `source` is a streaming response, an SDK's stream, a binary file, bytes, or an iterable of bytes
    or events. `options` are the time limits and others that `ReplyOptions` describes.

    The call raises `HTTPStatusError` unless the status is 2xx. Reading raises `IncompleteStream` if
    the reply is not whole, `ProviderError` if it holds an error, and the others that `Reply` lists.
    """
    return Reply(source, OpenAIChatAccumulator, **options)


def openai_responses_stream(
    source: ReplySource, **options: Unpack[ReplyOptions]
) -> Reply[OpenAIResponse]:
    """Read a reply from OpenAI's Responses.

    `source` is a streaming response, an SDK's stream, a binary file, bytes, or an iterable of bytes
    or events. `options` are the time limits and others that `ReplyOptions` describes.

    The call raises `HTTPStatusError` unless the status is 2xx. Reading raises `IncompleteStream` if
    the reply is not whole, `ProviderError` if it holds an error, and the others that `Reply` lists.
    """
    return Reply(source, OpenAIResponsesAccumulator, **options)


def anthropic_stream(
    source: ReplySource, **options: Unpack[ReplyOptions]
) -> Reply[AnthropicMessage]:
    """Read a reply from Anthropic's Messages, or Claude's from Bedrock's InvokeModel stream.

    `source` is a streaming response, an SDK's stream, a binary file, bytes, or an iterable of bytes
    or events. `options` are the time limits and others that `ReplyOptions` describes.

    The call raises `HTTPStatusError` unless the status is 2xx. Reading raises `IncompleteStream` if
    the reply is not whole, `ProviderError` if it holds an error, and the others that `Reply` lists.
    """
    return Reply(source, AnthropicAccumulator, **options)


def gemini_stream(source: ReplySource, **options: Unpack[ReplyOptions]) -> Reply[GeminiResponse]:
    """Read a reply from Gemini's `streamGenerateContent?alt=sse`.

    `source` is a streaming response, an SDK's stream, a binary file, bytes, or an iterable of bytes
    or events. `options` are the time limits and others that `ReplyOptions` describes.

    The call raises `HTTPStatusError` unless the status is 2xx. Reading raises `IncompleteStream` if
    the reply is not whole, `ProviderError` if it holds an error, and the others that `Reply` lists.
    """
    return Reply(source, GeminiAccumulator, **options)


def gemini_interactions_stream(
    source: ReplySource, **options: Unpack[ReplyOptions]
) -> Reply[GeminiInteraction]:
    """Read a reply from Gemini's Interactions.

    `source` is a streaming response, an SDK's stream, a binary file, bytes, or an iterable of bytes
    or events. `options` are the time limits and others that `ReplyOptions` describes.

    The call raises `HTTPStatusError` unless the status is 2xx. Reading raises `IncompleteStream` if
    the reply is not whole, `ProviderError` if it holds an error, and the others that `Reply` lists.
    """
    return Reply(source, GeminiInteractionsAccumulator, **options)


def bedrock_stream(source: ReplySource, **options: Unpack[ReplyOptions]) -> Reply[BedrockResponse]:
    """Read a reply from Bedrock's ConverseStream: its body, or what boto3 returns for it.

    `source` is a streaming response, an SDK's stream, a binary file, bytes, or an iterable of bytes
    or events. `options` are the time limits and others that `ReplyOptions` describes.

    The call raises `HTTPStatusError` unless the status is 2xx. Reading raises `IncompleteStream` if
    the reply is not whole, `ProviderError` if it holds an error, and the others that `Reply` lists.
    """
    return Reply(source, BedrockAccumulator, **options)


def ollama_stream(source: ReplySource, **options: Unpack[ReplyOptions]) -> Reply[OllamaResponse]:
    """Read a reply from Ollama's `/api/chat` or `/api/generate`.

    `source` is a streaming response, an SDK's stream, a binary file, bytes, or an iterable of bytes
    or events. `options` are the time limits and others that `ReplyOptions` describes.

    The call raises `HTTPStatusError` unless the status is 2xx. Reading raises `IncompleteStream` if
    the reply is not whole, `ProviderError` if it holds an error, and the others that `Reply` lists.
    """
    return Reply(source, OllamaAccumulator, **options)


def accumulate_anthropic_message(
    events: ReplySource, **options: Unpack[ReplyOptions]
) -> AnthropicMessage:
    """Read an Anthropic stream to its end, and return the message.

    This is `anthropic_stream(events, **options).result()`, and raises the same errors.
    """
    return anthropic_stream(events, **options).result()


def accumulate_openai_tool_calls(
    events: ReplySource, **options: Unpack[ReplyOptions]
) -> list[ToolCall]:
    """Read an OpenAI chat stream to its end, and return the first choice's calls in index order.

    It stops at `[DONE]`, where it needs no finish reason if every call's arguments are whole JSON
    or empty. An event that is not JSON is logged and skipped, but raises `InvalidJson` if it may
    have held part of a call.

    `events` is any source of `openai_chat_stream`, whose `options` and other errors apply too.
    """
    completion = Reply(events, _Tolerant, **options).result()
    return completion["choices"][0]["message"].get("tool_calls") or []


class _Tolerant(OpenAIChatAccumulator):
    """Forgives whatever cannot have changed a tool call."""

    def feed(self, payload: object) -> list[Delta]:
        if self.ended:
            return []
        text = payload.data if isinstance(payload, SseEvent) else payload
        text = text.lstrip() if isinstance(text, str) else None
        if text and not text.startswith("{") and "tool_calls" in text:
            raise InvalidJson(f"an event about a tool call is not a JSON object: {excerpt(text)}")
        try:
            return super().feed(payload)
        except InvalidJson as error:
            text = str(payload) if text is None else text
            if "tool_calls" in text or (text.startswith('{"') and self._awaits_arguments()):
                raise
            log.warning("skipping an event: %s", error)
            return []

    def _awaits_arguments(self) -> bool:
        calls = filter(None, (choice.calls.latest for choice in self._choices.values()))
        begun = any(not call.body[call.field] for call in calls)
        return (begun and not self.finished) or not self._calls_are_whole()

    def _merge_finish(self, choice: Any, entry: Json) -> None:
        if entry["finish_reason"]:  # An empty one is not taken as a promise of more.
            super()._merge_finish(choice, entry)
