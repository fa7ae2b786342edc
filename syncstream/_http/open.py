"""Sending a request under one deadline for everything before the body."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from time import monotonic
from typing import Any

import requests
from requests.structures import CaseInsensitiveDict

from .._core.cancel import CancelToken
from .._core.defaults import GENERIC, check_seconds
from .._core.options import REQUESTS_KWARGS, refuse_misplaced
from .._core.watchdog import LONGEST_WAIT
from .adapter import StreamAdapter
from .attempt import Attempt, in_flight, watch_response
from .body import socket_timeout
from .socket_guard import guard_of, raw_of


class _Default(enum.Enum):
    FIRST_EVENT_TIMEOUT = enum.auto()


def open_stream(
    method: str,
    url: str,
    *,
    session: requests.Session | None = None,
    response_timeout: float | _Default | None = _Default.FIRST_EVENT_TIMEOUT,
    cancel: CancelToken | None = None,
    **requests_kwargs: Any,
) -> requests.Response:
    """Send a request, and return the streaming response once its headers are in.

    `method`, `url` and `requests_kwargs`, such as `json` and `headers`, are as for
    `requests.request`. Pass a `session` to reuse its connections and settings.

    `response_timeout` covers the connect, TLS, upload, redirects, retries and headers, and never
    the body. It is 600 seconds by default, and `None` turns it off. `cancel` covers those steps
    too, and stays in force for this response's reader. Pass the limits on the body, such as
    `idle_timeout`, to that reader.

    Raises `ResponseTimeout`, `StreamCancelled`, or requests' own error if the request fails. It
    does not check the status, which the reader does.
    """
    # Any other keyword is left to the session, since a subclass may take more than requests does.
    refuse_misplaced(requests_kwargs.keys() - REQUESTS_KWARGS)
    if isinstance(response_timeout, _Default):
        response_timeout = GENERIC.first_event(GENERIC.idle())
    check_seconds("response_timeout", response_timeout)
    # Ends an abandoned attempt whose socket we cannot reach. It must not fire first.
    backstop = min(response_timeout, LONGEST_WAIT) + 0.5 if response_timeout else None

    def send(session: requests.Session) -> requests.Response:
        given = requests_kwargs.get
        ours = {
            "stream": True,
            "headers": _with_identity(given("headers"), session),
            "hooks": _with_hook(given("hooks"), session),
            "timeout": _with_backstop(given("timeout"), backstop),
        }
        return session.request(method, url, **{**requests_kwargs, **ours})

    def send_alone() -> requests.Response:
        with new_session() as own:
            return send(own)

    sent_at = monotonic()
    if (outer := in_flight.get()) is not None:
        outer.method = method
    response: requests.Response = Attempt().run(
        send_alone if session is None else lambda: send(session), response_timeout, cancel
    )
    guard = guard_of(raw_of(response))
    guard.sent_at = sent_at
    guard.follow(cancel)
    left = socket_timeout(guard)  # the caller's or an adapter's stays; ours must go
    if left is not None and backstop is not None and math.isclose(left, backstop, abs_tol=1e-6):
        guard.transport.settimeout(None)  # or it would become the body's read_timeout
    return response


def new_session() -> requests.Session:
    session = requests.Session()
    adapter = StreamAdapter()
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session


def _with_identity(headers: Mapping[str, Any] | None, session: requests.Session) -> Any:
    """Compressing proxies hold tokens back, so ask for none unless the caller chose."""
    merged = CaseInsensitiveDict(headers or {})
    if session.headers.get("Accept-Encoding") == requests.utils.DEFAULT_ACCEPT_ENCODING:
        merged.setdefault("Accept-Encoding", "identity")
    return merged


def _with_hook(hooks: Mapping[str, Any] | None, session: requests.Session) -> dict[str, Any]:
    """A request's hooks replace its session's, so bring those along."""
    theirs = (hooks or {}).get("response") or session.hooks.get("response") or []
    theirs = [theirs] if callable(theirs) else theirs
    return {**(hooks or {}), "response": [watch_response, *theirs]}


def _with_backstop(timeout: Any, backstop: float | None) -> Any:
    if isinstance(timeout, tuple):
        return tuple(backstop if part is None else part for part in timeout)
    return backstop if timeout is None else timeout
