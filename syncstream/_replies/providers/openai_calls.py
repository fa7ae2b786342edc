"""The tool calls of OpenAI's chat. Compatible servers disagree on how to send their fragments."""

import re

from ..._formats.text import Nesting, parse_json
from .base import Tool, new_call_id, tool_label
from .delta import Delta
from .merge import Json, Text, expect, index_of, without
from .turn import Call

_ARGUMENTS = {"function": "arguments", "custom": "input"}  # for each type of call
# Some servers open a call with `{}`, and then send its real arguments after that.
_REPLACED_PLACEHOLDER = re.compile(r"\s*\{\s*\}\s*(?=\S)")


class GrowingCall:
    def __init__(self, position: int, index: int | None, kind: str = "function") -> None:
        self.position = position
        self.index = index
        self.kind = kind
        self.field = _ARGUMENTS[kind]
        self.sent_id = ""
        self.fields: Json = {"id": new_call_id(), "type": kind}  # until the server sends an id
        self.body: Json = {"name": ""}
        self.announced = False
        """Whether a delta has opened this call."""
        self.withheld = False
        """Whether no delta has said its arguments, because they may be a placeholder."""
        # The arguments without their spaces while they are `{}` or a start of that, and then None.
        self._placeholder: str | None = "" if kind == "function" else None
        self._clear_arguments()

    def _clear_arguments(self) -> None:
        self.body[self.field] = Text()
        self._nesting = Nesting()
        self._scanned = 0  # how many fragments `_nesting` has seen
        self._parses: bool | None = None  # None until the outermost bracket has closed

    def label(self) -> Tool:
        return tool_label(self.position, self.fields["id"], self.body["name"])

    def as_call(self) -> Call:
        _, id, name = self.label()
        text = str(self.body[self.field])
        return Call(
            id or "",
            name or "",
            text if text.strip() or self.kind != "function" else "{}",
            self.kind,
        )

    def release(self, choice: int, *, arguments: bool) -> list[Delta]:
        """Return the delta that was held back: the opening and, if asked, the arguments."""
        text = str(self.body[self.field]) if arguments and self.withheld else ""
        self.withheld &= not arguments
        announced, self.announced = self.announced, True
        return [] if announced and not text else [Delta("tool_call", text, choice, *self.label())]

    def admit(self, fragment: str) -> str:
        """Return the text that a fragment adds to the arguments, and decide if it is `withheld`.

        A placeholder is dropped once anything follows it. Text that was withheld and turns out to
        be no placeholder is taken out of the arguments and returned too, so that a delta says it.
        """
        if self._placeholder is None:
            return fragment
        text, start = self._placeholder + fragment, 0
        while found := _REPLACED_PLACEHOLDER.match(text, start):
            start = found.end()
        if start:
            fragment = text = text[start:]
            self._clear_arguments()
        if "{}".startswith(bare := "".join(text.split())):
            self._placeholder = bare
            self.withheld |= not self.body[self.field]  # A finish may have released its start.
            return fragment
        if self.withheld:
            fragment = str(self.body[self.field]) + fragment
            self._clear_arguments()
        self._placeholder, self.withheld = None, False
        return fragment

    @property
    def has_only_placeholder(self) -> bool:
        return self._placeholder == "{}"

    def only_addition(self, fragments: list[Json]) -> str | None:
        """Return the text of the fragments just merged, if more like them would only add theirs."""
        if len(fragments) != 1 or self._placeholder is not None or not self.announced:
            return None
        fields = {key for key, value in fragments[0].items() if value} - {"index", "type"}
        if fields != {self.kind} or any(without(fragments[0][self.kind], self.field).values()):
            return None
        text = fragments[0][self.kind].get(self.field)
        return text if type(text) is str and not text.startswith("{") else None  # See `is_repeat`.

    def is_repeat(self, fragment: str) -> bool:
        """Return whether a fragment follows whole arguments, and is those again or `{}`."""
        if self.kind != "function" or not fragment.startswith("{") or not self._is_json():
            return False
        if fragment.strip() == "{}":
            return True
        return fragment.strip() == str(self.body[self.field]).strip()

    def is_followed_by(self, id: str, index: int | None, body: Json) -> bool:
        """Tell the opening of another call from a further fragment of this one."""
        name = body.get("name")
        if not name or not self.body["name"]:
            return False  # ids alone prove nothing: some servers make one up for each fragment
        if id and self.sent_id and id != self.sent_id:
            return True
        if not self.body[self.field]:
            return False  # the name may still be coming in pieces
        if name != self.body["name"]:
            return True
        fragment = str(body.get(self.field) or "")
        if index is not None and fragment != "{}" and self.has_only_placeholder:
            return False  # These are the real arguments.
        return not id and (fragment.startswith("{") or index is None) and self._is_json()

    def is_whole(self) -> bool:
        """Return false while a function's arguments have begun and are not yet whole JSON."""
        return self.kind != "function" or self._is_json() or self._is_blank()

    def _is_blank(self) -> bool:
        return all(map(str.isspace, self.body[self.field].parts))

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
        self._calls: list[GrowingCall] = []
        self._latest: dict[int | None, GrowingCall] = {}  # at each index; at None, of them all
        self._by_id: dict[str, GrowingCall] = {}

    @property
    def latest(self) -> GrowingCall | None:
        """The call that had the latest fragment."""
        return self._latest.get(None)

    def find(self, fragment: Json) -> GrowingCall | None:
        """Return the fragment's call, opening one if need be; or `None` if it says nothing."""
        kind = "custom" if fragment.get("custom") else "function"
        body = fragment.get(kind) or {}
        index = None if fragment.get("index") is None else index_of(fragment)
        id = expect(fragment.get("id") or "", str)
        call = self._by_id.get(id)
        at_index = self._latest.get(index)
        moved = call is not None and index not in (None, call.index)
        # An id outranks an index, unless several calls share it.
        if call is None or (moved and (body.get("name") or (at_index and at_index.sent_id == id))):
            call = at_index
        if call is None or call.is_followed_by(id, index, body):
            if not (id or any(body.values()) or fragment.keys() - {"index", "id", "type", kind}):
                return None
            call = GrowingCall(len(self._calls), index, kind)
            self._calls.append(call)
        if id and not call.sent_id:
            call.sent_id = call.fields["id"] = id
            self._by_id[id] = call
        self._latest[index] = self._latest[None] = call
        return call

    def in_order(self) -> list[GrowingCall]:
        return sorted(self._calls, key=lambda c: c.position if c.index is None else c.index)

    def as_json(self) -> list[Json]:
        return [{**call.fields, call.kind: call.body} for call in self.in_order()]
