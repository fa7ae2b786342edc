"""What a reply adds to an engine: it accumulates each event, and knows when nothing is missing."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from itertools import islice
from json import JSONDecodeError
from time import monotonic
from typing import Any

from .._core.clock import Limit
from .._core.judge import Judge, Wait
from .._core.outcome import Stop
from .._core.rules import EAGER, ITEMS, View
from .._core.sources import Aside, Connected
from .._errors import (
    IncompleteStream,
    NotAnEventStream,
    ProviderError,
    StreamCancelled,
    StreamError,
    after_events,
    not_an_event_stream,
)
from .._log import log
from .._readers.parsed import StrayLine, Unterminated
from .answer import Transcript
from .ending import Standing
from .json_views import JsonView, Path
from .providers.base import Accumulator
from .providers.delta import Delta
from .providers.events import BareErrors
from .providers.recognise import advice_for_body

# The views of a reply, besides its events. They are bits, since one entry can be in several.
DELTAS: View = 4
TEXT: View = 8
NOTHING: View = 16 | EAGER
_FIRST_JSON_VIEW: View = 32


class ReplyJudge(Judge):
    """Queues each event and then its deltas, as `(views, item)`.

    An iterator takes the entries of its own view and discards the rest, so all share one position.
    """

    def __init__(self, accumulator: Accumulator[Any]) -> None:
        super().__init__(deque())
        self.accumulator = accumulator
        self.transcript = Transcript()
        self.sent_at = 0.0
        """When the request was sent, or 0 if that is not known."""
        self.progress_at = 0.0
        """When the latest progress before the first delta came. Hedging counts from this."""
        self.first_delta_at: float | None = None
        self._ending = accumulator.ending
        self._json_views: list[JsonView] = []
        self._events = 0
        self.events_queued = 0
        self._added = 0  # how many entries the latest event made
        self._searched = (NOTHING, 0)  # a view, and how many entries are known to lack it
        self._bare_errors = BareErrors()
        self._unterminated = False  # whether the body has ended in the middle of an event
        self._dropped_json = False
        self.concluded_whole = False

    def add(self, item: Any) -> bool:
        accumulator, ending, queue = self.accumulator, self._ending, self.queue
        self._events += 1
        try:
            deltas = accumulator.feed(item)
        except StreamError:
            self._queue(accumulator.deltas)  # An error may come in the same event as some text.
            raise
        if ending.refused:
            raise self.shortfall()
        before = len(queue)
        if not accumulator.replayed:
            queue.append((ITEMS, item))
            self.events_queued += 1
        self._queue(deltas)
        self._added = len(queue) - before
        if self.first_delta_at is None and accumulator.progressed:
            self.progress_at = monotonic()
        if ending.standing or self.wait:
            self._review_wait()
        return accumulator.progressed

    def latest(self, view: View) -> list[Any]:
        entries = reversed(list(islice(reversed(self.queue), self._added)))
        return [_shown(view, item) for views, item in entries if views & view]

    def add_json_view(self, tool_index: int | None, path: Path | None) -> View:
        """Return a new view, which starts with whatever has been said so far."""
        bit = _FIRST_JSON_VIEW << len(self._json_views)
        json = JsonView(bit, tool_index, path)
        self._json_views.append(json)
        self.queue += ((bit, item) for item in json.read(self.transcript.deltas))
        if self.concluded_whole:
            self._finish_json(json)
        return bit if path is not None else bit | EAGER

    def error_of(self, view: View) -> Exception | None:
        error = next((json.error for json in self._json_views if json.view & view), None)
        if error is not None:
            self.annotate(error)
        return error and error.with_traceback(None)

    def notice(self, aside: Aside) -> None:
        if isinstance(aside, Connected):
            self._bare_errors = BareErrors()
            self._unterminated = self._dropped_json = False
            self.accumulator.reconnected()
        elif isinstance(aside, Unterminated):
            self._unterminated, self._dropped_json = True, aside.dropped_json
        elif isinstance(aside, StrayLine):
            try:
                self._bare_errors.feed(aside.line)
            except ProviderError:
                if aside.sniffer is None:
                    raise
                raise aside.sniffer.error() from None  # It came in place of the stream.

    def has(self, view: View) -> bool:
        """A poll asks after every event, so only the entries that are new are searched."""
        searched_view, count = self._searched
        fresh = len(self.queue) - (count if searched_view == view else 0)
        found = any(views & view for views, _ in islice(reversed(self.queue), fresh))
        self._searched = (view, 0 if found else len(self.queue))
        return found

    def take(self, view: View, items: list[Any], most: int) -> None:
        if not most:
            return
        queue, self._searched = self.queue, (NOTHING, 0)
        if view == NOTHING:
            queue.clear()
        elif view & EAGER:
            for views, item in queue:
                if views & view:
                    items.append(item.draft())  # One draft covers all that are waiting.
                    break
            queue.clear()
        while queue and len(items) < most:
            views, item = queue.popleft()
            if views & view:
                items.append(item.text if view == TEXT else item)
        while view == ITEMS and queue and queue[0][0] != ITEMS:
            queue.popleft()  # Whoever has an event has its deltas too.

    def is_whole(self, *, broken: bool) -> bool:
        broken = broken or self._dropped_json or self._bare_errors.is_unfinished
        return self.concluded_whole or self._ending.is_whole(broken=broken)

    def conclude(self, cause: Stop | Limit | Exception) -> Exception | None:
        if isinstance(cause, Exception):
            unparsable = isinstance(cause.__cause__, (JSONDecodeError, UnicodeDecodeError))
            if not (self._unterminated and unparsable):
                return _with_advice(cause)
            cause = Stop.CUT  # The body ended in the middle of some JSON, which HTTP cannot see.
        held_back = self.accumulator.finish(clean=cause is Stop.END)
        if not self.is_whole(broken=cause is Stop.CUT):
            self._queue([delta for delta in held_back if delta.kind == "tool_call"])
            return self.shortfall(could_be_foreign=cause is Stop.END)
        if cause is Limit.GRACE and self.wait is not None and not self.wait.suspends:
            log.warning(
                "the server went quiet for %g s after a finish that is often followed by more; "
                "the reply is taken as whole",
                self.wait.seconds,
            )
        self._complete(held_back)
        return None

    def complete(self) -> None:
        """The reply was closed when nothing was missing, so it is whole all the same."""
        if not self.concluded_whole:
            self._complete(self.accumulator.finish(clean=False))

    def _complete(self, held_back: list[Delta]) -> None:
        self._queue(held_back)
        # Until now choice 0 might still have come. If it has not, another stands in for it.
        choice = self.accumulator.first_choice
        if choice and (text := self.transcript.text(choice, "text")):
            self.queue.append((TEXT, Delta("text", text)))
        for json in self._json_views:
            self._finish_json(json)
        self.concluded_whole = True

    def annotate(self, error: Exception) -> None:
        """Give an error the message so far, unless `partial` means something else to it."""
        is_ours = isinstance(error, (StreamError, StreamCancelled))
        if getattr(error, "partial", None) is None and (is_ours or not hasattr(error, "partial")):
            with suppress(AttributeError):  # Some exceptions take no new attributes.
                error.partial = self.accumulator.snapshot()  # type: ignore[attr-defined]

    def shortfall(self, how: str = "ended", *, could_be_foreign: bool = True) -> StreamError:
        """Return the error for a reply that is not whole."""
        if could_be_foreign and (wrong_format := self.accumulator.unknown_format()):
            return wrong_format
        after = after_events(self._events)
        if self._ending.refused and self._ending.choices:
            return IncompleteStream(
                f"the stream sent its last event {after}, but the model had not finished. "
                "Retry the request, or pass require_finish=False if this server never says so"
            )
        return IncompleteStream(
            f"the stream {how} {after}, before the end of a reply in the "
            f"{self.accumulator.format.name} format. Retry the request"
        )

    def _queue(self, deltas: list[Delta]) -> None:
        if not deltas:
            return
        if self.first_delta_at is None:
            self.first_delta_at = monotonic()
        self.transcript.deltas += deltas
        for delta in deltas:
            is_text = delta.kind == "text" and not delta.choice
            self.queue.append((DELTAS | TEXT if is_text else DELTAS, delta))
        for json in self._json_views:
            for item in json.read(deltas):
                self.queue.append((json.view, item))

    def _finish_json(self, json: JsonView) -> None:
        choice = self.accumulator.first_choice
        late = json.read(self.transcript.deltas, choice) if choice else []
        last = json.finish(at_limit=self.accumulator.meaning() == "length")
        self.queue += ((json.view, item) for item in (*late, *last))

    def _review_wait(self) -> None:
        seconds = self._ending.wait(self.grace)
        suspends = self.grace is not None or self._ending.standing >= Standing.FINISHED
        wait = None if seconds is None else Wait(seconds, suspends)
        if wait != self.wait or self._ending.had_content:
            self.wait = wait


def _shown(view: View, item: Any) -> Any:
    """Return a queue's entry as a view gives it."""
    return item.text if view == TEXT else item.draft() if view & EAGER else item


def _with_advice(error: Exception) -> Exception:
    if isinstance(error, NotAnEventStream) and (advice := advice_for_body(error.body)):
        return not_an_event_stream(error.body, advice)
    return error
