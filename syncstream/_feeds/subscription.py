"""Subscriptions: one `Stream` over many connections."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

import requests
from requests.structures import CaseInsensitiveDict

from .._core.cancel import CancelToken
from .._core.defaults import check_seconds
from .._core.options import WAIT_LIMITS, StreamOptions, check_callables, check_options
from .._core.sources import Source, aborted
from .._core.stream import Stream
from .._errors import StreamCancelled, StreamError
from .._formats.lines import size_limit
from .._formats.sse import SseEvent, SseParser
from .._http.attempt import Attempt
from .._http.open import new_session, open_stream
from .._http.status import public_url, status_of
from .._readers.plain import max_event_size, read
from .backoff import Backoff, Policy

Connect = Callable[[dict[str, str]], requests.Response]

_READ_TIMEOUT = 300.0
_PER_CONNECTION = (*WAIT_LIMITS, "is_progress", "max_event_size")
_REQUESTS_KWARGS = {
    *("params", "data", "json", "files", "headers", "cookies", "auth", "hooks"),
    *("timeout", "allow_redirects", "proxies", "stream", "verify", "cert"),
}
_BLANKS = bytes(range(33))  # HTTP strips these from a value's ends, and requests refuses them there


def sse_stream_reconnecting(
    target: str | Connect,
    *,
    session: requests.Session | None = None,
    last_event_id: str | None = None,
    reconnect_delay: float = 3,
    max_delay: float = 60,
    max_retries: int | None = None,
    jitter: float = 0,
    should_reconnect: Callable[[Exception | None, int], object] | None = None,
    on_reconnect: Callable[[Exception | None, int, float], object] | None = None,
    response_timeout: float | None = 60,
    on_comment: Callable[[str], object] | None = None,
    **options_and_requests_kwargs: Any,
) -> Stream[SseEvent]:
    """Follow an event stream across dropped connections, resuming by `Last-Event-ID`.

    `target` is a URL to GET, or a function that sends the given headers with a request of its own
    making and returns the streaming response. Nothing is sent before the first `next()`.
    """
    kwargs = options_and_requests_kwargs
    options = {name: kwargs.pop(name) for name in StreamOptions.__annotations__ if name in kwargs}
    check_options(options)
    size_limit(max_event_size(options))
    check_callables(
        should_reconnect=should_reconnect, on_reconnect=on_reconnect, on_comment=on_comment
    )
    check_seconds("response_timeout", response_timeout)
    check_seconds("reconnect_delay", reconnect_delay, optional=False)
    check_seconds("max_delay", max_delay, optional=False)
    if not jitter >= 0:
        raise ValueError(f"jitter must be a fraction of zero or more, not {jitter}")
    if max_retries is not None and not max_retries >= 0:
        raise ValueError(f"max_retries must be zero or more, or None, not {max_retries}")

    dialer = _Dialer(target, session, response_timeout, kwargs)
    if last_event_id is None:
        last_event_id = dialer.initial_id
    if not isinstance(last_event_id, str):
        raise TypeError(f"last_event_id must be a str, not {type(last_event_id).__name__}")
    if any(character in last_event_id for character in "\r\n\0"):
        raise ValueError("last_event_id cannot hold a line break or NUL")

    policy = Policy(
        Backoff(reconnect_delay, max_delay, jitter), max_retries, should_reconnect, on_reconnect
    )
    per_connection = {name: options.pop(name) for name in _PER_CONNECTION if name in options}
    source = _Subscription(dialer, policy, per_connection, last_event_id, on_comment)
    return Stream(source, options, None, cancel_quietly=True)


class _Dialer:
    """Makes each connection."""

    def __init__(
        self,
        target: str | Connect,
        session: requests.Session | None,
        timeout: float | None,
        kwargs: dict[str, Any],
    ) -> None:
        if callable(target):
            if unused := [*kwargs, *(["session"] if session else [])]:
                raise TypeError(f"{unused[0]} has no effect on the requests of a connect function")
        elif not isinstance(target, str):
            raise TypeError(f"target must be a URL or a function, not {type(target).__name__}")
        elif session is None and (unknown := kwargs.keys() - _REQUESTS_KWARGS):
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        self.name = public_url(target)
        self._target = target
        self._timeout = timeout
        self._headers = CaseInsensitiveDict(kwargs.pop("headers", None) or {})
        given = self._headers.pop("Last-Event-ID", None) or ""
        self.initial_id: str = given.decode() if isinstance(given, bytes) else given
        self._kwargs = kwargs
        # One session throughout, so that a load balancer's cookie outlives a connection.
        self._own_session = None if session or callable(target) else new_session()
        self._session = session or self._own_session

    def connect(self, last_event_id: str, cancel: CancelToken) -> requests.Response:
        headers = {"Accept": "text/event-stream", "Cache-Control": "no-cache"}
        if id := last_event_id.encode().strip(_BLANKS):
            headers["Last-Event-ID"] = id.decode("latin-1")  # which http.client sends as the bytes
        target = self._target
        if callable(target):
            response: requests.Response = Attempt().run(
                lambda: target(headers), self._timeout, cancel
            )
            return response
        # None takes a stale id out of the session's headers.
        merged = CaseInsensitiveDict({"Last-Event-ID": None, **headers})
        merged.update(self._headers)
        return open_stream(
            "GET",
            target,
            session=self._session,
            response_timeout=self._timeout,
            cancel=cancel,
            headers=merged,
            **self._kwargs,
        )

    def close(self) -> None:
        if self._own_session is not None:
            self._own_session.close()


class _Subscription(Source[SseEvent]):
    """Each connection is a `Stream` of its own, which keeps the idle and read limits."""

    def __init__(
        self,
        dialer: _Dialer,
        policy: Policy,
        options: Mapping[str, Any],
        last_event_id: str,
        on_comment: Callable[[str], object] | None,
    ) -> None:
        self._dialer = dialer
        self._policy = policy
        self._options = dict(options)
        self._on_comment = on_comment
        self._aborted = self._in_grace = False
        # Fired only between connections: on one, it would drop events that came within the grace.
        self._stopped_between = CancelToken()
        self._stream: Stream[SseEvent] | None = None
        self._bytes_before = 0
        self._new_parser(last_event_id)

    def read(self) -> list[SseEvent] | None:
        if self._stream is None and self._aborted:
            raise aborted()
        try:
            if self._stream is None and not self._connect():
                return None
            assert self._stream is not None
            return self._stream._take_ready() if self._stream._step() else []
        except Exception as error:
            if not isinstance(error, StopIteration):
                return self._after_connection(error)
            if self._stream is None:  # from a connect function, and no clean end
                raise
        return self._after_connection(None)

    def _connect(self) -> bool:
        """Return false if the server says that there is no more."""
        self.response = response = self._dialer.connect(self._resumed_from, self._stopped_between)
        options = {**self._options, "cancel": self._stopped_between}  # it reads an error's body
        stream = read(response, self._parser, options, None)
        if "read_timeout" not in options:
            # A named limit replaces the timeout given to requests, but some limit always stands.
            given = None if options.keys() & WAIT_LIMITS else stream._source.socket_timeout
            stream._configure({"read_timeout": given or _READ_TIMEOUT}, None)
        self._stream, self._opened_at = stream, monotonic()
        if self._aborted:  # read after the store, so that abort() cannot be missed
            stream._source.abort()
        return status_of(response) != 204

    def _after_connection(self, error: Exception | None) -> list[SseEvent] | None:
        stream, self._stream = self._stream, None
        self._bytes_before += 0 if stream is None else stream.stats.bytes
        if self._aborted:
            raise aborted()
        parser, policy = self._parser, self._policy
        if stream is not None:
            stayed_open = monotonic() - self._opened_at >= policy.backoff.max_delay > 0
            if stream.stats.events or parser.had_id or stayed_open:
                policy.attempt = 0
        if parser.retry is not None:
            policy.retry_ms = parser.retry
        self._new_parser(parser.last_event_id)

        from_callback = stream is not None and not isinstance(error, (StreamError, type(None)))
        final = self._in_grace or from_callback or isinstance(error, StreamCancelled)
        delay = None if final else policy.next_delay(error, self._dialer.name)
        if delay is None:
            if error is not None:
                raise error
            return None
        _drop_frames(error)
        self._stopped_between.wait(delay)
        return []

    def _new_parser(self, last_event_id: str) -> None:
        self._resumed_from = last_event_id
        self._parser = SseParser(
            flush_last=False,  # the server will send an unfinished event again
            on_comment=self._on_comment,
            last_event_id=last_event_id,
            max_event_size=max_event_size(self._options),
        )

    def abort(self) -> None:
        self._aborted = True
        if (stream := self._stream) is not None:
            stream._source.abort()
        else:
            self._stopped_between.cancel()

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._dialer.close()

    def wind_down(self, in_grace: bool) -> None:
        self._in_grace = in_grace
        if self._stream is not None:
            self._stream._clock.stand_by(in_grace)

    def defer_to(self, named: Mapping[str, Any]) -> None:
        if "read_timeout" in named:
            self._options.setdefault("read_timeout", None)

    def bytes_read(self) -> int:
        stream = self._stream
        return self._bytes_before + (0 if stream is None else stream.stats.bytes)


def _drop_frames(error: BaseException | None) -> None:
    """A handled error's frames would keep a dropped subscription open until a collection."""
    while error is not None and error.__traceback__ is not None:
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
