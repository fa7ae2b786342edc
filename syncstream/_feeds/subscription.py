"""Subscriptions: one `Stream` over many connections."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import requests

from .._core.defaults import check_seconds
from .._core.engine import Engine
from .._core.options import WAIT_LIMITS, StreamOptions, check_callables, check_options
from .._core.rules import Layer
from .._core.stream import Stream
from .._formats.sse import SseEvent
from .backoff import Backoff, Policy
from .dialer import Dialer
from .target import Connect, Target

_PER_CONNECTION = (*WAIT_LIMITS, "max_event_size")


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

    requester = Target(target, session, response_timeout, kwargs)
    if last_event_id is None:
        last_event_id = requester.initial_id
    if not isinstance(last_event_id, str):
        raise TypeError(f"last_event_id must be a str, not {type(last_event_id).__name__}")
    if any(character in last_event_id for character in "\r\n\0"):
        raise ValueError("last_event_id cannot hold a line break or NUL")

    policy = Policy(
        Backoff(reconnect_delay, max_delay, jitter), max_retries, should_reconnect, on_reconnect
    )
    per_connection = {name: options.pop(name) for name in _PER_CONNECTION if name in options}
    dialer = Dialer(requester, policy, per_connection, last_event_id, on_comment)
    engine = Engine(dialer, quiet_token=options.get("cancel"))
    engine.add_rules(Layer(options))
    return Stream(engine)
