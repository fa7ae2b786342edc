"""What a stream reads from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from .._errors import IncompleteStream

T = TypeVar("T")


class Source(ABC, Generic[T]):
    """A source that holds a resource also frees it when dropped, so a stream needs no finalizer."""

    response: Any = None
    """The HTTP response beneath, if there is one."""
    socket_timeout: float | None = None
    """The default `read_timeout`."""

    @abstractmethod
    def read(self) -> list[T] | None:
        """Wait for input. Return the items it completes, which may be none, or `None` at the end.

        After `abort()` this may return what had arrived, and then it ends or raises.
        """

    @abstractmethod
    def abort(self) -> None:
        """Wake `read()` for good.

        The watchdog and signal handlers call this, so it must not block or run user code.
        """

    @abstractmethod
    def close(self) -> None:
        """Free everything. Never called beside `read()`."""

    def bytes_read(self) -> int:
        return 0

    def wind_down(self, in_grace: bool) -> None:
        """While the grace of the stream above runs, start nothing new and keep no limits."""

    def defer_to(self, named: Mapping[str, Any]) -> None:
        """Drop any default limits of this source's own that the stream above has named."""


class MemorySource(Source[T]):
    """Items that have all arrived already, in memory or on disk. No read waits."""

    def __init__(self, items: Iterator[T], owner: object = None) -> None:
        self._items = items
        self._owner = owner

    def read(self) -> list[T] | None:
        for item in self._items:
            return [item]
        return None

    def abort(self) -> None:
        pass

    def close(self) -> None:
        owner, self._owner, self._items = self._owner, None, iter(())
        close_all(owner)

    __del__ = close


def close_all(*things: object) -> None:
    """Close, once each, those that can be closed."""
    for thing in {id(thing): thing for thing in things}.values():
        if callable(close := getattr(thing, "close", None)):
            close()


def aborted() -> IncompleteStream:
    return IncompleteStream("the stream was aborted before its end")
