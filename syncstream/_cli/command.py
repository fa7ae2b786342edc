"""Opening the source, printing its items, and turning failures into one line and an exit code."""

from __future__ import annotations

import io
import logging
import os
import re
import sys
from argparse import Namespace
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import requests
from requests.structures import CaseInsensitiveDict

from .._core.stream import Stream
from .._errors import (
    HTTPStatusError,
    ProviderError,
    StreamError,
)
from .._feeds.healing import wrapped_errors
from .._feeds.subscription import sse_stream_reconnecting
from .._formats.sse import SseEvent
from .._formats.text import dump_json, printable
from .._http.open import open_stream
from .._http.status import header, public_url
from .._replies.reply import Reply
from .arguments import LIMITS, READERS, REPLIES, parse

_EXIT_CODES: list[tuple[Any, int]] = [  # the first match counts
    (HTTPStatusError, 3),
    (requests.Timeout, 4),
    (requests.ConnectionError, 5),
    (ProviderError, 7),
    (StreamError, 6),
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


def _open(args: Namespace) -> Stream[Any]:
    options = {name: getattr(args, name) for name in (*LIMITS, "max_event_size")}
    options = {name: value for name, value in options.items() if value is not None}
    # As the bytes that were typed, which need not be Latin-1.
    headers: Any = CaseInsensitiveDict({name: os.fsencode(value) for name, value in args.header})
    request: dict[str, Any] = {"headers": headers}
    if "Authorization" in headers:
        request["auth"] = lambda prepared: prepared  # or requests would put ~/.netrc in its place
    # Whoever limits the wait for the body does not mean to wait ten minutes for the headers.
    if limits := [options[name] for name in LIMITS if name in options]:
        request["response_timeout"] = limits[0]
    options.pop("response_timeout", None)
    if args.reconnect:
        return sse_stream_reconnecting(
            args.source,
            last_event_id=args.last_event_id,
            max_retries=args.max_retries,
            **request,
            **options,
        )

    source: Any
    if args.is_url:
        source = _request(args, **request)
        is_ndjson = re.search(r"nd-?json|jsonl", (header(source, "Content-Type") or "").lower())
    else:
        source = sys.stdin.buffer if args.source == "-" else Path(args.source).open("rb")  # noqa: SIM115
        is_ndjson = re.search(r"\.(ndjson|jsonl)$", args.source.lower())
    reader = {**READERS, **REPLIES}[args.format or ("ndjson" if is_ndjson else "sse")]
    stream: Stream[Any] = reader(source, **options)
    return stream


def _request(args: Namespace, headers: Any, **request: Any) -> requests.Response:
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
    method = args.request or ("GET" if body is None else "POST")
    return open_stream(method, args.source, headers=headers, data=body, **request)


def _data(argument: str) -> bytes:
    if not argument.startswith("@"):
        return os.fsencode(argument)
    content = sys.stdin.buffer.read() if argument == "@-" else Path(argument[1:]).read_bytes()
    return content.removeprefix(BOM_UTF8)


def _print(stream: Stream[Any], args: Namespace) -> None:
    if not isinstance(stream, Reply):
        for items in stream.batches():
            _write("".join(map(_json_line, items)))
    elif args.json:
        _write(_json_line(stream.result()))
    else:
        text = ""
        try:
            for pieces in stream.iter_text().batches():
                _write(text := "".join(pieces))
        finally:
            if text and not text.endswith("\n"):
                _write("\n")
        if not text:
            print("syncstream: the reply has no text; --json shows what it has", file=sys.stderr)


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
        why = getattr(cause, "strerror", None) or type(cause).__name__
        return f"{name}: the request to {public_url(args.source)} failed: {why}"
    if isinstance(error, OSError) and error.filename is not None:
        # It may be a URL that lacks its scheme.
        path = re.sub(r"^[^/]*:[^/]*@|\?.*", "", str(error.filename))
        is_missing = isinstance(error, FileNotFoundError) and error.filename == args.source
        hint = " (a URL starts with http:// or https://)" if is_missing else ""
        return f"cannot read {path}: {error.strerror}{hint}"
    return f"{name}: {error}"
