"""A timed wait on a `SimpleQueue` that always ends."""

from __future__ import annotations

import queue
from typing import TypeVar

T = TypeVar("T")


def take(items: queue.SimpleQueue[T], timeout: float | None) -> T:
    """Do `items.get(timeout=timeout)`, for a queue that only one thread reads.

    Before Python 3.13, that call on an empty queue may first take a lock that was left free, and
    then work out how much time remains. If none does, it reads the negative number as "forever".
    A call that cannot block takes that lock first, so the timed one wakes only for an item.
    """
    try:
        return items.get_nowait()
    except queue.Empty:
        if timeout is not None and timeout <= 0:
            raise
    return items.get(timeout=timeout)
