"""From an upstream stream to a browser, as the body of a WSGI or ASGI response."""

from __future__ import annotations

import contextvars
import logging
import os
import sys
import threading
import typing
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from time import monotonic
from typing import Any

from .._core.clock import NEVER
from .._core.defaults import check_seconds
from .._core.keywords import explains_misplaced
from .._core.options import check_callables
from .._core.sources import QUIET, Quiet
from .._core.threads import start_thread
from .._errors import StreamCancelled
from .._http.tracebacks import public_traceback, whole_traceback
from .._log import log
from .outflow import Outflow
from .protocols import Protocol, ProtocolName

OnEnd = Callable[[Exception | None], object]


@explains_misplaced()
def relay(
    source: Iterable[Any],
    *,
    protocol: ProtocolName = "plain",
    keepalive: float | None = 1,
    on_end: OnEnd | None = None,
) -> Relay:
    """Make a response body from a `Reply`, or an iterable of replies, strings and JSON values.

    `protocol` is "plain" for `EventSource`, "ai-sdk" for `useChat`, or "native" for the provider's
    own SDK. Send the body's `headers` with it. Something is written at least every `keepalive`
    seconds. `on_end(error)` runs once, however the body ends.

    A failure of the source is never raised. It is logged, and ends the body with an event that
    names its class.
    """
    check_seconds("keepalive", keepalive)
    check_on_end(on_end)
    return Relay(Outflow(source, protocol), keepalive, on_end)


def check_on_end(on_end: OnEnd | None) -> None:
    check_callables(on_end=on_end)
    if on_end is not None:
        import inspect  # It is here since it would add half to this package's time to import.

        if inspect.iscoroutinefunction(on_end):
            raise TypeError("on_end must be a plain function; it runs where it may block")


class Flow(typing.Protocol):
    """What a body sends. `Outflow` explains each part."""

    protocol: Protocol
    failure: Exception | None

    def read(self, until: float) -> bytes | Quiet | None: ...
    def ending(self, failure: Exception | None) -> bytes: ...
    def halt(self, cause: Exception) -> None: ...
    def close(self) -> None: ...


class Relay(Iterator[bytes]):
    """A response body for WSGI. For ASGI, pass `aiter(body)`.

    It is no generator, since the `finally` of one that was never started does not run.
    """

    def __init__(self, flow: Flow, keepalive: float | None, on_end: OnEnd | None) -> None:
        self.headers = dict(flow.protocol.headers)
        """The response headers for its protocol."""
        self._flow = flow
        self._keepalive = keepalive or NEVER
        self._on_end = on_end
        self._left = False
        self._pid = os.getpid()
        # Flask's request is gone by the first next(). These are two copies, since a context cannot
        # be entered twice, and close() may come from another thread in the middle of a read.
        self._read_context = contextvars.copy_context()
        self._end_context = contextvars.copy_context()
        self._ending = threading.Lock()  # It is taken for good by whoever ends the body.

    @property
    def has_ended(self) -> bool:
        """Whether it has been closed, or has given its last chunk."""
        return self._ending.locked()

    def __next__(self) -> bytes:
        if self._ending.locked():
            raise StopIteration
        chunk = self._read_context.run(self._flow.read, monotonic() + self._keepalive)
        if chunk is QUIET:
            return self._flow.protocol.keepalive  # WSGI notices a departed client only by writing.
        if chunk is not None:
            return chunk
        # A failure is never raised: the status has been sent, and Werkzeug would hide a timeout.
        failure = self._flow.failure
        ending = self._flow.ending(failure)
        if self._left or not self._end(failure):
            raise StopIteration
        if failure is not None:
            _log(failure)
        return ending

    def __aiter__(self) -> AsyncIterator[bytes]:
        from .asgi import AsyncRelay  # which imports asyncio

        return AsyncRelay(self)

    def fail(self, error: Exception) -> None:
        """Stop upstream, and end the body with this failure. This never blocks."""
        self._flow.halt(error)

    def interrupt(self) -> None:
        """Do the part of `close()` that never blocks, for an event loop."""
        self._left = True
        self.fail(StreamCancelled("the client left"))

    def close(self) -> None:
        """Stop upstream. A WSGI server calls this, also when the client has left."""
        if not self._ending.locked():
            self.interrupt()
            self._end(self._flow.failure)

    def __del__(self) -> None:
        if not hasattr(self, "_ending") or self._ending.locked() or sys.is_finalizing():
            return
        if self._pid == os.getpid():  # A forked child's copy must not run `on_end` a second time.
            # A framework dropped the body unclosed. User code is not safe to run in a finalizer.
            start_thread("relay", self.close)

    def _end(self, error: Exception | None) -> bool:
        """Return whether this call was the one to end the body."""
        if not self._ending.acquire(False):
            return False
        try:
            self._flow.close()
        except Exception:
            log.warning("closing a relay's source failed", exc_info=True)
        if self._on_end is not None:
            try:
                self._end_context.run(self._on_end, error)
            except Exception:
                log.exception("a relay's on_end failed")
        return True


def _log(error: Exception) -> None:
    """Log a failure, with as much of its traceback as can be shown without giving a key away."""
    level = logging.INFO if isinstance(error, StreamCancelled) else logging.ERROR
    message, name = "a relayed stream failed with %s", type(error).__name__
    if (public := public_traceback(error)) is None:
        log.log(level, message, name)
    elif public != whole_traceback(error):
        log.log(level, message + "\n%s", name, public)
    else:
        log.log(level, message, name, exc_info=error)
