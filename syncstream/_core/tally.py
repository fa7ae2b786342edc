"""Counting the items that have really reached the caller, which is what a checkpoint needs."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from typing import Any


class Tally:
    """An item that has been judged may still be in the queue, in an unfinished batch or in a merge.

    This refers to no engine, so a source can hold it without making a cycle.
    """

    def __init__(self, *, follows_merges: bool = False) -> None:
        self.judged = 0
        """This rises only after the items are queued, so another thread never counts too many."""
        self.ready: deque[Any] = deque()
        """The queue of a plain stream, which a handle may pop from. It is empty under a reply."""
        self.in_hand: Sequence[Any] = ()
        """What a read has taken from the queue and not yet returned. After a halt it never will."""
        self.held = 0
        """How many have been taken for a batch that has not gone out."""
        self.has_reply = False
        """Whether a reply reads the items. It has them as soon as they are judged."""
        self.follows_merges = follows_merges
        """Whether a merge must say which items it has taken, which costs a little for each."""
        self._merge: Tally | None = None
        self._places: list[int] = []  # of our latest items among all of the merge's

    @property
    def delivered(self) -> int:
        if self.has_reply:
            return self.judged
        count = self.judged - len(self.ready) - len(self.in_hand) - self.held
        if self._merge is None:
            return count
        places = self._places.copy()
        return count - (len(places) - bisect_right(places, self._merge.delivered))

    def lend(self, merge: Tally, place: int) -> None:
        """A merge has taken an item as its number `place`. It counts once the merge delivers it."""
        self._merge = merge
        del self._places[: bisect_right(self._places, merge.delivered)]
        self._places.append(place)
