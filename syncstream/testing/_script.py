"""What the scripted server does in answer to one request."""

from __future__ import annotations

import http.client
import json
import math
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal

from .._formats.sse import SseEvent, encode_sse
from ._wire import Wire

Data = bytes | str | SseEvent
Action = Callable[[Wire], None]
Step = Data | Action | Iterable["Step"]
Framing = Literal["chunked", "sized", "close", "raw"]


class Script:
    """A response: its status, its headers and the steps of its body.

    A step is bytes, a string or an `SseEvent` to send; an action from this module; or an iterable
    of steps. After the last one the body ends cleanly.

    `framing` is "chunked", "sized" (the length of the data steps, unless the headers give one),
    "close" (ended by closing), or "raw" (the steps are the whole response, status line included).
    `before` is a step that runs ahead of the headers. `status` and `headers` are the response's.
    The content type is `text/event-stream` by default, and a header set to `None` is left out.

    Raises `ValueError` for an unknown framing, or a header that holds a line break.
    """

    def __init__(
        self,
        *steps: Step,
        status: int = 200,
        headers: Mapping[str, str | None] | None = None,
        framing: Framing = "chunked",
        before: Step = (),
    ) -> None:
        if framing not in ("chunked", "sized", "close", "raw"):
            raise ValueError(f'framing must be "chunked", "sized", "close" or "raw": {framing!r}')
        self._steps: Iterable[Step] = steps
        self._plays_once = framing != "sized" and any(isinstance(s, Iterator) for s in steps)
        self._played = False
        self._status = status
        self._framing = framing
        self._before = before
        self._headers: dict[str, str | None] = {"content-type": "text/event-stream"}
        if status in (204, 304):
            self._framing = "sized"
        elif framing == "chunked":
            self._headers["transfer-encoding"] = "chunked"
        elif framing == "close":
            self._headers["connection"] = "close"
        elif framing == "sized":
            self._steps = flat = list(_flatten(steps))
            self._headers["content-length"] = str(sum(len(s) for s in flat if isinstance(s, bytes)))
        for name, value in (headers or {}).items():
            if re.search("[\r\n]", f"{name}{value}"):
                raise ValueError(f"the header {name!r} holds a line break")
            self._headers.pop(name.lower(), None)
            self._headers[name] = value

    def play(self, wire: Wire, method: str) -> bool:
        """For the server: answer a `method` on `wire`, and return whether it can be reused."""
        if self._plays_once and self._played:
            raise RuntimeError("a script with a generator plays once; make it in a function")
        self._played = True
        wire.chunked = False
        _run(self._before, wire)
        if self._framing != "raw":
            head = f"HTTP/1.1 {self._status} {http.client.responses.get(self._status, '')}\r\n"
            head += "".join(f"{k}: {v}\r\n" for k, v in self._headers.items() if v is not None)
            wire.send(f"{head}\r\n".encode())
            if method == "HEAD":
                return self._framing != "close"
        wire.chunked = self._framing == "chunked"
        _run(self._steps, wire)
        if wire.chunked:
            wire.sock.sendall(b"0\r\n\r\n")
        return self._framing in ("chunked", "sized")


def _as_bytes(data: Data) -> bytes:
    if isinstance(data, SseEvent):
        return encode_sse(data)
    return data.encode() if isinstance(data, str) else data


def _flatten(step: Step) -> Iterator[bytes | Action]:
    if isinstance(step, (bytes, str, SseEvent)):
        yield _as_bytes(step)
    elif callable(step):
        yield step
    elif isinstance(step, Mapping):
        raise TypeError("a step cannot be a mapping; send json.dumps() of it")
    else:
        for inner in step:
            yield from _flatten(inner)


def _run(steps: Step, wire: Wire) -> None:
    for step in _flatten(steps):
        if isinstance(step, bytes):
            wire.send(step)
        else:
            step(wire)


def pause(seconds: float) -> Action:
    """Send nothing for this many `seconds`."""
    return lambda wire: wire.wait(seconds)


def stall() -> Action:
    """Send nothing until the client disconnects."""
    return pause(math.inf)


def cut(*, reset: bool = False) -> Action:
    """Close the connection without ending the body; with `reset`, by a TCP reset."""
    return lambda wire: wire.cut(reset)


def wait_for(event: threading.Event) -> Action:
    """Send nothing until the test sets `event`."""

    def action(wire: Wire) -> None:
        while not event.is_set():
            wire.wait(0.002)

    return action


def drip(data: Data, every: float, *, size: int = 1) -> Step:
    """Send `data` in pieces of `size` bytes, with a pause of `every` seconds after each."""
    whole = _as_bytes(data)
    return [(whole[at : at + size], pause(every)) for at in range(0, len(whole), size)]


def repeat(data: Data, every: float = 0) -> Action:
    """Send `data` again and again, `every` seconds apart, until the client disconnects."""
    whole = _as_bytes(data)

    def action(wire: Wire) -> None:
        while True:
            wire.send(whole)
            wire.wait(every)

    return action


def chat_script(text: str, *, every: float = 0, then: Step | None = None) -> Script:
    """Answer with `text` as OpenAI's chat does, a word at a time, `every` seconds apart.

    `then` is a step, such as `cut()` or `stall()`, that replaces the proper end.
    """

    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> SseEvent:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return SseEvent(json.dumps({"id": "chatcmpl-1", "model": "scripted", "choices": [choice]}))

    words = [(chunk({"content": word}), pause(every)) for word in re.findall(r"\s*\S+|\s+", text)]
    end = (chunk({}, "stop"), SseEvent("[DONE]")) if then is None else then
    return Script(chunk({"role": "assistant"}), words, end)
