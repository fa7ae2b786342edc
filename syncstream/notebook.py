"""Showing a reply live in Jupyter. This module needs IPython."""

from __future__ import annotations

from time import monotonic
from typing import TypeVar

from IPython.display import DisplayHandle

from ._core.keywords import explains_misplaced
from ._formats.text import printable
from ._replies.answer import Answer
from ._replies.providers.delta import Delta
from ._replies.reply import Reply

__all__ = ["show"]

T = TypeVar("T")

_INTERVAL = 0.1  # seconds between paints
_LABELS = {
    "text": "",
    "reasoning": "[reasoning] ",
    "refusal": "[refusal] ",
    "tool_call": "[tool call {number}: {name}] ",
    "provider_tool": "[the provider runs {name}] ",
}
_NOTES: dict[str | None, str] = {
    "length": "[cut short at the token limit]",
    "refusal": "[refused or filtered]",
    "paused": "[paused; send it back to go on]",
    "other": "[stopped for an unusual reason; see finish_reason]",
}


@explains_misplaced()
def show(reply: Reply[T]) -> T:
    """Show the answer as it comes, and return `reply.result()`.

    Reasoning, refusals, tool calls and an answer that was cut short are marked as such.
    Interrupting the kernel closes the connection. The partial answer stays on screen, and in
    `reply.snapshot()`.

    Raises what reading the reply does, and `TypeError` if `reply` is no `Reply`.
    """
    if not isinstance(reply, Reply):
        raise TypeError(
            f"show takes a Reply, such as openai_chat_stream(response), not {type(reply).__name__}"
        )
    screen = _Screen()
    try:
        with reply:
            for delta in reply:
                screen.add(delta)
                # The last words before a pause are painted during it, and not held back.
                if not (wait := screen.seconds_to_paint()) or not reply.poll(wait):
                    screen.paint()
        screen.end(reply.answer())
    finally:
        screen.paint()
    return reply.result()


class _Screen:
    """It is all plain text. Markdown would let a model write HTML, or have an image fetched."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._label = ""  # of the passage that is being written
        self._choice: int | None = None
        self._paint_at: float | None = None  # `None` while the screen is up to date
        self._handle = DisplayHandle()
        self._handle.display({"text/plain": ""}, raw=True)

    def add(self, delta: Delta) -> None:
        self._choice = delta.choice if self._choice is None else self._choice
        if delta.choice == self._choice:
            number = 0 if delta.tool_index is None else delta.tool_index + 1
            self._write(_LABELS[delta.kind].format(name=delta.tool_name, number=number), delta.text)

    def end(self, answer: Answer) -> None:
        if (note := _NOTES.get(answer.outcome)) and not answer.refusal:
            self._write(note, "")

    def seconds_to_paint(self) -> float:
        return max((self._paint_at or 0) - monotonic(), 0)

    def paint(self) -> None:
        if self._paint_at is not None:
            self._paint_at = None
            self._handle.update({"text/plain": printable("".join(self._parts))}, raw=True)

    def _write(self, label: str, text: str) -> None:
        if label != self._label:
            self._parts.append("\n\n" * bool(self._parts) + label)
            self._label = label
        self._parts.append(text)
        if self._paint_at is None:
            self._paint_at = monotonic() + _INTERVAL
