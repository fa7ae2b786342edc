"""Ollama's own `/api/chat` and `/api/generate`."""

from typing import Any, TypedDict

from ..._formats.text import dump_json
from .base import Accumulator
from .merge import Json, absorb, expect, extend, keep, plain, without
from .recognise import OLLAMA


class OllamaMessage(TypedDict, total=False):
    role: str
    content: str
    thinking: str
    tool_calls: list[Json]


class OllamaResponse(TypedDict, total=False):
    model: str
    created_at: str
    message: OllamaMessage  # from /api/chat
    response: str  # from /api/generate
    thinking: str
    done: bool
    done_reason: str
    prompt_eval_count: int
    eval_count: int


class OllamaAccumulator(Accumulator[OllamaResponse]):
    format = OLLAMA
    framing = "ndjson"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fields: Json = {}
        self._chat: Json = {}

    @property
    def usage(self) -> Json | None:
        """The token counts, which Ollama sends at the top level."""
        fields = self._fields.copy()
        return plain({k: v for k, v in fields.items() if k.endswith("_count")}) or None

    def _message(self) -> Json:
        return {**self._fields, "message": self._chat} if self._chat else self._fields

    def _merge(self, event: Json) -> None:
        message = event.get("message")
        if "done" not in event and ("type" in event or not (message or "response" in event)):
            return
        reason = expect(event.get("done_reason") or "", str)
        self._join(self._fields, "thinking", event.get("thinking"), "reasoning")
        self._join(self._fields, "response", event.get("response"), "text")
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
        for call in expect(message.get("tool_calls") or [], list):  # each arrives whole
            function = call.get("function") or {}
            tool = self._next_tool(call.get("id"), function.get("name"))
            self._say("tool_call", dump_json(function.get("arguments") or {}), 0, tool)
        absorb(self._chat, without(message, "thinking", "content"))
