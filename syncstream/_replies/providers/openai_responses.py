"""OpenAI's Responses.

The last event carries the whole response. The rest are accumulated for the live text, and so
that a reply that stops early still has what had arrived.
"""

from typing import Any, NamedTuple

from ..._formats.text import dump_json
from .base import NO_TOOL, Accumulator, Tool, tool_label
from .delta import Kind
from .events import is_error, provider_error, second_generation
from .merge import Json, expect, extend, index_of, keep, plain, section, without
from .openai_items import Item, Items, Sequence
from .openai_responses_types import OpenAIResponse
from .reasons import Meaning, meaning_of
from .recognise import RESPONSES
from .turn import Call, Outcome, Usage, count, without_nulls

# For each type of part: its item's list, the field with its text, and the kind of delta.
_PARTS: dict[str, tuple[str, str, Kind]] = {
    "output_text": ("content", "text", "text"),
    "refusal": ("content", "refusal", "refusal"),
    "reasoning_text": ("content", "text", "reasoning"),
    "summary_text": ("summary", "text", "reasoning"),
}
_PART_STREAMS = {
    "response.output_text": "output_text",
    "response.refusal": "refusal",
    "response.reasoning_text": "reasoning_text",
    "response.reasoning_summary_text": "summary_text",
}
# For each type of call, the field with its arguments.
_CALLS = {"function_call": "arguments", "mcp_call": "arguments", "custom_tool_call": "input"}
_CALL_STREAMS = {f"response.{call}_{field}": call for call, field in _CALLS.items()}
# The calls whose arguments are an action, with the fields that may hold it. They come whole.
_ACTIONS = {
    "apply_patch_call": ("operation",),
    "computer_call": ("action", "actions"),
    "local_shell_call": ("action",),
    "shell_call": ("action",),
    "tool_search_call": ("arguments",),
}
_CALL_TYPES = {"function_call": "function", "custom_tool_call": "custom"}
_DIFF_STREAM = "response.apply_patch_call_operation_diff"
# The last events, and the status that each implies.
_ENDS = {
    "response.completed": "completed",
    "response.incomplete": "incomplete",
    "response.done": "completed",
}


class _Slot(NamedTuple):
    """Where an event's text goes, which is `target[field]`, and how its deltas are labelled."""

    target: Json
    field: str
    kind: Kind
    tool: Tool


class OpenAIResponsesAccumulator(Accumulator[OpenAIResponse]):
    """Builds an `OpenAIResponse` from events that you pass to `feed()`, with no I/O.

    It takes `require_finish`, `max_reply_size` and `think_tags`, as `ReplyOptions` describes.
    """

    format = RESPONSES
    uses_openai_variables = True
    names_its_events = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._response: Json = {}
        self._items = Items()
        self._sequence = Sequence()
        # The address and slot of the latest event, if it was a delta. Most go where the last went.
        self._run: tuple[object, _Slot] | None = None
        self._restarted = False  # whether response.created has come again after some content

    @property
    def usage(self) -> Json | None:
        return plain(self._response.get("usage")) or None

    def tokens(self) -> Usage:
        usage = self.usage
        return Usage(
            input=count(usage, "input_tokens"),
            output=count(usage, "output_tokens"),
            cached=count(usage, "input_tokens_details.cached_tokens"),
            reasoning=count(usage, "output_tokens_details.reasoning_tokens"),
        )

    def meaning(self) -> Meaning:
        details = self._response.get("incomplete_details")
        if isinstance(details, dict) and details.get("reason"):
            return meaning_of(str(details["reason"]))
        output = self._output()
        if any(_is_callers(item) and item.get("status") == "incomplete" for item in output):
            return "length"  # A custom call or an action has no brackets to show that it was cut.
        awaits_approval = any(item["type"] == "mcp_approval_request" for item in output)
        return (
            "paused" if awaits_approval and self.finish_reason == "completed" else super().meaning()
        )

    def calls(self) -> list[Call]:
        calls = []
        for whole in filter(_is_callers, self._output()):
            name = whole.get("name") if whole["type"] in _CALLS else whole["type"]
            type = _CALL_TYPES.get(whole["type"]) or whole["type"]
            (text,) = _texts_of(whole).values()
            calls.append(Call(str(whole["call_id"]), str(name or ""), text, type))
        return calls

    def turn(self, outcome: Outcome) -> list[Json]:
        items: list[Json] = []
        kept_next = False
        for item in reversed(self._output()):
            # Reasoning is refused without the item that came after it.
            is_orphan = item["type"] == "reasoning" and not kept_next
            if kept_next := not is_orphan and _may_be_sent_back(item, outcome):
                items.append(without_nulls(without(item, "created_by")))
        return items[::-1]

    def _output(self) -> list[Json]:
        """Return a copy of the items, in which each of the caller's calls is fit to answer."""
        output: list[Json] = plain(self._message()["output"])
        for whole, item in zip(output, self._items.match(output), strict=True):
            if _is_callers(whole) and not whole.get("call_id"):
                whole["call_id"] = self._tool_of(item)[1] if item else whole.get("id")
            if whole["type"] == "function_call" and not str(whole.get("arguments") or "").strip():
                whole["arguments"] = "{}"
        return output

    def reconnected(self) -> None:
        super().reconnected()
        self._sequence.may_replay()

    def _message(self) -> Json:
        if self.ended and self._response.get("output"):
            return self._response
        return {**self._response, "output": [item.as_json() for item in self._items.in_order()]}

    def _raise_if_error(self, event: Json) -> None:
        super()._raise_if_error(event)
        if event.get("type") == "response.failed":
            raise provider_error(event.get("response") or event["type"])

    def _merge(self, event: Json) -> None:
        kind = event.get("type")
        if not isinstance(kind, str) or not kind.startswith("response."):
            return
        if kind == "response.created":
            self._check_restart(event.get("response") or {})
        if self._sequence.is_replay(event.get("sequence_number")):
            self.replayed = True
            return
        address = (
            kind,
            event.get("item_id"),
            event.get("output_index"),
            event.get("content_index"),
            event.get("summary_index"),
        )
        if self._run is not None and self._run[0] == address:
            self._add_text(self._run[1], event.get("delta"))
        else:
            self._run = None  # Any other event may change which item an address leads to.
            self._merge_by_type(event, kind, address)

    def _merge_by_type(self, event: Json, kind: str, address: object) -> None:
        stream, _, step = kind.rpartition(".")
        has_text = stream in _PART_STREAMS or stream in _CALL_STREAMS
        if has_text and step == "delta":
            self._run = address, self._slot_for(event, stream)
            self._add_text(self._run[1], event.get("delta"))
        elif has_text and step == "done":
            self._finish_text(event, stream)
        elif step == "done" and stream.endswith("_part"):
            self._merge_part(event, event.get("part") or {})
        elif stream == "response.output_item":
            self._merge_item(event, expect(event.get("item"), dict), step)
        elif kind == f"{_DIFF_STREAM}.delta":
            operation = section(self._item(event, "apply_patch_call").fields, "operation")
            self._join(operation, "diff", event.get("delta"), "tool_call", silent=True)
        elif kind == "response.audio.transcript.delta":
            self._say("text", expect(event.get("delta"), str))
        elif kind == "response.output_text.annotation.added":
            part = _part(self._item(event, "message"), "output_text", event)
            extend(part, "annotations", [event.get("annotation")])
            self.progressed = True
        elif kind in _ENDS:
            self._end(kind, expect(event.get("response") or {}, dict))
        elif "response" in event:  # created, queued or in_progress, which say nothing yet
            keep(self._response, event["response"])
        else:  # a built-in tool at work, or the edge of a part; but not a gateway's keep-alive
            is_about_an_item = "output_index" in event or "item_id" in event
            self.progressed = bool(event.get("delta", is_about_an_item))

    def _check_restart(self, response: Json) -> None:
        known, id = self._response.get("id"), response.get("id")
        if known and id and id != known:
            raise second_generation()
        self._restarted = bool(self.ending.choices) and id == known
        if self._items and id == known and not self._sequence.may_replay() and self._restarted:
            raise second_generation()  # Without numbers, what is new cannot be told from the rest.

    def _slot_for(self, event: Json, stream: str) -> _Slot:
        kind: Kind
        if call := _CALL_STREAMS.get(stream):
            item = self._item(event, call)
            target, field, tool = item.fields, _CALLS[call], self._tool_of(item)
            kind = "provider_tool" if tool[0] is None else "tool_call"
        else:
            item = self._item(event, "reasoning" if "reasoning" in stream else "message")
            _, field, kind = _PARTS[_PART_STREAMS[stream]]
            target, tool = _part(item, _PART_STREAMS[stream], event), NO_TOOL
        return _Slot(target, field, kind, tool)

    def _add_text(self, slot: _Slot, text: object) -> None:
        self._join(slot.target, slot.field, text, slot.kind, 0, slot.tool)

    def _finish_text(self, event: Json, stream: str) -> None:
        slot = self._slot_for(event, stream)
        self._add_text(slot, _unsaid(event.get(slot.field), slot.target.get(slot.field)))

    def _merge_part(self, event: Json, whole: Json) -> None:
        self.progressed = True
        for stream, part_type in _PART_STREAMS.items():
            if whole.get("type") == part_type:
                self._finish_text({**whole, **event}, stream)

    def _merge_item(self, event: Json, fields: Json, step: str) -> None:
        item = self._items.find(event, expect(fields.get("type"), str), fields.get("id"))
        if step == "added":
            if item is None or not item.is_named_by(fields):
                self._add(event, fields)
            elif self._restarted:
                raise second_generation()  # Its numbers are new, but it would say everything twice.
        elif step == "done":
            if item is None or (item.whole is not None and not item.is_named_by(fields)):
                item = self._add(event, fields)
            self._complete(item, fields)

    def _end(self, kind: str, response: Json) -> None:
        if is_error(response):
            raise provider_error(response)
        output = expect(response.get("output") or [], list)
        # Some servers stream several messages as one, so the text as a whole is compared too.
        streamed = [item.as_json() for item in self._items.in_order()]
        has_new_text = _answer_in(output) != _answer_in(streamed)
        for whole, item in zip(output, self._items.match(output), strict=True):
            if has_new_text or whole["type"] != "message":
                self._complete(item or self._add({}, whole), whole)  # Say what no event did.
        for item in self._items.in_order():
            if item.whole is None and item.type in _CALLS and not item.fields[_CALLS[item.type]]:
                self._complete(item, item.opening)
        status = expect(response.get("status") or _ENDS[kind], str)
        self._response = {**response, "status": status}
        if kind != "response.done" or status not in ("queued", "in_progress"):
            self._finish(0, status, response)
        self.ending.last_event()

    def _add(self, event: Json, fields: Json) -> Item:
        item = self._items.add(event, fields)
        self.progressed = True
        if item.type in _CALLS:
            item.fields[_CALLS[item.type]] = ""  # Any given here are said again later.
        # Who runs a shell may not be said until it is done, and then its one delta follows.
        if item.type.endswith("_call") and not (
            item.type == "shell_call" and "environment" not in fields
        ):
            self._say(_who_runs(fields), "", 0, self._tool_of(item))
        return item

    def _item(self, event: Json, type: str) -> Item:
        """Return the item that an event is about, and add it if its own event was lost."""
        id = event.get("item_id")
        found = self._items.find(event, type, id)
        return found or self._add(event, {"type": type, "id": id} if id else {"type": type})

    def _tool_of(self, item: Item) -> Tool:
        if item.tool is None:
            fields = item.whole or item.fields
            id = fields.get("call_id") or fields.get("id")
            name = fields.get("name") if item.type in _CALLS else item.type
            is_callers = _who_runs(fields) == "tool_call"
            item.tool = self._next_tool(id, name) if is_callers else tool_label(None, id, name)
        return item.tool

    def _complete(self, item: Item, whole: Json) -> None:
        """Take an item's final form, and say whatever its deltas left out."""
        said = _texts_of(item.as_json()) if item.whole or not _is_action(whole) else {}
        spoken = {kind for (_, kind), text in said.items() if text}
        item.complete(whole, _CALLS.get(item.type))
        self.progressed = True
        for (place, kind), text in _texts_of(whole).items():
            start = said.get((place, kind))
            # Reasoning that was streamed as a summary may be given again as content.
            if (start or kind not in spoken) and (rest := _unsaid(text, start)):
                self._say(
                    kind, rest, 0, self._tool_of(item) if item.type.endswith("_call") else NO_TOOL
                )


def _part(item: Item, part_type: str, event: Json) -> Json:
    place, field, _ = _PARTS[part_type]
    parts, index = item.parts[place], index_of(event, f"{place}_index")
    if index not in parts:
        parts[index] = {"type": part_type, field: ""}
    return parts[index]


def _who_runs(call: Json) -> Kind:
    """A shell or a search for tools may be run by either side."""
    if call["type"] in _CALL_TYPES or call.get("execution") == "client":
        return "tool_call"
    is_local = (call.get("environment") or {}).get("type", "local") == "local"
    is_callers = call["type"] in _ACTIONS and is_local and call.get("execution") != "server"
    return "tool_call" if is_callers else "provider_tool"


def _is_callers(item: Json) -> bool:
    return bool(item["type"].endswith("_call") and _who_runs(item) == "tool_call")


def _is_action(item: Json) -> bool:
    return bool(item["type"].endswith("_call") and item["type"] not in _CALLS)


def _may_be_sent_back(item: Json, outcome: Outcome) -> bool:
    if item["type"].endswith("_call"):
        if _who_runs(item) == "tool_call":
            return outcome == "tool_calls"
        return item.get("status") not in ("in_progress", "incomplete")
    return item["type"] != "message" or any(_texts_of(item).values())


def _texts_of(item: Json) -> dict[tuple[str, Kind], str]:
    """Return all the text in an item, for each field that it is in and each kind of delta."""
    if field := _CALLS.get(item["type"]):
        return {(field, _who_runs(item)): str(item.get(field) or "")}
    if _is_action(item):
        fields = _ACTIONS.get(item["type"], ("action", "queries", "code"))
        action: object = next(filter(None, map(item.get, fields)), None)
        if action is None:  # Then its own fields are all that it has to say.
            is_callers = _who_runs(item) == "tool_call"
            action = (
                without(item, "type", "id", "call_id", "status", "execution") if is_callers else ""
            )
        return {
            ("action", _who_runs(item)): action if isinstance(action, str) else dump_json(action)
        }
    pieces: dict[tuple[str, Kind], list[str]] = {}
    for place in ("summary", "content"):
        for part in item.get(place) or ():
            if isinstance(part, dict) and part.get("type") in _PARTS:
                _, field, kind = _PARTS[part["type"]]
                pieces.setdefault((place, kind), []).append(str(part.get(field) or ""))
    return {key: "".join(texts) for key, texts in pieces.items()}


def _answer_in(items: list[Json]) -> list[str]:
    """Return all the text of the messages among these items, and all their refusals."""
    texts = [_texts_of(item) for item in items if item["type"] == "message"]
    kinds: tuple[Kind, ...] = ("text", "refusal", "reasoning")
    return ["".join(each.get(("content", kind), "") for each in texts) for kind in kinds]


def _unsaid(whole: str | None, said: object) -> str:
    """Return what a whole text adds to what was said, or nothing if the two disagree."""
    whole, start = expect(whole or "", str), str(said or "")
    return whole[len(start) :] if whole.startswith(start) else ""
