"""The readers: a source of bytes, a parser and a `Stream`, joined."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import IO, TYPE_CHECKING, Any, TypeVar, overload

import requests
import urllib3

from .._core.defaults import GENERIC
from .._core.engine import Engine
from .._core.options import StreamOptions, check_callables, check_options
from .._core.rules import Layer
from .._core.sources import Source
from .._core.stream import Stream
from .._formats.lines import MAX_EVENT_SIZE, LineParser, Parser
from .._formats.ndjson import NdjsonParser
from .._formats.sse import SseEvent
from .._http.body import body_of
from .._http.socket_guard import guard_of, is_response, raw_of
from .._http.status import raise_for_status
from .parsed import ParsedBody, SseInOrder
from .sources import bytes_source

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
ByteSource = requests.Response | urllib3.BaseHTTPResponse | IO[bytes] | bytes | Iterable[bytes]


def sse_stream(
    source: ByteSource,
    *,
    flush_last: bool = True,
    on_comment: Callable[[str], object] | None = None,
    **options: Unpack[StreamOptions],
) -> Stream[SseEvent]:
    """Read Server-Sent Events from a response, a binary file, bytes or an iterable of bytes."""
    check_callables(on_comment=on_comment)
    parser = SseInOrder(
        flush_last=flush_last, on_comment=on_comment, max_event_size=max_event_size(options)
    )
    return _read(source, parser, options)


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
    return _read(source, NdjsonParser(loads=loads, max_event_size=max_event_size(options)), options)


def lines_of(source: ByteSource, **options: Unpack[StreamOptions]) -> Stream[str]:
    """Read lines of text, split at LF alone, with one trailing CR removed."""
    return _read(source, LineParser(max_event_size=max_event_size(options)), options)


def max_event_size(options: Mapping[str, Any]) -> int | None:
    size: int | None = options.get("max_event_size", MAX_EVENT_SIZE)
    return size


def checked_body(response: Any, options: Mapping[str, Any]) -> Source[bytes]:
    """Take over a response, and raise `HTTPStatusError` unless its status is 2xx."""
    body = body_of(response)
    tokens = guard_of(raw_of(response)).token, options.get("cancel")
    raise_for_status(body, options.get("total_timeout"), *tokens)
    return body


def open_engine(
    source: object, parser: Parser[Any], options: Mapping[str, Any], *, items_pass: bool = False
) -> Engine:
    """Return an engine that has no rules yet."""
    if not is_response(source):
        return Engine(ParsedBody(bytes_source(source), parser, items_pass=items_pass))
    engine = Engine(ParsedBody(checked_body(source, options), parser))
    engine.follow(guard_of(raw_of(source)).token)
    return engine


def _read(source: object, parser: Parser[T], options: Mapping[str, Any]) -> Stream[T]:
    check_options(options)
    engine = open_engine(source, parser, options)
    engine.add_rules(Layer(options, GENERIC))
    return Stream(engine)
