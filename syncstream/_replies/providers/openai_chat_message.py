"""The message of a choice in OpenAI's chat: how each field of a `delta` is merged into it."""

import re
from typing import Any

from ..._formats.text import dump_json
from .base import Accumulator, tool_label
from .delta import Kind
from .merge import Json, Text, expect, extend, index_of, keep, keep_deep, section, without
from .openai_calls import Calls, GrowingCall
from .openai_chat_types import ChatCompletion

TEXT_FIELDS: dict[str, Kind] = {
    "content": "text",
    "refusal": "refusal",
    "reasoning": "reasoning",
    "reasoning_content": "reasoning",
    "reasoning_text": "reasoning",
}
# A delta's keys that describe only that event. Providers refuse a message that has them.
_STREAM_LABELS = frozenset(("channel", "token_id", "index"))
_REASONING_FIELDS = [name for name, kind in TEXT_FIELDS.items() if kind == "reasoning"]
_REASONING_TEXTS = ("text", "summary", "thinking")  # where a block of reasoning has its text
# The name of an unknown field that holds text, which comes in fragments like any other.
_TEXT_NAME = re.compile(
    r"(?:(?P<reasoning>reasoning|thinking)(?:_?(?:content|text))?|content|(?<!con)text)$", re.I
)
_MEDIA_NAME = re.compile("image|audio|video|file", re.I)


class GrowingChoice:
    def __init__(self, index: int) -> None:
        self.index = index
        self.fields: Json = {"index": index, "finish_reason": None}
        self.message: Json = {"role": "assistant", "content": None}
        self.logprobs: Json = {}
        self.calls = Calls()
        self.legacy_call: GrowingCall | None = None
        self.held: dict[GrowingCall, None] = {}  # the calls that owe a delta, in order
        self.entries: dict[object, Json] = {}  # of the lists that merge by key

    def as_json(self) -> Json:
        message = without(self.message.copy(), "tool_calls")
        if calls := self.calls.as_json():
            message["tool_calls"] = calls
        if self.legacy_call:
            message["function_call"] = self.legacy_call.body
        return {**self.fields, "message": message, "logprobs": self.logprobs or None}


class MessageAccumulator(Accumulator[ChatCompletion]):
    """Merges what is inside a choice's `delta`. Its subclass reads the rest of each event."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._unchecked: list[GrowingCall] = []  # whose arguments have grown since they were whole

    def _calls_are_whole(self) -> bool:
        while self._unchecked and self._unchecked[-1].is_whole():
            self._unchecked.pop()
        return not self._unchecked

    def _release_calls(self, choice: GrowingChoice) -> None:
        for call in choice.held:
            self.deltas += call.release(choice.index, arguments=True)
        choice.held.clear()

    def _merge_delta(self, choice: GrowingChoice, delta: Json) -> None:
        message = choice.message
        for key, value in delta.items():
            if value is None:
                message.setdefault(key, None)
            elif kind := TEXT_FIELDS.get(key):
                if type(value) is list or type(message.get(key)) is list:
                    self._merge_parts(message, key, value, kind, choice.index)
                    continue
                # Some servers send the same reasoning under two names.
                repeats = kind == "reasoning" and _reasoning_field(delta, value) != key
                text = value if type(value) is str else _as_text(value)
                self._join(message, key, text, kind, choice.index, silent=repeats)
            elif key == "role":
                keep(message, {key: value})
            elif key == "tool_calls":
                for fragment in expect(value, list):
                    if call := choice.calls.find(fragment):
                        keep_deep(call.fields, without(fragment, "index", "id", call.kind))
                        self._merge_call(choice, call, fragment.get(call.kind) or {})
            elif key == "function_call":
                if any(value.values()):
                    choice.legacy_call = choice.legacy_call or GrowingCall(0, None)
                    self._merge_call(choice, choice.legacy_call, value)
            elif key in ("reasoning_details", "thinking_blocks"):
                spoken = any(delta.get(name) for name in _REASONING_FIELDS)
                self._merge_reasoning(choice, key, expect(value, list), silent=spoken)
            elif key == "executed_tools":
                self._merge_executed_tools(choice, expect(value, list))
            elif key == "audio":
                audio = section(message, key)
                keep(audio, without(value, "transcript", "data"))
                self._join(audio, "transcript", value.get("transcript"), "text", choice.index)
                self._join(audio, "data", value.get("data"), "text", choice.index, silent=True)
            elif key not in _STREAM_LABELS:
                self._merge_unknown(choice, key, value)

    def _merge_unknown(self, choice: GrowingChoice, key: str, value: Any) -> None:
        message = choice.message
        if isinstance(value, list):
            extend(message, key, value)
            self.progressed |= bool(value)
            if value and _MEDIA_NAME.search(key):  # Other lists are notes, such as citations.
                self._had_content("text", choice.index)
        elif isinstance(value, dict):
            self._keep_news(section(message, key), value)
        elif isinstance(value, str) and (name := _TEXT_NAME.search(key)):
            if not isinstance(message.get(key), Text):
                message[key] = None
            kind: Kind = "reasoning" if name["reasoning"] else "text"
            self._join(message, key, value, kind, choice.index, silent=True)
        else:
            self._keep_news(message, {key: value})

    def _keep_news(self, target: Json, source: Json) -> None:
        """Keep fields that we do not know. They are progress unless they are empty or repeated."""
        self.progressed |= any(value and value != target.get(key) for key, value in source.items())
        keep_deep(target, source)

    def _merge_call(self, choice: GrowingChoice, call: GrowingCall, sent: Json) -> None:
        name, fragment = sent.get("name"), sent.get(call.field)
        if name and name != call.body["name"]:  # It may come in fragments, or whole every time.
            call.body["name"] += name
            call.announced = False
            self._had_content("tool_call", choice.index)
        keep(call.body, without(sent, "name", call.field))
        if choice.held and (latest := next(reversed(choice.held))) is not call:
            self.deltas += latest.release(choice.index, arguments=False)  # Calls open in order.
        if fragment is not None and not isinstance(fragment, str):
            fragment = dump_json(fragment)
        if fragment and not call.is_repeat(fragment):
            self._merge_arguments(call, fragment, choice.index)
        # An opening waits for the call's id, so that all of its deltas have the same one.
        if call.sent_id and call.body["name"] and not call.has_only_placeholder:
            self.deltas += call.release(choice.index, arguments=False)
        if call.withheld or not call.announced:
            choice.held[call] = None

    def _merge_arguments(self, call: GrowingCall, fragment: str, choice: int) -> None:
        fragment = call.admit(fragment)
        if self._unchecked[-1:] != [call]:
            self._unchecked.append(call)
        label, before = call.label(), len(self.deltas)
        self._join(
            call.body, call.field, fragment, "tool_call", choice, label, silent=call.withheld
        )
        call.announced |= len(self.deltas) > before

    def _merge_reasoning(
        self, choice: GrowingChoice, field: str, entries: list[Any], *, silent: bool
    ) -> None:
        """Merge blocks of reasoning by index and type. An encrypted one stands alone."""
        extend(choice.message, field, [])
        for entry in entries:
            key = (field, index_of(entry), entry.get("type"))
            held = None if entry.get("data") else choice.entries.get(key)
            if held is None or _follows_signed_block(entry, held):
                held = choice.entries[key] = {}
                extend(choice.message, field, [held])
            for name in _REASONING_TEXTS:
                text = entry.get(name)
                # A signature may come with the whole of the text that it signs.
                if not (text and entry.get("signature") and text == str(held.get(name, ""))):
                    self._join(held, name, text, "reasoning", choice.index, silent=silent)
            self._keep_news(held, without(entry, *_REASONING_TEXTS))

    def _merge_executed_tools(self, choice: GrowingChoice, entries: list[Any]) -> None:
        """Each tool that the provider runs is sent when it starts, and again with its output."""
        extend(choice.message, "executed_tools", [])
        for entry in entries:
            key = ("executed_tools", index_of(entry))
            if (held := choice.entries.get(key)) is None:
                held = choice.entries[key] = {}
                extend(choice.message, "executed_tools", [held])
                label = tool_label(None, None, entry.get("name") or entry.get("type"))
                self._say(
                    "provider_tool", _as_text(entry.get("arguments") or ""), choice.index, label
                )
            if any(value and value != held.get(name) for name, value in entry.items()):
                has_run = entry.get("output") is not None
                self._had_content("text" if has_run else "provider_tool", choice.index)
            keep(held, entry)

    def _merge_parts(self, target: Json, key: str, new: Any, kind: Kind, choice: int) -> None:
        """Content as a list of parts, in which neighbouring text of one type is joined."""
        parts = target.get(key)
        if type(parts) is not list:
            parts = target[key] = [{"type": "text", "text": parts}] if parts else []
        if not isinstance(new, list):
            new = _as_text(new)
            new = [{"type": "text", "text": new}] if new else []
        for part in expect(new, list):
            field = next(
                (name for name in ("text", "thinking") if name in expect(part, dict)), None
            )
            if field is None:
                parts.append(part)
                self._had_content(kind, choice)
                continue
            if not parts or field not in parts[-1] or parts[-1].get("type") != part.get("type"):
                parts.append({})
            keep(parts[-1], without(part, "text", "thinking"))
            inner: Kind = "reasoning" if field == "thinking" else kind
            if type(part[field]) is list or type(parts[-1].get(field)) is list:
                self._merge_parts(parts[-1], field, part[field], inner, choice)
            else:
                self._join(parts[-1], field, part[field], inner, choice)


def _follows_signed_block(entry: Json, held: Json) -> bool:
    """With no index to tell blocks of reasoning apart, a signature is what closes one."""
    if "index" in entry or not held.get("signature"):
        return False
    if entry.get("signature"):
        return bool(entry["signature"] != held["signature"])
    return any(map(entry.get, _REASONING_TEXTS))


def _as_text(value: Any) -> str:
    """Some servers send a token that looks like a number or a boolean as one."""
    return dump_json(value) if isinstance(value, (int, float)) else expect(value, str)


def _reasoning_field(delta: Json, text: object) -> str:
    """Return the first of the fields in which a delta has this reasoning."""
    return next((name for name in _REASONING_FIELDS if delta.get(name) == text), "")
