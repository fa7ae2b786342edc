"""The merge rules that the formats share."""

from typing import Any, TypeVar

from ..._formats.text import parse_json, well_formed

T = TypeVar("T")
Json = dict[str, Any]

_SCALARS = frozenset({type(None), bool, int, float})


class Text:
    """A string that arrives in fragments, and is joined only when it is asked for."""

    __slots__ = ("_joined", "held", "parts")

    def __init__(self, start: str | None = None) -> None:
        self.parts = [expect(start, str)] if start else []
        self.held = ""
        """The first half of a surrogate pair, which JSON lets a server split across events."""
        # A number of parts, and their text. It is replaced whole, so that any thread may ask.
        self._joined = 0, ""

    def add(self, fragment: str) -> str:
        """Append a fragment, and return the whole characters that it adds."""
        # A surrogate is neither ASCII nor printable.
        if self.held or not (fragment.isascii() or fragment.isprintable()):
            fragment, self.held = self.held + fragment, ""
            if "\ud800" <= fragment[-1:] <= "\udbff":
                fragment, self.held = fragment[:-1], fragment[-1]
            fragment = well_formed(fragment)
        if fragment:
            self.parts.append(fragment)
        return fragment

    def __bool__(self) -> bool:
        return bool(self.parts or self.held)

    def __str__(self) -> str:
        count, text = self._joined
        if fresh := self.parts[count:]:
            text += well_formed("".join(fresh))
            self._joined = count + len(fresh), text
        return text + "\ufffd" if self.held else text


def expect(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def object_in(text: str) -> Json | None:
    """Return the object that a call's arguments spell, or `None` if they are anything else."""
    if not text.rstrip().endswith("}"):
        return None  # Each snapshot asks again, and this spares it most of the parsing.
    try:
        value = parse_json(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def index_of(entry: Json, key: str = "index") -> int:
    """Return an entry's index, 0 when absent. It is a key, and never a position in a list."""
    index = entry.get(key)
    return index if type(index) is int else 0 if index is None else expect(index, int)


def keep(target: Json, source: Json) -> None:
    """Take each value from `source`, but never erase one with null or an empty one."""
    if all(source.values()):
        target.update(source)
        return
    for key, value in source.items():
        if value or (held := target.get(key)) is None or (value == 0 and isinstance(held, int)):
            target[key] = value


def extend(target: Json, key: str, items: list[Any]) -> None:
    """Append to a list of our own making, so that no caller's list is changed."""
    held = target.get(key)
    if type(held) is not _OwnedList:
        held = target[key] = _OwnedList(expect(held, list) if held else ())
    held += expect(items, list)


def section(target: Json, key: str) -> Json:
    """Return the object at `target[key]`, as one of our own making that we may change."""
    held = target.get(key)
    if type(held) is not _OwnedObject:
        held = target[key] = _OwnedObject(held if isinstance(held, dict) else ())
    return held


def keep_deep(target: Json, source: Json) -> None:
    """Follow `keep` at every depth."""
    for key, value in source.items():
        if isinstance(value, dict) and value:
            keep_deep(section(target, key), value)
        else:
            keep(target, {key: value})


def absorb(target: Json, source: Json) -> None:
    """Merge fields that are sent piecemeal: lists append, and the rest follow `keep`."""
    for key, value in source.items():
        if isinstance(value, list):
            extend(target, key, value)
        else:
            keep(target, {key: value})


def without(source: Json, *keys: str) -> Json:
    rest = {**source}  # Most events come through here, and this is faster than a comprehension.
    for key in keys:
        rest.pop(key, None)
    return rest


def by_index(entries: dict[int, T]) -> list[T]:
    return [entries[index] for index in sorted(entries)]


def in_order(entries: list[tuple[int, T]]) -> list[T]:
    """Sort entries by their indexes. Those that share an index keep the order they came in."""
    return [entry for _, entry in sorted(entries, key=lambda pair: pair[0])]


def plain(value: Any) -> Any:
    """Return a deep copy as plain JSON, whose text all encodes as UTF-8.

    It does not recurse, so it takes any depth that the JSON parser did. Containers are copied
    before they are walked, so another thread may be feeding the original.
    """
    root = [value]
    stack: list[Any] = [root]
    while stack:
        node = stack.pop()
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            kind = type(child)
            if child.isascii() if kind is str else kind in _SCALARS:
                continue
            if kind is Text:
                node[key] = str(child)
            elif isinstance(child, str):
                node[key] = well_formed(str(child))
            elif isinstance(child, dict):
                node[key] = _with_well_formed_keys({**child})
                stack.append(node[key])
            elif isinstance(child, list):
                node[key] = list(child)
                stack.append(node[key])
    return root[0]


def _with_well_formed_keys(fields: dict[Any, Any]) -> dict[Any, Any]:
    for key in fields:
        if type(key) is not str or not key.isascii():
            return {well_formed(k) if isinstance(k, str) else k: v for k, v in fields.items()}
    return fields


class _OwnedList(list[Any]):
    pass


class _OwnedObject(dict[str, Any]):
    pass
