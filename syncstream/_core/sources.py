"""What an engine reads from."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final, Generic, Literal, Protocol, TypeVar

from .._errors import IncompleteStream
from .clock import NEVER

T = TypeVar("T")
U = TypeVar("U")


class _Quiet(enum.Enum):
    QUIET = enum.auto()


QUIET: Final = _Quiet.QUIET
"""What a read returns when nothing came in time."""
Quiet = Literal[_Quiet.QUIET]
Wake = Callable[[], object]


class Selectable(Protocol):
    def fileno(self) -> int: ...


class Source(ABC, Generic[T]):
    """A connection, an iterable, a series of connections or a merge. Its engine keeps the limits.

    A source that holds a resource also frees it when dropped, so a stream needs no finalizer.
    """

    response: Any = None
    """The HTTP response beneath, if there is one."""
    socket_timeout: float | None = None
    """The read timeout that requests was given."""
    bytes_read = 0
    lag = 0.0
    """The seconds that a read may need to find what has arrived, because a thread fetches it."""
    deadline = NEVER
    """When to read again even if nothing comes."""

    @abstractmethod
    def read(self, timeout: float | None) -> list[T] | Quiet | None:
        """Wait for input, and return the items that it completes, which may be none.

        Return `None` at the end. Return `QUIET` if nothing came, which loses nothing, and may be
        a little before the timeout. After `abort()` this may return what had arrived, and then it
        ends or raises.
        """

    @abstractmethod
    def watch(self, wake: Wake) -> Selectable | None:
        """Prepare to be waited for among others, until the next read.

        Return the socket that becomes readable when there is input. If there is none, or it would
        not show this input, call `wake` when there is something to read, from any thread.
        """

    @abstractmethod
    def abort(self) -> None:
        """Wake `read()` for good.

        The watchdog and signal handlers call this, so it must not block or run user code.
        """

    @abstractmethod
    def close(self) -> None:
        """Free everything. This is never called beside `read()`."""

    def stop_input(self) -> None:
        """Do what `abort()` does, but be sure to keep what has arrived."""
        self.abort()

    def redial(self, error: Exception | None) -> bool:
        """The connection has ended or failed. Return whether another will take its place."""
        return False

    def known_error(self) -> Exception | None:
        """Return an error that is certain to come, and that a timeout would only hide."""
        return None

    def set_max_event_size(self, size: int | None) -> None:
        """Change the limit on an item's size, if this source parses bytes."""


class Filter(Source[T], Generic[T, U]):
    """A source that makes its items from those of another."""

    def __init__(self, inner: Source[U]) -> None:
        self.response = inner.response
        self.socket_timeout = inner.socket_timeout
        self.lag = inner.lag
        self._inner = inner

    def watch(self, wake: Wake) -> Selectable | None:
        if self._has_backlog():
            wake()
            return None
        return self._inner.watch(wake)

    def abort(self) -> None:
        self._inner.abort()

    def close(self) -> None:
        self._inner.close()

    @abstractmethod
    def _has_backlog(self) -> bool:
        """Return whether the next read will do without the inner source."""


class MemorySource(Source[T]):
    """Items that have all arrived already, in memory or on disk. No read waits."""

    def __init__(self, items: Iterator[T], owner: object = None) -> None:
        self._items = items
        self._owner = owner

    def read(self, timeout: float | None) -> list[T] | None:
        for item in self._items:
            return [item]
        return None

    def watch(self, wake: Wake) -> None:
        wake()

    def abort(self) -> None:
        pass

    def close(self) -> None:
        owner, self._owner, self._items = self._owner, None, iter(())
        close_all(owner)

    __del__ = close


class Aside:
    """Something that a source reports between its items, and that is acted on in that order."""


class WithAsides(list[Any]):
    """The result of a read in which some entries are asides. A plain list is not searched."""


class Callback(Aside):
    """A call to one of the caller's functions, such as `on_comment`."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.function = function
        self.arguments = arguments


class Connected(Aside):
    """A subscription has a new connection, which it holds to these wait limits."""

    def __init__(self, options: Mapping[str, Any], socket_timeout: float | None) -> None:
        self.options = options
        self.socket_timeout = socket_timeout


def has_items(entries: list[Any]) -> bool:
    return not all(isinstance(entry, Aside) for entry in entries)


def close_all(*things: object) -> None:
    """Close, once each, those that can be closed."""
    for thing in {id(thing): thing for thing in things}.values():
        if callable(close := getattr(thing, "close", None)):
            close()


def aborted() -> IncompleteStream:
    return IncompleteStream("the stream was aborted before its end")
