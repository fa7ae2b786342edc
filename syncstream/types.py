"""The types inside a reply's result, a `Delta` and an `Answer`, for your own annotations.

The types that functions return, such as `ChatCompletion`, are in `syncstream` itself.
"""

from ._replies.providers.anthropic import ContentBlock
from ._replies.providers.bedrock import BedrockMessage, BedrockOutput
from ._replies.providers.delta import Kind
from ._replies.providers.gemini import GeminiCandidate, GeminiContent, GeminiPart
from ._replies.providers.ollama import OllamaMessage
from ._replies.providers.openai_chat_types import ChatChoice, ChatMessage, ToolFunction
from ._replies.providers.openai_responses_types import OutputItem
from ._replies.providers.turn import Outcome

__all__ = [
    "BedrockMessage",
    "BedrockOutput",
    "ChatChoice",
    "ChatMessage",
    "ContentBlock",
    "GeminiCandidate",
    "GeminiContent",
    "GeminiPart",
    "Kind",
    "OllamaMessage",
    "Outcome",
    "OutputItem",
    "ToolFunction",
]
