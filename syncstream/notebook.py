"""Showing a reply live in Jupyter. This module needs IPython."""

from __future__ import annotations

import contextvars
import threading
from typing import TypeVar

from IPython.display import DisplayHandle

from ._formats.text import printable
from ._replies.reply import Reply

__all__ = ["show"]

T = TypeVar("T")

_INTERVAL = 0.1


def show(reply: Reply[T]) -> T:
    """Show the answer as it comes, and return `reply.result()`.

    Interrupting the kernel closes the connection. The partial answer stays on screen, and in
    `reply.snapshot()`.
    """
    if not isinstance(reply, Reply):
        raise TypeError(
            f"show takes a Reply, such as openai_chat_stream(response), not {type(reply).__name__}"
        )
    with reply, _Screen() as screen:
        for text in reply.iter_text():
            screen.parts.append(text)
    return reply.result()


class _Screen:
    """Paints from a thread, so that the last words before a pause are not held back."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._painted = 0
        self._handle = DisplayHandle()
        self._over = threading.Event()
        self._painter = threading.Thread(
            target=contextvars.copy_context().run,  # which tells ipykernel the cell
            args=(self._paint_until_over,),
            name="syncstream-notebook",
            daemon=True,
        )

    def __enter__(self) -> _Screen:
        self._handle.display({"text/plain": ""}, raw=True)
        self._painter.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._over.set()
        self._painter.join()
        self._paint()

    def _paint_until_over(self) -> None:
        while not self._over.wait(_INTERVAL):
            self._paint()

    def _paint(self) -> None:
        parts = self.parts.copy()
        if len(parts) > self._painted:
            self._painted = len(parts)
            # Plain text, as Markdown would let a model write HTML or have an image fetched.
            self._handle.update({"text/plain": printable("".join(parts))}, raw=True)
