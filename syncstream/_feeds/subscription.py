"""Subscriptions: one `Stream` over many connections."""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import Any, TypeVar

import requests

from .._core.engine import Engine
from .._core.options import WAIT_LIMITS, StreamOptions, check_callables, check_options
from .._core.rules import Layer
from .._core.stream import Stream
from .._formats.sse import SseEvent
from .._readers.parsed import OnInvalid, SseInOrder
from .backoff import OnReconnect, Policy, ShouldReconnect
from .cursor import Cursor
from .dialer import Dialer, NewParser
from .records import FeedRecords
from .target import SseTarget, Target

T = TypeVar("T")

_PER_CONNECTION = (*WAIT_LIMITS, "max_event_size")


class Subscription(Stream[T]):
    """A `Stream` that connects again whenever its connection ends, and resumes where it was.

    Get one from `sse_stream_reconnecting` or `ndjson_stream_reconnecting`.
    """

    def __init__(
        self,
        target: Target,
        policy: Policy,
        cursor: Cursor,
        new_parser: NewParser,
        options: dict[str, Any],
    ) -> None:
        own = {name: options.pop(name) for name in _PER_CONNECTION if name in options}
        dialer = Dialer(target, policy, cursor, new_parser, own)
        engine = Engine(dialer, tally=cursor.tally, quiet_token=options.get("cancel"))
        engine.add_rules(Layer(options))
        super().__init__(engine)
        self._cursor = cursor

    @property
    def cursor(self) -> Any:
        """The position after the last item that you were given, or `None` if there is none yet.

        Save it once you have dealt with that item, and pass it as `cursor=` after a restart.
        """
        return self._cursor.delivered


def sse_stream_reconnecting(
    target: str | Callable[[dict[str, str]], requests.Response],
    *,
    last_event_id: str | None = None,
    cursor: Any = None,
    cursor_of: Callable[[SseEvent], Any] | None = None,
    on_comment: Callable[[str], object] | None = None,
    session: requests.Session | None = None,
    response_timeout: float | None = 60,
    reconnect_delay: float = 3,
    max_delay: float = 60,
    max_retries: int | None = None,
    jitter: float = 0,
    should_reconnect: ShouldReconnect | None = None,
    on_reconnect: OnReconnect | None = None,
    **options_and_requests_kwargs: Any,
) -> Subscription[SseEvent]:
    """Follow an event stream across dropped connections, resuming by `Last-Event-ID`.

    `target` is a URL to GET, or a function that sends the given headers with a request of its own
    and returns the streaming response. Nothing is sent before the first read. `last_event_id` or
    `cursor` says where to start. If the server puts its ids in the data, `cursor_of(event)` returns
    each one, or `None` for no change. Bytes or a collection, such as a row, raise `TypeError`.

    The wait before a reconnect starts at `reconnect_delay`, and doubles up to `max_delay`, with up
    to the fraction `jitter` added. `max_retries` counts attempts in a row. `should_reconnect(error,
    attempt)` replaces our judgement, and `on_reconnect(error, attempt, delay)` observes.

    `on_comment(text)` sees each comment. `session` and `response_timeout` are as for `open_stream`.
    The other keywords are those of `StreamOptions`, and requests' own, such as `headers`.

    Reading raises what cannot heal, such as `HTTPStatusError` for a 404 or `NotAnEventStream`.
    """
    check_callables(cursor_of=cursor_of, on_comment=on_comment)
    options, kwargs = _split(options_and_requests_kwargs, session, response_timeout)
    requester = SseTarget(target, kwargs)
    if not isinstance(last_event_id, str | None):
        raise TypeError(f"last_event_id must be a str, not {type(last_event_id).__name__}")
    if last_event_id is not None and cursor is not None:
        raise TypeError("pass last_event_id or cursor, but not both")
    starts = (cursor, last_event_id, requester.take_initial_id())
    start = _as_id(next((start for start in starts if start is not None), None))

    def new_parser(position: Any, max_event_size: int | None) -> SseInOrder:
        return SseInOrder(
            flush_last=False,  # The server will send an unfinished event again.
            on_comment=on_comment,
            last_event_id="" if position is None else str(position),
            max_event_size=max_event_size,
        )

    policy = Policy(reconnect_delay, max_delay, max_retries, jitter, should_reconnect, on_reconnect)
    id_of = None if cursor_of is None else lambda event: _as_id(cursor_of(event))
    return Subscription(requester, policy, Cursor(start, id_of), new_parser, options)


def ndjson_stream_reconnecting(
    target: str | Callable[[Any], requests.Response],
    *,
    cursor: Any = None,
    cursor_of: Callable[[Any], Any] | None = None,
    loads: Callable[[str], Any] | None = None,
    on_invalid: OnInvalid | None = None,
    session: requests.Session | None = None,
    response_timeout: float | None = 60,
    reconnect_delay: float = 3,
    max_delay: float = 60,
    max_retries: int | None = None,
    jitter: float = 0,
    should_reconnect: ShouldReconnect | None = None,
    on_reconnect: OnReconnect | None = None,
    **options_and_requests_kwargs: Any,
) -> Subscription[Any]:
    """Follow an NDJSON feed across dropped connections.

    `target` is a function that takes the cursor and returns a streaming response that starts after
    it. The first cursor is `cursor`, and `cursor_of(record)` returns each later one, or `None` for
    no change. If it raises, the earlier records are delivered and then its error. With no cursor,
    `target` may be a URL to GET.

    `loads` and `on_invalid` are as for `ndjson_stream`. `session`, `response_timeout`,
    `reconnect_delay`, `max_delay`, `max_retries`, `jitter`, `should_reconnect`, `on_reconnect`, the
    other keywords and the errors are as for `sse_stream_reconnecting`.
    """
    check_callables(cursor_of=cursor_of, loads=loads, on_invalid=on_invalid)
    if isinstance(target, str) and (cursor is not None or cursor_of is not None):
        raise TypeError("a URL cannot carry a cursor; pass a function that takes it and sends it")
    options, kwargs = _split(options_and_requests_kwargs, session, response_timeout)

    def new_parser(position: Any, max_event_size: int | None) -> FeedRecords:
        return FeedRecords(
            loads=loads, on_invalid=on_invalid, max_event_size=max_event_size, flush_last=False
        )

    policy = Policy(reconnect_delay, max_delay, max_retries, jitter, should_reconnect, on_reconnect)
    requester = Target(target, kwargs)
    return Subscription(requester, policy, Cursor(cursor, cursor_of), new_parser, options)


def _split(
    given: dict[str, Any], session: requests.Session | None, response_timeout: float | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options of the stream, and those of its requests."""
    options = {name: given.pop(name) for name in StreamOptions.__annotations__ if name in given}
    check_options(options)
    return options, {**given, "session": session, "response_timeout": response_timeout}


def _as_id(position: Any) -> Any:
    """Return a position that can be sent in a header, or `None` if it is empty."""
    if isinstance(position, bool | Sized) and not isinstance(position, str):
        raise TypeError(
            f"an SSE cursor is sent as text, so it must be one value such as a str or an int, "
            f"not {type(position).__name__}"
        )
    if position is not None and any(character in str(position) for character in "\r\n\0"):
        raise ValueError("a last_event_id or cursor cannot hold a line break or NUL")
    return None if position == "" else position
