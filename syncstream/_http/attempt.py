"""One try at getting a response's headers, which its caller can walk away from."""

from __future__ import annotations

import contextvars
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import requests

from .._core.cancel import CancelToken, Listener, arm_pre_response_timeout
from .._core.queues import take
from .._core.sources import close_all
from .._core.threads import start_thread
from .._core.watchdog import Alarm, longest_wait
from .._errors import ResponseTimeout, StreamCancelled
from .body import body_of
from .internals import keep_content
from .openssl import forget_tls_errors
from .socket_guard import SocketGuard, guard_of, raw_of
from .status import read_start, status_of

in_flight: contextvars.ContextVar[Attempt | None] = contextvars.ContextVar("attempt", default=None)
"""The attempt that this thread is working on."""

# Threads inherit a context, and one that is started here may be meant to outlive this one.
_thread_stop: contextvars.ContextVar[tuple[threading.Thread, CancelToken] | None]
_thread_stop = contextvars.ContextVar("thread_stop", default=None)

_BUFFERED = (
    "the headers came, but the response was not handed over within response_timeout; a session or "
    "hook that reads the whole body first, as a cache such as requests-cache does, cannot stream, "
    "so send this request without it"
)


class Abandoned(Exception):
    """Unwinds a worker that nobody waits for. It is no OSError, which urllib3 would retry."""


class Attempt:
    """Runs a request on a worker thread.

    Socket timeouts bound single steps, and DNS has none, so only another thread can keep a
    deadline for the whole.
    """

    def __init__(self) -> None:
        self.abandoned = CancelToken()
        self.method: str | None = None
        """That of the latest request that the worker has begun with `open_stream`."""
        self._guard: SocketGuard | None = None  # the socket that the worker is using
        self._succeeded = False  # whether the latest headers that the worker saw were a 2xx
        self._outcome: dict[str, Any] = {}  # the first setdefault decides who owns the response
        self._decided: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(
        self, send: Callable[[], Any], timeout: float | None, cancel: CancelToken | None
    ) -> Any:
        """Return what `send()` does, unless the timeout or the token comes first."""
        with arm_pre_response_timeout(cancel, timeout) as timer:
            if timer.token is not None:
                timer.token.add_listener(self)
            stop_when_abandoned(self)
            deadline = timer.token if timeout else None
            try:
                if not self._outcome:
                    start_thread("request", partial(self._work, send, deadline))
                while not self._outcome:
                    with suppress(queue.Empty):
                        take(self._decided, longest_wait())
            except BaseException:
                self.cancel(None)
                kind, value = self._outcome["first"]
                if kind == "response":
                    close_all(value)
                raise
        kind, value = self._outcome["first"]
        self._outcome["first"] = ("taken", None)  # the worker must not keep the response alive
        if kind == "response":
            return value
        cancelled = cancel is not None and cancel.cancelled and value is cancel.reason
        if kind == "error":
            raise value
        if cancelled or not isinstance(value, ResponseTimeout):
            raise StreamCancelled(value)
        raise ResponseTimeout(_BUFFERED, seconds=timeout) if self._succeeded else value

    def cancel(self, reason: object) -> None:
        if self._decide("abandoned", reason):
            self.abandoned.cancel(reason)
            if (guard := self._guard) is not None:
                guard.abort()

    def hold(self, guard: SocketGuard) -> None:
        """On the worker: name the socket to shut down if the caller leaves."""
        self._guard = guard
        self.check()

    def hold_response(self, response: Any) -> None:
        try:
            self.hold(guard_of(raw_of(response)))
            self._succeeded = 200 <= status_of(response) < 300
        except Abandoned:
            response.close()
            raise

    def check(self) -> None:
        if self.abandoned.cancelled:
            raise Abandoned

    def _work(self, send: Callable[[], Any], deadline: CancelToken | None) -> None:
        in_flight.set(self)
        try:
            response = send()
        except BaseException as error:
            forget_tls_errors()  # A green thread shares them with the caller.
            if isinstance(deadline, Alarm):
                # On a starved machine, the socket's later timeout can beat the watchdog here.
                deadline.check(monotonic())
            self._decide("error", error)
        else:
            self._guard = None
            if not self._decide("response", response):
                close_all(response)

    def _decide(self, kind: str, value: object) -> bool:
        outcome = (kind, value)
        if self._outcome.setdefault("first", outcome) is not outcome:
            return False
        self._decided.put(None)
        return True


def abandon_requests_on(token: CancelToken | None) -> None:
    """From now on, this token stops any request that this thread is waiting for."""
    _thread_stop.set(None if token is None else (threading.current_thread(), token))


def stop_when_abandoned(request: Listener) -> None:
    """Cancel a request that this thread is about to wait for, if nobody waits for this thread."""
    if outer := in_flight.get():  # The request is inside a sender or a connect function.
        outer.abandoned.add_listener(request)
    thread, token = _thread_stop.get() or (None, None)
    if token is not None and thread is threading.current_thread():
        is_cleaning_up = token.cancelled and sys.exc_info()[1] is not None
        if not is_cleaning_up:  # A `finally` block may have to tell a server about the stop.
            token.add_listener(request)


def watch_response(response: requests.Response, **_: object) -> None:
    """A requests hook, which bounds a redirect's body and stops an abandoned worker there."""
    if (attempt := in_flight.get()) is None:
        return
    attempt.hold_response(response)
    if response.is_redirect:
        # requests would read all of this body, however long, and follow even after an abort.
        with suppress(requests.RequestException):
            keep_content(response, read_start(body_of(response), None, attempt.abandoned))
        attempt.hold_response(response)
