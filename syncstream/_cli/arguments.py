"""The command line."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from .._replies import formats
from .._version import __version__

READERS = ("sse", "ndjson", "lines")
REPLIES: dict[str, Callable[..., Any]] = {
    "openai-chat": formats.openai_chat_stream,
    "openai-responses": formats.openai_responses_stream,
    "anthropic": formats.anthropic_stream,
    "gemini": formats.gemini_stream,
    "gemini-interactions": formats.gemini_interactions_stream,
    "bedrock": formats.bedrock_stream,
    "ollama": formats.ollama_stream,
}
SSE_REPLIES = REPLIES.keys() - {"ollama"}
"""Those whose body is SSE or AWS's frames, which its first bytes tell apart."""
LIMITS = {
    "response_timeout": "for the headers (default: the first of those below that is given)",
    "first_event_timeout": "for the first event",
    "idle_timeout": "between events; pings do not count",
    "read_timeout": "for any byte",
    "total_timeout": "for the whole body",
}

_EPILOG = """\
examples:
  syncstream --demo
  syncstream http://localhost:8000/events --reconnect -v
  syncstream http://localhost:8080/v1/chat/completions -d @request.json --format openai-chat
  syncstream http://localhost:8000/feed -H "Authorization: Bearer $TOKEN" --idle-timeout 30
  syncstream export.ndjson.gz
  syncstream saved.sse --format anthropic --json
  tail -f app.log | syncstream - --format lines

exit codes:
  0  the stream ended           5  no connection, or a cut
  1  another failure            6  the body is not in this format
  2  bad usage                  7  the provider sent an error
  3  an HTTP error status       130  Ctrl-C
  4  a timeout                  141  stdout was closed
"""


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="syncstream",
        description="Print a stream's items as JSON lines, or a model's text, as they come.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("source", nargs="?", help="an http(s) URL, a file, or - for stdin")
    add("--demo", action="store_true", help="show what this does, on a local server")
    add("--version", action="version", version=f"syncstream {__version__}")
    add(
        "-f",
        "--format",
        choices=[*READERS, *REPLIES],
        metavar="FORMAT",
        help="%(choices)s (default: ndjson if the content type or file name says so, else sse)",
    )
    add("--json", action="store_true", help="print a model's final JSON in place of its text")
    add("--gzip", action="store_true", help="decompress it (default: if its name or type says so)")
    add("-v", "--verbose", action="store_true", help="show headers, comments and timings on stderr")

    add = parser.add_argument_group("request").add_argument
    add("-H", "--header", action="append", type=_header, default=[], metavar="'NAME: VALUE'")
    add("-d", "--data", action="append", help="the body; @FILE or @- reads it. Implies POST")
    add("-X", "--request", metavar="METHOD")
    add("-u", "--user", metavar="USER:PASSWORD", help="with no colon, asks for the password")
    add("-k", "--insecure", action="store_true", help="do not check the server's certificate")
    add("--cacert", metavar="FILE", help="trust the certificates in this file")
    add("--reconnect", action="store_true", help="connect again whenever a feed drops")
    add("--last-event-id", metavar="ID", help="with --reconnect: where to start")
    add("--max-retries", type=int, metavar="N", help="with --reconnect: attempts in a row")

    add = parser.add_argument_group("limits, in seconds; 0 turns a wait's limit off").add_argument
    for name, meaning in LIMITS.items():
        add(f"--{name.replace('_', '-')}", type=_seconds, metavar="S", help=meaning)
    add("--max-event-size", type=int, metavar="BYTES", help="for one event or line")

    args = parser.parse_args(argv)
    args.is_url = (args.source or "").lower().startswith(("http://", "https://"))
    if problem := _conflict(args):
        parser.error(problem)
    return args


def _conflict(args: argparse.Namespace) -> str | None:
    if args.demo == (args.source is not None):
        return "give a URL, a file or -, or else --demo"
    if args.json and args.format not in REPLIES:
        return f"--json needs --format to be one of {', '.join(REPLIES)}"
    for_a_url = (args.header, args.data, args.request, args.user, args.insecure, args.cacert)
    if not args.is_url and (any(for_a_url) or args.reconnect):
        return "the request's options need a URL that starts with http:// or https://"
    if args.reconnect:
        if args.format not in (None, "sse", "ndjson") or args.gzip:
            return "--reconnect follows SSE and NDJSON alone, and not gzipped files"
        if args.format == "ndjson" and args.last_event_id is not None:
            return "--last-event-id is for SSE; put an NDJSON feed's position in its URL"
        if args.data or (args.request or "GET").upper() != "GET":
            return "--reconnect sends GET alone, since repeating another request may not be safe"
    elif args.last_event_id is not None or args.max_retries is not None:
        return "--last-event-id and --max-retries need --reconnect"
    if args.max_event_size is not None and args.max_event_size <= 0:
        return "--max-event-size must be positive"
    return None


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not (colon and name.strip().isascii() and name.strip()) or {"\r", "\n"} & set(text.strip()):
        raise argparse.ArgumentTypeError("write a header on one line, as 'Name: value'")
    return name.strip(), value.strip()


def _seconds(text: str) -> float:
    try:
        if (seconds := float(text)) >= 0:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not zero or more seconds")
