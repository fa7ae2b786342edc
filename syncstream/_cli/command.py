"""Printing a stream's items, and turning failures into one line and an exit code."""

from __future__ import annotations

import io
import logging
import os
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any

import requests

from .._core.stream import Stream
from .._errors import (
    EventTooLarge,
    HTTPStatusError,
    InvalidJson,
    ProviderError,
    StreamError,
    StreamTimeout,
    WrongFormat,
)
from .._feeds.healing import wrapped_errors
from .._formats.sse import SseEvent
from .._formats.text import dump_json, printable
from .._http.status import public_url
from .._replies.reply import Reply
from .arguments import parse
from .sources import AsSent, Opener
from .verbose import Log

_EXIT_CODES: list[tuple[Any, int]] = [  # the first match counts
    (HTTPStatusError, 3),
    (requests.Timeout, 4),
    (requests.ConnectionError, 5),
    (ProviderError, 7),
    (StreamError, 6),
    (ValueError, 2),
]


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
            log = Log(args.source, enabled=args.verbose)
            with log.showing_the_library():
                Opener(args, log).run(partial(_show, args, log))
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


def _show(args: Namespace, log: Log, stream: Stream[Any]) -> None:
    try:
        with stream:
            _print(stream, args)
    finally:
        if stream.response is not None or not args.is_url:
            log.summary(stream.stats)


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
    if isinstance(item, AsSent):
        return item + "\n"
    return dump_json(item._fields() if isinstance(item, SseEvent) else item) + "\n"


def _write(text: str) -> None:
    sys.stdout.write(printable(text))
    sys.stdout.flush()


def _describe(error: Exception, args: Namespace) -> str:
    name = type(error).__name__
    if isinstance(error, StreamError):
        if str(error).endswith("pass gzip=True") and isinstance(error, InvalidJson | WrongFormat):
            return f"{name}: {str(error).removesuffix('gzip=True')}--gzip"
        # Only these errors name an option. Others may quote a server, whose words must not change.
        option = error.option if isinstance(error, StreamTimeout) else ""
        option = "max_event_size" if isinstance(error, EventTooLarge) else option
        advice = f"raise --{option.replace('_', '-')}"
        return f"{name}: {str(error).replace(f'raise {option}', advice) if option else error}"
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
