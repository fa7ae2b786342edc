"""One sender's try at a reply, from its request until the first delta."""

from __future__ import annotations

import queue
from collections.abc import Callable
from time import monotonic
from typing import Any

from .._core.cancel import CancelToken
from .._core.clock import NEVER, Clock, Limit, Limits
from .._core.rules import Layer
from .._core.sources import close_all
from .._core.stream import engine_of
from .._core.threads import start_thread
from .._errors import ResponseTimeout
from .._http.attempt import Attempt
from .judge import DELTAS, ReplyJudge
from .reply import Reply, configure
from .retryable import fetch_the_body

Sender = Callable[[], Reply[Any]]


class Trial:
    """Runs on a thread of its own, and ends with a reply or an error."""

    def __init__(self, layer: Layer, limits: Limits, stop: CancelToken) -> None:
        self.reply: Reply[Any] | None = None
        self.error: BaseException | None = None
        self._began_at = monotonic()
        self._judge: ReplyJudge | None = None
        self._layer = layer
        self._limits = limits
        self._abandoned = CancelToken()
        # The request stops at once, even while the caller's thread is busy in a callback.
        stop.add_listener(self._abandoned)

    def start(self, sender: Sender, finished: queue.SimpleQueue[Trial | None]) -> None:
        """Call the sender, and put this trial on `finished` when it has ended."""

        def run() -> None:
            try:
                self._read_ahead(self._send(sender, self._limits), self._layer)
            except BaseException as error:
                self.error = error
            if self.error is not None or self._abandoned.cancelled:
                close_all(self.reply)
            finished.put(self)

        start_thread("sender", run)

    @property
    def progress_at(self) -> float:
        """When it last made progress, or else when it began."""
        return max(self._began_at, 0 if self._judge is None else self._judge.progress_at)

    def abandon(self) -> None:
        # The thread stores the reply and then reads the token, so one of the two closes it.
        self._abandoned.cancel()
        close_all(self.reply)

    def _send(self, sender: Sender, limits: Limits) -> Reply[Any]:
        wait = None if limits.first_event == NEVER else limits.first_event
        attempt = Attempt()

        def send() -> Reply[Any]:
            try:
                return sender()
            except Exception as error:
                fetch_the_body(error, attempt.abandoned)
                raise

        try:
            reply = attempt.run(send, wait, self._abandoned)
        except ResponseTimeout:
            if monotonic() - self._began_at < limits.first_event:
                raise  # This is the sender's own, shorter limit.
            raise Clock(limits).error(Limit.FIRST_EVENT, 0) from None
        if not isinstance(reply, Reply):
            close_all(reply)
            raise TypeError(
                f"a sender must return a Reply, such as openai_chat_stream(response), "
                f"not {type(reply).__name__}"
            )
        return reply

    def _read_ahead(self, reply: Reply[Any], layer: Layer) -> None:
        """Wait for the first delta, without taking it. Raise if the reply fails before that."""
        self.reply = reply
        if self._abandoned.cancelled:
            return
        engine, _ = engine_of(reply)
        judge = engine.intake.judge
        assert isinstance(judge, ReplyJudge)
        self._judge, judge.sent_at = judge, self._began_at
        configure(engine, judge, layer)
        engine.count_wait_since(self._began_at)
        if engine.read(DELTAS, NEVER, 0) is None:
            engine.raise_error(DELTAS)
            if engine.was_cut_short():
                reply.result()  # The sender has closed it, which this reports.
