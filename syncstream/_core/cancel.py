"""Cancellation from any thread or signal handler.

Nothing here takes a lock: a handler can interrupt the very thread that holds it.
"""

from __future__ import annotations

import queue
import weakref
from contextlib import suppress
from time import monotonic
from typing import Protocol

from .._errors import ResponseTimeout
from .clock import NEVER
from .defaults import check_seconds
from .queues import take
from .watchdog import Alarm, longest_wait


class Listener(Protocol):
    def cancel(self, reason: object) -> None:
        """Must not block or run user code, and may be called twice."""


class CancelToken:
    """Stops every stream that it is given to as `cancel=`. It fires once, and stays fired.

    Any thread or signal handler may call `cancel()`. The streams then drop their connections and
    raise `StreamCancelled`, except that a subscription ends quietly.
    """

    def __init__(self) -> None:
        self._fired: dict[str, object] = {}  # a dict for its atomic setdefault
        self._listeners: set[weakref.ref[Listener]] = set()

    def cancel(self, reason: object = None) -> None:
        """Fire the token. The first `reason` is kept, and is passed on in `StreamCancelled`."""
        reason = self._fired.setdefault("reason", reason)
        for reference in self._listeners.copy():
            if (listener := reference()) is not None:
                listener.cancel(reason)

    @property
    def cancelled(self) -> bool:
        """Whether the token has fired."""
        return bool(self._fired)

    @property
    def reason(self) -> object:
        """What was passed to the first `cancel()`, or `None`."""
        return self._fired.get("reason")

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the token fires or `timeout` seconds pass, and return `cancelled`."""
        waiter = _Waiter()
        self.add_listener(waiter)
        deadline = NEVER if timeout is None else monotonic() + timeout
        while not self.cancelled and (left := deadline - monotonic()) > 0:
            with suppress(queue.Empty):
                take(waiter.woken, min(left, longest_wait()))
        return self.cancelled

    def add_listener(self, listener: Listener) -> None:
        """For this package: tell `listener` when the token fires, or now if it has.

        It is held weakly, so a token never grows.
        """
        self._listeners.add(weakref.ref(listener, self._listeners.discard))
        if self.cancelled:  # This is read after adding, so that a concurrent cancel is not missed.
            listener.cancel(self.reason)

    def __repr__(self) -> str:
        return f"<CancelToken {'cancelled' if self.cancelled else 'not cancelled'}>"


class _Waiter:
    def __init__(self) -> None:
        self.woken: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.cancel = self.woken.put


def check_token(token: object) -> None:
    if token is not None and not isinstance(token, CancelToken):
        raise TypeError(f"cancel must be a CancelToken, not {type(token).__name__}")


class _TimedToken(CancelToken, Alarm):
    def __init__(self, parent: CancelToken | None, timeout: float) -> None:
        super().__init__()
        self._parent = parent  # kept alive, as it may be a timer too
        self._timeout = timeout
        now = monotonic()
        self._deadline = now + timeout
        if parent is not None:
            parent.add_listener(self)
        self.check(now)

    def deadline(self) -> float:
        return self._deadline

    def expire(self, now: float) -> None:
        self.cancel(
            ResponseTimeout(
                f"no response headers within {self._timeout:g} s; "
                "raise response_timeout if this server takes longer to start",
                seconds=self._timeout,
            )
        )


class PreResponseTimeout:
    """The timer that `arm_pre_response_timeout` returns.

    `token` fires when the time is up or the caller cancels. It is `None` if there is neither a
    timeout nor a token to follow. Leaving the `with` block calls `clear()`.
    """

    def __init__(self, cancel: CancelToken | None, timeout: float | None) -> None:
        self._timer = _TimedToken(cancel, float(timeout)) if timeout else None
        self.token: CancelToken | None = self._timer or cancel

    def clear(self) -> None:
        """Stop the timer. The token still follows `cancel`."""
        if self._timer is not None:
            self._timer.retired = True

    def __enter__(self) -> PreResponseTimeout:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.clear()


def arm_pre_response_timeout(
    cancel: CancelToken | None, timeout: float | None
) -> PreResponseTimeout:
    """Start a timer for the wait before a response's headers, on any transport.

    The result's `token` fires when `cancel` does, or after `timeout` seconds with a
    `ResponseTimeout` as its reason. With no positive timeout, `token` is `cancel` itself.

    Raises `TypeError` if `cancel` is no `CancelToken` or `timeout` is no number.
    """
    check_token(cancel)
    if timeout is not None and timeout < 0:
        timeout = None
    check_seconds("timeout", timeout)
    return PreResponseTimeout(cancel, timeout)
