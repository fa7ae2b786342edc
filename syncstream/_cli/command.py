"""Opening the source, printing its items, and turning failures into one line and an exit code."""

from __future__ import annotations

import io
import logging
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests
from requests.structures import CaseInsensitiveDict

from .._backoff import wrapped_errors
from .._errors import (
    EventTooLarge,
    HTTPStatusError,
    InvalidJson,
    NotAnEventStream,
    ProviderError,
    StreamError,
)
from .._formats.sse import SseEvent
from .._formats.text import dump_json, printable
from .._guard.stream import Stoppable
from .._http.request import open_stream
from .._http.status import header, public_url
from .._reconnect import sse_stream_reconnecting
from .._reply import Reply
from .arguments import LIMITS, READERS, REPLIES, parse

_EXIT_CODES: list[tuple[Any, int]] = [  # the first match counts
    (HTTPStatusError, 3),
    (requests.Timeout, 4),
    (requests.ConnectionError, 5),
    (ProviderError, 7),
    ((NotAnEventStream, InvalidJson, EventTooLarge, StreamError), 6),
    (ValueError, 2),
]
_OPTION_NAMES = re.compile(rf"\braise ({'|'.join([*LIMITS, 'max_event_size'])})\b")


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    logging.basicConfig(format="syncstream: %(message)s")
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # its warnings quote whole URLs
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        if args.demo:
            from .demo import run  # which imports the test server

            run()
        else:
            with _open(args) as stream:
                _print(stream, args)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, ValueError, RecursionError) as error:
        print(f"syncstream: {printable(' '.join(_describe(error, args).split()))}", file=sys.stderr)
        return next((code for kind, code in _EXIT_CODES if isinstance(error, kind)), 1)
    return 0


def _open(args: Namespace) -> Stoppable[Any]:
    options = {name: getattr(args, name) for name in (*LIMITS, "max_event_size")}
    options = {name: value for name, value in options.items() if value is not None}
    # As the bytes that were typed, which need not be Latin-1.
    headers: Any = CaseInsensitiveDict({name: os.fsencode(value) for name, value in args.header})
    if args.reconnect:
        return sse_stream_reconnecting(
            args.source,
            headers=headers,
            last_event_id=args.last_event_id,
            max_retries=args.max_retries,
            **options,
        )

    response_timeout = options.pop("response_timeout", None)
    source: Any
    if args.is_url:
        source = _request(args, headers, response_timeout)
        is_ndjson = re.search(r"nd-?json|jsonl", (header(source, "Content-Type") or "").lower())
    else:
        source = sys.stdin.buffer if args.source == "-" else Path(args.source).open("rb")  # noqa: SIM115
        is_ndjson = re.search(r"\.(ndjson|jsonl)$", args.source.lower())
    reader = {**READERS, **REPLIES}[args.format or ("ndjson" if is_ndjson else "sse")]
    stream: Stoppable[Any] = reader(source, **options)
    return stream


def _request(args: Namespace, headers: Any, timeout: float | None) -> requests.Response:
    body = None
    if args.data:
        body = b"&".join(map(_data, args.data))
        is_json = body.lstrip().startswith((b"{", b"["))
        headers.setdefault(
            "Content-Type", "application/json" if is_json else "application/x-www-form-urlencoded"
        )
    if args.format == "sse":
        headers.setdefault("Accept", "text/event-stream")
    elif args.format is None:
        headers.setdefault("Accept", "text/event-stream, */*;q=0.5")
    limit: dict[str, Any] = {} if timeout is None else {"response_timeout": timeout}
    method = args.request or ("GET" if body is None else "POST")
    return open_stream(method, args.source, headers=headers, data=body, **limit)


def _data(argument: str) -> bytes:
    if not argument.startswith("@"):
        return os.fsencode(argument)
    content = sys.stdin.buffer.read() if argument == "@-" else Path(argument[1:]).read_bytes()
    return content.removeprefix(b"\xef\xbb\xbf")


def _print(stream: Stoppable[Any], args: Namespace) -> None:
    if not isinstance(stream, Reply):
        for items in _batches(stream):
            _write("".join(map(_json_line, items)))
    elif args.json:
        _write(_json_line(stream.result()))
    else:
        text = "\n"
        try:
            for pieces in _batches(stream.iter_text()):
                _write(text := "".join(pieces))
        finally:
            if not text.endswith("\n"):
                _write("\n")


def _batches(stream: Stoppable[Any]) -> Iterator[list[Any]]:
    """One write for all that has arrived, and none held back."""
    with suppress(StopIteration):
        while True:
            yield stream._next_batch()


def _json_line(item: object) -> str:
    return dump_json(item._fields() if isinstance(item, SseEvent) else item) + "\n"


def _write(text: str) -> None:
    sys.stdout.write(printable(text))
    sys.stdout.flush()


def _describe(error: Exception, args: Namespace) -> str:
    name = type(error).__name__
    if isinstance(error, StreamError):
        message = _OPTION_NAMES.sub(
            lambda match: f"raise --{match[1].replace('_', '-')}", str(error)
        )
        return f"{name}: {message}"
    if isinstance(error, requests.RequestException):
        # Their messages quote the URL's query and headers; the operating system's do not.
        *_, cause = wrapped_errors(error)
        why = getattr(cause, "strerror", None)
        return f"{name}: the request to {public_url(args.source)} failed" + (
            f": {why}" if why else ""
        )
    if isinstance(error, OSError) and error.filename is not None:
        path = str(error.filename).partition("?")[0].rpartition("@")[2]  # it may be a mistyped URL
        return f"cannot read {path}: {error.strerror} (a URL starts with http:// or https://)"
    return f"{name}: {error}"
