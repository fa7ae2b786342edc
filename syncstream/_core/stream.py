"""The iterator that every reader returns."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from .._errors import IncompleteStream, StreamError
from .cancel import CancelToken, subscribe
from .clock import Clock
from .defaults import Defaults, resolve
from .options import PREDICATES
from .sources import Source
from .stopper import Stop, Stopper

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

# What a lost connection is called, by name since a source can come from a library that we do not
# import: Python's and requests' (which ours inherit), urllib3's, httpx's and the LLM SDKs'.
_CUTS = {
    *("ConnectionError", "TimeoutError", "SSLError", "ChunkedEncodingError", "Timeout"),
    *("ProtocolError", "IncompleteRead", "TransportError", "APIConnectionError"),
}


class StreamStats(NamedTuple):
    """A reading of a stream's counters."""

    events: int
    """Items delivered."""
    bytes: int
    """Bytes of body read, after decompression."""
    time_to_first_event: float | None
    """Seconds from the call to the arrival of the first item."""


class Stoppable(Iterator[T]):
    """An iterator of ours: a context manager that any thread can close, even during a read."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _interrupt(self) -> None:
        """Do the part of `close()` that is safe on the watchdog and in a signal handler."""

    @abstractmethod
    def _was_closed(self) -> bool:
        """Return whether the quiet end of iteration was `close()` cutting it short."""

    @abstractmethod
    def _next_batch(self) -> list[T]:
        """Wait for one item, and return it with all that can follow without waiting."""

    def _batches(self) -> Iterator[list[T]]:
        with suppress(StopIteration):
            while True:
                yield self._next_batch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Stream(Stoppable[T]):
    """Items from a source, under deadlines. One thread reads at a time; any thread may stop it.

    It owns its source: the end, an error, `close()` or dropping the stream closes the connection.
    """

    def __init__(
        self,
        source: Source[T],
        named: Mapping[str, Any],
        defaults: Defaults | None,
        *,
        cancel_quietly: bool = False,
    ) -> None:
        self._source = source
        self._stopper = Stopper(source.abort, cancel_quietly=cancel_quietly)
        self._causes = self._stopper.causes
        self._clock = Clock(self._stopper, source.wind_down)
        self._tokens: list[CancelToken] = []  # kept alive, as one may be a timer
        # Held to read or close the source, and to settle the outcome. Nobody ever waits for it.
        self._busy = threading.Lock()
        self._ready: deque[T] = deque()
        self._unjudged: deque[T] = deque()  # predicates see an item just before the caller does
        self._driven = False  # whether a Reply judges progress
        self._exhausted = self._was_cut = False
        self._error: Exception | None = None
        self._received = 0
        self._time_to_first_event: float | None = None
        self._named: dict[str, Any] = {}
        self._configure(named, defaults)

    @property
    def response(self) -> Any:
        """The response being read, or `None` if the source is not HTTP."""
        return self._source.response

    @property
    def stats(self) -> StreamStats:
        events = self._received - len(self._ready) - len(self._unjudged)
        return StreamStats(events, self._source.bytes_read(), self._time_to_first_event)

    def close(self) -> None:
        """End the loop quietly and drop the connection. Returns at once, from any thread."""
        self._interrupt()
        self._settle()

    def __next__(self) -> T:
        if self._causes or not self._ready:
            while not self._step():
                pass
        try:
            return self._ready.popleft()
        except IndexError:  # a second reader took it
            raise _two_readers() from None

    def __repr__(self) -> str:
        events, size, _ = self.stats
        return f"<Stream {self._state()}: {events:,} events, {size:,} bytes>"

    # The rest is for this package.

    def _configure(self, named: Mapping[str, Any], defaults: Defaults | None) -> None:
        """Add options, in place of any of the same name."""
        self._named.update((k, v) for k, v in named.items() if v is not None or k not in PREDICATES)
        self._defaults = defaults
        self._is_progress: Callable[[T], object] | None = self._named.get("is_progress")
        self._is_terminal: Callable[[T], object] | None = self._named.get("is_terminal")
        self._judged = self._is_progress is not None or self._is_terminal is not None
        if self._judged:
            self._unjudged.extendleft(reversed(self._ready))
            self._ready.clear()
        self._follow(named.get("cancel"))
        self._source.defer_to(self._named)
        self._clock.set_limits(resolve(self._named, defaults, self._source.socket_timeout))

    def _lend_clock(self) -> tuple[Clock, bool, bool]:
        """Let a reply drive the clock. Say whether progress, and the end, are its to judge."""
        self._driven = True
        return self._clock, self._is_progress is None, self._is_terminal is None

    def _follow(self, token: CancelToken | None) -> None:
        if token is not None:
            self._tokens.append(token)
            subscribe(token, self._stopper)

    def _interrupt(self) -> None:
        self._stopper.stop(Stop.CLOSED, halt=True)

    def _was_closed(self) -> bool:
        return self._causes[:1] == [Stop.CLOSED]

    def _next_batch(self) -> list[T]:
        return [next(self), *self._take_ready()]

    def _take_ready(self) -> list[T]:
        items = list(self._ready)
        self._ready.clear()
        return items

    def _step(self) -> bool:
        """Read once at most, and return whether an item is ready; or raise the outcome."""
        if self._busy.acquire(False):
            try:
                if not (self._ready or self._unjudged):
                    self._read()
                if self._unjudged and not self._ready and not self._stopper.halted:
                    self._judge()
            except BaseException as error:
                self._busy.release()
                self._fail(error)
            self._busy.release()
        elif not self._stopper.halted:
            raise _two_readers()
        # Read after the release: a close() that found the lock taken leaves the rest to us.
        if self._causes and (
            self._stopper.halted or not (self._ready or self._unjudged or self._may_read())
        ):
            self._raise_outcome()
        return bool(self._ready)

    def _may_read(self) -> bool:
        """After a stop, only an expired grace reads on, to collect what had arrived in time."""
        return self._causes[0] is Stop.GRACE and not (self._exhausted or self._stopper.halted)

    def _read(self) -> None:
        clock = self._clock
        clock.begin_read()
        if self._causes and not self._may_read():
            return
        try:
            items = self._source.read()
        except Exception as error:
            expired = self._causes[:1] == [Stop.GRACE]
            if not ((clock.in_grace or expired) and _is_cut(error)):
                raise
            self._was_cut = not expired
            items = None
        if items is None:
            self._exhausted = True
            self._stopper.stop(Stop.END)
        elif items:
            if not self._received:
                self._time_to_first_event = monotonic() - clock.started_at
            self._received += len(items)
            (self._unjudged if self._judged else self._ready).extend(items)
            if self._is_progress is None and not self._driven:
                clock.progress()
            else:
                clock.end_read()

    def _judge(self) -> None:
        item, clock = self._unjudged[0], self._clock
        if self._is_progress is not None:
            clock.resume()
            if self._is_progress(item):
                clock.progress()
            else:
                clock.pause()
        if self._is_terminal is not None and not clock.in_grace and self._is_terminal(item):
            clock.begin_grace()
        self._ready.append(self._unjudged.popleft())

    def _fail(self, error: BaseException) -> NoReturn:
        """End the stream with an error from the reading thread, unless another cause came first."""
        if not isinstance(error, Exception):
            # Ctrl-C goes on its way, and is not raised again in the next notebook cell.
            interrupted = IncompleteStream(f"the stream was interrupted by {type(error).__name__}")
            self._stopper.stop(interrupted, halt=True)
            self._settle()
            raise error
        if isinstance(error, StopIteration):  # it would pass for a clean end
            cause, error = error, RuntimeError("a callback raised StopIteration")
            error.__cause__ = cause
        for token in self._tokens:  # it may have reached the source before it reached us
            if token.cancelled:
                self._stopper.cancel(token.reason)
        self._stopper.stop(error, halt=True)
        self._raise_outcome()

    def _raise_outcome(self) -> NoReturn:
        self._settle()
        error = self._outcome()
        if error is None:
            raise StopIteration
        raise error

    def _outcome(self) -> Exception | None:
        if self._error is None:
            cause = self._causes[0]
            if isinstance(cause, Stop):
                self._error = self._clock.timeout_error(cause, self.stats.events)
            else:
                self._error = cause
            if isinstance(self._error, StreamError) and self._error.response is None:
                self._error.response = self.response
        return self._error

    def _settle(self) -> None:
        """Close the source once. If another thread is reading, it does so when it wakes."""
        if self._stopper.settled or not self._busy.acquire(False):
            return
        try:
            if not self._stopper.settled:
                self._stopper.settled = self._clock.retired = True
                self._close_source()
        finally:
            self._busy.release()

    def _close_source(self) -> None:
        self._source.close()

    def _state(self) -> str:
        if not self._causes:
            return "open"
        cause = self._causes[0]
        if not isinstance(cause, Stop):
            return f"stopped by {type(cause).__name__}"
        if cause in (Stop.END, Stop.GRACE):
            return "ended"
        return "closed" if cause is Stop.CLOSED else "timed out"


def _is_cut(error: Exception) -> bool:
    return any(kind.__name__ in _CUTS for kind in type(error).__mro__)


def _two_readers() -> RuntimeError:
    return RuntimeError(
        "this stream is already being read by another thread; read it on one, and hand its "
        "items to the others through a queue"
    )
