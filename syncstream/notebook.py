"""Showing a reply live in Jupyter. This module needs IPython."""

from __future__ import annotations

from time import monotonic
from typing import TypeVar

from IPython.display import DisplayHandle

from ._formats.text import printable
from ._replies.reply import Reply

__all__ = ["show"]

T = TypeVar("T")

_INTERVAL = 0.1  # seconds between paints


def show(reply: Reply[T]) -> T:
    """Show the answer as it comes, and return `reply.result()`.

    Interrupting the kernel closes the connection. The partial answer stays on screen, and in
    `reply.snapshot()`.
    """
    if not isinstance(reply, Reply):
        raise TypeError(
            f"show takes a Reply, such as openai_chat_stream(response), not {type(reply).__name__}"
        )
    screen, texts = _Screen(), reply.iter_text()
    try:
        with reply:
            for text in texts:
                screen.add(text)
                # The last words before a pause are painted during it, and not held back.
                if not (wait := screen.seconds_to_paint()) or not texts.poll(wait):
                    screen.paint()
    finally:
        screen.paint()
    return reply.result()


class _Screen:
    def __init__(self) -> None:
        self._parts: list[str] = []
        self._paint_at: float | None = None  # `None` while the screen is up to date
        self._handle = DisplayHandle()
        self._handle.display({"text/plain": ""}, raw=True)

    def add(self, text: str) -> None:
        self._parts.append(text)
        if self._paint_at is None:
            self._paint_at = monotonic() + _INTERVAL

    def seconds_to_paint(self) -> float:
        return max((self._paint_at or 0) - monotonic(), 0)

    def paint(self) -> None:
        if self._paint_at is not None:
            self._paint_at = None
            # This is plain text, as Markdown would let a model write HTML or have an image fetched.
            self._handle.update({"text/plain": printable("".join(self._parts))}, raw=True)
