"""Naming the format of a stream that was given to the wrong reader, and saying what to do."""

import re
from typing import NamedTuple

from ..._errors import WrongFormat, excerpt
from .merge import Json


class Format(NamedTuple):
    name: str
    cure: str
    key: str = ""
    """What the command's `--format` and an answer's `format` call it."""


def _read_by(name: str, key: str) -> Format:
    return Format(name, f"read it with {key.replace('-', '_')}_stream", key)


def _unread(name: str) -> Format:
    return Format(name, "there is no reply for this format, so read its events with sse_stream")


CHAT = _read_by("OpenAI chat", "openai-chat")
RESPONSES = _read_by("OpenAI Responses", "openai-responses")
ANTHROPIC = _read_by("Anthropic", "anthropic")
GEMINI = _read_by("Gemini", "gemini")
OLLAMA = _read_by("Ollama", "ollama")
BEDROCK = _read_by("Bedrock Converse", "bedrock")
INTERACTIONS = _read_by("Gemini Interactions", "gemini-interactions")
_COHERE = _unread("Cohere")
_LEGACY = Format("legacy Completions", "use /v1/chat/completions, or read it with sse_stream")
_UNSTREAMED = Format("non-streaming", 'send "stream": true, or read it with response.json()')
_GEMINI_ARRAY = Format("Gemini JSON array", "add ?alt=sse to the URL, and use gemini_stream")
_UNSTREAMED_GEMINI = Format("non-streaming Gemini", "call :streamGenerateContent?alt=sse")
_UNSTREAMED_BEDROCK = Format("non-streaming Bedrock", "call ConverseStream in place of Converse")

_CONVERSE_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "messageStop"}

# Keys that identify a body which is JSON and no event stream. Only its start is known.
_BODIES = [
    (re.compile(r'\[\s*(\{\s*("(candidates|usageMetadata|promptFeedback)"|$)|$)'), _GEMINI_ARRAY),
    (re.compile(r'\{\s*"(candidates|promptFeedback)"'), _UNSTREAMED_GEMINI),
    (
        re.compile(r'\{\s*"(metrics":\s*\{\s*"latencyMs|output":\s*\{\s*"message)"'),
        _UNSTREAMED_BEDROCK,
    ),
    (re.compile(r'\{.{,200}"created_at":\s*"', re.S), OLLAMA),
    (re.compile(r'\{(?!\s*"(error|type":\s*"error))'), _UNSTREAMED),
]
_PING = re.compile("ping|pong|alive|heartbeat", re.I)


def format_of(event: Json) -> Format | None:
    """Return the format that an event belongs to beyond doubt, if there is one."""
    choices = event.get("choices")
    if isinstance(choices, list) and choices and isinstance(first := choices[0], dict):
        if first.get("delta") is None and "message" in first:
            return _UNSTREAMED
        return _LEGACY if first.get("delta") is None and "text" in first else CHAT
    if "candidates" in event or "promptFeedback" in event:
        return GEMINI
    if "done" in event and ("message" in event or "response" in event):
        return OLLAMA
    kind = str(event.get("type") or event.get("event_type"))
    if event.get("object") in ("response", "interaction") or (
        kind == "message" and "stop_reason" in event
    ):
        return _UNSTREAMED
    if kind.startswith("response."):
        return RESPONSES
    if kind == "message_start" or kind.startswith("content_block_"):
        return ANTHROPIC
    if kind.startswith("interaction.") or str(event.get("event_type")).startswith("step."):
        return INTERACTIONS
    if not _CONVERSE_EVENTS.isdisjoint(event):
        return BEDROCK
    if "output" in event and "stopReason" in event:
        return _UNSTREAMED_BEDROCK
    if kind in ("message-start", "content-delta", "stream-start", "text-generation"):
        return _COHERE
    return None


def is_ping(event: Json) -> bool:
    """Return whether an event could come from a server of any format that has nothing to say."""
    return not any(event.values()) or bool(_PING.search(f"{event.get('type')} {list(event)}"))


def wrong_format(found: Format, expected: Format) -> WrongFormat:
    return WrongFormat(
        f"this reply is in the {found.name} format, not {expected.name}; {found.cure}"
    )


def unknown_format(sample: str, expected: Format) -> WrongFormat:
    return WrongFormat(
        f"nothing in this stream is in the {expected.name} format, but it has {excerpt(sample)}; "
        "check the URL, or look at it with sse_stream or lines_of"
    )


def advice_for_body(start: str) -> str | None:
    """Say what to do about a body that starts like this, where a reply's events were expected."""
    found = next((found for pattern, found in _BODIES if pattern.match(start.strip())), None)
    return found and f"it looks like the {found.name} format: {found.cure}"
