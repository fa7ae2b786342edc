"""One entry point for each LLM format."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from ._errors import InvalidJson
from ._guard.options import StreamOptions
from ._providers.anthropic import AnthropicAccumulator, AnthropicMessage
from ._providers.base import Delta
from ._providers.gemini import GeminiAccumulator, GeminiResponse
from ._providers.ollama import OllamaAccumulator, OllamaResponse
from ._providers.openai_chat import ChatCompletion, OpenAIChatAccumulator, ToolCall
from ._providers.openai_responses import OpenAIResponse, OpenAIResponsesAccumulator
from ._reply import Reply, ReplySource

if TYPE_CHECKING:
    from typing_extensions import Unpack

log = logging.getLogger("syncstream")


def openai_chat_stream(
    source: ReplySource, **options: Unpack[StreamOptions]
) -> Reply[ChatCompletion]:
    """Read a reply from OpenAI's Chat Completions, or from a compatible server."""
    return Reply(source, OpenAIChatAccumulator(), **options)


def openai_responses_stream(
    source: ReplySource, **options: Unpack[StreamOptions]
) -> Reply[OpenAIResponse]:
    """Read a reply from OpenAI's Responses."""
    return Reply(source, OpenAIResponsesAccumulator(), **options)


def anthropic_stream(
    source: ReplySource, **options: Unpack[StreamOptions]
) -> Reply[AnthropicMessage]:
    """Read a reply from Anthropic's Messages."""
    return Reply(source, AnthropicAccumulator(), **options)


def gemini_stream(source: ReplySource, **options: Unpack[StreamOptions]) -> Reply[GeminiResponse]:
    """Read a reply from Gemini's `streamGenerateContent?alt=sse`."""
    return Reply(source, GeminiAccumulator(), **options)


def ollama_stream(source: ReplySource, **options: Unpack[StreamOptions]) -> Reply[OllamaResponse]:
    """Read a reply from Ollama's `/api/chat` or `/api/generate`."""
    return Reply(source, OllamaAccumulator(), **options)


def accumulate_anthropic_message(
    events: ReplySource, **options: Unpack[StreamOptions]
) -> AnthropicMessage:
    """Read an Anthropic stream to its end, and return the message."""
    return anthropic_stream(events, **options).result()


def accumulate_openai_tool_calls(
    events: ReplySource, **options: Unpack[StreamOptions]
) -> list[ToolCall]:
    """Read an OpenAI chat stream to its end, and return the first choice's calls in index order.

    An event that is not valid JSON is logged and skipped.
    """
    completion = Reply(events, _SkipsBadJson(), **options).result()
    return completion["choices"][0]["message"].get("tool_calls") or []


class _SkipsBadJson(OpenAIChatAccumulator):
    def feed(self, payload: object) -> list[Delta]:
        try:
            return super().feed(payload)
        except InvalidJson as error:
            log.warning("skipping an event: %s", error)
            return []
