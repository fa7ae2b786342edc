"""Where a subscription has got to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.sources import Aside, Callback, WithAsides
from .._core.tally import Tally

_PRUNE_AT = 256


class Cursor:
    """Keeps two positions, because items are parsed before the caller takes them.

    A reconnect resumes after the last item that was parsed, so that nothing in the queue is
    fetched twice. A checkpoint must be after the last that was delivered, so that none is lost.
    """

    def __init__(self, start: Any, cursor_of: Callable[[Any], Any] | None) -> None:
        self.tally = Tally(follows_merges=True)
        self.cursor_of = cursor_of
        # The position after each number of items, from the first number on. This is replaced whole
        # when it is pruned, so that another thread can read it.
        self._log: tuple[int, list[Any]] = (0, [start])

    @property
    def parsed(self) -> Any:
        return self._log[1][-1]

    @property
    def delivered(self) -> Any:
        first, positions = self._log
        return positions[max(0, min(self.tally.delivered - first, len(positions) - 1))]

    def follow_ids(self, entries: list[Any], last_event_id: str) -> None:
        """Take what a read of SSE gave, and the id after it, which may have come with no data."""
        events = entries if type(entries) is list else [e for e in entries if _is_item(e)]
        positions = self._positions()
        positions += [event.last_event_id or None for event in events]
        positions[-1] = last_event_id or None

    def follow_items(self, entries: list[Any]) -> list[Any]:
        """Take what a read gave, and return it. If `cursor_of` raises, its error ends the list."""
        positions, cursor_of = self._positions(), self.cursor_of
        for place, entry in enumerate(entries):
            if _is_item(entry):
                try:
                    position = None if cursor_of is None else cursor_of(entry)
                except Exception as error:
                    return WithAsides([*entries[:place], Callback(_raise, error)])
                positions.append(positions[-1] if position is None else position)
        return entries

    def _positions(self) -> list[Any]:
        first, positions = self._log
        if (
            len(positions) > _PRUNE_AT
            and (done := self.tally.delivered - first) > len(positions) / 2
        ):
            positions = positions[done:]
            self._log = first + done, positions
        return positions


def _is_item(entry: object) -> bool:
    return not isinstance(entry, Aside)


def _raise(error: Exception) -> None:
    raise error
