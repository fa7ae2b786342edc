"""Which tool call a fragment of OpenAI's chat belongs to. Compatible servers disagree on this."""

from .._formats.text import Nesting, parse_json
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
        self._nesting = Nesting()
        self._scanned = 0  # how many fragments `_nesting` has seen
        self._parses: bool | None = None  # None until the outermost bracket has closed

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
        return not id and (opens or index is None) and self._is_json()

    def is_whole(self) -> bool:
        """Return false while a function's arguments have begun and are not yet whole JSON."""
        parts = self.body[self.field].parts
        return self.kind != "function" or all(map(str.isspace, parts)) or self._is_json()

    def _is_json(self) -> bool:
        """This may be asked after every fragment, so it parses only when the brackets balance."""
        parts = self.body[self.field].parts
        fresh = "".join(parts[self._scanned :])
        self._scanned = len(parts)
        if self._parses is not None:  # Once the JSON has closed, only spaces may follow it.
            self._parses &= not fresh.strip()
            return self._parses
        self._nesting.feed(fresh)
        if self._nesting.depth > 0 or not fresh.strip():
            return False
        try:
            parse_json("".join(parts))
            self._parses = True
        except (ValueError, RecursionError):
            self._parses = False
        return self._parses


class Calls:
    """The calls of one choice."""

    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._latest: dict[int | None, Call] = {}  # at each index; at None, of them all
        self._by_id: dict[str, Call] = {}

    @property
    def latest(self) -> Call | None:
        """The call that had the latest fragment."""
        return self._latest.get(None)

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
