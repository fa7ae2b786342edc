"""Pipes, FIFOs and terminals on POSIX.

Nothing wakes a blocked read of one, and that read holds the lock that the file's `close()` needs.
So we wait for input in a selector, which can be woken, and read only when there is some.
"""

from __future__ import annotations

import builtins
import gc
import io
import os
import stat
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import BuiltinMethodType, GeneratorType
from typing import Any

from .._core.clock import NEVER
from .._core.frames import variables_of
from .._core.poller import Poller
from .._core.sources import QUIET, Quiet, Selectable, Source, Wake, aborted
from .._http.receiver import READ_SIZE

_DEEPEST = 6  # iterators between an iterable and its file; this bounds the search of a cycle
_ADAPTERS = (map, filter, zip, enumerate, type(iter(int, 0)))


def is_pipe(file: Any) -> bool:
    """Return whether this is a plain binary file that a selector can wait for."""
    with suppress(OSError, ValueError):  # Whoever reads it will find that it is closed.
        raw = file.raw if type(file) is io.BufferedReader else file
        if os.name == "posix" and type(raw) is io.FileIO and raw.readable():
            return stat.S_ISFIFO(os.fstat(raw.fileno()).st_mode) or raw.isatty()
    return False


class Waiter:
    """Waits for input on behalf of one reader, until another thread aborts it."""

    def __init__(self) -> None:
        self.aborted = False
        self.waiting = False
        self._poller: Poller | None = None

    def wait(self, file: Selectable, timeout: float) -> bool:
        """Return whether a read will return at once. This may give up before the timeout."""
        poller = self._poller = self._poller or Poller()
        poller.watch(0, file)
        self.waiting = True
        ready = not self.aborted and poller.wait(timeout)
        self.waiting = False
        if self.aborted:
            raise aborted()
        return bool(ready)

    def abort(self) -> None:
        self.aborted = True
        if (poller := self._poller) is not None:
            poller.wake(0)

    def close(self) -> None:
        if self._poller is not None:
            self._poller.close()


class PipeSource(Source[bytes]):
    """The bytes of a pipe, read on the caller's own thread."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._raw = getattr(file, "raw", file)
        self._waiter = Waiter()
        self._wake: Wake | None = None
        self._buffered = b"" if file is self._raw else _take_buffered(file)

    def read(self, timeout: float | None) -> list[bytes] | Quiet | None:
        data, self._buffered = self._buffered, b""
        if not data:
            if not self._waiter.wait(self._raw, NEVER if timeout is None else timeout):
                return QUIET
            data = io.FileIO.read(self._raw, READ_SIZE)
        if data is None:  # Someone who shares the pipe has made it non-blocking, and emptied it.
            return QUIET
        return [data] if data else None

    def watch(self, wake: Wake) -> Selectable | None:
        self._wake = wake
        if self._buffered or self._waiter.aborted or self._raw.closed:
            wake()
            return None
        raw: Selectable = self._raw
        return raw

    def abort(self) -> None:
        self._waiter.abort()
        if (wake := self._wake) is not None:
            wake()

    def close(self) -> None:
        self._waiter.close()
        self._file.close()

    __del__ = close


def _take_buffered(file: Any) -> bytes:
    """Return what earlier reads have left in the file's buffer, without touching the pipe."""
    attributes = vars(file.raw)
    before = dict(attributes)
    attributes["readinto"] = lambda buffer: None  # This is how a raw file says it would block.
    try:
        buffered: bytes = file.read1()
    finally:
        del attributes["readinto"]
        attributes.update(before)
    return buffered


# An iterable that is pulled reads its file in its own way, such as by lines of text. So there the
# wait is put in front of the raw file's reads, and it applies only to the thread that pulls.
_waiters: ContextVar[tuple[int, Waiter] | None] = ContextVar("syncstream_waiter", default=None)


def wait_with(waiter: Waiter | None) -> None:
    """Choose the waiter for this thread's reads of the pipes that have been prepared."""
    _waiters.set(None if waiter is None else (threading.get_ident(), waiter))


def prepare_pipes(iterable: object) -> None:
    """Let a waiter interrupt the reads of any pipe that this iterable can be seen to hold."""
    for raw in _pipes_in(iterable, _DEEPEST):
        for method in (io.FileIO.read, io.FileIO.readinto):
            vars(raw).setdefault(method.__name__, partial(_wait_and, method, weakref.ref(raw)))


def _wait_and(read: Any, reference: weakref.ref[io.FileIO], *arguments: object) -> Any:
    raw, (thread, waiter) = reference(), _waiters.get() or (None, None)
    if raw and waiter and thread == threading.get_ident() and os.get_blocking(raw.fileno()):
        try:
            while not waiter.wait(raw, NEVER):
                pass
        except BaseException:
            wait_with(None)  # A generator that cleans up by reading the rest may do so.
            raise
    return read(raw, *arguments)


def _pipes_in(thing: Any, depth: int) -> Iterator[io.FileIO]:
    if is_pipe(thing):
        yield getattr(thing, "raw", thing)
    elif depth:
        for inner in _held_by(thing):
            yield from _pipes_in(inner, depth - 1)


def _held_by(thing: Any) -> list[Any]:
    kind = type(thing)
    if thing is builtins.input:
        return [sys.stdin]
    if kind is io.TextIOWrapper:
        return [thing.buffer]
    if kind is BuiltinMethodType:  # as in iter(file.readline, "")
        return [thing.__self__]
    if kind is GeneratorType:
        return list(variables_of(thing).values())
    if kind is getattr(sys.modules.get("subprocess"), "Popen", None):
        return [thing.stdout, thing.stderr]
    if kind in _ADAPTERS or kind.__module__ in ("itertools", "_csv"):
        held = gc.get_referents(thing)  # Those with many inputs keep them in a tuple.
        return [x for part in held for x in (part[:8] if type(part) is tuple else [part])]
    return []
