"""The source behind a subscription: one connection after another."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from time import monotonic
from typing import Any

from .._core.cancel import CancelToken
from .._core.clock import NEVER
from .._core.sources import (
    Connected,
    Quiet,
    Selectable,
    Source,
    Wake,
    WithAsides,
    close_all,
    has_items,
)
from .._core.threads import ThreadSource
from .._errors import NotAnEventStream, StreamCancelled, StreamError, cut_short, drop_frames
from .._formats.lines import Parser, size_limit
from .._formats.sniff import media_type
from .._formats.sse import SseParser
from .._http.status import header, read_start, status_of
from .._log import log
from .._readers.parsed import ParsedBody
from .._readers.plain import checked_body, max_event_size
from .backoff import Policy
from .cursor import Cursor
from .healing import can_heal, never_ran
from .records import NDJSON_TYPE, FeedRecords
from .refusal import refused_with
from .target import Target

NewParser = Callable[[Any, int | None], Parser[Any]]
"""Makes a connection's parser, from the position that it resumes at and the size limit."""


class _Dial:
    """One wait and one request. It runs on a thread, so that a poll comes back on time."""

    def __init__(self, target: Target, position: Any, delay: float) -> None:
        self.response: Any = None
        self._target = target
        self._position = position
        self._delay = delay
        self._abandoned = CancelToken()
        self._body: Source[bytes] | None = None
        self._discarded = False

    def __iter__(self) -> Iterator[Source[bytes]]:
        """Yield the body, or nothing if the server says that there is no more."""
        self._abandoned.wait(self._delay)
        self.response = self._target.connect(self._position, self._abandoned)
        body = checked_body(self.response, {"cancel": self._abandoned})
        if (status := status_of(self.response)) in (202, 205):
            text = read_start(body, None, self._abandoned).decode("utf-8", "replace")
            raise NotAnEventStream(f"the server answered {status}, and opened no stream", body=text)
        self._body = body  # This is stored before the flag is read, so one side always closes it.
        if status == 204 or self._discarded:
            body.close()
        else:
            yield body

    def discard(self) -> None:
        """Close a body that has come, or will, and that nobody is going to take."""
        self._discarded = True
        if self._body is not None:
            self._body.close()

    def abandon(self, thread: threading.Thread) -> bool:
        self._abandoned.cancel()
        return True


class _Connection:
    """A request that the server accepted, and what has come of it."""

    def __init__(self, body: Source[bytes], parser: Parser[Any], start: Any, *, trusted: bool):
        """If the feed is `trusted`, a body that calls itself a feed is not asked to prove it."""
        self.type = media_type(header(body.response, "Content-Type"))
        if isinstance(parser, SseParser):
            self._needs_proof = not (trusted and self.type == "text/event-stream")
        else:
            self._needs_proof = not (trusted and NDJSON_TYPE.search(self.type))
        self.source = ParsedBody(body, parser, sniff=self._needs_proof)
        self.parser = parser
        self.start = start
        self.opened_at = monotonic()
        self.had_items = False
        self.had_a_lone_line = False
        """Whether its whole body was one line of NDJSON with no newline."""

    def judge_end(self, error: Exception | None, *, after_a_lone_line: bool) -> Exception | None:
        """Return what really ended this connection."""
        is_a_feed = self.had_items or self.source.is_event_stream
        is_in_doubt = self._needs_proof and not is_a_feed and can_heal(error)
        if is_in_doubt and isinstance(self.parser, FeedRecords):
            broken = error is not None
            if verdict := self.parser.judge_lone_line(broken=broken, again=after_a_lone_line):
                self.had_a_lone_line = True
                return verdict
        if error is None and self.type == "text/html" and not is_a_feed:
            return NotAnEventStream("the server sent an HTML page and no stream; check the URL")
        return self.source.known_error() or error


class Dialer(Source[Any]):
    """Reads a connection, or else is between two, where it reads a `_Dial` for the next."""

    def __init__(
        self,
        target: Target,
        policy: Policy,
        cursor: Cursor,
        new_parser: NewParser,
        options: Mapping[str, Any],
    ) -> None:
        """`options` holds the wait limits of each connection, and `max_event_size`."""
        self._target = target
        self._policy = policy
        self._cursor = cursor
        self._new_parser = new_parser
        self._limits = {name: value for name, value in options.items() if name.endswith("_timeout")}
        self._max_event_size = size_limit(max_event_size(options))
        self._current: Source[Any] | None = None  # Nothing is sent before the first read.
        self._connection: _Connection | None = None  # `None` between connections
        self._dial: _Dial | None = None
        self._earlier_response: Any = None
        self._earlier_bytes = 0
        self._had_a_lone_line = False
        self._has_warned = False
        self._aborted = False

    @property
    def response(self) -> Any:
        latest = None if self._dial is None else self._dial.response
        return self._earlier_response if latest is None else latest

    @property
    def bytes_read(self) -> int:  # type: ignore[override]
        return self._earlier_bytes + (0 if self._current is None else self._current.bytes_read)

    @property
    def deadline(self) -> float:  # type: ignore[override]
        return NEVER if self._current is None else self._current.deadline

    @property
    def lag(self) -> float:  # type: ignore[override]
        return 0 if self._current is None else self._current.lag

    def read(self, timeout: float | None) -> list[Any] | Quiet | None:
        items = (self._current or self._begin_dial(0)).read(timeout)
        if not isinstance(items, list):
            return items
        if (connection := self._connection) is None:
            return self._connected(items[0])
        connection.had_items = connection.had_items or has_items(items)
        if self._cursor.cursor_of is None and isinstance(connection.parser, SseParser):
            self._cursor.follow_ids(items, connection.parser.last_event_id)
            return items
        return self._cursor.follow_items(items)

    def watch(self, wake: Wake) -> Selectable | None:
        return (self._current or self._begin_dial(0)).watch(wake)

    def redial(self, error: Exception | None) -> bool:
        connection, self._connection = self._connection, None
        if isinstance(error, StreamCancelled) or (connection is None and error is None):
            return False  # With no connection and no error, the server has answered 204.
        if connection is None:
            self._policy.refused()
        elif isinstance(error, StreamError | None):
            error = connection.judge_end(error, after_a_lone_line=self._had_a_lone_line)
            self._had_a_lone_line = connection.had_a_lone_line
            self._learn_from(connection)
        else:
            return False  # This is no failure of the connection, but a signal or a bug.

        can_resume = self._cursor.parsed is not None
        may_have_run = connection or self._target.failed_after_redirect or not never_ran(error)
        repeatable = can_resume or self._target.sent_get or not may_have_run
        if error is None and not repeatable and connection and connection.parser.is_unterminated():
            error = cut_short("the body ends in the middle of an item")
        delay = self._policy.next_delay(error, self._target.name, repeatable=repeatable)
        if delay is None:
            if error is not None:
                raise error
            return False
        if connection is not None and not can_resume:
            self._warn_of_a_gap()
        if refused_with(error):  # `raise_for_status()` leaves a streaming response open.
            close_all(getattr(error, "response", None))
        drop_frames(error)
        self._begin_dial(delay)
        return True

    def known_error(self) -> Exception | None:
        return None if self._current is None else self._current.known_error()

    def abort(self) -> None:
        self._aborted = True
        if (current := self._current) is not None:
            current.abort()

    def close(self) -> None:
        if self._current is not None:
            self._current.close()
        if self._dial is not None and self._connection is None:
            self._dial.discard()
        self._target.close()

    def set_max_event_size(self, size: int | None) -> None:
        self._max_event_size = size_limit(size)
        if self._current is not None:
            self._current.set_max_event_size(size)

    def _connected(self, body: Source[bytes]) -> list[Any]:
        start = self._cursor.parsed
        parser = self._new_parser(start, self._max_event_size)
        self._connection = _Connection(body, parser, start, trusted=self._cursor.tally.judged > 0)
        self._switch_to(self._connection.source)
        return WithAsides([Connected(self._limits, body.socket_timeout)])

    def _learn_from(self, connection: _Connection) -> None:
        parser, useful = connection.parser, connection.had_items
        if isinstance(parser, SseParser):
            useful |= parser.had_id
            if parser.retry is not None:
                self._policy.retry_ms = parser.retry
        if self._cursor.cursor_of is not None:  # A server may greet every connection.
            useful = self._cursor.parsed != connection.start
        self._policy.accepted(was_useful=useful, open_for=monotonic() - connection.opened_at)

    def _warn_of_a_gap(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "the stream from %s has given no position to resume from, so events may have been "
                "missed; if the position is in the data, pass cursor_of",
                self._target.name,
            )

    def _begin_dial(self, delay: float) -> Source[Any]:
        self._earlier_response = self.response
        self._dial = dial = _Dial(self._target, self._cursor.parsed, delay)
        source = ThreadSource(dial, interrupt=dial.abandon)
        self._switch_to(source)
        return source

    def _switch_to(self, source: Source[Any]) -> None:
        before, self._current = self._current, source
        if self._aborted:  # This is read after the store above, so that no abort is missed.
            source.abort()
        if before is not None:
            self._earlier_bytes += before.bytes_read
            before.close()
