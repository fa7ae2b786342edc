"""The readers: a source of bytes, a parser and a `Stream`, joined."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, TypeVar, overload

import requests
import urllib3

from .._core.defaults import GENERIC
from .._core.engine import Engine
from .._core.options import StreamOptions, check_callables, check_options
from .._core.rules import Layer
from .._core.sources import Source
from .._core.stream import Stream
from .._formats.lines import MAX_EVENT_SIZE, LineParser, Parser
from .._formats.sse import SseEvent
from .._http.attempt import in_flight
from .._http.body import body_of
from .._http.socket_guard import guard_of, is_response, raw_of
from .._http.status import raise_for_status
from .._typing import Unpack
from .gzip import GzipFile
from .parsed import NdjsonInOrder, OnInvalid, ParsedBody, SseInOrder
from .sources import bytes_source

T = TypeVar("T")
ByteSource = requests.Response | urllib3.BaseHTTPResponse | IO[bytes] | bytes | Iterable[bytes]


def sse_stream(
    source: ByteSource,
    *,
    flush_last: bool = True,
    on_comment: Callable[[str], object] | None = None,
    gzip: bool = False,
    **options: Unpack[StreamOptions],
) -> Stream[SseEvent]:
    """Read Server-Sent Events from a response, a binary file, bytes or an iterable of bytes.

    The stream owns `source`, and closes it at the end. `flush_last=False` drops a last event that
    lacks its blank line. `on_comment(text)` sees each comment. `gzip=True` reads a body or file
    that is itself gzipped. `options` are the time limits, `cancel` and `max_event_size`, as
    `StreamOptions` describes.

    The call raises `HTTPStatusError` unless the status is 2xx. Reading raises a `StreamTimeout`,
    `IncompleteStream`, `NotAnEventStream`, `EventTooLarge` or `StreamCancelled`.
    """
    check_callables(on_comment=on_comment)
    parser = SseInOrder(
        flush_last=flush_last, on_comment=on_comment, max_event_size=max_event_size(options)
    )
    return _read(source, parser, options, gzip)


@overload
def ndjson_stream(
    source: ByteSource,
    *,
    loads: None = None,
    on_invalid: OnInvalid | None = None,
    gzip: bool = False,
    **options: Unpack[StreamOptions],
) -> Stream[Any]: ...


@overload
def ndjson_stream(
    source: ByteSource,
    *,
    loads: Callable[[str], T],
    on_invalid: OnInvalid | None = None,
    gzip: bool = False,
    **options: Unpack[StreamOptions],
) -> Stream[T]: ...


def ndjson_stream(
    source: ByteSource,
    *,
    loads: Callable[[str], Any] | None = None,
    on_invalid: OnInvalid | None = None,
    gzip: bool = False,
    **options: Unpack[StreamOptions],
) -> Stream[Any]:
    """Read one JSON value for each line that is not blank.

    `loads` parses a line, given as a `str`. A bad line raises `InvalidJson`, and one over the size
    limit `EventTooLarge`. If you pass `on_invalid(error)`, that sees the error instead, and the
    line is skipped. `source`, `gzip`, `options` and the other errors are as for `sse_stream`.
    """
    check_callables(loads=loads, on_invalid=on_invalid)
    size = max_event_size(options)
    parser = NdjsonInOrder(loads=loads, on_invalid=on_invalid, max_event_size=size)
    return _read(source, parser, options, gzip)


def lines_of(
    source: ByteSource, *, gzip: bool = False, **options: Unpack[StreamOptions]
) -> Stream[str]:
    """Read lines of text, split at LF alone, with one trailing CR removed.

    `source`, `gzip`, `options` and the errors are as for `sse_stream`.
    """
    return _read(source, LineParser(max_event_size=max_event_size(options)), options, gzip)


def sse_or_frames(
    source: ByteSource,
    *,
    on_comment: Callable[[str], object] | None,
    gzip: bool,
    **options: Unpack[StreamOptions],
) -> Stream[Any]:
    """Read a reply's events as `sse_stream` does, or from AWS's frames if the body has those."""
    parser = SseInOrder(on_comment=on_comment, max_event_size=max_event_size(options))
    return _read(source, parser, options, gzip, or_frames=True)


def max_event_size(options: Mapping[str, Any]) -> int | None:
    size: int | None = options.get("max_event_size", MAX_EVENT_SIZE)
    return size


def checked_body(source: Any, options: Mapping[str, Any]) -> Source[bytes]:
    """Take over a source of bytes. For a response, raise `HTTPStatusError` unless it is a 2xx."""
    if not is_response(source):
        return bytes_source(source)
    body = body_of(source)
    attempt = in_flight.get()  # A sender or a connect function may be abandoned during this.
    abandoned = None if attempt is None else attempt.abandoned
    tokens = guard_of(raw_of(source)).token, options.get("cancel"), abandoned
    raise_for_status(body, options.get("total_timeout"), *tokens)
    return body


def open_engine(
    source: object,
    parser: Parser[Any],
    options: Mapping[str, Any],
    *,
    items_pass: bool = False,
    or_frames: bool = False,
    gzip: bool = False,
) -> Engine:
    """Return an engine that has no rules yet. `ParsedBody` explains the flags."""
    body = checked_body(source, options)
    body = GzipFile(body) if gzip else body
    engine = Engine(ParsedBody(body, parser, items_pass=items_pass, or_frames=or_frames))
    if is_response(source):
        engine.follow(guard_of(raw_of(source)).token)
    return engine


def _read(
    source: object,
    parser: Parser[T],
    options: Mapping[str, Any],
    gzip: bool,
    *,
    or_frames: bool = False,
) -> Stream[T]:
    check_options(options)
    engine = open_engine(source, parser, options, or_frames=or_frames, gzip=gzip)
    engine.add_rules(Layer(options, GENERIC))
    return Stream(engine)
