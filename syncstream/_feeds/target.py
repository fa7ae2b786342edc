"""Sending a subscription's requests, and finding out which method they used."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from traceback import walk_tb
from types import FrameType
from typing import Any

import requests
from requests.structures import CaseInsensitiveDict

from .._core.cancel import CancelToken
from .._core.defaults import check_seconds
from .._core.frames import stack_of, thread_frames
from .._core.options import REQUESTS_KWARGS, refuse_misplaced
from .._errors import ResponseTimeout
from .._http.attempt import Attempt
from .._http.open import new_session, open_stream
from .._http.status import public_url
from .refusal import refused_with

_BLANKS = bytes(range(33))  # HTTP strips these from a value's ends, and requests refuses them there


class Target:
    """A URL to GET, or the caller's function, which is given the cursor."""

    def __init__(self, target: str | Callable[[Any], requests.Response], kwargs: dict[str, Any]):
        """`kwargs` holds `session`, `response_timeout` and the arguments for requests."""
        session, self._timeout = kwargs.pop("session"), kwargs.pop("response_timeout")
        check_seconds("response_timeout", self._timeout)
        refuse_misplaced(kwargs.keys() - REQUESTS_KWARGS)
        if callable(target):
            if unused := [*kwargs, *(["session"] if session else [])]:
                raise TypeError(f"{unused[0]} has no effect on the requests of a connect function")
        elif not isinstance(target, str):
            raise TypeError(f"target must be a URL or a function, not {type(target).__name__}")
        elif session is None and (unknown := kwargs.keys() - REQUESTS_KWARGS):
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        self.name = public_url(target)
        self.sent_get = True
        """Whether the latest request was a GET, or the caller's function sent none at all."""
        self.failed_after_redirect = False
        """Whether the latest request was answered, and what failed was the one that it led to."""
        self._target = target
        self._headers = CaseInsensitiveDict(kwargs.pop("headers", None) or {})
        self._kwargs = kwargs
        self._has_seen_a_method = False
        # One session throughout, so that a load balancer's cookie outlives a connection.
        self._own_session = None if session or callable(target) else new_session()
        self._session = session or self._own_session

    def connect(self, cursor: Any, cancel: CancelToken) -> requests.Response:
        if callable(self._target):
            return self._call(self._target, self._argument(cursor), cancel)
        headers = self._headers_for(cursor)
        headers.update(self._headers)
        options = {"session": self._session, "response_timeout": self._timeout, "cancel": cancel}
        return open_stream("GET", self._target, headers=headers, **options, **self._kwargs)

    def close(self) -> None:
        if self._own_session is not None:
            self._own_session.close()

    def _argument(self, cursor: Any) -> Any:
        return cursor

    def _headers_for(self, cursor: Any) -> CaseInsensitiveDict[Any]:
        return CaseInsensitiveDict({"Cache-Control": "no-cache"})

    def _call(
        self, function: Callable[[Any], Any], argument: Any, cancel: CancelToken
    ) -> requests.Response:
        attempt, workers = Attempt(), []

        def send() -> Any:
            workers.append(threading.get_ident())
            return function(argument)

        try:
            response: requests.Response = attempt.run(send, self._timeout, cancel)
        except Exception as error:
            # An error names only the last request. Its frames show any that was redirected to it.
            sent = _methods_in(frame for frame, _ in walk_tb(error.__traceback__))
            self.failed_after_redirect = len(sent) > 1
            method = attempt.method or next(iter(sent), None)
            method = method or _method_of(getattr(error, "response", None), error)
            if method is None and workers and isinstance(error, ResponseTimeout):
                # The worker is still inside the request, which is all that there is to go by.
                method = self._method_being_sent(workers[0])
            # A status proves that some request was sent, even if the error does not show which.
            self._note(method or ("unknown" if refused_with(error) else None))
            raise
        self.failed_after_redirect = False
        self._note(_method_of(response) or attempt.method)
        if isinstance(url := getattr(response, "url", None), str):
            self.name = public_url(url)
        return response

    def _method_being_sent(self, thread: int) -> str | None:
        if (frame := thread_frames().get(thread)) is None:  # A green thread has none to show.
            return None if self._has_seen_a_method else "unknown"
        return next(iter(_methods_in(stack_of(frame))), None)

    def _note(self, method: str | None) -> None:
        if method is not None:
            self.sent_get, self._has_seen_a_method = method.upper() == "GET", True


class SseTarget(Target):
    """Sends the cursor as `Last-Event-ID`. The caller's function is given the headers to send."""

    def take_initial_id(self) -> str | None:
        """Return any id among the caller's own headers, which would otherwise go stale there."""
        given = self._headers.pop("Last-Event-ID", None)
        return given.decode() if isinstance(given, bytes) else given

    def _argument(self, cursor: Any) -> dict[str, str]:
        headers = {"Accept": "text/event-stream", "Cache-Control": "no-cache"}
        if cursor is not None and (id := str(cursor).encode().strip(_BLANKS)):
            headers["Last-Event-ID"] = id.decode("latin-1")  # http.client sends it as the bytes.
        return headers

    def _headers_for(self, cursor: Any) -> CaseInsensitiveDict[Any]:
        # None takes a stale id out of the session's headers.
        return CaseInsensitiveDict({"Last-Event-ID": None, **self._argument(cursor)})


def _methods_in(frames: Iterable[FrameType]) -> list[str]:
    """Return the method of each request that these frames are sending."""
    sends = (frame for frame in frames if frame.f_code is requests.Session.send.__code__)
    return [str(send.f_locals["request"].method) for send in sends]


def _method_of(response: Any, error: Exception | None = None) -> str | None:
    """Return the method of the first request behind a response or an error, if it says."""
    history = getattr(response, "history", None)
    first = history[0] if isinstance(history, list) and history else response
    request = getattr(first, "request", None) or getattr(error, "request", None)
    method = getattr(request, "method", None)
    return method if isinstance(method, str) else None
