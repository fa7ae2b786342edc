"""What a store of resumable streams has to do, and the one that does it in memory."""

from __future__ import annotations

import os
import threading
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_right
from time import monotonic
from typing import NamedTuple

from .._core.clock import NEVER
from .._core.watchdog import Alarm

LEASE = 10.0
"""Seconds after its last heartbeat at which a stream's writer is taken for dead."""
ENTRIES_IN_A_READ = 100


class About(NamedTuple):
    """What a follower needs to know of a stream, besides its events."""

    protocol: str
    format: str | None
    unwatched_timeout: float | None


class Entry(NamedTuple):
    """Some events, encoded with their ids. Events are numbered from 1."""

    last: int
    """The number of the last one."""
    data: bytes
    is_ending: bool


class Pulse(NamedTuple):
    """What a writer learns from other workers at each heartbeat."""

    is_held: bool
    """False once the stream has been lost, or given up for dead."""
    is_cancelled: bool
    watches: int
    """A number that changes while anyone is following."""


class Store(ABC):
    """Only storage. Any thread may call any method."""

    timeout: float | None = None
    """How long a call waits for a server, or `None` if there is no server."""

    @abstractmethod
    def create(self, id: str, about: About) -> None: ...

    @abstractmethod
    def append(self, id: str, entry: Entry) -> bool:
        """Return false if the stream has been lost. An ending starts its time to live."""

    @abstractmethod
    def find(self, id: str) -> tuple[About, Entry | None] | None:
        """Return what a stream is and its latest entry, or `None` if there is no such stream."""

    @abstractmethod
    def read(self, id: str, after: int, wait: float) -> list[Entry]:
        """Return some entries that end after this event, waiting up to `wait` for the first."""

    @abstractmethod
    def is_alive(self, id: str) -> bool:
        """Return whether a stream may yet get more entries."""

    def keep(self, id: str) -> object:
        """Return something that lets its holder read a stream past its time to live, if any can."""
        return None

    def discard(self, id: str) -> None:
        """Drop a stream that failed to start, unless it will expire by itself."""
        return

    # The rest carry signals between workers, so a store within one process has no use for them.

    def beat(self, id: str) -> Pulse:
        return Pulse(is_held=True, is_cancelled=False, watches=0)

    def ask_to_cancel(self, id: str) -> None:
        return

    def note_watching(self, id: str) -> None:
        return


class MemoryStore(Store):
    def __init__(self, ttl: float) -> None:
        self._ttl = ttl
        self._unexpired: dict[str, _Log] = {}
        self._logs = weakref.WeakValueDictionary[str, _Log]()  # also those that a follower keeps

    def create(self, id: str, about: About) -> None:
        self._logs[id] = self._unexpired[id] = _Log(id, about, self._unexpired)

    def append(self, id: str, entry: Entry) -> bool:
        if (log := self._log(id)) is None:
            return False
        with log.grown:
            log.entries.append(entry)
            log.grown.notify_all()
        if entry.is_ending:
            log.expires_at = monotonic() + self._ttl
            log.check(monotonic())
        return True

    def find(self, id: str) -> tuple[About, Entry | None] | None:
        log = self._log(id)
        if log is None or log.expires_at <= monotonic():
            return None
        return log.about, log.entries[-1] if log.entries else None

    def read(self, id: str, after: int, wait: float) -> list[Entry]:
        if (log := self._log(id)) is None:
            return []
        entries = log.entries
        with log.grown:
            log.grown.wait_for(lambda: entries and entries[-1].last > after, wait)
            start = bisect_right(entries, after, key=lambda entry: entry.last)
            return entries[start : start + ENTRIES_IN_A_READ]

    def is_alive(self, id: str) -> bool:
        return self._log(id) is not None

    def keep(self, id: str) -> object:
        return self._log(id)

    def discard(self, id: str) -> None:
        self._unexpired.pop(id, None)

    def _log(self, id: str) -> _Log | None:
        """A forked child ignores its copies, which have no writer and may be locked for ever."""
        log = self._logs.get(id)
        return log if log is not None and log.pid == os.getpid() else None


class _Log(Alarm):
    """One stream, which the watchdog removes when its time to live is over."""

    def __init__(self, id: str, about: About, home: dict[str, _Log]) -> None:
        self.about = about
        self.pid = os.getpid()
        self.entries: list[Entry] = []
        self.grown = threading.Condition()  # It guards `entries`.
        self.expires_at = NEVER
        self._id = id
        self._home = home

    def deadline(self) -> float:
        return self.expires_at

    def expire(self, now: float) -> None:
        self._home.pop(self._id, None)
