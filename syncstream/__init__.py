"""Server-Sent Events, NDJSON and LLM replies over requests, with no event loop."""

# ruff: noqa: F405 (type checkers see some of the names in __all__ through a star import)

import importlib as _importlib
import typing as _typing

from ._core.cancel import CancelToken, PreResponseTimeout, arm_pre_response_timeout
from ._core.defaults import (
    get_openai_stream_first_event_timeout,
    get_openai_stream_idle_timeout,
    get_stream_first_event_timeout,
    get_stream_idle_timeout,
)
from ._core.options import ReplyOptions, StreamOptions
from ._core.stream import Stream, StreamStats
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
from ._http.adapter import StreamAdapter
from ._http.foreign import abort
from ._http.open import open_stream
from ._readers.iterables import collect, iterate_with_idle_timeout, iterate_with_terminal_grace
from ._readers.plain import lines_of, ndjson_stream, sse_stream
from ._version import __version__

if _typing.TYPE_CHECKING:
    from ._core.merge import merge_streams
    from ._feeds.subscription import (
        Subscription,
        ndjson_stream_reconnecting,
        sse_stream_reconnecting,
    )
    from ._on_first_use import *  # noqa: F403
else:
    _MODULES = {
        "merge_streams": "._core.merge",
        "Subscription": "._feeds.subscription",
        "ndjson_stream_reconnecting": "._feeds.subscription",
        "sse_stream_reconnecting": "._feeds.subscription",
    }

    def __getattr__(name: str) -> object:
        """Load these parts when they are first used, since together they double the import."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(_MODULES.get(name, "._on_first_use"), __name__)
        value = globals()[name] = getattr(module, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "SSE_HEADERS",
    "Answer",
    "AnthropicAccumulator",
    "AnthropicMessage",
    "BedrockAccumulator",
    "BedrockResponse",
    "Call",
    "CancelToken",
    "ChatCompletion",
    "Delta",
    "EventTooLarge",
    "FirstEventTimeout",
    "GeminiAccumulator",
    "GeminiInteraction",
    "GeminiInteractionsAccumulator",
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
    "PreResponseTimeout",
    "ProviderError",
    "ReadTimeout",
    "Relay",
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
    "Subscription",
    "ToolCall",
    "TotalTimeout",
    "Usage",
    "WrongFormat",
    "__version__",
    "abort",
    "accumulate_anthropic_message",
    "accumulate_openai_tool_calls",
    "anthropic_stream",
    "arm_pre_response_timeout",
    "bedrock_stream",
    "collect",
    "encode_sse",
    "gemini_interactions_stream",
    "gemini_stream",
    "get_openai_stream_first_event_timeout",
    "get_openai_stream_idle_timeout",
    "get_stream_first_event_timeout",
    "get_stream_idle_timeout",
    "iterate_with_idle_timeout",
    "iterate_with_terminal_grace",
    "lines_of",
    "merge_streams",
    "ndjson_stream",
    "ndjson_stream_reconnecting",
    "ollama_stream",
    "open_reply",
    "open_stream",
    "openai_chat_stream",
    "openai_responses_stream",
    "relay",
    "sse_stream",
    "sse_stream_reconnecting",
]
