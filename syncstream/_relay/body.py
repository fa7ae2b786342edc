"""From an upstream stream to a browser, as the body of a WSGI or ASGI response."""

from __future__ import annotations

import contextvars
import logging
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import requests

from .._core.defaults import check_seconds
from .._core.options import check_callables
from .._core.pump import ThreadSource
from .._core.sources import close_all
from .._core.stream import Stoppable
from .._core.watchdog import LONGEST_WAIT
from .._errors import StreamCancelled, StreamError
from .._formats.sse import SseEvent, encode_sse
from .._formats.text import dump_json
from .._replies.providers.base import Delta
from .._replies.providers.events import dump_model
from .._replies.reply import Reply

if TYPE_CHECKING:
    from .asgi import AsyncRelay

SSE_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",  # or nginx holds events back
}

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
        self._keepalive = min(keepalive or LONGEST_WAIT, LONGEST_WAIT)
        self._on_end = on_end
        self._left = False
        self._context = contextvars.copy_context()  # Flask's request is gone by the first next()
        self._pump = ThreadSource(_encoded(source), owner=source)
        self._ending = threading.Lock()  # taken for good by whoever ends the body

    def __next__(self) -> bytes:
        if self._ending.locked():
            raise StopIteration
        failure = None
        try:
            if (chunks := self._pump.read(self._keepalive)) is not None:
                # WSGI notices a departed browser only by writing.
                return chunks[0] if chunks else _KEEPALIVE
        except Exception as error:
            failure = error  # never raised: the status is sent, and Werkzeug would hide a timeout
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

    def _interrupt(self) -> None:
        self._left = True
        self._pump.abort()

    def _close_on_own_thread(self) -> None:
        self.close()
        # Django closes the connections of a request's thread, and knows nothing of this one.
        if (db := sys.modules.get("django.db")) is not None:
            db.connections.close_all()

    def __del__(self) -> None:
        if hasattr(self, "_ending") and not self._ending.locked() and not sys.is_finalizing():
            # A framework dropped the body unclosed. User code is not safe to run in a finalizer.
            threading.Thread(
                target=self._close_on_own_thread, name="syncstream-relay", daemon=True
            ).start()

    def _end(self, error: Exception | None) -> bool:
        """Return whether this call was the one to end the body."""
        if not self._ending.acquire(False):
            return False
        self._pump.close()
        if self._on_end is not None:
            try:
                self._context.run(self._on_end, error)
            except Exception:
                log.exception("a relay's on_end failed")
        return True


def _log(error: Exception) -> None:
    # The messages of requests' own errors hold the URL's query.
    private = isinstance(error, requests.RequestException) and not isinstance(error, StreamError)
    log.log(
        logging.INFO if isinstance(error, StreamCancelled) else logging.ERROR,
        "a relayed stream failed with %s",
        type(error).__name__,
        exc_info=None if private else error,
    )


def _encoded(source: Iterable[Any]) -> Iterator[bytes]:
    if not isinstance(source, Stoppable):
        iterator = iter(source)
        try:
            yield from map(_encode, iterator)
        finally:
            if iterator is not source:
                close_all(iterator)
        return
    # What has already arrived goes in one piece, as each trip through the pump is dear.
    for batch in source._batches():
        pieces: list[bytes] = []
        try:
            pieces += map(_encode, batch)
        except Exception:
            if pieces:
                yield b"".join(pieces)
            raise
        yield b"".join(pieces)
    if source._was_closed():  # that must not look like a whole answer
        raise StreamCancelled("the source was closed")


def _encode(item: object) -> bytes:
    if isinstance(item, Delta):
        item = item._asdict()
    elif hasattr(item, "model_dump"):
        item = dump_model(item)
    if not isinstance(item, SseEvent):
        item = SseEvent(item if isinstance(item, str) else dump_json(item))
    return encode_sse(item)
