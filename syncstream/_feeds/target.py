"""Sending a subscription's requests."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import requests
from requests.structures import CaseInsensitiveDict

from .._core.cancel import CancelToken
from .._http.attempt import Attempt
from .._http.open import new_session, open_stream
from .._http.status import public_url

Connect = Callable[[dict[str, str]], requests.Response]

_REQUESTS_KWARGS = {
    *("params", "data", "json", "files", "headers", "cookies", "auth", "hooks"),
    *("timeout", "allow_redirects", "proxies", "stream", "verify", "cert"),
}
_BLANKS = bytes(range(33))  # HTTP strips these from a value's ends, and requests refuses them there


class Target:
    """A URL or the caller's function, and what goes with each request to it."""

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
