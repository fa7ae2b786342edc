"""The same guards for any iterable."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from .._core.clock import Limit
from .._core.defaults import GENERIC
from .._core.engine import Engine
from .._core.keywords import explains_misplaced
from .._core.options import GuardOptions, check_callables, check_options
from .._core.rules import Hook, Layer
from .._core.sources import close_all
from .._core.stream import Stream, engine_of
from .._typing import Unpack
from .sources import pulled

T = TypeVar("T")
R = TypeVar("R")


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

    `iterable` is read on a thread, unless it is a `Stream`, which gains the options and is
    returned. `options` are the time limits and `cancel`, as `StreamOptions` describes.

    `error_message` replaces the message of an idle or first-event timeout, and
    `first_event_error_message` that of the latter alone. The hooks `on_idle()` and
    `on_first_event_timeout()` exist to abort the source. Each runs once, before its error is
    raised.

    Reading raises a `StreamTimeout`, `StreamCancelled`, or whatever the iterable raises.
    """
    check_callables(on_idle=on_idle, on_first_event_timeout=on_first_event_timeout)
    if first_event_error_message is None:
        first_event_error_message = error_message
    hooks = {Limit.IDLE: on_idle, Limit.FIRST_EVENT: on_first_event_timeout}
    messages = {Limit.IDLE: error_message, Limit.FIRST_EVENT: first_event_error_message}
    return _guarded(iterable, Layer(options, GENERIC, hooks=hooks, messages=messages))


def iterate_with_terminal_grace(
    iterable: Iterable[T],
    *,
    finished_at: Callable[[], float | None] | None = None,
    on_grace_end: Hook | None = None,
    **options: Unpack[GuardOptions],
) -> Stream[T]:
    """End quietly `grace` seconds after the logical end, if the source has not ended by then.

    That end is the first item of `iterable` that `is_terminal`, or the `time.monotonic()` reading
    which `finished_at()` returns. `on_grace_end()` runs once if the grace expires, so that you can
    abort the source.

    `options` and the errors are as for `iterate_with_idle_timeout`, but no timeout applies unless
    you pass one.
    """
    check_callables(finished_at=finished_at, on_grace_end=on_grace_end)
    hooks = {Limit.GRACE: on_grace_end}
    return _guarded(iterable, Layer(options, hooks=hooks, finished_at=finished_at))


@explains_misplaced()
def collect(source: Iterable[T], reducer: Callable[[R, T], R], initial: R) -> R:
    """Fold an iterable into one value, and close it whatever happens.

    The value starts as `initial`, and becomes `reducer(value, item)` for each item of `source`. An
    error from either is raised as it is.
    """
    iterator = iter(source)
    try:
        for item in iterator:
            initial = reducer(initial, item)
    finally:
        close_all(iterator, source)
    return initial


def _guarded(iterable: Iterable[T], layer: Layer) -> Stream[T]:
    """One of our own streams is not wrapped. It gets the new rules, and is returned as it is."""
    check_options(layer.options, GuardOptions)
    if not (isinstance(iterable, Iterable) or hasattr(iterable, "__getitem__")):
        raise TypeError(
            f"{type(iterable).__name__} is not iterable; for a queue, pass iter(q.get, None)"
        )
    stream: Stream[T] = (
        iterable if isinstance(iterable, Stream) else Stream(Engine(pulled(iterable)))
    )
    engine, view = engine_of(stream)
    engine.add_rules(layer._replace(view=view))
    return stream
