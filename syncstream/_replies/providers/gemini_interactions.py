"""Gemini's Interactions."""

from typing import Any, TypedDict

from ..._formats.text import dump_json
from .base import NO_TOOL, Accumulator, tool_label
from .delta import Delta, Kind
from .events import provider_error, second_generation
from .merge import Json, expect, extend, in_order, index_of, keep, object_in, plain, without
from .reasons import Meaning, meaning_of, reason_in
from .recognise import INTERACTIONS
from .turn import Call, Outcome, Usage, call_of, count, without_nulls


class _GeminiInteractionExtras(TypedDict, total=False):
    id: str
    model: str
    created: str
    updated: str
    usage: Json


class GeminiInteraction(_GeminiInteractionExtras):
    """The result of `gemini_interactions_stream`: the provider's own JSON, as a dict."""

    status: str
    steps: list[Json]


_MEDIA = ("image", "audio", "video", "document")
# The type of step that each type of delta belongs in. Any other delta is named after its step.
_STEP_TYPES = {
    **dict.fromkeys(("text", "text_annotation_delta", *_MEDIA), "model_output"),
    **dict.fromkeys(("thought_summary", "thought_signature"), "thought"),
    "arguments_delta": "function_call",
}
_PARTS = {"model_output": "content", "thought": "summary"}  # where a step keeps what it says


class _Step:
    def __init__(self, type: str, fields: Json) -> None:
        self.type = type
        self.fields = without(without_nulls(fields), _PARTS.get(type, ""), "partial_arguments")
        self.kind: Kind = "reasoning" if type == "thought" else "text"
        if type.endswith("_call"):
            self.kind = "tool_call" if type == "function_call" else "provider_tool"
        self.tool = NO_TOOL
        self.parts: list[Json] = []
        self.stopped = False

    def last_part(self, type: str) -> Json:
        """Return the part that a delta of this type continues, which may be a new one."""
        if not self.parts or self.parts[-1].get("type") != type:
            self.parts.append({"type": type})
        return self.parts[-1]

    def as_json(self, is_whole: bool) -> Json:
        """This may hold `Text`. `is_whole` says that a call with no arguments so far has none."""
        step = self.fields | {"type": self.type}
        if self.parts:
            step[_PARTS[self.type]] = self.parts
        if self.kind == "tool_call" or "partial_arguments" in step:
            text, given = str(step.pop("partial_arguments", "")), step.pop("arguments", None)
            arguments = object_in(text) if text.strip() else given or ({} if is_whole else None)
            step |= {"partial_arguments": text} if arguments is None else {"arguments": arguments}
        return step


class GeminiInteractionsAccumulator(Accumulator[GeminiInteraction]):
    """Builds a `GeminiInteraction` from events that you pass to `feed()`, with no I/O.

    It takes `require_finish`, `max_reply_size` and `think_tags`, as `ReplyOptions` describes.
    """

    format = INTERACTIONS

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fields: Json = {"status": "in_progress"}
        self._steps: list[tuple[int, _Step]] = []
        self._latest: dict[int, _Step] = {}  # at each index
        # Calls whose arguments came as an object, which fragments may yet replace.
        self._withheld: dict[_Step, Json] = {}

    @property
    def usage(self) -> Json | None:
        return plain(self._fields.get("usage")) or None

    def tokens(self) -> Usage:
        usage, thoughts = self.usage, "total_thought_tokens"
        input = count(usage, "total_input_tokens", "total_tool_use_tokens")
        output = count(usage, "total_output_tokens", thoughts)
        return Usage(input, output, count(usage, "total_cached_tokens"), count(usage, thoughts))

    def meaning(self) -> Meaning:
        if self.finish_reason == "requires_action":
            return "stop" if self.calls() else "paused"
        return super().meaning()

    def calls(self) -> list[Call]:
        return [
            call_of(step.tool, fields.get("arguments"), fields.get("partial_arguments"))
            for step, fields in self._content()
            if step.kind == "tool_call"
        ]

    def turn(self, outcome: Outcome) -> list[Json]:
        steps = [(step, plain(fields)) for step, fields in self._content()]
        answered = {str(fields.get("call_id")) for _, fields in steps}
        kept: list[Json] = []
        for step, fields in steps:
            if step.kind == "tool_call" and outcome == "tool_calls":
                call = without(fields, "partial_arguments") | {"id": step.tool[1]}
                kept.append({"arguments": {}} | call)  # It has none if they were not valid JSON.
            elif _may_be_sent_back(step, fields, outcome, answered):
                kept.append(fields)
        while kept and kept[-1]["type"] == "thought" and outcome != "paused":
            kept.pop()  # It led to nothing that is sent back.
        return kept

    def text_turn(self, text: str) -> Json:
        return {"type": "model_output", "content": [{"type": "text", "text": text}]}

    def _content(self) -> list[tuple[_Step, Json]]:
        steps = in_order(self._steps)
        over = self.finished and self.finish_reason in ("completed", "requires_action")
        cut = steps[-1] if steps and super().meaning() == "length" else None
        return [(step, step.as_json(over or (step.stopped and step is not cut))) for step in steps]

    def _message(self) -> Json:
        return {**self._fields, "steps": [fields for _, fields in self._content()]}

    def _raise_if_error(self, event: Json) -> None:
        super()._raise_if_error(event)
        if event.get("event_type") == "error":
            raise provider_error(event)

    def _merge(self, event: Json) -> None:
        kind = event.get("event_type")
        if kind == "step.delta":
            self._merge_delta(index_of(event), _as_sent(event.get("delta")))
        elif kind == "step.start":
            self._start_step(index_of(event), _as_sent(event.get("step")))
        elif kind == "step.stop":
            self._release()
            if (step := self._latest.get(index_of(event))) and not step.stopped:
                step.stopped = self.progressed = True
        elif kind == "interaction.created":
            self._begin(expect(event.get("interaction"), dict))
        elif kind == "interaction.status_update":
            self._merge_interaction(without(event, "event_type", "event_id", "interaction_id"))
        elif kind == "interaction.completed":
            self._complete(expect(event.get("interaction"), dict))

    def _done(self) -> None:
        self._release()
        calls = (step for _, step in self._steps if step.kind == "tool_call")
        self.ending.last_event(calls_whole=all(step.stopped for step in calls))

    def _begin(self, interaction: Json) -> None:
        known, id = self._fields.get("id"), interaction.get("id")
        if self._steps or (known and id and id != known):
            raise second_generation()
        self._merge_interaction(interaction)

    def _complete(self, interaction: Json) -> None:
        if not self._steps:  # An interaction that was already over may come all at once.
            for index, step in enumerate(expect(interaction.get("steps") or [], list)):
                self._start_step(index, _as_sent(step)).stopped = True
        self._release()
        self._merge_interaction(interaction)
        status = reason_in(interaction.get("status")) or "completed"
        self._fields["status"] = self._finish(0, status, interaction)

    def _merge_interaction(self, fields: Json) -> None:
        self.ending.choice(0)
        expect(fields.get("usage") or {}, dict)
        status = reason_in(fields.get("status"))
        keep(self._fields, without(without_nulls(fields), "steps"))
        if meaning_of(status) == "failure":
            if errors := fields.get("errors"):
                raise provider_error(errors[0])
            self._finish(0, status, fields)

    def _start_step(self, index: int, fields: Json) -> _Step:
        self._release()
        step = _Step(expect(fields.get("type"), str), fields)
        if step.kind == "tool_call":
            step.tool = self._next_tool(fields.get("id"), fields.get("name"))
        elif step.kind == "provider_tool":
            step.tool = tool_label(None, fields.get("id"), fields.get("name") or step.type)
        self._latest[index] = step
        self._steps.append((index, step))
        if step.tool is NO_TOOL:
            self._had_content(step.kind)
        else:
            self._say(step.kind, "", 0, step.tool)
            self._withhold(step, fields)
        if step.type in _PARTS:
            for part in expect(fields.get(_PARTS[step.type]) or [], list):
                self._merge_part(step, _as_sent(part))
        return step

    def _merge_delta(self, index: int, delta: Json) -> None:
        kind = expect(delta.get("type"), str)
        step, wanted = self._latest.get(index), _STEP_TYPES.get(kind, kind)
        # Arguments suit any call, since there are many types of tool.
        if not (step and (step.type == wanted or (wanted == "function_call" and any(step.tool)))):
            if kind not in _STEP_TYPES:
                return
            step = self._start_step(index, {"type": wanted})  # Its content is worth having.
        if kind == "arguments_delta":
            if fragment := delta.get("arguments"):
                self._withheld.pop(step, None)
                self._join(step.fields, "partial_arguments", fragment, step.kind, 0, step.tool)
        elif kind == "thought_summary":
            self._merge_part(step, _as_sent(delta.get("content") or {"type": "text"}))
        elif kind == "text_annotation_delta":
            part = step.last_part("text")
            part.setdefault("text", "")
            extend(part, "annotations", delta.get("annotations") or [])
            self.progressed = True
        elif kind == "text" or kind in _MEDIA:
            self._merge_part(step, delta)
        elif fields := without(without_nulls(delta), "type", "partial_arguments"):
            keep(step.fields, fields)
            self._withhold(step, fields)
            self._had_content(step.kind)

    def _merge_part(self, step: _Step, part: Json) -> None:
        if part.get("type") != "text":
            step.parts.append(without_nulls(part))
            self._had_content(step.kind)
        elif part.get("text"):
            target = step.last_part("text")
            self._join(target, "text", part["text"], step.kind)
            if annotations := part.get("annotations"):
                extend(target, "annotations", annotations)

    def _withhold(self, step: _Step, fields: Json) -> None:
        if step.tool is not NO_TOOL and (arguments := fields.get("arguments")):
            self._withheld[step] = arguments

    def _release(self) -> None:
        withheld, self._withheld = self._withheld, {}
        for step, arguments in withheld.items():
            self.deltas.append(Delta(step.kind, dump_json(arguments), 0, *step.tool))


def _as_sent(value: object) -> Json:
    """Google's SDK wraps a step or a delta whose type it does not know."""
    fields = expect(value, dict)
    return expect(fields.get("raw"), dict) if fields.get("is_unknown") else fields


def _may_be_sent_back(step: _Step, fields: Json, outcome: Outcome, answered: set[str]) -> bool:
    """Judge any step but a call that the caller will answer."""
    if step.type == "model_output":
        return bool(step.parts)
    if step.type == "thought":
        return bool(fields.get("signature"))
    if step.kind == "provider_tool":
        goes_on = outcome in ("paused", "tool_calls") or str(fields.get("id")) in answered
        return goes_on and "partial_arguments" not in fields
    return step.kind != "tool_call"
