"""The source behind a subscription: one connection after another."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from time import monotonic
from typing import Any

from .._core.cancel import CancelToken
from .._core.sources import Connected, Quiet, Selectable, Source, Wake, WithAsides, has_items
from .._core.threads import ThreadSource
from .._errors import StreamCancelled, StreamError
from .._formats.lines import size_limit
from .._http.status import status_of
from .._readers.parsed import ParsedBody, SseInOrder
from .._readers.plain import checked_body, max_event_size
from .backoff import Policy
from .target import Target


class _Dial:
    """One wait and one request. It runs on a thread, so that a poll comes back on time."""

    def __init__(self, target: Target, last_event_id: str, delay: float) -> None:
        self.response: Any = None
        self.taken = False
        """Whether the reader has the body, and so will close it."""
        self._target = target
        self._last_event_id = last_event_id
        self._delay = delay
        self._abandoned = CancelToken()

    def __iter__(self) -> Iterator[Source[bytes]]:
        """Yield the body, or nothing if the server says that there is no more."""
        self._abandoned.wait(self._delay)
        self.response = self._target.connect(self._last_event_id, self._abandoned)
        body = checked_body(self.response, {"cancel": self._abandoned})
        try:
            if status_of(self.response) != 204:
                yield body
        finally:
            if not self.taken:
                body.close()

    def abandon(self, thread: threading.Thread) -> bool:
        self._abandoned.cancel()
        return True


class Dialer(Source[Any]):
    """Reads a connection, or else is between two, where it reads a `_Dial` for the next."""

    def __init__(
        self,
        target: Target,
        policy: Policy,
        options: Mapping[str, Any],
        last_event_id: str,
        on_comment: Callable[[str], object] | None,
    ) -> None:
        """`options` holds the wait limits of each connection, and `max_event_size`."""
        self._target = target
        self._policy = policy
        self._limits = {name: value for name, value in options.items() if name.endswith("_timeout")}
        self._max_event_size = max_event_size(options)
        self._on_comment = on_comment
        self._parser = self._new_parser(last_event_id)
        self._current: Source[Any] | None = None  # Nothing is sent before the first read.
        self._dial: _Dial | None = None
        self._opened_at: float | None = None  # `None` between connections
        self._had_items = False
        self._earlier_response: Any = None
        self._earlier_bytes = 0
        self._aborted = False

    @property
    def response(self) -> Any:
        latest = None if self._dial is None else self._dial.response
        return self._earlier_response if latest is None else latest

    @property
    def bytes_read(self) -> int:  # type: ignore[override]
        return self._earlier_bytes + (0 if self._current is None else self._current.bytes_read)

    def read(self, timeout: float | None) -> list[Any] | Quiet | None:
        items = (self._current or self._begin_dial(0)).read(timeout)
        if not (isinstance(items, list) and items):
            return items
        if self._opened_at is not None:
            self._had_items = self._had_items or has_items(items)
            return items
        assert self._dial is not None
        self._dial.taken = True
        body = ParsedBody(items[0], self._parser)
        self._opened_at, self._had_items = monotonic(), False
        self._switch_to(body)
        return WithAsides([Connected(self._limits, body.socket_timeout)])

    def watch(self, wake: Wake) -> Selectable | None:
        return (self._current or self._begin_dial(0)).watch(wake)

    def redial(self, error: Exception | None) -> bool:
        opened_at, self._opened_at = self._opened_at, None
        if isinstance(error, StreamCancelled) or (opened_at is None and error is None):
            return False  # With no connection and no error, the server has answered 204.
        if opened_at is not None and not isinstance(error, (StreamError, type(None))):
            return False  # This is no failure of the connection, but a signal or a bug.
        parser, policy = self._parser, self._policy
        if opened_at is not None:
            stayed_open = monotonic() - opened_at >= policy.backoff.max_delay > 0
            if self._had_items or parser.had_id or stayed_open:
                policy.attempt = 0
        if parser.retry is not None:
            policy.retry_ms = parser.retry
        if (delay := policy.next_delay(error, self._target.name)) is None:
            return False
        _drop_frames(error)
        self._parser = self._new_parser(parser.last_event_id)
        self._begin_dial(delay)
        return True

    def known_error(self) -> Exception | None:
        return None if self._current is None else self._current.known_error()

    def abort(self) -> None:
        self._aborted = True
        if (current := self._current) is not None:
            current.abort()

    def close(self) -> None:
        if self._current is not None:
            self._current.close()
        self._target.close()

    def set_max_event_size(self, size: int | None) -> None:
        self._max_event_size = self._parser.max_event_size = size_limit(size)

    def _new_parser(self, last_event_id: str) -> SseInOrder:
        return SseInOrder(
            flush_last=False,  # The server will send an unfinished event again.
            on_comment=self._on_comment,
            last_event_id=last_event_id,
            max_event_size=self._max_event_size,
        )

    def _begin_dial(self, delay: float) -> Source[Any]:
        self._earlier_response = self.response
        self._dial = dial = _Dial(self._target, self._parser.last_event_id, delay)
        source = ThreadSource(dial, interrupt=dial.abandon)
        self._switch_to(source)
        return source

    def _switch_to(self, source: Source[Any]) -> None:
        before, self._current = self._current, source
        if self._aborted:  # This is read after the store above, so that no abort is missed.
            source.abort()
        if before is not None:
            self._earlier_bytes += before.bytes_read
            before.close()


def _drop_frames(error: BaseException | None) -> None:
    """A handled error's frames would keep a dropped subscription open until a collection."""
    while error is not None and error.__traceback__ is not None:
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
