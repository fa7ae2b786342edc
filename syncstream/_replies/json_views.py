"""Reading a reply's text, or one call's arguments, as JSON while it grows."""

from __future__ import annotations

from typing import Any

from .._core.rules import View
from .._errors import InvalidJson
from .._formats.growing_json import GrowingJson
from .providers.delta import Delta

Path = tuple[str | int, ...]


class JsonView:
    """Turns deltas into drafts, or with a `path` into the elements of the array there.

    A draft is made only when it is taken, so the view queues itself as a sign that there is one.
    """

    def __init__(self, view: View, tool_index: int | None, path: Path | None) -> None:
        self.view = view
        self.error: InvalidJson | None = None
        """This ends the view, but not the reply, whose `answer()` can say why it was cut short."""
        self._kind = "text" if tool_index is None else "tool_call"
        self._tool_index = tool_index
        self._path = path
        self._parser = GrowingJson(path)
        self._began = self._has_text = False

    def read(self, deltas: list[Delta], choice: int = 0) -> list[Any]:
        """Return what to queue for these deltas."""
        changed = False
        for delta in deltas:
            if (delta.kind, delta.choice, delta.tool_index) == (
                self._kind,
                choice,
                self._tool_index,
            ):
                self._began = True
                self._has_text = self._has_text or bool(delta.text.strip())
                changed |= self._parser.feed(delta.text)
        return self._news(changed)

    def finish(self, *, at_limit: bool) -> list[Any]:
        """Return what to queue at the end of a whole reply, which may have met a token limit."""
        if self._tool_index is not None and not self._began:
            self.error = InvalidJson(
                f"the reply has no tool call with the index {self._tool_index}"
            )
            return []
        # A call with no arguments at all has `{}`.
        changed = self._tool_index is not None and not self._has_text and self._parser.feed("{}")
        try:
            if self._parser.finish():
                if at_limit and type(self.draft()) in (int, float):
                    raise InvalidJson("the JSON is a number that a token limit may have cut short")
                changed = True
        except InvalidJson as error:
            self.error = error
        return self._news(changed)

    def draft(self) -> Any:
        return self._parser.draft()

    def _news(self, changed: bool) -> list[Any]:
        if self._path is not None:
            return self._parser.take_items()
        return [self] if changed else []
