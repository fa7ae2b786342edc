"""The three ways to write a stream for a client. Each is a small encoder with no I/O."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, ClassVar, Literal

from .._errors import InvalidJson
from .._formats.sse import SseEvent, encode_sse
from .._formats.text import dump_json
from .._replies.answer import Answer
from .._replies.providers.delta import Delta
from .._replies.providers.events import DONE, dump_model, payload_of
from .._replies.providers.turn import Call

ProtocolName = Literal["plain", "ai-sdk", "native"]

SSE_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",  # or nginx holds events back
}


class Protocol:
    """Each method returns whole SSE events, or nothing.

    An error is only ever named by its class, since its message is not meant for the client.
    """

    headers: ClassVar[dict[str, str]] = SSE_HEADERS
    keepalive = b": keep-alive\n\n"
    reads_events: ClassVar[bool] = False
    """Whether it is given a reply's events as items, in place of its deltas."""

    def item(self, item: Any) -> bytes:
        raise NotImplementedError

    def begin_reply(self) -> bytes:
        return b""

    def delta(self, delta: Delta) -> bytes:
        raise NotImplementedError

    def end_reply(self, answer: Answer) -> bytes:
        return b""

    def success(self) -> bytes:
        raise NotImplementedError

    def failure(self, name: str) -> bytes:
        raise NotImplementedError

    def numbered(self, events: bytes, first: int) -> bytes:
        """Give each event an id. It goes last, so that it replaces any id of the event's own."""
        each = enumerate(events.split(b"\n\n")[:-1], first)
        return b"".join(b"%b\nid: %d\n\n" % (event, number) for number, event in each)


def protocol_named(name: str, format: str | None) -> Protocol:
    """`format` is that of the source, if the source is one reply."""
    if name == "plain":
        return Plain()
    if name == "ai-sdk":
        return AiSdk()
    if name != "native":
        raise ValueError(f'protocol must be "plain", "ai-sdk" or "native", not {name!r}')
    if format is None:
        raise TypeError(
            'the protocol "native" relays one Reply, such as anthropic_stream(response)'
        )
    if format not in _NATIVE_ERRORS:
        raise ValueError(f'the protocol "native" needs a reply in an SSE format, not {format}')
    return Native(format)


class Plain(Protocol):
    """For `EventSource`. A reply sends only its text, as its events can hold the system prompt."""

    def __init__(self) -> None:
        self._outcome: str | None = "stop"  # of the latest reply

    def item(self, item: Any) -> bytes:
        if not isinstance(item, SseEvent):
            item = SseEvent(item if isinstance(item, str) else dump_json(_as_json(item)))
        return encode_sse(item)

    def delta(self, delta: Delta) -> bytes:
        if delta.kind != "text" and delta.kind != "refusal":
            return b""
        text = delta.text
        return f"data: {text}\n\n".encode() if text.isprintable() else encode_sse(SseEvent(text))

    def end_reply(self, answer: Answer) -> bytes:
        self._outcome = answer.outcome
        return b""

    def success(self) -> bytes:
        done = encode_sse(SseEvent(DONE, "done"))
        if self._outcome in ("stop", "tool_calls"):
            return done
        return _event({"outcome": self._outcome}, "finish") + done

    def failure(self, name: str) -> bytes:
        return _event({"error": name}, "stream_error")


_FINISH_REASONS: dict[str | None, str] = {
    "stop": "stop",
    "length": "length",
    "refusal": "content-filter",
    "tool_calls": "tool-calls",
}


class AiSdk(Protocol):
    """For `useChat` of the `ai` npm package: version 1 of its UI message stream."""

    headers: ClassVar[dict[str, str]] = {**SSE_HEADERS, "x-vercel-ai-ui-message-stream": "v1"}

    def __init__(self) -> None:
        self._start = _event({"type": "start"})  # It goes out with the first part.
        self._open: str | None = None  # the type of the text or reasoning that is being written
        self._passages = 0
        self._calls: dict[int | None, Delta] = {}  # the delta that opened each of this step's calls
        self._outcome: str | None = "stop"

    def item(self, item: Any) -> bytes:
        if isinstance(item, str):
            return self._write("text", item)
        if isinstance(item, Delta):
            return self.delta(item)
        item = _as_json(item)
        if not (isinstance(item, dict) and "type" in item):
            item = {"type": "data-json", "data": item}
        return self._part(item)

    def begin_reply(self) -> bytes:
        return self._part({"type": "start-step"})

    def delta(self, delta: Delta) -> bytes:
        if delta.kind == "provider_tool":
            return b""
        if delta.kind != "tool_call":
            return self._write("reasoning" if delta.kind == "reasoning" else "text", delta.text)
        first = self._calls.setdefault(delta.tool_index, delta)
        parts = self._call_part("start", first.tool_id, first.tool_name) if first is delta else b""
        if delta.text:
            more = {"toolCallId": first.tool_id, "inputTextDelta": delta.text}
            parts += self._part({"type": "tool-input-delta", **more})
        return parts

    def end_reply(self, answer: Answer) -> bytes:
        """Only now may the client run a call. One that it must not run is shown as an error."""
        parts = [self._available(call) for call in answer.tool_calls]
        runnable = {call.id for call in answer.tool_calls}
        for first in self._calls.values():
            if first.tool_id not in runnable:
                why = f"the reply's outcome was {answer.outcome}"
                parts.append(self._call_error(first.tool_id, first.tool_name, "", why))
        self._calls, self._outcome = {}, answer.outcome
        return b"".join(parts) + self._part({"type": "finish-step"})

    def success(self) -> bytes:
        reason = _FINISH_REASONS.get(self._outcome, "other")
        return self._part({"type": "finish", "finishReason": reason}) + encode_sse(SseEvent(DONE))

    def failure(self, name: str) -> bytes:
        # Never "abort", which useChat shows as a success.
        return _event({"type": "error", "errorText": name})

    def _available(self, call: Call) -> bytes:
        try:
            input = call.arguments if call.type == "custom" else call.json()
            return self._call_part("available", call.id, call.name, input=input)
        except (InvalidJson, ValueError):
            return self._call_error(call.id, call.name, call.arguments, "InvalidJson")

    def _call_error(self, id: str | None, name: str | None, input: str, why: str) -> bytes:
        return self._call_part("error", id, name, input=input, errorText=why)

    def _call_part(self, step: str, id: str | None, name: str | None, **fields: Any) -> bytes:
        about = {"type": f"tool-input-{step}", "toolCallId": id, "toolName": name or ""}
        return self._part(about | fields)

    def _write(self, type: str, text: str) -> bytes:
        opening = b""
        if self._open != type:
            opening = self._part({"type": f"{type}-start", "id": str(self._passages + 1)})
            self._open, self._passages = type, self._passages + 1
        part = f'{{"type":"{type}-delta","id":"{self._passages}","delta":{dump_json(text)}}}'
        return opening + f"data: {part}\n\n".encode()

    def _part(self, part: dict[str, Any]) -> bytes:
        """Write any part but a piece of text, which ends the text before it."""
        encoded = _event(part, strict=True)
        before, self._start = self._start, b""
        if self._open is not None:
            before += _event({"type": f"{self._open}-end", "id": str(self._passages)})
            self._open = None
        return before + encoded


def _openai_error(name: str) -> dict[str, Any]:
    return {"error": {"message": name, "type": "server_error", "code": name, "param": None}}


def _responses_error(name: str) -> dict[str, Any]:
    """These are the documented fields, but the SDK raises only for an `error` object."""
    documented = {"type": "error", "code": name, "message": name, "param": None}
    return {**documented, "sequence_number": 0, **_openai_error(name)}


# For each format, the event that makes its SDK raise.
_NATIVE_ERRORS: dict[str, Callable[[str], dict[str, Any]]] = {
    "openai-chat": _openai_error,
    "openai-responses": _responses_error,
    "anthropic": lambda name: {"type": "error", "error": {"type": "api_error", "message": name}},
    "gemini": lambda name: {"error": {"code": 502, "message": name, "status": "UNAVAILABLE"}},
    "gemini-interactions": lambda name: {
        "error": {"code": "502", "message": name},
        "event_type": "error",
    },
}
_TYPE_FIELDS = {
    "openai-responses": "type",
    "anthropic": "type",
    "gemini-interactions": "event_type",
}
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class Native(Protocol):
    """For a proxy in front of the provider's own SDK."""

    reads_events = True
    # Once it has seen an id, OpenAI's SDK takes any spare blank line for an event, and fails on it.
    keepalive = b": keep-alive\n"

    def __init__(self, format: str) -> None:
        self._format = format
        self._type_field = _TYPE_FIELDS.get(format)  # It names the events, if they have names.
        self._owes_done = format in ("openai-chat", "gemini-interactions")
        self._owes_stop = format == "anthropic"
        self._held = b""  # An event that says the reply is whole is kept for the ending.
        if format == "gemini":
            self.keepalive = b"\n"  # Its SDK fails on a comment, and on any field but data.

    def item(self, item: Any) -> bytes:
        if not isinstance(item, SseEvent):
            payload = payload_of(item)
            # This escapes all but ASCII, so a surrogate pair that two events share stays a pair.
            item = SseEvent(payload if isinstance(payload, str) else json.dumps(payload))
        if item.data.strip() == DONE:
            # SDKs stop reading at this, so it is held until no error can follow it.
            self._owes_done = self._format != "gemini"
            return b""
        name = item.event if self._type_field else "message"
        if self._type_field and name == "message" and isinstance(event := payload_of(item), dict):
            name = str(event.get(self._type_field) or name)  # Anthropic's SDK skips unnamed events.
        self._owes_stop &= name != "message_stop"
        events, self._held = self._held + encode_sse(SseEvent(item.data, name)), b""
        if name in _LAST_EVENTS:
            events, self._held = b"", events
        return events

    def success(self) -> bytes:
        stop = _event({"type": "message_stop"}, "message_stop") if self._owes_stop else b""
        done = SseEvent(DONE, "done" if self._format == "gemini-interactions" else "message")
        return self._held + stop + (encode_sse(done) if self._owes_done else b"")

    def numbered(self, events: bytes, first: int) -> bytes:
        return events if self._format == "gemini" else super().numbered(events, first)

    def failure(self, name: str) -> bytes:
        error = _NATIVE_ERRORS[self._format](name)
        event = _event(error, "error" if self._type_field else "message")
        if self._format == "gemini-interactions":
            # Its SDK yields an error like any other event, and then ends as if the reply were
            # whole. It raises only for an event whose type it cannot look up.
            event += _event({**error, "event_type": ["error"]}, "error")
        return event


def _event(payload: object, name: str = "message", *, strict: bool = False) -> bytes:
    return encode_sse(SseEvent(dump_json(payload, allow_nan=not strict), name))


def _as_json(item: Any) -> Any:
    if isinstance(item, Delta):
        return item._asdict()
    if isinstance(item, SseEvent):
        return {"event": item.event, "data": item.data}
    return dump_model(item) if hasattr(item, "model_dump") else item
