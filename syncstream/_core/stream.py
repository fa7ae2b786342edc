"""The iterator that every reader returns."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from .._typing import Self
from .clock import NEVER
from .defaults import check_seconds
from .engine import Engine, two_readers
from .rules import ITEMS, View
from .sources import QUIET

T = TypeVar("T")


class StreamStats(NamedTuple):
    """A stream's counters at one moment.

    - `events` counts the items delivered, or for a reply the events that it has taken in.
    - `bytes` counts the body read, after decompression.
    - `time_to_first_event` is the seconds from the call to the first item, or `None` so far.
    """

    events: int
    bytes: int
    time_to_first_event: float | None


class Stream(Iterator[T]):
    """Items from a source, under time limits. One thread reads at a time, and any may stop it.

    Get one from a reader such as `sse_stream`, and loop over it. It owns its source. The end, an
    error, `close()`, leaving its `with` block or dropping the stream closes the connection.

    Reading raises a `StreamError` if the stream fails, `StreamCancelled` if its token fires, and
    `RuntimeError` if another thread is already reading it.
    """

    def __init__(self, engine: Engine, view: View = ITEMS) -> None:
        self._engine = engine
        self._view = view
        self._outcome = engine.outcome
        self._ready: deque[T] = engine.intake.tally.ready

    @property
    def response(self) -> Any:
        """The response being read, or `None` if the source is not HTTP."""
        return self._engine.source.response

    @property
    def stats(self) -> StreamStats:
        """The counters as they stand now."""
        engine = self._engine
        first = engine.intake.first_arrival
        wait = None if first is None else first - engine.started_at
        return StreamStats(engine.intake.tally.delivered, engine.source.bytes_read, wait)

    def __next__(self) -> T:
        # Most items of a backlog take this path, which needs no claim since a pop is atomic.
        if self._ready and not self._outcome.halted:
            try:
                return self._ready.popleft()
            except IndexError:
                raise two_readers() from None
        if items := self._engine.read(self._view, NEVER, 1):
            return items[0]  # type: ignore[index, no-any-return]  # It is never QUIET.
        self._engine.raise_error(self._view)
        raise StopIteration

    def poll(self, timeout: float | None = 0) -> bool:
        """Wait up to `timeout` seconds, and return whether `next()` will return or raise at once.

        This consumes nothing, and never raises the stream's error. After it has returned false you
        count as waiting until the next item, so a stream that is polled still times out.
        """
        check_seconds("timeout", timeout)
        return self._engine.read(self._view, _deadline(timeout), 0) is not QUIET

    def batches(self, max_items: int = 1000, max_wait: float | None = 0) -> Iterator[list[T]]:
        """Iterate over lists of items, none of them empty.

        A list goes out when it has `max_items`, or `max_wait` seconds after its first item. With 0
        it takes what has already arrived, and with `None` it waits until it is full. An unfinished
        list goes out before the end or an error, but a close, a cancel or `total_timeout` drops it.
        """
        if isinstance(max_items, bool) or not isinstance(max_items, int):
            raise TypeError(f"max_items must be a whole number, not {type(max_items).__name__}")
        if max_items < 1:
            raise ValueError(f"max_items must be at least 1, not {max_items}")
        check_seconds("max_wait", max_wait)
        return iter(partial(self._next_batch, max_items, max_wait), None)

    def close(self) -> None:
        """End the loop quietly and drop the connection, from any thread.

        This returns at once, except that an iterable of your own gets up to 0.2 s to close.
        """
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        events, size, _ = self.stats
        return f"<Stream {self._engine.describe()}: {events:,} events, {size:,} bytes>"

    def _next_batch(self, max_items: int, max_wait: float | None) -> list[T]:
        engine, tally, batch = self._engine, self._engine.intake.tally, list[T]()
        until = NEVER
        try:
            while isinstance(more := engine.read(self._view, until, max_items - len(batch)), list):
                until = until if batch else _deadline(max_wait)
                batch += more
                tally.held += len(more)
                if len(batch) == max_items or (max_wait and until <= monotonic()):
                    break
        except BaseException as error:
            if batch or not isinstance(error, Exception):
                engine.interrupted(error)  # The stream must not go on without these items.
            raise
        if not batch or self._outcome.halted:
            engine.raise_error(self._view)
            raise StopIteration
        engine.pause()
        tally.held = 0
        return batch


def engine_of(stream: Stream[Any]) -> tuple[Engine, View]:
    """Return what a handle stands for. Only this package's own pieces call this."""
    return stream._engine, stream._view  # noqa: SLF001


def _deadline(timeout: float | None) -> float:
    return NEVER if timeout is None else monotonic() + float(timeout)
