"""What an engine asks about its items and its end."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from .clock import Limit
from .outcome import Stop
from .rules import View
from .sources import Aside


class Wait(NamedTuple):
    """How much silence would make a reply whole, and whether the limits are suspended for it."""

    seconds: float
    suspends: bool


class Judge:
    """The judge of a plain stream, for which every item is progress and every end is fine.

    A reply puts a `ReplyJudge` in this one's place. Only the reading thread changes a judge.
    """

    def __init__(self, queue: deque[Any]) -> None:
        self.queue = queue
        """What has been judged and not yet delivered."""
        self.wait: Wait | None = None
        """This is a new object whenever the wait should start afresh."""
        self.grace: float | None = None
        """The `grace` that the caller passed, if any."""

    def add(self, item: Any) -> bool:
        """Queue an item, and return whether it is progress."""
        self.queue.append(item)
        return True

    def latest(self, view: View) -> list[Any]:
        """Return what the item that was just added gives in a view other than `ITEMS`."""
        raise NotImplementedError

    def notice(self, aside: Aside) -> None:
        """Take note of something that came between the items."""

    def has(self, view: View) -> bool:
        """Return whether the queue has an item of this view."""
        return bool(self.queue)

    def take(self, view: View, items: list[Any], most: int) -> None:
        """Move this view's items from the queue to `items`, until that holds `most`."""
        queue = self.queue
        if 1 < len(queue) <= most - len(items):
            items += queue
            queue.clear()
        while queue and len(items) < most:
            items.append(queue.popleft())

    def is_whole(self, *, broken: bool) -> bool:
        """Return whether nothing would be missing if the stream ended now, cleanly or not."""
        return False

    def conclude(self, cause: Stop | Limit | Exception) -> Exception | None:
        """Return the error that an ending amounts to. The only limit that comes is the grace."""
        return cause if isinstance(cause, Exception) else None

    def error_of(self, view: View) -> Exception | None:
        """After a good ending, return an error that concerns only this view."""
        return None

    def annotate(self, error: Exception) -> None:
        """Add to the error that the stream is about to raise."""
