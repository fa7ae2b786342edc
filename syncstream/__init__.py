"""Server-Sent Events, NDJSON and LLM replies over requests, with no event loop."""

from ._errors import (
    EventTooLarge,
    FirstEventTimeout,
    HTTPStatusError,
    IdleTimeout,
    IncompleteStream,
    InvalidJson,
    NotAnEventStream,
    ProviderError,
    ReadTimeout,
    ResponseTimeout,
    StreamCancelled,
    StreamError,
    StreamTimeout,
    TotalTimeout,
    WrongFormat,
)
from ._formats.lines import LineParser
from ._formats.ndjson import NdjsonParser
from ._formats.sse import SseEvent, SseParser, encode_sse
from ._guard.cancel import CancelToken, arm_pre_response_timeout
from ._guard.iterate import collect, iterate_with_idle_timeout, iterate_with_terminal_grace
from ._guard.limits import (
    get_openai_stream_first_event_timeout,
    get_openai_stream_idle_timeout,
    get_stream_first_event_timeout,
    get_stream_idle_timeout,
)
from ._guard.options import ReplyOptions, StreamOptions
from ._guard.stream import Stream, StreamStats
from ._http.adapter import StreamAdapter
from ._http.lease import abort
from ._http.request import open_stream
from ._llm import (
    accumulate_anthropic_message,
    accumulate_openai_tool_calls,
    anthropic_stream,
    gemini_stream,
    ollama_stream,
    openai_chat_stream,
    openai_responses_stream,
)
from ._providers.anthropic import AnthropicAccumulator, AnthropicMessage
from ._providers.base import Delta
from ._providers.gemini import GeminiAccumulator, GeminiResponse
from ._providers.ollama import OllamaAccumulator, OllamaResponse
from ._providers.openai_chat import ChatCompletion, OpenAIChatAccumulator, ToolCall
from ._providers.openai_responses import OpenAIResponse, OpenAIResponsesAccumulator
from ._readers import lines_of, ndjson_stream, sse_stream
from ._reconnect import sse_stream_reconnecting
from ._relay import SSE_HEADERS, relay
from ._reply import Reply
from ._version import __version__

__all__ = [
    "SSE_HEADERS",
    "AnthropicAccumulator",
    "AnthropicMessage",
    "CancelToken",
    "ChatCompletion",
    "Delta",
    "EventTooLarge",
    "FirstEventTimeout",
    "GeminiAccumulator",
    "GeminiResponse",
    "HTTPStatusError",
    "IdleTimeout",
    "IncompleteStream",
    "InvalidJson",
    "LineParser",
    "NdjsonParser",
    "NotAnEventStream",
    "OllamaAccumulator",
    "OllamaResponse",
    "OpenAIChatAccumulator",
    "OpenAIResponse",
    "OpenAIResponsesAccumulator",
    "ProviderError",
    "ReadTimeout",
    "Reply",
    "ReplyOptions",
    "ResponseTimeout",
    "SseEvent",
    "SseParser",
    "Stream",
    "StreamAdapter",
    "StreamCancelled",
    "StreamError",
    "StreamOptions",
    "StreamStats",
    "StreamTimeout",
    "ToolCall",
    "TotalTimeout",
    "WrongFormat",
    "__version__",
    "abort",
    "accumulate_anthropic_message",
    "accumulate_openai_tool_calls",
    "anthropic_stream",
    "arm_pre_response_timeout",
    "collect",
    "encode_sse",
    "gemini_stream",
    "get_openai_stream_first_event_timeout",
    "get_openai_stream_idle_timeout",
    "get_stream_first_event_timeout",
    "get_stream_idle_timeout",
    "iterate_with_idle_timeout",
    "iterate_with_terminal_grace",
    "lines_of",
    "ndjson_stream",
    "ollama_stream",
    "open_stream",
    "openai_chat_stream",
    "openai_responses_stream",
    "relay",
    "sse_stream",
    "sse_stream_reconnecting",
]
