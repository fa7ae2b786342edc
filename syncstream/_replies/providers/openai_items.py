"""Which item of OpenAI's Responses an event is about, and whether the event has come before.

An `output_index` should be enough, but some servers send none and some give every item 0. Ids
should be too, but some servers change them between events.
"""

from collections import defaultdict

from .base import Tool
from .merge import Json, by_index, expect, index_of


class Item:
    def __init__(self, index: int, fields: Json) -> None:
        self.index = index
        self.type = expect(fields.get("type"), str)
        self.opening = fields
        self.fields = fields.copy()
        self.parts: dict[str, dict[int, Json]] = {"content": {}, "summary": {}}
        self.tool: Tool | None = None
        self.whole: Json | None = None
        """Its final form, once the server has sent that."""

    def as_json(self) -> Json:
        if self.whole is not None:
            return self.whole
        # The parts that an item opens with are said again by deltas, or when it is done.
        lists = {
            name: by_index(parts)
            for name, parts in self.parts.items()
            if parts or self.fields.get(name)
        }
        return {**self.fields, **lists}

    def complete(self, whole: Json, arguments: str | None) -> None:
        """Take the final form, but keep what was streamed wherever that is empty."""
        streamed = self.as_json()
        keys = (arguments, *self.parts)
        self.whole = whole | {
            k: streamed[k] for k in keys if k and streamed.get(k) and not whole.get(k)
        }

    def is_named_by(self, fields: Json) -> bool:
        return _name(fields) == _name(self.whole or self.fields)


def _name(fields: Json) -> object:
    return fields.get("call_id") or fields.get("id")


class Items:
    def __init__(self) -> None:
        self._items: list[Item] = []
        self._latest: dict[tuple[int | None, str], Item] = {}  # with None, at any index
        self._by_id: dict[tuple[str, object], Item] = {}

    def __bool__(self) -> bool:
        return bool(self._items)

    def in_order(self) -> list[Item]:
        return sorted(self._items, key=lambda item: item.index)

    def add(self, event: Json, fields: Json) -> Item:
        index = _index(event)
        item = Item(len(self._items) if index is None else index, fields)
        self._items.append(item)
        self._latest[item.index, item.type] = self._latest[None, item.type] = item
        if id := fields.get("id"):
            self._by_id[item.type, id] = item
        return item

    def find(self, event: Json, type: str, id: object) -> Item | None:
        index, item = _index(event), self._by_id.get((type, id))
        if item is not None and index in (None, item.index):
            return item
        return self._latest.get((index, type))

    def match(self, output: list[Json]) -> list[Item | None]:
        """Return the streamed item for each of a response's own: by name, or else by order."""
        streamed = self.in_order()
        named = {(item.type, _name(item.whole or item.fields)): item for item in streamed}
        named |= self._by_id
        matches: list[Item | None] = []
        left = dict.fromkeys(streamed)
        for whole in output:
            keys = [(whole["type"], whole[key]) for key in ("call_id", "id") if whole.get(key)]
            item = next((named[key] for key in keys if named.get(key) in left), None)
            matches.append(item)
            if item is not None:
                del left[item]
        alike = defaultdict(list)
        for item in reversed(left):
            alike[item.type].append(item)
        return [
            item or (alike[whole["type"]].pop() if alike[whole["type"]] else None)
            for whole, item in zip(output, matches, strict=True)
        ]


def _index(event: Json) -> int | None:
    return None if event.get("output_index") is None else index_of(event, "output_index")


class Sequence:
    """Follows `sequence_number`, which counts only in a replay: test doubles give every event 0."""

    def __init__(self) -> None:
        self._highest: int | None = None
        self._rises = True
        self._replaying = False

    def may_replay(self) -> bool:
        """Expect events that have come before. Return whether their numbers will show it."""
        self._replaying = self._rises and self._highest is not None
        return self._replaying

    def is_replay(self, number: object) -> bool:
        if not isinstance(number, int):
            return False
        if self._highest is not None and number <= self._highest:
            if not self._replaying:
                self._rises = False
            return self._replaying
        self._highest, self._replaying = number, False
        return False
