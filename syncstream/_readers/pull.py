"""Pulling someone else's iterable on a thread, and waking that thread when the stream stops.

A thread that stayed blocked would keep its server generating, and would hold the lock that the
caller's own `with` block needs in order to exit. What it reads is often plain from the iterable:
a response, an SDK's stream or a pipe. Otherwise the thread's stack shows it. A request of ours that
has no response yet is stopped by a token.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import Any, TypeVar

from .._core import watchdog
from .._core.cancel import CancelToken
from .._core.clock import NEVER
from .._core.engine import Engine
from .._core.failures import is_network_failure
from .._core.frames import can_see_running_code, stack_of, thread_frames
from .._core.outcome import Stop
from .._core.sources import aborted, close_all
from .._core.stream import Stream, engine_of
from .._core.threads import ThreadSource
from .._http.attempt import abandon_requests_on
from .._http.foreign import guard_beneath, guard_in
from .._http.openssl import forget_tls_errors
from .._http.socket_guard import ResponseGuard
from .pipe import Waiter, prepare_pipes, wait_with

T = TypeVar("T")

_FIRST_PAUSE = 0.01  # seconds between looks at a stack; each pause is half as long again


class PulledSource(ThreadSource[T]):
    def __init__(self, iterable: Iterable[T], owner: object) -> None:
        self._aborted = True  # until there is a thread for a finalizer to stop
        self._pull = _Pull(iterable, owner)
        super().__init__(self._pull, interrupt=self._pull.interrupt)

    def close(self) -> None:
        self.abort()
        # The caller may be about to close the response, so this cannot be left to the watchdog.
        self._interrupted |= self._pull.search.look()
        super().close()


class _Pull(Iterator[T]):
    """An iterable, with the means to interrupt it. Only `interrupt` is for other threads."""

    def __init__(self, iterable: Iterable[T], owner: object) -> None:
        self.search = _Search()
        self._iterable = iterable
        self._iterator: Iterator[T] | None = None
        self._origin = iterable if owner is None else owner
        self._guard = guard_beneath(self._origin)
        self._waiter = Waiter()
        self._stopped = CancelToken()
        prepare_pipes(self._origin)

    def __next__(self) -> T:
        self.search.pulling = True  # first, so that an interrupt either sees it or is seen below
        try:
            if self._waiter.aborted:
                raise aborted()
            item = self._first() if self._iterator is None else next(self._iterator)
        except Exception as error:
            forget_tls_errors()  # A green thread shares them with the caller.
            self._raise_if_aborted(error)
            raise
        finally:
            self.search.pulling = False
        self._raise_if_aborted()
        return item

    def _first(self) -> T:
        self.search.follow_this_thread()
        wait_with(self._waiter)
        abandon_requests_on(self._stopped)
        self._iterator = iter(self._iterable)
        item = next(self._iterator)
        self._guard = self._guard or guard_beneath(self._origin)  # Some SDKs connect only now.
        return item

    def _raise_if_aborted(self, error: Exception | None = None) -> None:
        """To other clients an abort can look like a clean end, after half of a last line."""
        guard = self._guard
        if guard is None or not guard.aborted:
            return
        if not isinstance(guard, ResponseGuard):
            raise aborted()
        # urllib3 closes a response that has broken, which is an abort too. Its error says more.
        cancelled = guard.token is not None and guard.token.cancelled
        if cancelled or error is None or not is_network_failure(error):
            raise guard.abort_error()

    def interrupt(self, thread: threading.Thread) -> bool:
        in_pipe = self._waiter.waiting
        self._waiter.abort()
        self._stopped.cancel("the stream that was reading this generator has stopped")
        if isinstance(self._origin, Stream):
            engine_of(self._origin)[0].outcome.halt(Stop.CLOSED)
            return True
        if self._guard is not None:
            self._guard.abort()
        self.search.begin()
        return in_pipe or self._guard is not None

    def close(self) -> None:
        self.search.retired = True
        wait_with(None)
        abandon_requests_on(None)
        self._waiter.close()
        if self._guard is not None:
            self._guard.abort()  # Closing a generator does not always close what it reads.
        close_all(self._iterator, self._iterable, self._origin)


class _Search(watchdog.Alarm):
    """Finds the one stream or response that an abandoned pull is blocked in, and stops it.

    The pull may be between two reads, or still be waiting for its headers. So the watchdog looks
    again, less and less often, for as long as that pull lasts.
    """

    def __init__(self) -> None:
        self.pulling = False
        self._found = False
        self._due = NEVER
        self._pause = _FIRST_PAUSE
        self._thread = 0
        self._greenlet: Any = None
        # A finalizer uses this one, since asking for the current one may start a thread.
        self._watchdog = watchdog.current()

    def follow_this_thread(self) -> None:
        self._thread = threading.get_ident()
        if "gevent" in sys.modules or "eventlet" in sys.modules:
            self._greenlet = sys.modules["greenlet"].getcurrent()

    def begin(self) -> None:
        if self._watchdog.serving and can_see_running_code():
            self._watchdog.defer(lambda: self.expire(monotonic()))

    def deadline(self) -> float:
        return self._due

    def expire(self, now: float) -> None:
        if not self.look() and self.pulling:
            self._due, self._pause = now + self._pause, 1.5 * self._pause
            self.check(now)

    def look(self) -> bool:
        """Return whether something has been stopped, now or before."""
        if self._found or not self.pulling or not can_see_running_code():
            return self._found
        top = getattr(self._greenlet, "gr_frame", None) or thread_frames().get(self._thread)
        stack = stack_of(top)
        if not self.pulling:
            return False  # What the generator does to clean up is its own business.
        for frame in stack:
            if frame.f_code is Engine.read.__code__ and (engine := frame.f_locals.get("self")):
                # After a quiet close, the generator would take half an answer for the whole.
                engine.outcome.cancel("the stream that was reading this one has stopped")
                self._found = True
                return True
        if (guard := guard_in(stack)) is not None:
            guard.abort()
            self._found = True
        return self._found
