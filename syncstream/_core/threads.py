"""Running the caller's code on threads of ours, so that the caller can stop waiting for it."""

from __future__ import annotations

import contextvars
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from .._log import log
from .queues import take
from .sources import QUIET, Quiet, Source, Wake, aborted, close_all

T = TypeVar("T")

_CLOSE_WAIT = 0.2  # seconds; a source whose close() blocks must not hold up the caller
_HOOK_WAIT = 0.75  # seconds; with the wait above, this delays a timeout by less than a second


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    """Run `work` in a copy of this context. The thread is a daemon, since it may never return."""

    def run() -> None:
        # Freeing sys.stdin at exit closes its buffer, which aborts Python if we are blocked in it.
        _keep_alive = sys.stdin
        try:
            work()
        finally:
            close_database_connections()

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(run,), name=f"syncstream-{name}")
    thread.daemon = True
    thread.start()
    return thread


def close_database_connections() -> None:
    """Django closes the connections of a request's thread, and knows nothing of ours."""
    if (db := sys.modules.get("django.db")) and sys.modules["django.conf"].settings.configured:
        db.connections.close_all()


def run_hooks(hooks: list[Callable[[], object]]) -> None:
    """Run timeout hooks where they can neither change the outcome nor hold it up for long."""

    def run() -> None:
        for hook in hooks:
            try:
                hook()
            except BaseException:
                log.exception("a stream's timeout hook failed")

    if hooks:
        start_thread("hook", run).join(_HOOK_WAIT)


class ThreadSource(Source[T]):
    """An iterable that may block. Its thread pulls one item for each read, and never ahead.

    That thread also closes the iterable and its `owner`, since a running generator cannot be
    closed from outside. If the source is aborted during a pull, `interrupt(thread)` is called to
    make the pull return. Like `abort()` it must not block, and it returns whether it found a way.
    """

    lag = 0.02

    def __init__(
        self,
        iterable: Iterable[T],
        owner: object = None,
        interrupt: Callable[[threading.Thread], bool] | None = None,
    ) -> None:
        self._interrupt = interrupt
        self._pulling = False  # from the order for an item until a read has taken its result
        self._aborted = False
        self._interrupted = False
        # The thread holds the pump and not `self`, so that dropping the stream still ends it.
        self._pump = _Pump[T](iterable, owner)
        self._thread = start_thread("pump", self._pump.serve)

    def read(self, timeout: float | None) -> list[T] | Quiet | None:
        if self._aborted and not self._pulling:
            raise aborted()
        self._order()
        try:
            result = take(self._pump.results, timeout)
        except queue.Empty:
            return QUIET
        if self._aborted and not isinstance(result, list):
            raise aborted()
        self._pulling = False
        if isinstance(result, BaseException):
            raise result
        return result

    def watch(self, wake: Wake) -> None:
        self._pump.wake = wake
        self._order()
        if not self._pump.results.empty():  # A result from before the line above woke nobody.
            wake()

    def abort(self) -> None:
        if self._aborted:
            return
        self._aborted = True
        self._pump.orders.put(False)
        self._pump.deliver(None)
        if self._pulling and self._interrupt is not None:
            self._interrupted = self._interrupt(self._thread)

    __del__ = abort

    def close(self) -> None:
        self.abort()
        if self._interrupted or not self._pulling:
            self._thread.join(_CLOSE_WAIT)

    def _order(self) -> None:
        if not self._pulling:
            self._pulling = True
            self._pump.orders.put(True)


class _Pump(Generic[T]):
    """The other thread's half of a `ThreadSource`."""

    def __init__(self, iterable: Iterable[T], owner: object) -> None:
        self.orders: queue.SimpleQueue[bool] = queue.SimpleQueue()  # to pull, or else to finish
        self.results: queue.SimpleQueue[list[T] | BaseException | None] = queue.SimpleQueue()
        self.wake: Wake | None = None
        self._iterable = iterable
        self._owner = owner

    def deliver(self, result: list[T] | BaseException | None) -> None:
        self.results.put(result)
        if (wake := self.wake) is not None:
            wake()

    def serve(self) -> None:
        iterator: Iterator[T] | None = None
        try:
            while self.orders.get():
                if iterator is None:
                    iterator = iter(self._iterable)
                self.deliver([next(iterator)])
        except StopIteration:
            self.deliver(None)
        except BaseException as error:
            self.deliver(error)
        try:
            close_all(iterator, self._iterable, self._owner)
        except Exception:
            log.warning("closing a stream's source failed", exc_info=True)
