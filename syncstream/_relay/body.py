"""From an upstream stream to a browser, as the body of a WSGI or ASGI response."""

from __future__ import annotations

import contextvars
import logging
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any

import requests

from .._core.clock import NEVER
from .._core.defaults import check_seconds
from .._core.engine import Engine
from .._core.options import check_callables
from .._core.outcome import Stop
from .._core.rules import ITEMS
from .._core.sources import QUIET, close_all
from .._core.stream import Stream, engine_of
from .._core.threads import start_thread
from .._errors import StreamCancelled, StreamError
from .._formats.sse import SseEvent, encode_sse
from .._formats.text import dump_json
from .._http.status import without_queries
from .._readers.sources import pulled
from .._replies.providers.delta import Delta
from .._replies.providers.events import dump_model
from .._replies.reply import Reply

if TYPE_CHECKING:
    from .asgi import AsyncRelay

SSE_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",  # or nginx holds events back
}

_ITEMS_IN_A_CHUNK = 1000
_KEEPALIVE = b": keep-alive\n\n"
_DONE = encode_sse(SseEvent("[DONE]", event="done"))

log = logging.getLogger("syncstream")


def relay(
    source: Iterable[Any],
    *,
    keepalive: float | None = 1,
    on_end: Callable[[Exception | None], object] | None = None,
) -> Relay:
    """Make a response body of SSE bytes from `SseEvent`s, strings or JSON values.

    A `Reply` sends its text alone, since its raw events can hold the system prompt. The body
    ends with a `done` or a `stream_error` event. `on_end` runs once, however it ends.
    """
    check_seconds("keepalive", keepalive)
    check_callables(on_end=on_end)
    if on_end is not None:
        import inspect  # here, as it would add half to the time that this package takes to import

        if inspect.iscoroutinefunction(on_end):
            raise TypeError("on_end must be a plain function; it runs where it may block")
    if not isinstance(source, Iterable) or isinstance(source, (str, bytes, dict)):
        raise TypeError(f"relay takes a stream of items, not {type(source).__name__}")
    if hasattr(source, "iter_content"):
        raise TypeError("relay takes a stream of items, not a response; pass sse_stream(response)")
    return Relay(source.iter_text() if isinstance(source, Reply) else source, keepalive, on_end)


class Relay(Iterator[bytes]):
    """The body that `relay` returns. It is no generator, whose `finally` needs a first `next()`."""

    def __init__(
        self,
        source: Iterable[Any],
        keepalive: float | None,
        on_end: Callable[[Exception | None], object] | None,
    ) -> None:
        self._keepalive = keepalive or NEVER
        self._on_end = on_end
        self._left = False
        self._failure: Exception | None = None  # It is sent after the items that came before it.
        # Flask's request is gone by the first next(). These are two copies, since a context cannot
        # be entered twice, and close() may come from another thread in the middle of a read.
        self._read_context = contextvars.copy_context()
        self._end_context = contextvars.copy_context()
        self._is_ours = isinstance(source, Stream)
        if isinstance(source, Stream):
            self._engine, self._view = engine_of(source)
        else:
            self._engine, self._view = Engine(pulled(_encoded(source), source)), ITEMS
        self._ending = threading.Lock()  # It is taken for good by whoever ends the body.

    def __next__(self) -> bytes:
        if self._ending.locked():
            raise StopIteration
        if self._failure is None and (chunk := self._read_context.run(self._read)):
            return chunk
        # A failure is never raised: the status has been sent, and Werkzeug would hide a timeout.
        failure = self._failure
        if self._left or not self._end(failure):
            raise StopIteration
        if failure is None:
            return _DONE
        _log(failure)
        return encode_sse(SseEvent(dump_json({"error": type(failure).__name__}), "stream_error"))

    def __aiter__(self) -> AsyncRelay:
        from .asgi import AsyncRelay  # which imports asyncio

        return AsyncRelay(self)

    def close(self) -> None:
        """Stop upstream. A WSGI server calls this, also when the browser has left."""
        self._end(StreamCancelled("the client left"))

    def interrupt(self) -> None:
        """Do the part of `close()` that never blocks, for an event loop."""
        self._left = True
        self._engine.outcome.halt(Stop.CLOSED)

    def __del__(self) -> None:
        if hasattr(self, "_ending") and not self._ending.locked() and not sys.is_finalizing():
            # A framework dropped the body unclosed. User code is not safe to run in a finalizer.
            start_thread("relay", self.close)

    def _read(self) -> bytes:
        """Return all that is at hand as one chunk, or nothing if the source is over."""
        engine = self._engine
        pieces: list[bytes] = []
        try:
            items = engine.read(self._view, monotonic() + self._keepalive, _ITEMS_IN_A_CHUNK)
            if items is QUIET:
                return _KEEPALIVE  # WSGI notices a departed browser only by writing.
            if items is not None:
                pieces += map(_encode, items) if self._is_ours else items
            elif engine.was_cut_short():  # That must not look like a whole answer.
                self._failure = StreamCancelled("the source was closed")
            else:
                self._failure = engine.error(self._view)
        except Exception as error:
            self._failure = error
        return b"".join(pieces)

    def _end(self, error: Exception | None) -> bool:
        """Return whether this call was the one to end the body."""
        if not self._ending.acquire(False):
            return False
        self._engine.close()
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
    report = "".join(traceback.format_exception(error))  # This has the chained errors too.
    if isinstance(error, requests.RequestException) and not isinstance(error, StreamError):
        log.log(level, message, name)  # Its message can quote a query, a password or a header.
    elif (public := without_queries(report)) != report:
        log.log(level, message + "\n%s", name, public.rstrip())
    else:
        log.log(level, message, name, exc_info=error)


def _encoded(source: Iterable[Any]) -> Iterator[bytes]:
    """Encode on the iterable's own thread, before it can change an item that it has yielded."""
    iterator = iter(source)
    try:
        yield from map(_encode, iterator)
    finally:
        if iterator is not source:
            close_all(iterator)


def _encode(item: object) -> bytes:
    if isinstance(item, Delta):
        item = item._asdict()
    elif hasattr(item, "model_dump"):
        item = dump_model(item)
    if not isinstance(item, SseEvent):
        item = SseEvent(item if isinstance(item, str) else dump_json(item))
    return encode_sse(item)
