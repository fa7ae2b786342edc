"""The public names of replies and the relay, which a program that reads only feeds never loads."""

from ._relay.body import Relay, relay
from ._relay.protocols import SSE_HEADERS
from ._replies.answer import Answer
from ._replies.formats import (
    accumulate_anthropic_message,
    accumulate_openai_tool_calls,
    anthropic_stream,
    bedrock_stream,
    gemini_interactions_stream,
    gemini_stream,
    ollama_stream,
    openai_chat_stream,
    openai_responses_stream,
)
from ._replies.open_reply import open_reply
from ._replies.providers.anthropic import AnthropicAccumulator, AnthropicMessage
from ._replies.providers.bedrock import BedrockAccumulator, BedrockResponse
from ._replies.providers.delta import Delta
from ._replies.providers.gemini import GeminiAccumulator, GeminiResponse
from ._replies.providers.gemini_interactions import GeminiInteraction, GeminiInteractionsAccumulator
from ._replies.providers.ollama import OllamaAccumulator, OllamaResponse
from ._replies.providers.openai_chat import OpenAIChatAccumulator
from ._replies.providers.openai_chat_types import ChatCompletion, ToolCall
from ._replies.providers.openai_responses import OpenAIResponsesAccumulator
from ._replies.providers.openai_responses_types import OpenAIResponse
from ._replies.providers.turn import Call, Usage
from ._replies.reply import Reply

__all__ = [
    "SSE_HEADERS",
    "Answer",
    "AnthropicAccumulator",
    "AnthropicMessage",
    "BedrockAccumulator",
    "BedrockResponse",
    "Call",
    "ChatCompletion",
    "Delta",
    "GeminiAccumulator",
    "GeminiInteraction",
    "GeminiInteractionsAccumulator",
    "GeminiResponse",
    "OllamaAccumulator",
    "OllamaResponse",
    "OpenAIChatAccumulator",
    "OpenAIResponse",
    "OpenAIResponsesAccumulator",
    "Relay",
    "Reply",
    "ToolCall",
    "Usage",
    "accumulate_anthropic_message",
    "accumulate_openai_tool_calls",
    "anthropic_stream",
    "bedrock_stream",
    "gemini_interactions_stream",
    "gemini_stream",
    "ollama_stream",
    "open_reply",
    "openai_chat_stream",
    "openai_responses_stream",
    "relay",
]
