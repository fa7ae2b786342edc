"""Reading a source into a store, in the background."""

from __future__ import annotations

import atexit
import functools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from .._core.threads import start_thread
from .._core.watchdog import Alarm
from .._errors import EventTooLarge, IncompleteStream, StreamCancelled, interrupted_by
from .._log import log
from .._relay.body import Relay
from .._relay.protocols import Protocol
from ._store import LEASE, Entry, Store

_HEARTBEAT = 0.5  # seconds; it is also how soon a cancel from another worker is noticed
_EXIT_WAIT = 5.0  # seconds for all writers together, since `on_end` or the store may be stuck

_running: dict[Writer, threading.Event] = {}  # Each event is set once the ending is stored.


class Writer(Alarm):
    """One thread reads the source and writes. A second keeps the heartbeat, if one is needed.

    They are two so that a source, a predicate or `on_end` that blocks cannot look like a dead
    worker, nor keep a cancel from being noticed. Both can be stuck in a client that retries a
    frozen server, so it is the watchdog that stops upstream when the lease runs out.
    """

    def __init__(
        self,
        store: Store,
        id: str,
        body: Relay,
        protocol: Protocol,
        max_size: int,
        unwatched_timeout: float | None,
    ) -> None:
        self.pid = os.getpid()
        self._store = store
        self._id = id
        self._body = body
        self._protocol = protocol
        self._max_size = max_size
        self._unwatched_timeout = unwatched_timeout
        self._followers: weakref.WeakSet[object] = weakref.WeakSet()
        self._count = self._size = 0
        self._held_at = self._watched_at = monotonic()
        self._over = threading.Event()
        self._heart: threading.Thread | None = None

    def start(self, when_over: Callable[[], object]) -> None:
        done = threading.Event()

        def run() -> None:
            try:
                self._finish(self._write_events())
            finally:
                when_over()
                _running.pop(self, None)
                done.set()

        self._held_at = self._watched_at = monotonic()
        _arrange_to_stop_at_exit()
        try:
            _running[self] = done
            if self._store.timeout is not None:
                self.check(self._held_at)
            if self._store.timeout is not None or self._unwatched_timeout is not None:
                self._heart = start_thread("heartbeat", self._keep_beating)
            start_thread("resumable", run)
        except BaseException:
            _running.pop(self, None)
            self._over.set()
            raise

    def cancel(self, reason: str) -> None:
        self._body.fail(StreamCancelled(reason))

    def add_follower(self, follower: object) -> None:
        """One in this process counts as watching however slowly it reads."""
        self._followers.add(follower)

    def remove_follower(self, follower: object) -> None:
        self._watched_at = monotonic()  # It may have come and gone between two heartbeats.
        self._followers.discard(follower)

    def deadline(self) -> float:
        return self._held_at + LEASE

    def expire(self, now: float) -> None:
        self._body.fail(_lost())

    def _write_events(self) -> bytes:
        """Write all but the ending, and return that. Followers wait for one, whatever happens."""
        try:
            for chunk in self._body:
                if self._body.has_ended:
                    return chunk
                self._size += len(chunk)
                if self._size > self._max_size:
                    message = f"the stream is over {self._max_size:,} bytes; raise max_size"
                    self._body.fail(EventTooLarge(f"{message} to keep it"))
                else:
                    self._append(chunk, is_ending=False)
        except BaseException as error:  # such as SystemExit, from a generator or from `on_end`
            log.error("a resumable stream was interrupted by %s", type(error).__name__)
            self._body.fail(interrupted_by(error))
            with suppress(BaseException):
                self._body.close()
        return self._protocol.failure(IncompleteStream.__name__)

    def _finish(self, ending: bytes) -> None:
        self.retired = True
        self._over.set()
        if self._heart is not None:
            self._heart.join()  # A later beat would undo the expiry that the ending sets.
        self._append(ending, is_ending=True)

    def _append(self, chunk: bytes, *, is_ending: bool) -> None:
        data = self._protocol.numbered(chunk, self._count + 1)
        # A native stream's ending can be empty, but each entry needs a number of its own.
        self._count += chunk.count(b"\n\n") or 1
        try:
            if not self._store.append(self._id, Entry(self._count, data, is_ending)):
                self._body.fail(_lost())
        except Exception as error:
            log.warning("a resumable stream could not be written: %s", type(error).__name__)
            self._body.fail(error)  # What follows a hole must not be taken for a whole answer.

    def _keep_beating(self) -> None:
        limit, watches = self._unwatched_timeout, 0
        while not self._over.wait(_HEARTBEAT if limit is None else min(_HEARTBEAT, limit / 4)):
            try:
                pulse = self._store.beat(self._id)
            except Exception:
                continue  # The lease allows for a few of these.
            self._held_at = now = monotonic()
            # The count drops to 0 when it expires, which is no sign of a follower.
            if self._followers or pulse.watches not in (0, watches):
                self._watched_at = now
            watches = pulse.watches
            if not pulse.is_held:
                self._body.fail(_lost())
            elif pulse.is_cancelled:
                self.cancel("another worker called ResumableStreams.cancel()")
            elif limit is not None and now - self._watched_at >= limit:
                self.cancel(f"nobody has followed the stream for {limit:g} s")


@functools.cache
def _arrange_to_stop_at_exit() -> None:
    # Exit hooks run last first. Registered at the first stream, ours precedes those that an app
    # set up at its start, such as one that closes the database which `on_end` needs.
    atexit.register(_stop_all)


def _stop_all() -> None:
    """Writers are daemon threads, which an exit would drop with no `on_end` and no ending."""
    # A forked child has copies of its parent's writers, and must leave their streams alone.
    ours = {writer: done for writer, done in _running.copy().items() if writer.pid == os.getpid()}
    for writer in ours:
        writer.cancel("the process is exiting")
    deadline = monotonic() + _EXIT_WAIT
    for done in ours.values():
        done.wait(max(0, deadline - monotonic()))


def _lost() -> IncompleteStream:
    return IncompleteStream("the store has lost this stream, or has given its writer up for dead")
