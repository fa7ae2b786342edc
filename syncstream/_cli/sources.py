"""From the command's arguments to a stream."""

from __future__ import annotations

import getpass
import json
import os
import re
import sys
import warnings
from argparse import Namespace
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.auth import HTTPBasicAuth
from requests.structures import CaseInsensitiveDict

from .._core.stream import Stream
from .._feeds.subscription import ndjson_stream_reconnecting, sse_stream_reconnecting
from .._formats.sniff import media_type
from .._http.open import new_session, open_stream
from .._http.status import header, status_of
from .._readers.plain import lines_of, ndjson_stream, sse_or_frames, sse_stream
from .arguments import LIMITS, REPLIES, SSE_REPLIES
from .verbose import Log

# A line is only checked, so its numbers need not fit any of Python's types.
_check_json = json.JSONDecoder(parse_int=str, parse_float=str).decode


class AsSent(str):
    """A line of NDJSON, which is printed without being encoded again."""


def _as_sent(line: str) -> AsSent:
    _check_json(line)
    return AsSent(line.replace("\r", " "))  # In valid JSON that can only be white space.


class _IsNdjson(Exception):
    """A feed that was expected to be SSE has answered with this response."""

    def __init__(self, response: requests.Response) -> None:
        self.response = response


class Opener:
    def __init__(self, args: Namespace, log: Log) -> None:
        self._args = args
        self._log = log
        given = {name: getattr(args, name) for name in (*LIMITS, "max_event_size")}
        self._options = {name: value for name, value in given.items() if value is not None}
        # Whoever limits the wait for the body does not mean to wait ten minutes for the headers.
        limits = [self._options[name] for name in LIMITS if name in self._options]
        self._wait = {"response_timeout": limits[0]} if limits else {}
        self._options.pop("response_timeout", None)
        # These are the bytes that were typed, which need not be Latin-1.
        self._headers = CaseInsensitiveDict[Any]({k: os.fsencode(v) for k, v in args.header})
        self._name = (urlsplit(args.source).path if args.is_url else args.source).lower()

    def run(self, show: Callable[[Stream[Any]], None]) -> None:
        """Open the source, and pass its stream to `show`."""
        args = self._args
        if not args.is_url:
            file = sys.stdin.buffer if args.source == "-" else Path(args.source).open("rb")  # noqa: SIM115
            show(self._read(file))
            return
        with self._session() as session:
            if args.reconnect:
                self._follow(session, show)
            else:
                show(self._read(self._send(session, {}, **self._wait)))

    def _format(self, response: object) -> str:
        """Kubernetes and CouchDB send their NDJSON as application/json."""
        kind = media_type(header(response, "Content-Type"))
        named = re.search(r"\.(ndjson|jsonl?)(\.gz)?$", self._name) and kind != "text/event-stream"
        return self._args.format or ("ndjson" if named or "json" in kind else "sse")

    def _read(self, source: Any) -> Stream[Any]:
        format, options = self._format(source), self._options
        kind = media_type(header(source, "Content-Type"))
        gzip = self._args.gzip or self._name.endswith(".gz") or kind.endswith("gzip")
        if format == "lines":
            return lines_of(source, gzip=gzip, **options)
        if format == "ndjson":
            return ndjson_stream(source, loads=_as_sent, gzip=gzip, **options)
        comments = self._log.comment if self._args.verbose else None
        if format == "sse":
            return sse_stream(source, on_comment=comments, gzip=gzip, **options)
        if gzip or (comments and format in SSE_REPLIES):
            size = {name: options[name] for name in options if name == "max_event_size"}
            if format in SSE_REPLIES:
                source = sse_or_frames(source, on_comment=comments, gzip=gzip, **size)
            else:
                source = lines_of(source, gzip=gzip, **size)
        reply: Stream[Any] = REPLIES[format](source, **options)
        return reply

    def _follow(self, session: requests.Session, show: Callable[[Stream[Any]], None]) -> None:
        """The format may not be known until a request succeeds, and that may take some retries."""
        args = self._args
        options = {**self._options, **self._wait, "max_retries": args.max_retries}
        first: list[requests.Response] = []
        has_sse = False

        def connect_sse(headers: Mapping[str, str]) -> requests.Response:
            nonlocal has_sse
            response = self._send(session, headers, response_timeout=None)
            if status_of(response) == 200 and not has_sse:
                if self._format(response) == "ndjson":
                    raise _IsNdjson(response)
                has_sse = True
            return response

        def connect_ndjson(cursor: object) -> requests.Response:
            return first.pop() if first else self._send(session, {}, response_timeout=None)

        if self._format(None) == "sse":
            try:
                start = self._last_event_id()
                comments = self._log.comment
                show(
                    sse_stream_reconnecting(
                        connect_sse, cursor=start, on_comment=comments, **options
                    )
                )
                return
            except _IsNdjson as answer:
                first.append(answer.response)
        if args.last_event_id is not None:
            for response in first:
                response.close()
            raise ValueError("--last-event-id is for SSE, and this feed is NDJSON")
        show(ndjson_stream_reconnecting(connect_ndjson, loads=_as_sent, **options))

    def _last_event_id(self) -> str | None:
        """An id among the headers is where to start, and must not be sent again after that."""
        typed = self._headers.pop("Last-Event-ID", None)
        return self._args.last_event_id or (typed and os.fsdecode(typed))

    def _session(self) -> requests.Session:
        """One serves all connections, so that a load balancer's cookie is kept."""
        args, session = self._args, new_session()
        session.hooks["response"].append(self._log.response)
        if "Authorization" in self._headers:
            session.auth = lambda request: request  # Or requests would put ~/.netrc in its place.
        elif args.user is not None:
            user, colon, password = args.user.partition(":")
            password = password if colon else getpass.getpass(f"Password for {user}: ")
            session.auth = HTTPBasicAuth(os.fsencode(user), os.fsencode(password))
        if args.insecure:
            warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
        return session

    def _send(
        self, session: requests.Session, ours: Mapping[str, str], **wait: Any
    ) -> requests.Response:
        args, headers = self._args, CaseInsensitiveDict[Any](ours)
        if args.format == "sse":
            headers["Accept"] = "text/event-stream"
        elif args.format is None:
            headers["Accept"] = "text/event-stream, */*;q=0.5"
        body = b"&".join(map(_data, args.data)) if args.data else None
        if body is not None:
            is_json = body.lstrip().startswith((b"{", b"["))
            form = "application/x-www-form-urlencoded"
            headers["Content-Type"] = "application/json" if is_json else form
        headers.update(self._headers)
        method = args.request or ("GET" if body is None else "POST")
        # This goes with each request, since a session's own would lose to REQUESTS_CA_BUNDLE.
        # An empty path, as from an unset variable, would make requests check nothing.
        verify = False if args.insecure else args.cacert or None
        self._log.sending()
        return open_stream(
            method, args.source, session=session, headers=headers, data=body, verify=verify, **wait
        )


def _data(argument: str) -> bytes:
    if not argument.startswith("@"):
        return os.fsencode(argument)
    content = sys.stdin.buffer.read() if argument == "@-" else Path(argument[1:]).read_bytes()
    return content.removeprefix(BOM_UTF8)
