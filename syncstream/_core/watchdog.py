"""The one thread that keeps every deadline in the process.

It owns its heap and hears from other threads through a deque and a `SimpleQueue`, so there is no
lock that a finalizer or a signal handler could deadlock on. It runs no user code.

Under gevent or eventlet that thread is a green one, which runs only while its real thread waits
in the hub. So there, each real thread has a watchdog of its own.
"""

from __future__ import annotations

import heapq
import itertools
import os
import queue
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from types import BuiltinFunctionType

from .._log import log
from .clock import NEVER
from .queues import take

LONGEST_WAIT = 1e6  # seconds; locks and sockets overflow on far larger timeouts
_BATCH = 32


def longest_wait() -> float:
    """Return how long one blocking call may last.

    On Windows neither shutdown() nor Ctrl-C wakes such a call, so there it waits in short slices.
    """
    return 0.1 if sys.platform == "win32" else LONGEST_WAIT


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
            watchdog = current()
            self.wake_at = deadline
            watchdog.register((deadline, next(_tiebreaker), weakref.ref(self)))


_Entry = tuple[float, int, "weakref.ref[Alarm]"]
_tiebreaker = itertools.count()


class Watchdog:
    def __init__(self, home: dict[str, Watchdog]) -> None:
        self.serving = True
        """False in a forked child, which starts a watchdog of its own."""
        self._arrivals: deque[_Entry] = deque()
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._wake_at = NEVER
        self._heap: list[_Entry] = []
        self._prune_at = 0
        self._home = home
        _everywhere.add(self)

    def publish(self) -> Watchdog:
        """Become the watchdog unless there is one already, and return the one that there is."""
        return self._home.setdefault(_POST, self)

    def register(self, entry: _Entry) -> None:
        self._arrivals.append(entry)
        # Waking a thread is dear for a short stream, and most deadlines can wait.
        if entry[0] < self._wake_at or len(self._arrivals) > _BATCH:
            self._jobs.put(None)

    def defer(self, job: Callable[[], object]) -> None:
        """Do a short job that a finalizer cannot safely do itself."""
        self._jobs.put(job)

    def run(self) -> None:
        if self.publish() is not self:
            return  # Two threads needed a watchdog at the same moment, and the other's came first.
        while self.serving:
            try:
                self._turn()
            except Exception:
                log.exception("the watchdog carries on after an unexpected error")
        # Under gevent this is a greenlet, which survives a fork. Its return would make the child's
        # threading module, which has forgotten it, print an error.
        threading.Event().wait()

    def _turn(self) -> None:
        while self._arrivals:
            self._push(self._arrivals.popleft())
        self._ring()
        # Publish first, look second. Whoever registers in between sees this time, or is seen.
        self._wake_at = self._heap[0][0] if self._heap else NEVER
        wait = 0 if self._arrivals else self._wake_at - monotonic()
        with suppress(queue.Empty):
            job = take(self._jobs, min(wait, LONGEST_WAIT))
            if job is not None and self.serving:
                job()

    def _push(self, entry: _Entry) -> None:
        if len(self._heap) >= self._prune_at:
            # Without this, each finished stream would stay for the length of its timeout.
            self._heap = [e for e in self._heap if (alarm := e[2]()) and not alarm.retired]
            heapq.heapify(self._heap)
            self._prune_at = 2 * len(self._heap) + _BATCH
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
        self._home.pop(_POST, None)
        for _, _, reference in (*self._heap, *self._arrivals):
            if alarm := reference():
                alarm.wake_at = NEVER


_POST = "syncstream.watchdog"
_process_home: dict[str, Watchdog] = {}  # a dict for its atomic setdefault
_everywhere: weakref.WeakSet[Watchdog] = weakref.WeakSet()


def current() -> Watchdog:
    """Return the watchdog that serves this thread, starting it on first use."""
    home = _home()
    if watchdog := home.get(_POST):
        return watchdog
    # It is published only once its thread exists. If Ctrl-C or a lack of threads prevents that,
    # the next stream tries again, and does not rely on a watchdog that never runs.
    candidate = Watchdog(home)
    threading.Thread(target=candidate.run, name="syncstream-watchdog", daemon=True).start()
    return candidate.publish()


def _home() -> dict[str, Watchdog]:
    """Return where this thread's watchdog is kept."""
    greenlet = sys.modules.get("greenlet")
    if greenlet is None or isinstance(threading.get_ident, BuiltinFunctionType):
        return _process_home  # Nothing has patched `threading`.
    # `threading.local` is patched too, but each real thread has one greenlet with no parent.
    root = greenlet.getcurrent()
    while root.parent is not None:
        root = root.parent
    home: dict[str, Watchdog] = vars(root)
    return home


def _after_fork() -> None:
    for watchdog in list(_everywhere):
        watchdog.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
