"""Pulling an iterable on a thread of its own, so that its caller can stop waiting."""

from __future__ import annotations

import contextvars
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

from .sources import Source, aborted, close_all
from .stream import Stoppable
from .watchdog import log

T = TypeVar("T")

_CLOSE_WAIT = 0.2  # seconds; a source whose close() blocks must not hold up the caller


class ThreadSource(Source[T]):
    """Pulls one item for each read and never ahead, in a copy of the creator's context.

    The pump's thread also closes the iterable and its `owner`, since a running generator cannot
    be closed from outside.
    """

    def __init__(self, iterable: Iterable[T], owner: object = None) -> None:
        self._ours = next((x for x in (iterable, owner) if isinstance(x, Stoppable)), None)
        self._orders: queue.SimpleQueue[bool] = queue.SimpleQueue()  # pull, or else finish
        self._results: queue.SimpleQueue[list[T] | BaseException | None] = queue.SimpleQueue()
        self._pulling = False
        self._aborted = False
        # A daemon, as the iterable may never return. It does not hold `self`, which can be dropped.
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(_serve, iterable, owner, self._orders, self._results),
            name="syncstream-pump",
            daemon=True,
        )
        self._thread.start()

    def read(self, timeout: float | None = None) -> list[T] | None:
        """After `timeout` seconds return no items, and leave the pull running for the next call."""
        if self._aborted:
            raise aborted()
        if not self._pulling:
            self._pulling = True
            self._orders.put(True)
        try:
            result = self._results.get(timeout=timeout)
        except queue.Empty:
            return []
        if self._aborted and not result:
            raise aborted()
        self._pulling = False
        if isinstance(result, BaseException):
            raise result
        return result

    def abort(self) -> None:
        if not self._aborted:
            self._aborted = True
            self._orders.put(False)
            self._results.put(None)
            if self._ours is not None:
                self._ours._interrupt()

    __del__ = abort

    def close(self) -> None:
        self.abort()
        if not self._pulling or self._ours is not None:
            self._thread.join(_CLOSE_WAIT)


def _serve(
    iterable: Iterable[T],
    owner: object,
    orders: queue.SimpleQueue[bool],
    results: queue.SimpleQueue[list[T] | BaseException | None],
) -> None:
    iterator: Iterator[T] | None = None
    try:
        while orders.get():
            if iterator is None:
                iterator = iter(iterable)
            results.put([next(iterator)])
    except StopIteration:
        results.put(None)
    except BaseException as error:
        results.put(error)
    try:
        close_all(iterator, iterable, owner)
    except Exception:
        log.warning("closing a stream's source failed", exc_info=True)
