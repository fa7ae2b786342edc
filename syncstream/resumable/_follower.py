"""Reading a stream out of a store, for one client."""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic

from .._core.clock import NEVER
from .._core.sources import QUIET, Quiet
from .._core.threads import ThreadSource
from .._errors import IncompleteStream
from .._relay.protocols import protocol_named
from ._store import LEASE, About, Entry, Store

_LONGEST_WAIT = 1.0  # seconds between looks at whether the writer is alive, or the client has left


class _Reader:
    """The calls to the store for one follower."""

    def __init__(self, store: Store, id: str, about: About, after: int) -> None:
        self._store = store
        self._id = id
        self._after = after
        limit = about.unwatched_timeout
        self._wait = _LONGEST_WAIT if limit is None else min(_LONGEST_WAIT, limit / 4)
        self._note_at = NEVER if limit is None else 0

    def __iter__(self) -> Iterator[list[Entry]]:
        while True:
            yield self.fetch(NEVER)

    def fetch(self, wait: float) -> list[Entry]:
        """Return the next entries, or none after a short wait. Raise if there will never be any."""
        store, id = self._store, self._id
        if self._note_at <= monotonic():
            self._note_at = monotonic() + self._wait
            store.note_watching(id)
        entries = store.read(id, self._after, min(wait, self._wait))
        # The writer may have ended between `read` and `is_alive`, so read once more.
        if not (entries or store.is_alive(id) or (entries := store.read(id, self._after, 0))):
            raise IncompleteStream("the stream has expired, or the worker that wrote it has died")
        if entries:
            self._after = entries[-1].last
        return entries


class Follower:
    """What a `Relay` reads in place of a source, for a stream in a store."""

    def __init__(self, store: Store, id: str, about: About, after: int, latest: Entry | None):
        self.protocol = protocol_named(about.protocol, about.format)
        self.failure: Exception | None = None
        self._sent = after
        self._ending: bytes | None = None
        if latest is not None and latest.is_ending and latest.last == after:
            self._ending = latest.data
        self._kept = store.keep(id)  # A slow client must not lose the rest to the time to live.
        self._reader = _Reader(store, id, about, after)
        # A client may retry a frozen server many times over, so it is called on a thread.
        self._patience = LEASE + (store.timeout or 0)
        self._thread = None if store.timeout is None else ThreadSource(self._reader)
        self._waited = 0.0  # for the store's latest answer

    def read(self, until: float) -> bytes | Quiet | None:
        while self._ending is None and self.failure is None:
            try:
                entries = self._fetch(max(0, until - monotonic()))
            except Exception as error:
                self.halt(error)
                break
            if chunk := b"".join(map(self._take, entries)):
                return chunk
            if self._ending is None and until <= monotonic():
                return QUIET
        return None

    def ending(self, failure: Exception | None) -> bytes:
        """A failure to follow keeps the client's place, so that asking again loses nothing."""
        if self._ending is not None:
            return self._ending
        events = self.protocol.failure(type(failure).__name__).split(b"\n\n")[:-1]
        return b"".join(self.protocol.numbered(event + b"\n\n", self._sent) for event in events)

    def halt(self, cause: Exception) -> None:
        if self.failure is None:
            self.failure = cause
        if self._thread is not None:
            self._thread.abort()

    def close(self) -> None:
        self._kept = None
        if self._thread is not None:
            self._thread.abort()

    def _fetch(self, wait: float) -> list[Entry]:
        if self._thread is None:
            return self._reader.fetch(wait)
        began = monotonic()
        fetched = self._thread.read(min(wait, _LONGEST_WAIT))
        # A read that overran shows that this process got no CPU, which is not the store's fault.
        waited = min(monotonic() - began, _LONGEST_WAIT)
        self._waited = self._waited + waited if fetched is QUIET else 0
        if self._waited > self._patience:
            raise IncompleteStream("the store has stopped answering")
        return fetched[0] if isinstance(fetched, list) else []

    def _take(self, entry: Entry) -> bytes:
        """Return the events of an entry that are new to the client, or keep them as the ending."""
        data = entry.data
        if (seen := data.count(b"\n\n") - (entry.last - self._sent)) > 0:
            data = data.split(b"\n\n", seen)[-1]
        self._sent = entry.last
        if entry.is_ending:
            self._ending = data
        return b"" if entry.is_ending else data
