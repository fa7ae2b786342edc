"""Sharing a Redis client's limited connections, so that followers never starve a writer."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from .._errors import IncompleteStream
from ._store import LEASE

P = ParamSpec("P")
T = TypeVar("T")

_USUAL_LIMIT = 100  # redis-py's, for a client that does not show its own
_POLL = 0.2  # seconds between the reads of a follower that may not block
_RETRY = 0.02  # seconds


class FollowersShare:
    """Followers get three quarters of a pool, and may block on only half of it.

    So writers and the application keep a quarter, and the followers' short calls another.
    """

    def __init__(self, limit: int) -> None:
        self._calls = threading.Semaphore(max(1, limit * 3 // 4))
        self._blocks = threading.Semaphore(limit // 2)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until a follower may use a connection."""
        if not self._calls.acquire(timeout=LEASE):
            raise IncompleteStream("the store has stopped answering")
        try:
            yield
        finally:
            self._calls.release()

    @contextmanager
    def leave_to_block(self, wait: float) -> Iterator[bool]:
        """Say whether a read may block. A refusal takes a moment, which paces those who poll."""
        is_granted = wait > 0 and self._blocks.acquire(timeout=min(wait, _POLL))
        try:
            yield is_granted
        finally:
            if is_granted:
                self._blocks.release()


_shares: weakref.WeakKeyDictionary[Any, dict[int, FollowersShare]] = weakref.WeakKeyDictionary()


def share_of(client: Any) -> FollowersShare:
    """Return the share of a client's pool for this process.

    A forked child needs its own, since threads that it lacks may be holding the parent's.
    """
    pool = getattr(client, "connection_pool", client)  # A cluster has a pool for each node.
    by_process, pid = _shares.setdefault(pool, {}), os.getpid()
    if pid not in by_process:
        limit = getattr(pool, "max_connections", None)
        limit = limit or client.get_connection_kwargs().get("max_connections") or _USUAL_LIMIT
        by_process.setdefault(pid, FollowersShare(limit))
    return by_process[pid]


def waits_for_a_connection(call: Callable[P, T]) -> Callable[P, T]:
    """Try again while the pool is full. That is safe, since nothing has been sent."""

    @wraps(call)
    def patient(*args: P.args, **kwargs: P.kwargs) -> T:
        deadline = time.monotonic() + LEASE
        while True:
            try:
                return call(*args, **kwargs)
            except Exception as error:
                if not _is_pool_full(error) or deadline <= time.monotonic():
                    raise
            time.sleep(_RETRY)

    return patient


def _is_pool_full(error: Exception) -> bool:
    """Only some clients have a class for this."""
    messages = ("Too many connections", "No connection available.")
    return type(error).__name__ == "MaxConnectionsError" or str(error) in messages
