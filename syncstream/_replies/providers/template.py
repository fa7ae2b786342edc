"""A shortcut for the commonest event: one that is the previous event again, with other text.

Nearly all of a reply from OpenAI's chat or Anthropic is such events, and parsing and merging their
JSON is most of what a reply costs. If an event only added a string, then one that is the same byte
for byte, apart from that string, can only add its own.
"""

from __future__ import annotations

import re
from json.decoder import scanstring  # type: ignore[attr-defined]
from typing import NamedTuple

from ..._formats.sse import SseEvent
from .delta import Delta, Kind
from .merge import Json, Text

# To hide the length of each token, OpenAI ends an event with a field of random letters, and
# Anthropic with a random number of spaces.
_PADDING = re.compile(r'(?:,"obfuscation":"[A-Za-z0-9]*")? *\} *\Z')
_LONGEST_EVENT = 2000  # characters; a longer one is no single token
_new = tuple.__new__  # skips Delta's constructor, which is a Python call


class Addition(NamedTuple):
    """Text that was added to `target[key]`, from an event's field of the same name."""

    text: str
    target: Json
    key: str
    kind: Kind
    choice: int = 0
    tool: tuple[int | None, str | None, str | None] = (None, None, None)


class Template:
    """An event around its text, and where that text goes."""

    def __init__(self, name: str, head: str, tail: str, addition: Addition) -> None:
        self._text: Text = addition.target[addition.key]
        self._kind, self._label = addition.kind, (addition.choice, *addition.tool)
        self._name = name
        self._head, self._start = head, len(head)
        self._tail = tail
        padding = _PADDING.search(tail)
        self._unpadded = tail if padding is None else tail[: padding.start()]

    def merge(self, event: SseEvent) -> Delta | None:
        """If an event fits, add its text and return the delta. Otherwise change nothing."""
        data = event.data
        if not data.startswith(self._head) or event.event != self._name:
            return None
        try:
            text, end = scanstring(data, self._start)
        except ValueError:
            return None
        rest = data[end:]
        if rest != self._tail and not (
            rest.startswith(self._unpadded) and _PADDING.match(rest, len(self._unpadded))
        ):
            return None
        if not text or "\ud800" <= text[-1] <= "\udbff":
            return None  # No text is no progress, and half of a surrogate pair has to be held.
        if self._kind == "tool_call" and text[0] == "{":
            return None  # Some servers send a call's whole arguments again, which adds nothing.
        return _new(Delta, (self._kind, self._text.add(text)) + self._label)  # noqa: RUF005


def template_of(event: SseEvent, addition: Addition) -> Template | None:
    """Return the template of an event, unless there is any doubt about where its text stands."""
    data = event.data
    if len(data) > _LONGEST_EVENT or addition.target[addition.key].held:
        return None
    fields = list(re.finditer(rf'"{addition.key}"\s*:\s*', data))
    if len(fields) != 1 or data[fields[0].end()] != '"':
        return None
    start = fields[0].end() + 1
    text, end = scanstring(data, start)
    if text != addition.text:
        return None
    return Template(event.event, data[:start], data[end:], addition)
