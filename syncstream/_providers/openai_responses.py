"""OpenAI's Responses.

The last event carries the whole response. The rest are accumulated for the live text, and so
that a reply that stops early still has what had arrived.
"""

from typing import Any, TypedDict

from .base import NO_TOOL, Accumulator, Kind, Tool
from .events import is_error, provider_error, second_generation
from .merge import Json, by_index, expect, extend, index_of, keep, plain


class _OutputItemExtras(TypedDict, total=False):
    id: str
    status: str
    role: str
    content: list[Json]
    summary: list[Json]
    call_id: str
    name: str
    arguments: str


class OutputItem(_OutputItemExtras):
    type: str


class OpenAIResponse(TypedDict):
    id: str
    object: str
    model: str
    status: str
    output: list[OutputItem]
    incomplete_details: Json | None
    usage: Json | None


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
_ENDS = ("response.completed", "response.incomplete", "response.done")


class _Item:
    def __init__(self, fields: Json) -> None:
        self.fields = fields
        self.parts: dict[str, dict[int, Json]] = {"content": {}, "summary": {}}
        self.tool: Tool | None = None
        self.spoken = False  # whether deltas have carried its text
        self.whole: Json | None = None

    def as_json(self) -> Json:
        lists = {name: by_index(parts) for name, parts in self.parts.items() if parts}
        return self.whole or {**self.fields, **lists}


class OpenAIResponsesAccumulator(Accumulator[OpenAIResponse]):
    name = "OpenAI Responses"
    uses_openai_variables = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._response: Json = {}
        self._items: dict[int, _Item] = {}
        self._index_by_id: dict[object, int] = {}
        self._latest = 0

    @property
    def usage(self) -> Json | None:
        return plain(self._response.get("usage")) or None

    def _message(self) -> Json:
        if self.ended and self._response.get("output"):
            return self._response
        return {**self._response, "output": [item.as_json() for item in by_index(self._items)]}

    def _raise_if_error(self, event: Json) -> None:
        super()._raise_if_error(event)
        if event.get("type") == "response.failed":
            raise provider_error(event.get("response") or event["type"])

    def _merge(self, event: Json) -> None:
        kind = event.get("type")
        if not isinstance(kind, str) or not kind.startswith("response."):
            return
        stream, _, step = kind.rpartition(".")
        if step in ("delta", "done") and (stream in _PART_STREAMS or stream in _CALL_STREAMS):
            self._merge_text(event, stream, step)
        elif kind == "response.output_item.added":
            self._add(event, expect(event.get("item"), dict))
        elif kind == "response.output_item.done":
            whole = expect(event.get("item"), dict)
            self._complete(self._items.get(self._index(event)) or self._add(event, whole), whole)
        elif kind == "response.output_text.annotation.added":
            part = self._part(self._item(event, "message"), "output_text", event)
            extend(part, "annotations", [event.get("annotation")])
            self.progressed = True
        elif kind in _ENDS:
            self._end(kind, expect(event.get("response") or {}, dict))
        elif "response" in event:  # created, queued or in_progress, which say nothing yet
            known, id = self._response.get("id"), event["response"].get("id")
            if kind == "response.created" and known and id and id != known:
                raise second_generation()
            keep(self._response, event["response"])
        else:  # a built-in tool at work, or the edge of a part; but not a gateway's keep-alive
            is_about_an_item = "output_index" in event or "item_id" in event
            self.progressed = bool(event.get("delta", is_about_an_item))

    def _merge_text(self, event: Json, stream: str, step: str) -> None:
        kind: Kind
        if call := _CALL_STREAMS.get(stream):
            item = self._item(event, call)
            target, field, kind, tool = item.fields, _CALLS[call], "tool_call", self._tool_of(item)
        else:
            item = self._item(event, "reasoning" if "reasoning" in stream else "message")
            _, field, kind = _PARTS[_PART_STREAMS[stream]]
            target, tool = self._part(item, _PART_STREAMS[stream], event), NO_TOOL
        if step == "delta":
            self._join(target, field, event.get("delta"), kind, 0, tool)
        elif not target.get(field):  # some servers send only the whole
            self._join(target, field, event.get(field), kind, 0, tool)
        item.spoken |= self.progressed

    def _end(self, kind: str, response: Json) -> None:
        if is_error(response):
            raise provider_error(response)
        # Say what no earlier event did. Only the order within a type ties these to those items.
        streamed: dict[object, list[_Item]] = {}
        for item in reversed(by_index(self._items)):
            streamed.setdefault(item.fields["type"], []).append(item)
        for whole in expect(response.get("output") or [], list):
            alike = streamed.get(whole.get("type"))
            self._complete(alike.pop() if alike else self._add({}, whole), whole)
        implied = "incomplete" if kind == "response.incomplete" else "completed"
        status = self._finish(0, expect(response.get("status") or implied, str), response)
        self._response = {**response, "status": status}
        self.ending.last_event()

    def _index(self, event: Json) -> int:
        """Ids can change between events, so they identify an item only where no index does."""
        if event.get("output_index") is not None:
            return index_of(event, "output_index")
        id = event.get("item_id") or (event.get("item") or {}).get("id")
        if id is None or (id not in self._index_by_id and "item" not in event):
            return self._latest
        return self._index_by_id.get(id, len(self._items))

    def _add(self, event: Json, fields: Json) -> _Item:
        has_index = event.get("output_index") is not None
        self._latest = index_of(event, "output_index") if has_index else len(self._items)
        self._index_by_id[fields.get("id")] = self._latest
        item = self._items[self._latest] = _Item(fields.copy())
        self.progressed = True
        if field := _CALLS.get(expect(fields.get("type"), str)):
            item.fields[field] = ""  # any given here are said again by deltas, or when it is done
            self._say("tool_call", "", 0, self._tool_of(item))
        return item

    def _item(self, event: Json, implied_type: str) -> _Item:
        return self._items.get(self._index(event)) or self._add(event, {"type": implied_type})

    def _part(self, item: _Item, part_type: str, event: Json) -> Json:
        name, field, _ = _PARTS[part_type]
        index = index_of(event, f"{name}_index")
        if index not in item.parts[name]:
            item.parts[name][index] = {"type": part_type, field: ""}
        return item.parts[name][index]

    def _tool_of(self, item: _Item) -> Tool:
        if item.tool is None:
            id = item.fields.get("call_id") or item.fields.get("id")
            item.tool = self._next_tool(id, item.fields.get("name"))
        return item.tool

    def _complete(self, item: _Item, whole: Json) -> None:
        """Take an item's final form, and say its text if the server sent no deltas."""
        item.whole = whole
        self.progressed = True
        if item.spoken:
            return
        item.spoken = True
        if (field := _CALLS.get(whole.get("type", ""))) and whole.get(field):
            self._say("tool_call", expect(whole[field], str), 0, self._tool_of(item))
        parts: list[Any] = [*(whole.get("summary") or ()), *(whole.get("content") or ())]
        for part in parts:
            if isinstance(part, dict) and part.get("type") in _PARTS:
                _, field, kind = _PARTS[part["type"]]
                if part.get(field):
                    self._say(kind, expect(part[field], str))
