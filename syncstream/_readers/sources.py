"""Choosing a source for what the caller has passed. Only one that can block pays for a thread."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from http.client import HTTPResponse
from typing import Any, TypeVar

from .._core.sources import MemorySource, Source
from .._errors import cut_short
from .._http.body import slices
from .._http.receiver import READ_SIZE
from .pipe import PipeSource, is_pipe
from .pull import PulledSource

T = TypeVar("T")

_IN_MEMORY: tuple[type[Iterable[Any]], ...] = (list, tuple, type(iter([])), type(iter(())))


def pulled(iterable: Iterable[T], owner: object = None) -> Source[T]:
    """Pull an iterable on a thread. `owner` is what it reads from, if that is something else."""
    return PulledSource(iterable, owner)


def bytes_source(source: Any) -> Source[Any]:
    """Return a source for anything but a response."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        return MemorySource(slices(source))
    if isinstance(source, _IN_MEMORY):
        return MemorySource(iter(source))
    if isinstance(source, io.TextIOBase):
        raise wrong_source("a text file", 'open it with "rb", or pass its .buffer')
    if isinstance(source, (str, os.PathLike)):
        raise wrong_source(
            type(source).__name__,
            'fetch a URL with open_stream, open a path with "rb", or encode text',
        )
    if hasattr(source, "status_code") and hasattr(source, "iter_bytes"):
        raise wrong_source("another library's response", "pass its iter_bytes()")
    if callable(getattr(source, "read", None)):
        if isinstance(getattr(source, "raw", source), io.FileIO) and not _blocks(source):
            raise wrong_source("a non-blocking file", "its pauses would look like its end")
        if is_pipe(source):
            return PipeSource(source)
        return (MemorySource if _is_stored(source) else pulled)(_file_chunks(source), source)
    if isinstance(source, Iterable) and not isinstance(source, Mapping):
        return pulled(source)
    advice = "enter it in a with block first" if hasattr(source, "__enter__") else None
    raise wrong_source(type(source).__name__, advice)


def _blocks(file: Any) -> bool:
    return os.name != "posix" or os.get_blocking(file.fileno())


def _is_stored(file: Any) -> bool:
    if type(file) is io.BytesIO:
        return True
    on_disk = type(file) in (io.BufferedReader, io.BufferedRandom, io.FileIO)
    try:
        return on_disk and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except OSError:
        return False


def _file_chunks(file: Any) -> Iterator[bytes]:
    try:
        chunk = file.read1(READ_SIZE)  # read() would wait for a full buffer on a pipe
        read = file.read1
    except (AttributeError, io.UnsupportedOperation):
        chunk = file.read(READ_SIZE)
        read = file.read
    while chunk:
        yield chunk
        chunk = read(READ_SIZE)
    if isinstance(file, HTTPResponse) and file.length:  # from urlopen, which lets this pass
        raise cut_short("the body is shorter than its Content-Length")


def wrong_source(what: str, advice: str | None = None) -> TypeError:
    return TypeError(
        f"the source must be a response, a binary file, bytes or an iterable of bytes, not {what}"
        + (f"; {advice}" if advice else "")
    )
