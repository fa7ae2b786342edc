"""OpenAI's Chat Completions, and the servers that are compatible with it.

This reads an event's own fields, its choices, its finish reasons and its usage. What a choice says
is merged in openai_chat_message.py.
"""

from typing import Any

from .events import failed_finish, provider_error, second_generation
from .merge import Json, Text, absorb, by_index, index_of, keep, plain, without
from .openai_chat_message import TEXT_FIELDS, GrowingChoice, MessageAccumulator
from .openai_chat_turn import tokens_in, turn_of
from .reasons import Meaning, meaning_of, reason_in
from .recognise import CHAT
from .template import Addition
from .turn import Call, Outcome, Usage

_IDENTITY = ("id", "model", "created")  # the first real value stands; some servers vary them
# A choice's keys that are not copied to the result. A message or text beside the delta repeats it.
_NOT_KEPT = frozenset(("index", "delta", "finish_reason", "message", "text"))


class OpenAIChatAccumulator(MessageAccumulator):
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
        self._choices: dict[int, GrowingChoice] = {}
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
        if key in TEXT_FIELDS and type(delta[key]) is str and type(message[key]) is Text:
            return Addition(delta[key], message, key, TEXT_FIELDS[key], index)
        call = self._choices[index].calls.latest
        if key == "tool_calls" and call and (text := call.only_addition(delta[key])):
            return Addition(text, call.body, call.field, "tool_call", index, call.label())
        return None

    def _release(self) -> None:
        for choice in self._choices.values():
            self._release_calls(choice)

    def _done(self) -> None:
        self.ending.last_event(calls_whole=self._calls_are_whole())
        if self.ended:
            self._release()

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
            choice = self._choices[index] = GrowingChoice(index)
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

    def _merge_finish(self, choice: GrowingChoice, entry: Json) -> None:
        if reason := reason_in(entry["finish_reason"]):
            # A gateway may pass on the upstream reason beside a plain stop of its own.
            if meaning_of(native := str(entry.get("native_finish_reason"))) == "failure":
                raise failed_finish(native, entry)
            if not self.ending.had_content:  # Some servers put a finish on every fragment.
                self._release_calls(choice)
            choice.fields["finish_reason"] = self._finish(choice.index, reason, entry)
        else:
            self.ending.promise_finish()
