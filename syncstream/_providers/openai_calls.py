"""Which tool call a fragment of OpenAI's chat belongs to. Compatible servers disagree on this."""

from contextlib import suppress

from .._formats.text import parse_json
from .base import Tool, tool_label
from .merge import Json, Text, expect, index_of

_ARGUMENTS = {"function": "arguments", "custom": "input"}  # for each type of call


class Call:
    def __init__(self, position: int, index: int | None, kind: str = "function") -> None:
        self.position = position
        self.index = index
        self.kind = kind
        self.field = _ARGUMENTS[kind]
        self.fields: Json = {"id": "", "type": kind}
        self.body: Json = {"name": "", self.field: Text()}
        self._parse_at = 0

    def label(self) -> Tool:
        return tool_label(self.position, self.fields["id"], self.body["name"])

    def is_followed_by(self, id: str, index: int | None, body: Json) -> bool:
        """Tell the opening of another call from a further fragment of this one."""
        name = body.get("name")
        if not name or not self.body["name"]:
            return False  # ids alone prove nothing: some servers make one up for each fragment
        if id and self.fields["id"] and id != self.fields["id"]:
            return True
        if not self.body[self.field]:
            return False  # the name may still be coming in pieces
        if name != self.body["name"]:
            return True
        opens = str(body.get(self.field) or "").startswith("{")
        return not id and (opens or index is None) and self._is_complete()

    def _is_complete(self) -> bool:
        parts = self.body[self.field].parts
        if len(parts) >= self._parse_at and parts[-1:] and parts[-1].rstrip().endswith("}"):
            self._parse_at = len(parts) * 9 // 8  # a growing gap keeps the parsing linear
            with suppress(ValueError):
                parse_json("".join(parts))
                return True
        return False


class Calls:
    """The calls of one choice."""

    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._latest: dict[int | None, Call] = {}  # at each index; at None, of them all
        self._by_id: dict[str, Call] = {}

    def find(self, fragment: Json) -> Call | None:
        """Return the fragment's call, opening one if need be; or `None` if it says nothing."""
        kind = "custom" if fragment.get("custom") else "function"
        body = fragment.get(kind) or {}
        index = None if fragment.get("index") is None else index_of(fragment)
        id = expect(fragment.get("id") or "", str)
        call = self._by_id.get(id)
        if call is None or (body.get("name") and index not in (None, call.index)):
            call = self._latest.get(index)
        if call is None or call.is_followed_by(id, index, body):
            if not (id or any(body.values()) or fragment.keys() - {"index", "id", "type", kind}):
                return None
            call = Call(len(self._calls), index, kind)
            self._calls.append(call)
        if id and not call.fields["id"]:
            call.fields["id"] = id
            self._by_id[id] = call
        self._latest[index] = self._latest[None] = call
        return call

    def as_json(self) -> list[Json]:
        calls = sorted(self._calls, key=lambda c: c.position if c.index is None else c.index)
        return [{**call.fields, call.kind: call.body} for call in calls]
