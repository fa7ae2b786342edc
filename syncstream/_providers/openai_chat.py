"""OpenAI's Chat Completions, and the servers that are compatible with it."""

from typing import Any, TypedDict

from .._formats.text import dump_json
from .base import Accumulator, Kind
from .events import provider_error, second_generation
from .merge import (
    Json,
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
from .openai_calls import Call, Calls


class ToolFunction(TypedDict):
    name: str
    arguments: str


class ToolCall(TypedDict):
    id: str
    type: str
    function: ToolFunction


class _ChatMessageExtras(TypedDict, total=False):
    tool_calls: list[ToolCall]
    refusal: str | None
    reasoning: str | None
    reasoning_content: str | None
    reasoning_details: list[Json]
    annotations: list[Json]
    audio: Json | None


class ChatMessage(_ChatMessageExtras):
    role: str
    content: Any  # a str or None; a list of parts if the server sent parts


class ChatChoice(TypedDict):
    index: int
    message: ChatMessage
    finish_reason: str | None
    logprobs: Json | None


class ChatCompletion(TypedDict):
    id: str
    object: str
    created: int
    model: str
    choices: list[ChatChoice]
    usage: Json | None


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
_ABSENT = object()


class _Choice:
    def __init__(self, index: int) -> None:
        self.index = index
        self.fields: Json = {"index": index, "finish_reason": None}
        self.message: Json = {"role": "assistant", "content": None}
        self.logprobs: Json = {}
        self.calls = Calls()
        self.legacy_call: Call | None = None
        self.entries: dict[object, Json] = {}  # of the lists that merge by key

    def as_json(self) -> Json:
        message = without(self.message.copy(), "tool_calls")
        if calls := self.calls.as_json():
            message["tool_calls"] = calls
        if self.legacy_call:
            message["function_call"] = self.legacy_call.body
        return {**self.fields, "message": message, "logprobs": self.logprobs or None}


class OpenAIChatAccumulator(Accumulator[ChatCompletion]):
    name = "OpenAI chat"
    uses_openai_variables = True
    may_omit_finish = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fields: Json = {"id": None, "created": None, "model": None, "usage": None}
        self._identity: Json = {}
        self._choices: dict[int, _Choice] = {}
        self._unchecked: list[Call] = []  # whose arguments have grown since they were last whole
        self._after_reconnect = False

    @property
    def usage(self) -> Json | None:
        return plain(self._fields["usage"]) or None

    def _message(self) -> Json:
        choices = [choice.as_json() for choice in by_index(self._choices)]
        return {**self._fields, **self._identity, "object": "chat.completion", "choices": choices}

    def reconnected(self) -> None:
        self._after_reconnect = bool(self._choices)

    def _done(self) -> None:
        self.ending.last_event(calls_whole=self._calls_are_whole())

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
        if usage := event.get("usage", _ABSENT):
            if usage is not _ABSENT:
                self.ending.usage(beside_choices=bool(choices), calls_whole=self._calls_are_whole())
        elif usage is None:
            self.ending.promise_usage()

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
        if reason := entry["finish_reason"]:
            choice.fields["finish_reason"] = self._finish(choice.index, expect(reason, str), entry)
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
                elif kind == "reasoning" and key != "reasoning" and delta.get("reasoning") == value:
                    self._join(
                        message, key, value, kind, choice.index, silent=True
                    )  # the same text under two names
                else:
                    self._join(message, key, value, kind, choice.index)
            elif key == "tool_calls":
                for fragment in expect(value, list):
                    if call := choice.calls.find(fragment):
                        keep_deep(call.fields, without(fragment, "index", "id", call.kind))
                        self._merge_call(call, fragment.get(call.kind) or {}, choice.index)
            elif key == "function_call":
                if any(value.values()):
                    choice.legacy_call = choice.legacy_call or Call(0, None)
                    self._merge_call(choice.legacy_call, value, choice.index)
            elif key in ("reasoning_details", "executed_tools"):
                spoken = any(delta.get(k) for k, v in _TEXT_FIELDS.items() if v == "reasoning")
                self._merge_entries(choice, key, value, silent=spoken)
            elif key == "audio":
                audio = section(message, key)
                keep(audio, without(value, "transcript", "data"))
                for field in ("transcript", "data"):
                    self._join(audio, field, value.get(field), "text", choice.index, silent=True)
            elif isinstance(value, list):
                extend(message, key, value)
                self.progressed |= bool(value)
            elif isinstance(value, dict):
                self._keep_news(section(message, key), value)
            elif key == "role":
                keep(message, {key: value})
            else:
                self._keep_news(message, {key: value})

    def _keep_news(self, target: Json, source: Json) -> None:
        """Keep fields that we do not know. They are progress unless they are empty or repeated."""
        self.progressed |= any(value and value != target.get(key) for key, value in source.items())
        keep_deep(target, source)

    def _merge_call(self, call: Call, sent: Json, choice: int) -> None:
        name, arguments = sent.get("name"), sent.get(call.field)
        # A name may come in fragments, or whole every time.
        named = bool(name) and name != call.body["name"]
        if named:
            call.body["name"] += name
        if arguments is not None and not isinstance(arguments, str):
            arguments = dump_json(arguments)
        keep(call.body, without(sent, "name", call.field))
        if arguments:
            if self._unchecked[-1:] != [call]:
                self._unchecked.append(call)
            self._join(call.body, call.field, arguments, "tool_call", choice, call.label())
        elif named:
            self._say("tool_call", "", choice, call.label())

    def _merge_entries(self, choice: _Choice, field: str, entries: Any, *, silent: bool) -> None:
        """Merge by index and type. An encrypted entry is whole, and stands alone."""
        extend(choice.message, field, [])
        for entry in expect(entries, list):
            key = (field, index_of(entry), entry.get("type"))
            held = None if "data" in entry else choice.entries.get(key)
            if held is None:
                held = choice.entries[key] = {}
                extend(choice.message, field, [held])
            self._keep_news(held, without(entry, "text", "summary"))
            for name in ("text", "summary"):
                self._join(held, name, entry.get(name), "reasoning", choice.index, silent=silent)

    def _merge_parts(self, target: Json, key: str, new: Any, kind: Kind, choice: int) -> None:
        """Content as a list of parts, in which neighbouring text of one type is joined."""
        parts = target.get(key)
        if type(parts) is not list:
            parts = target[key] = [{"type": "text", "text": parts}] if parts else []
        if isinstance(new, str):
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
