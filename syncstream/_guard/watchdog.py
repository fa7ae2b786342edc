"""The one thread that keeps every deadline in the process.

It owns its heap and hears from other threads through a `SimpleQueue`, so there is no lock that a
finalizer or a signal handler could deadlock on. It runs no user code.
"""

from __future__ import annotations

import heapq
import itertools
import logging
import math
import os
import queue
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import monotonic

NEVER = math.inf
LONGEST_WAIT = 1e6  # seconds; locks and sockets overflow on far larger timeouts

log = logging.getLogger("syncstream")


class Alarm(ABC):
    """Something with a deadline, which the watchdog holds weakly.

    Moving the deadline later, or removing it, is just an attribute store: the watchdog reads it
    again when it wakes. After moving it earlier than `wake_at`, call `check`.
    """

    wake_at = NEVER
    """When the watchdog will next look."""
    retired = False
    """Set this once there will be no more deadlines."""

    @abstractmethod
    def deadline(self) -> float: ...

    @abstractmethod
    def expire(self, now: float) -> None:
        """Act on the deadline. This must not block, and may be called more than once."""

    def check(self, now: float) -> None:
        """Expire now, or make sure that the watchdog looks in time."""
        deadline = self.deadline()
        if deadline <= now:
            self.expire(now)
        elif deadline < self.wake_at:
            inbox = current().inbox
            self.wake_at = deadline
            inbox.put((deadline, next(_tiebreaker), weakref.ref(self)))


_Entry = tuple[float, int, "weakref.ref[Alarm]"]
_tiebreaker = itertools.count()


class Watchdog:
    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[_Entry | Callable[[], object]] = queue.SimpleQueue()
        """Takes heap entries, and short jobs that a finalizer cannot safely do itself."""
        self.serving = True
        """False in a forked child, which starts a watchdog of its own."""
        self._heap: list[_Entry] = []
        self._prune_at = 0

    def run(self) -> None:
        while True:
            wait = self._heap[0][0] - monotonic() if self._heap else LONGEST_WAIT
            try:
                message = self.inbox.get(timeout=min(max(wait, 0), LONGEST_WAIT))
            except queue.Empty:
                message = None
            if not self.serving:
                return  # under gevent this is a greenlet, and survives a fork
            try:
                if isinstance(message, tuple):
                    self._push(message)
                elif message is not None:
                    message()
                self._ring()
            except Exception:
                log.exception("the watchdog carries on after an unexpected error")
            del message  # a job holds its response

    def _push(self, entry: _Entry) -> None:
        if len(self._heap) >= self._prune_at:
            # Without this, each finished stream would stay for the length of its timeout.
            self._heap = [e for e in self._heap if (alarm := e[2]()) and not alarm.retired]
            heapq.heapify(self._heap)
            self._prune_at = 2 * len(self._heap) + 32
        heapq.heappush(self._heap, entry)

    def _ring(self) -> None:
        now = monotonic()
        while self._heap and self._heap[0][0] <= now:
            when, _, reference = heapq.heappop(self._heap)
            alarm = reference()
            if alarm is not None and not alarm.retired:
                # Clear first, read second. An owner that arms in between sees NEVER and registers.
                if alarm.wake_at <= when:
                    alarm.wake_at = NEVER
                alarm.check(now)

    def disown(self) -> None:
        """Make each alarm register afresh if this forked child goes on to use it."""
        self.serving = False
        for _, _, reference in self._heap:
            if alarm := reference():
                alarm.wake_at = NEVER


_running: dict[str, Watchdog] = {}  # a dict for its atomic setdefault


def current() -> Watchdog:
    """Return this process's watchdog, starting it on first use."""
    if watchdog := _running.get("watchdog"):
        return watchdog
    candidate = Watchdog()
    watchdog = _running.setdefault("watchdog", candidate)
    if watchdog is candidate:
        try:
            threading.Thread(target=watchdog.run, name="syncstream-watchdog", daemon=True).start()
        except RuntimeError:  # out of threads; the next stream tries again
            _running.clear()
            raise
    return watchdog


def _after_fork() -> None:
    if watchdog := _running.pop("watchdog", None):
        watchdog.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
