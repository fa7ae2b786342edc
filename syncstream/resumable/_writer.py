"""Reading a source into a store, in the background."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from time import monotonic

from .._core.threads import start_thread
from .._core.watchdog import log
from .._errors import EventTooLarge, IncompleteStream, StreamCancelled
from .._relay.body import Relay
from ._store import LEASE, Entry, Store

_HEARTBEAT = 0.5  # seconds; it is also how soon a cancel from another worker is noticed


def with_id(event: bytes, number: int) -> bytes:
    """The id goes last, so that it replaces any that the event has of its own."""
    return b"%b\nid: %d\n\n" % (event, number)


class Writer:
    """One thread reads the source and writes. A second keeps the heartbeat, if one is needed.

    They are two so that a source, a predicate or `on_end` that blocks cannot look like a dead
    worker, nor keep a cancel from being noticed.
    """

    def __init__(
        self, store: Store, id: str, body: Relay, max_size: int, unwatched_timeout: float | None
    ) -> None:
        self.followers: weakref.WeakSet[object] = weakref.WeakSet()
        """Those in this process, which count as watching however slowly they read."""
        self._store = store
        self._id = id
        self._body = body
        self._max_size = max_size
        self._unwatched_timeout = unwatched_timeout
        self._count = self._size = 0
        self._over = threading.Event()
        self._heart: threading.Thread | None = None

    def start(self, when_over: Callable[[], object]) -> None:
        def run() -> None:
            try:
                self._write_all()
            finally:
                self._over.set()
                self._body.close()
                when_over()

        if self._store.timeout is not None or self._unwatched_timeout is not None:
            self._heart = start_thread("heartbeat", self._keep_beating)
        try:
            start_thread("resumable", run)
        except BaseException:
            self._over.set()
            raise

    def cancel(self, reason: str) -> None:
        self._body.fail(StreamCancelled(reason))

    def _write_all(self) -> None:
        for chunk in self._body:
            self._size += len(chunk)
            if self._body.has_ended:
                break
            if self._size > self._max_size:
                message = f"the stream is over {self._max_size:,} bytes; raise max_size to keep it"
                self._body.fail(EventTooLarge(message))
            else:
                self._append(chunk, is_ending=False)
        else:
            return
        self._over.set()
        if self._heart is not None:
            self._heart.join()  # A later beat would undo the expiry that the ending sets.
        self._append(chunk, is_ending=True)

    def _append(self, chunk: bytes, *, is_ending: bool) -> None:
        # A native stream may have ended with its last item, and an entry needs an event.
        events = chunk.split(b"\n\n")[:-1] or [b""]
        data = b"".join(with_id(event, n) for n, event in enumerate(events, self._count + 1))
        self._count += len(events)
        try:
            if not self._store.append(self._id, Entry(self._count, data, is_ending)):
                self._body.fail(_lost())
        except Exception as error:
            log.warning("a resumable stream could not be written: %s", type(error).__name__)
            self._body.fail(error)  # What follows a hole must not be taken for a whole answer.

    def _keep_beating(self) -> None:
        limit = self._unwatched_timeout
        held_at = watched_at = monotonic()
        watches = 0
        while not self._over.wait(_HEARTBEAT if limit is None else min(_HEARTBEAT, limit / 4)):
            try:
                pulse = self._store.beat(self._id)
            except Exception as error:
                if monotonic() - held_at > LEASE:
                    self._body.fail(error)
                continue
            held_at = monotonic()
            if self.followers or pulse.watches != watches:
                watched_at, watches = held_at, pulse.watches
            if not pulse.is_held:
                self._body.fail(_lost())
            elif pulse.is_cancelled:
                self.cancel("another worker cancelled the stream")
            elif limit is not None and held_at - watched_at >= limit:
                self.cancel(f"nobody has followed the stream for {limit:g} s")


def _lost() -> IncompleteStream:
    return IncompleteStream("the store has lost this stream, or has given its writer up for dead")
