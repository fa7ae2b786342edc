"""The same guards for any iterable."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from .defaults import GENERIC, Defaults
from .options import WAIT_LIMITS, GuardOptions, check_callables, check_options
from .pump import ThreadSource
from .sources import Source, close_all
from .stopper import Stop
from .stream import Stoppable, Stream
from .watchdog import log

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
R = TypeVar("R")
Hook = Callable[[], object]

_HOOK_WAIT = 0.75  # seconds; with the wait for the source's close(), still under one


def iterate_with_idle_timeout(
    iterable: Iterable[T],
    *,
    error_message: str | None = None,
    first_event_error_message: str | None = None,
    on_idle: Hook | None = None,
    on_first_event_timeout: Hook | None = None,
    **options: Unpack[GuardOptions],
) -> Stream[T]:
    """Iterate under the usual limits. The caller is freed on time even if the source never returns.

    The hooks exist to abort the source. Each runs once, before its error is raised.
    """
    check_callables(on_idle=on_idle, on_first_event_timeout=on_first_event_timeout)
    if first_event_error_message is None:
        first_event_error_message = error_message
    return _Wrapper(
        iterable,
        options,
        GENERIC,
        hooks={Stop.IDLE: on_idle, Stop.FIRST_EVENT: on_first_event_timeout},
        messages={Stop.IDLE: error_message, Stop.FIRST_EVENT: first_event_error_message},
    )


def iterate_with_terminal_grace(
    iterable: Iterable[T],
    *,
    finished_at: Callable[[], float | None] | None = None,
    on_grace_end: Hook | None = None,
    **options: Unpack[GuardOptions],
) -> Stream[T]:
    """End quietly `grace` seconds after the logical end, if the source has not ended by then.

    That end is the first item that `is_terminal`, or the `time.monotonic()` reading which
    `finished_at()` returns. No timeout applies unless it is named.
    """
    check_callables(finished_at=finished_at, on_grace_end=on_grace_end)
    return _Wrapper(
        iterable, options, None, hooks={Stop.GRACE: on_grace_end}, messages={}, end=finished_at
    )


def collect(source: Iterable[T], reducer: Callable[[R, T], R], initial: R) -> R:
    """Fold an iterable into one value, and close it whatever happens."""
    iterator = iter(source)
    try:
        for item in iterator:
            initial = reducer(initial, item)
    finally:
        close_all(iterator, source)
    return initial


class Nested(Source[T]):
    """One of our streams as the source of another, with no thread between them."""

    def __init__(self, inner: Stream[T]) -> None:
        self.inner = inner
        self.response = inner.response

    def read(self) -> list[T] | None:
        try:
            # One at a time, so that whatever stops the inner stream stops its buffered items too.
            return [next(self.inner)] if self.inner._step() else []
        except StopIteration:
            return None
        finally:
            self.response = self.inner.response  # a subscription's changes

    def abort(self) -> None:
        self.inner._source.abort()

    def close(self) -> None:
        self.inner.close()

    def bytes_read(self) -> int:
        return self.inner.stats.bytes

    def wind_down(self, in_grace: bool) -> None:
        self.inner._clock.stand_by(in_grace)

    def defer_to(self, named: Mapping[str, Any]) -> None:
        inner = self.inner
        off = {name: None for name in WAIT_LIMITS if name in named and name not in inner._named}
        inner._configure(off, inner._defaults)


class _Wrapper(Stream[T]):
    def __init__(
        self,
        iterable: Iterable[T],
        options: GuardOptions,
        defaults: Defaults | None,
        *,
        hooks: Mapping[Stop, Hook | None],
        messages: Mapping[Stop, str | None],
        end: Callable[[], float | None] | None = None,
    ) -> None:
        check_options(options, GuardOptions)
        if not (isinstance(iterable, Iterable) or hasattr(iterable, "__getitem__")):
            raise TypeError(
                f"{type(iterable).__name__} is not iterable; for a queue, pass iter(q.get, None)"
            )
        self._hooks = hooks
        self._messages = messages
        self._finished_at = end
        self._ours = iterable if isinstance(iterable, Stoppable) else None
        if isinstance(iterable, Stream):
            # A limit that the caller named on the inner stream outranks a default of ours.
            named = {k: v for k, v in iterable._named.items() if defaults and k in WAIT_LIMITS}
            super().__init__(Nested(iterable), {**named, **options}, defaults)
        else:
            super().__init__(ThreadSource(iterable), options, defaults)

    def _was_closed(self) -> bool:
        if self._ours is not None and self._causes[:1] == [Stop.END]:
            return self._ours._was_closed()
        return super()._was_closed()

    def _read(self) -> None:
        if isinstance(self._ours, Stream) and self._ours._clock.in_grace:
            self._clock.stand_by(True)
        if self._finished_at is not None and not (self._clock.in_grace or self._causes):
            since = self._finished_at()
            if since is not None:
                if not since <= monotonic():
                    raise ValueError(
                        f"finished_at() returned {since}, which is in the future; "
                        "it must be a reading of time.monotonic(), not time.time()"
                    )
                self._clock.begin_grace(since=since)
        super()._read()

    def _close_source(self) -> None:
        cause = self._causes[0]
        try:
            if isinstance(cause, Stop):
                message, error = self._messages.get(cause), self._outcome()
                if message is not None and error is not None:
                    error.args = (message,)
                if (hook := self._hooks.get(cause)) is not None:
                    _run_hook(hook)
        finally:
            super()._close_source()


def _run_hook(hook: Hook) -> None:
    """Run a hook where it can neither change the outcome nor hold it up for long."""

    def run() -> None:
        try:
            hook()
        except BaseException:
            log.exception("a stream's timeout hook failed")

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(run,), name="syncstream-hook", daemon=True)
    thread.start()
    thread.join(_HOOK_WAIT)
