"""Ollama's own `/api/chat` and `/api/generate`."""

from typing import Any, TypedDict

from ..._formats.text import dump_json, well_formed
from .base import Accumulator
from .merge import Json, absorb, expect, extend, keep, plain, without
from .recognise import OLLAMA
from .turn import Call, Outcome, Usage, count, without_nulls


class OllamaMessage(TypedDict, total=False):
    """The `message` of an `OllamaResponse` from `/api/chat`."""

    role: str
    content: str
    thinking: str
    tool_calls: list[Json]


class OllamaResponse(TypedDict, total=False):
    """The result of `ollama_stream`: the provider's own JSON, as a dict."""

    model: str
    created_at: str
    message: OllamaMessage  # from /api/chat
    response: str  # from /api/generate
    thinking: str
    done: bool
    done_reason: str
    prompt_eval_count: int
    eval_count: int


_TOKEN_FIELDS = {"role", "content", "thinking"}


class OllamaAccumulator(Accumulator[OllamaResponse]):
    """Builds an `OllamaResponse` from events that you pass to `feed()`, with no I/O.

    It takes `require_finish`, `max_reply_size` and `think_tags`, as `ReplyOptions` describes.
    """

    format = OLLAMA
    framing = "ndjson"
    may_use_think_tags = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fields: Json = {}
        self._chat: Json = {}
        self._calls: list[Call] = []

    @property
    def usage(self) -> Json | None:
        """The token counts, which Ollama sends at the top level."""
        fields = self._fields.copy()
        return plain({k: v for k, v in fields.items() if k.endswith("_count")}) or None

    def tokens(self) -> Usage:
        usage = self.usage
        cached = count(usage, "prompt_eval_cached_count")
        return Usage(count(usage, "prompt_eval_count"), count(usage, "eval_count"), cached)

    def calls(self) -> list[Call]:
        return self._calls.copy()

    def turn(self, outcome: Outcome) -> list[Json]:
        generated = {
            "content": self._fields.get("response"),
            "thinking": self._fields.get("thinking"),
        }
        message = without_nulls(plain({"role": "assistant", **generated, **self._chat}))
        if outcome != "tool_calls":
            message.pop("tool_calls", None)
        return [message] if any(map(message.get, ("content", "tool_calls", "images"))) else []

    def _message(self) -> Json:
        return {**self._fields, "message": self._chat} if self._chat else self._fields

    def _merge(self, event: Json) -> None:
        message = event.get("message")
        if "done" not in event and ("type" in event or not (message or "response" in event)):
            return
        reason = expect(event.get("done_reason") or "", str)
        if "thinking" in event:
            self._join(self._fields, "thinking", event["thinking"], "reasoning")
        if "response" in event:
            self._join(self._fields, "response", event["response"], "text")
        if message is not None:
            self._merge_message(message)
        if event.get("completed") not in (None, self._fields.get("completed")):  # an image's steps
            self.progressed = True
        keep(self._fields, without(event, "message", "thinking", "response", "logprobs"))
        if event.get("logprobs"):
            extend(self._fields, "logprobs", event["logprobs"])
        if event.get("done") is True or reason:
            self._finish(0, reason, event)
            self.ending.last_event()

    def _merge_message(self, message: Json) -> None:
        self._join(self._chat, "thinking", message.get("thinking"), "reasoning")
        self._join(self._chat, "content", message.get("content"), "text")
        has_known_role = message.get("role") == self._chat.get("role") == "assistant"
        if has_known_role and message.keys() <= _TOKEN_FIELDS:
            return  # Nearly every event is one token, and has nothing else that is new.
        for call in expect(message.get("tool_calls") or [], list):  # each arrives whole
            function = call.get("function") or {}
            tool = self._next_tool(call.get("id"), function.get("name"))
            arguments = function.get("arguments") or {}
            text = arguments if isinstance(arguments, str) else dump_json(arguments)
            self._say("tool_call", text, 0, tool)
            self._calls.append(Call(tool[1] or "", tool[2] or "", well_formed(text)))
        absorb(self._chat, without(message, "thinking", "content"))
