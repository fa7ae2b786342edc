"""A relay's body for ASGI, which would read a synchronous one to its end before sending any."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncIterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Protocol

from .._core.threads import close_database_connections


class _Body(Protocol):
    def __next__(self) -> bytes: ...
    def close(self) -> None: ...
    def interrupt(self) -> None: ...


class AsyncRelay(AsyncIterator[bytes]):
    """Reads a relay on a thread, where `on_end` may block and use Django's ORM."""

    def __init__(self, body: _Body) -> None:
        self._body = body
        # Its own: the loop's default executor has a few threads, and each stream would hold one.
        self._thread = ThreadPoolExecutor(1, "syncstream-relay")
        self._closing: Future[None] | None = None
        self._watching = False

    async def __anext__(self) -> bytes:
        if not self._watching:
            self._watching = True
            self._close_if_cancelled(asyncio.current_task())
        chunk = None
        try:
            if self._closing is None:
                chunk = await asyncio.wrap_future(self._thread.submit(next, self._body, None))
        finally:
            if chunk is None:
                self.close()
        if chunk is None:
            raise StopAsyncIteration
        return chunk

    def _close_if_cancelled(self, task: asyncio.Task[Any] | None) -> None:
        """When the browser leaves, Django cancels its task and closes nothing."""
        reference = weakref.ref(self)

        def done(task: asyncio.Task[Any]) -> None:
            if task.cancelled() and (body := reference()) is not None:
                body.close()

        if task is not None:
            task.add_done_callback(done)

    def close(self) -> None:
        """Stop upstream at once. `on_end` follows on the relay's thread."""
        if self._closing is None:
            self._body.interrupt()
            with suppress(RuntimeError):  # the interpreter is exiting
                self._closing = self._thread.submit(self._close_body)
            self._thread.shutdown(wait=False)

    def _close_body(self) -> None:
        self._body.close()
        close_database_connections()

    async def aclose(self) -> None:
        self.close()
        if self._closing is not None:
            await asyncio.shield(asyncio.wrap_future(self._closing))
