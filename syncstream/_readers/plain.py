"""The readers: a source of bytes, a parser and a `Stream`, joined."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from http.client import HTTPResponse
from typing import IO, TYPE_CHECKING, Any, TypeVar, overload

import requests
import urllib3

from .._core.defaults import GENERIC, Defaults
from .._core.options import StreamOptions, check_callables, check_options
from .._core.pump import ThreadSource
from .._core.sources import MemorySource, Source
from .._core.stream import Stream
from .._errors import cut_short
from .._formats.lines import MAX_EVENT_SIZE, LineParser, Parser
from .._formats.ndjson import NdjsonParser
from .._formats.sniff import Sniffer
from .._formats.sse import SseEvent, SseParser
from .._http.body import body_of, slices
from .._http.chunks import READ_SIZE
from .._http.socket_guard import guard_of, is_response, raw_of
from .._http.status import header, raise_for_status

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
ByteSource = requests.Response | urllib3.BaseHTTPResponse | IO[bytes] | bytes | Iterable[bytes]

_IN_MEMORY: tuple[type[Iterable[Any]], ...] = (list, tuple, type(iter([])), type(iter(())))


def sse_stream(
    source: ByteSource,
    *,
    flush_last: bool = True,
    on_comment: Callable[[str], object] | None = None,
    **options: Unpack[StreamOptions],
) -> Stream[SseEvent]:
    """Read Server-Sent Events from a response, a binary file, bytes or an iterable of bytes."""
    check_callables(on_comment=on_comment)
    parser = SseParser(
        flush_last=flush_last, on_comment=on_comment, max_event_size=max_event_size(options)
    )
    return read(source, parser, options)


@overload
def ndjson_stream(
    source: ByteSource, *, loads: None = None, **options: Unpack[StreamOptions]
) -> Stream[Any]: ...


@overload
def ndjson_stream(
    source: ByteSource, *, loads: Callable[[str], T], **options: Unpack[StreamOptions]
) -> Stream[T]: ...


def ndjson_stream(
    source: ByteSource,
    *,
    loads: Callable[[str], Any] | None = None,
    **options: Unpack[StreamOptions],
) -> Stream[Any]:
    """Read one JSON value for each line that is not blank. `loads` takes the line as a `str`."""
    check_callables(loads=loads)
    return read(source, NdjsonParser(loads=loads, max_event_size=max_event_size(options)), options)


def lines_of(source: ByteSource, **options: Unpack[StreamOptions]) -> Stream[str]:
    """Read lines of text, split at LF alone, with one trailing CR removed."""
    return read(source, LineParser(max_event_size=max_event_size(options)), options)


def max_event_size(options: Mapping[str, Any]) -> int | None:
    size: int | None = options.get("max_event_size", MAX_EVENT_SIZE)
    return size


def read(
    source: object,
    parser: Parser[T],
    options: Mapping[str, Any],
    defaults: Defaults | None = GENERIC,
    *,
    items_pass: bool = False,
) -> Stream[T]:
    """Open a stream. With `items_pass`, an iterable may hold parsed items in place of bytes."""
    check_options(options)
    cancel = None
    if is_response(source):
        body = body_of(source)
        cancel = guard_of(raw_of(source)).cancel
        raise_for_status(body, cancel, options.get("cancel"))
    else:
        body = _other_body(source)
    stream = Stream(ParsedBody(body, parser, items_pass), options, defaults)
    stream._follow(cancel)
    return stream


class ParsedBody(Source[T]):
    """A source of bytes with its parser."""

    def __init__(self, body: Source[Any], parser: Parser[T], items_pass: bool) -> None:
        self.parser = parser
        self.response = body.response
        self.socket_timeout = body.socket_timeout
        self.ended = False
        """Whether the body is over, so that what the parser gives now lacked its line ending."""
        self.sniffer: Sniffer | None = None
        """Set until the body has proved to be an event stream."""
        if isinstance(parser, SseParser):
            self.sniffer = Sniffer(header(body.response, "Content-Type"))
        self._body = body
        self._items_pass = items_pass
        self._bytes_read = 0

    def read(self) -> list[T] | None:
        parser = self.parser
        if parser.error is not None:  # held back until the items before it were delivered
            raise parser.error
        chunks = None if self.ended else self._body.read()
        if chunks is None:
            return self._finish()
        (data,) = chunks
        if type(data) is not bytes:
            if not isinstance(data, (bytes, bytearray, memoryview)):
                if self._items_pass:
                    self.sniffer = None
                    return chunks
                raise _wrong_source(f"an iterable of {type(data).__name__}")
            data = bytes(data)
        self._bytes_read += len(data)
        if self.sniffer is not None and self.sniffer.feed(data):
            self.sniffer = None
        items = parser.feed(data)
        if parser.error is not None:
            self._body.close()  # now, as the error's frames keep a dropped stream alive
        return items

    def _finish(self) -> list[T] | None:
        if self.ended:
            return None
        self.ended = True
        if self.sniffer is not None:
            self.sniffer.finish()
        return self.parser.finish()

    def abort(self) -> None:
        self._body.abort()

    def close(self) -> None:
        self._body.close()

    def bytes_read(self) -> int:
        return self._bytes_read


def _other_body(source: Any) -> Source[Any]:
    """Only a source that can block pays for a pump thread."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        return MemorySource(slices(source))
    if isinstance(source, _IN_MEMORY):
        return MemorySource(iter(source))
    if isinstance(source, io.TextIOBase):
        raise _wrong_source("a text file", 'open it with "rb", or pass its .buffer')
    if isinstance(source, (str, os.PathLike)):
        raise _wrong_source(
            type(source).__name__,
            'fetch a URL with open_stream, open a path with "rb", or encode text',
        )
    if hasattr(source, "status_code") and hasattr(source, "iter_bytes"):
        raise _wrong_source("another library's response", "pass its iter_bytes()")
    if callable(getattr(source, "read", None)):
        if isinstance(getattr(source, "raw", source), io.FileIO) and not _blocks(source):
            raise _wrong_source("a non-blocking file", "its pauses would look like its end")
        return (MemorySource if _is_stored(source) else ThreadSource)(
            _file_chunks(source), owner=source
        )
    if isinstance(source, Iterable) and not isinstance(source, Mapping):
        return ThreadSource(source)
    advice = "enter it in a with block first" if hasattr(source, "__enter__") else None
    raise _wrong_source(type(source).__name__, advice)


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
    # Freeing sys.stdin at exit closes its buffer, which aborts Python if a pump is blocked in it.
    _keep_alive = sys.stdin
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


def _wrong_source(what: str, advice: str | None = None) -> TypeError:
    return TypeError(
        f"the source must be a response, a binary file, bytes or an iterable of bytes, not {what}"
        + (f"; {advice}" if advice else "")
    )
