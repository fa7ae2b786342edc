"""OpenAI's Chat Completions, and the servers that are compatible with it."""

import re
from typing import Any

from ..._formats.text import dump_json
from .base import Accumulator, tool_label
from .delta import Kind
from .events import failed_finish, provider_error, second_generation
from .merge import (
    Json,
    Text,
    absorb,
    by_index,
    expect,
    extend,
    index_of,
    keep,
    keep_deep,
    plain,
    section,
    without,
)
from .openai_calls import Calls, GrowingCall
from .openai_chat_turn import tokens_in, turn_of
from .openai_chat_types import ChatCompletion
from .reasons import Meaning, meaning_of, reason_in
from .recognise import CHAT
from .template import Addition
from .turn import Call, Outcome, Usage

_TEXT_FIELDS: dict[str, Kind] = {
    "content": "text",
    "refusal": "refusal",
    "reasoning": "reasoning",
    "reasoning_content": "reasoning",
    "reasoning_text": "reasoning",
}
_IDENTITY = ("id", "model", "created")  # the first real value stands; some servers vary them
# A choice's keys that are not copied to the result. A message or text beside the delta repeats it.
_NOT_KEPT = frozenset(("index", "delta", "finish_reason", "message", "text"))
# A delta's keys that describe only that event. Providers refuse a message that has them.
_STREAM_LABELS = frozenset(("channel", "token_id", "index"))
_REASONING_FIELDS = [name for name, kind in _TEXT_FIELDS.items() if kind == "reasoning"]
_REASONING_TEXTS = ("text", "summary", "thinking")  # where a block of reasoning has its text
# The name of an unknown field that holds text, which comes in fragments like any other.
_TEXT_NAME = re.compile(
    r"(?:(?P<reasoning>reasoning|thinking)(?:_?(?:content|text))?|content|(?<!con)text)$", re.I
)
_MEDIA_NAME = re.compile("image|audio|video|file", re.I)


class _Choice:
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


class OpenAIChatAccumulator(Accumulator[ChatCompletion]):
    """Builds a `ChatCompletion` from events that you pass to `feed()`, with no I/O.

    It takes `require_finish`, `max_reply_size` and `think_tags`, as `ReplyOptions` describes.
    """

    format = CHAT
    uses_openai_variables = True
    may_omit_finish = True
    may_use_think_tags = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fields: Json = {"id": None, "created": None, "model": None, "usage": None}
        self._identity: Json = {}
        self._nested_usage: Json | None = None
        self._content_is_plain = False  # whether content has come with no usage in the same event
        self._progress: Json = {}  # the latest of each field that reports progress
        self._choices: dict[int, _Choice] = {}
        self._unchecked: list[GrowingCall] = []  # whose arguments have grown since they were whole
        self._after_reconnect = False

    @property
    def usage(self) -> Json | None:
        return plain(self._fields["usage"] or self._nested_usage) or None

    def tokens(self) -> Usage:
        return tokens_in(self.usage)

    def meaning(self) -> Meaning:
        """A gateway may report a plain finish, and pass on the real reason beside it."""
        native = meaning_of(
            str(self._choices[self.first_choice].fields.get("native_finish_reason"))
        )
        return native if native in ("length", "refusal") else super().meaning()

    def calls(self) -> list[Call]:
        choice = self._choices[self.first_choice]
        calls = [*choice.calls.in_order(), *filter(None, [choice.legacy_call])]
        return [call.as_call() for call in calls]

    def turn(self, outcome: Outcome) -> list[Json]:
        return turn_of(plain(self._choices[self.first_choice].as_json()["message"]), outcome)

    def _message(self) -> Json:
        choices = [choice.as_json() for choice in by_index(self._choices)]
        usage = self._fields["usage"] or self._nested_usage
        ours = {"object": "chat.completion", "choices": choices, "usage": usage}
        # The obfuscation is random padding, which only a stream has.
        return {**without(self._fields.copy(), "obfuscation"), **self._identity, **ours}

    def reconnected(self) -> None:
        super().reconnected()
        self._after_reconnect = bool(self._choices)

    def _only_addition(self, event: Json) -> Addition | None:
        entries = event.get("choices") or []
        if len(entries) != 1 or event.get("usage") or not self._content_is_plain:
            return None
        delta, index = entries[0].get("delta") or {}, index_of(entries[0])
        keys = [key for key, value in delta.items() if value and key != "role"]
        if len(keys) != 1 or any(without(entries[0], "index", "delta").values()):
            return None
        key, message = keys[0], self._choices[index].message
        if key in _TEXT_FIELDS and type(delta[key]) is str and type(message[key]) is Text:
            return Addition(delta[key], message, key, _TEXT_FIELDS[key], index)
        return None

    def _release(self) -> None:
        for choice in self._choices.values():
            self._release_calls(choice)

    def _release_calls(self, choice: _Choice) -> None:
        for call in choice.held:
            self.deltas += call.release(choice.index, arguments=True)
        choice.held.clear()

    def _done(self) -> None:
        self.ending.last_event(calls_whole=self._calls_are_whole())
        if self.ended:
            self._release()

    def _calls_are_whole(self) -> bool:
        while self._unchecked and self._unchecked[-1].is_whole():
            self._unchecked.pop()
        return not self._unchecked

    def _merge(self, event: Json) -> None:
        choices = event.get("choices")
        if choices is None and ("type" in event or not ("usage" in event or "id" in event)):
            return
        if self._after_reconnect and event.get("id"):
            # Ids vary inside real streams, so a new one proves something only after a reconnect.
            self._after_reconnect = False
            if self._identity.get("id") and event["id"] not in self._ids():
                raise second_generation()
        keep(self._fields, event)
        if len(self._identity) < len(_IDENTITY):
            self._identity = {k: event[k] for k in _IDENTITY if event.get(k)} | self._identity
        for entry in choices or ():
            self._merge_choice(entry)
        usage = event.get("usage")
        # Most events hold one piece of text, and are spared the search of their other fields.
        if not (self.deltas and self._content_is_plain) or self.finished:
            usage = self._merge_extras(event) or usage
            self._content_is_plain |= bool(self.deltas and not usage)
        if usage and any(usage.values()):  # Some servers put zeros in every event.
            self.ending.usage(beside_choices=bool(choices), calls_whole=self._calls_are_whole())
        elif usage is None and "usage" in event:
            self.ending.promise_usage()

    def _merge_extras(self, event: Json) -> Json | None:
        """Look through a server's own fields for progress, errors and usage. Return the usage."""
        for key, value in event.items():
            if "progress" in key and value and value != self._progress.get(key):
                self._progress[key] = value
                self.progressed = True
            elif key.startswith("x_") and isinstance(value, dict) and value.get("error"):
                raise provider_error(value)
        for holder in (*event.values(), *(event.get("choices") or ())):
            usage = holder.get("usage") if isinstance(holder, dict) else None
            if usage and isinstance(usage, dict):
                self._nested_usage = usage
                return usage
        return None

    def _ids(self) -> tuple[object, object]:
        """Return the first id and the latest."""
        return self._identity["id"], self._fields["id"]

    def _merge_choice(self, entry: Json) -> None:
        index = index_of(entry)
        delta = entry.get("delta")
        choice = self._choices.get(index)
        if choice is None:
            if delta is None and ("text" in entry or "message" in entry):
                return  # another format's content, which must not pass for an empty reply
            choice = self._choices[index] = _Choice(index)
            self.ending.choice(index)
        if delta is not None:
            self._merge_delta(choice, delta)
        for key, value in entry.items():
            if value is None or key in _NOT_KEPT:
                continue
            if key == "error" and value:
                raise provider_error(entry)
            if key == "logprobs":
                absorb(choice.logprobs, value)
            else:
                absorb(choice.fields, {key: value})
        if "finish_reason" in entry:
            self._merge_finish(choice, entry)

    def _merge_finish(self, choice: _Choice, entry: Json) -> None:
        if reason := reason_in(entry["finish_reason"]):
            # A gateway may pass on the upstream reason beside a plain stop of its own.
            if meaning_of(native := str(entry.get("native_finish_reason"))) == "failure":
                raise failed_finish(native, entry)
            if not self.ending.had_content:  # Some servers put a finish on every fragment.
                self._release_calls(choice)
            choice.fields["finish_reason"] = self._finish(choice.index, reason, entry)
        else:
            self.ending.promise_finish()

    def _merge_delta(self, choice: _Choice, delta: Json) -> None:
        message = choice.message
        for key, value in delta.items():
            if value is None:
                message.setdefault(key, None)
            elif kind := _TEXT_FIELDS.get(key):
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

    def _merge_unknown(self, choice: _Choice, key: str, value: Any) -> None:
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

    def _merge_call(self, choice: _Choice, call: GrowingCall, sent: Json) -> None:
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
        call.announced |= not call.withheld
        if self._unchecked[-1:] != [call]:
            self._unchecked.append(call)
        label = call.label()
        self._join(
            call.body, call.field, fragment, "tool_call", choice, label, silent=call.withheld
        )

    def _merge_reasoning(
        self, choice: _Choice, field: str, entries: list[Any], *, silent: bool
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

    def _merge_executed_tools(self, choice: _Choice, entries: list[Any]) -> None:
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
