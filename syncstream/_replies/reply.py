"""LLM replies: a stream, and the accumulator that drives its clock."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from json import JSONDecodeError
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._core.defaults import GENERIC, OPENAI
from .._core.iterate import Nested
from .._core.options import ReplyOptions, StreamOptions, check_options
from .._core.stopper import Stop, Stopper
from .._core.stream import Stoppable, Stream, StreamStats
from .._core.watchdog import Alarm, log
from .._errors import (
    IncompleteStream,
    NotAnEventStream,
    ProviderError,
    StreamCancelled,
    StreamError,
    not_an_event_stream,
)
from .._formats.lines import Parser
from .._formats.ndjson import NdjsonParser
from .._formats.sse import SseParser
from .._formats.text import parse_json
from .._readers.plain import ByteSource, ParsedBody, max_event_size, read
from .ending import Standing
from .providers.base import Accumulator, Delta
from .providers.events import BareErrors
from .providers.recognise import advice_for_body

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
E = TypeVar("E", bound=Exception)
ReplySource = ByteSource | Iterable[Any]

_OWN_OPTIONS = ("require_finish", "max_reply_size")
_UNPARSABLE = (JSONDecodeError, UnicodeDecodeError)


class Reply(Stoppable[Delta], Generic[T]):
    """A model's answer: live as `Delta`s, and whole from `result()`.

    A reply that lacks its end always raises, and each error has the message so far in `partial`.
    """

    def __init__(
        self, source: ReplySource, format: type[Accumulator[T]], **given: Unpack[ReplyOptions]
    ) -> None:
        check_options(given, ReplyOptions)
        options: Any = dict(given)
        self._accumulator = accumulator = format(
            **{name: options.pop(name) for name in _OWN_OPTIONS if name in options}
        )
        self._deltas: deque[Delta] = deque()  # of the latest event, still to be delivered
        self._bare_errors = BareErrors()
        self._doubt: _Doubt | None = None
        self._broken = True  # until the stream has ended in some better way
        self._over = False
        self._other_texts: dict[int, list[str]] = {}
        self._last: list[Delta] = []  # that the accumulator held back until the end
        self._error: StreamError | None = None  # one that the stream itself does not keep
        try:
            self._stream = stream = _open(source, accumulator, options)
        except (StreamError, StreamCancelled) as error:
            self._with_partial(error)
            raise
        self._clock, self._judges_progress, self._judges_end = stream._lend_clock()
        self._parsed = _parsed_beneath(stream)
        if self._parsed is not None and isinstance(self._parsed.parser, SseParser):
            self._parsed.parser.on_unknown_line = self._bare_errors.feed
        self._connection = stream.response

    @property
    def finish_reason(self) -> str | None:
        """The provider's own value for the first choice, or `None` so far."""
        return self._accumulator.finish_reason

    @property
    def usage(self) -> dict[str, Any] | None:
        """The provider's own token counts, or `None` so far."""
        return self._accumulator.usage

    @property
    def response(self) -> Any:
        return self._stream.response

    @property
    def stats(self) -> StreamStats:
        return self._stream.stats

    def iter_text(self) -> ReplyView[str]:
        """Iterate over the first choice's text as it comes."""
        return ReplyView(self, self._next_text)

    def iter_events(self) -> ReplyView[Any]:
        """Iterate over the events as received, while they are accumulated."""
        return ReplyView(self, self._next_event)

    def snapshot(self) -> T:
        """Return a copy of the message so far. This works after an error or Ctrl-C too."""
        return self._accumulator.snapshot()

    def result(self) -> T:
        """Read to the end, and return the provider's own non-streaming JSON."""
        self._deltas.clear()
        with suppress(StopIteration):
            while True:
                self._take()
        if error := self._shortfall():
            raise error
        return self.snapshot()

    def close(self) -> None:
        """End the loop quietly and drop the connection. Returns at once, from any thread."""
        self._stream.close()

    def __next__(self) -> Delta:
        return self._next_delta(True)

    def __repr__(self) -> str:
        return (
            f"<Reply ({self._accumulator.format.name}) {self._stream._state()}: "
            f"{self.stats.events:,} events, finish_reason={self.finish_reason!r:.40}>"
        )

    def _interrupt(self) -> None:
        self._stream._interrupt()

    def _was_closed(self) -> bool:
        return self._stream._was_closed() and self._shortfall() is not None

    def _next_batch(self) -> list[Delta]:
        return ReplyView(self, self._next_delta)._next_batch()

    def _next_delta(self, wait: bool) -> Delta:
        deltas = self._deltas
        if self._stream._causes and self._stream._stopper.halted:
            deltas.clear()
        while not deltas:
            try:
                deltas += self._take(wait)[1]
            except StopIteration:
                if self._stream._stopper.halted or not self._last:
                    raise
                deltas += self._last
                self._last = []
        return deltas.popleft()

    def _next_text(self, wait: bool) -> str:
        while True:
            try:
                delta = self._next_delta(wait)
            except StopIteration:
                texts, self._other_texts = self._other_texts, {}
                if self._stream._was_closed() or self._accumulator.first_choice not in texts:
                    raise
                return "".join(texts[self._accumulator.first_choice])
            if delta.kind == "text":
                if not delta.choice:
                    return delta.text
                if self._accumulator.first_choice:  # Choice 0 may yet come, or this may be it.
                    self._other_texts.setdefault(delta.choice, []).append(delta.text)

    def _next_event(self, wait: bool) -> Any:
        self._deltas.clear()
        self._clock.resume()
        try:
            while True:
                event = self._take(wait)[0]
                if not self._accumulator.replayed:
                    return event
        finally:
            self._clock.pause()

    def _take(self, wait: bool = True) -> tuple[Any, list[Delta]]:
        """Accumulate the next event, and return it with its deltas."""
        stream, accumulator, clock = self._stream, self._accumulator, self._clock
        if not wait and not stream._ready:
            clock.pause()
            raise _WouldWait
        ending = accumulator.ending
        # Only now, and not at the finishing event: a slow loop body must not use up the grace
        # while content that would have cancelled it sits unread.
        if (was_finished := ending.standing) and self._judges_end:
            self._begin_wait()
        try:
            event = next(stream)
            try:
                if stream.response is not self._connection:
                    self._connection = stream.response
                    accumulator.reconnected()
                deltas = accumulator.feed(event)
                if ending.refused:
                    raise self._incomplete()
            except BaseException as error:
                stream._fail(error)
        except Exception as error:
            outcome = self._outcome(error)
        else:
            if accumulator.progressed and self._judges_progress:
                clock.progress()
            has_more_to_say = accumulator.progressed or not ending.standing
            if has_more_to_say and self._judges_end and not accumulator.ended:
                self._doubt = None
                if was_finished:
                    stream._source.wind_down(False)
                if clock.in_grace:
                    clock.cancel_grace()
            return event, deltas
        raise outcome

    def _begin_wait(self) -> None:
        ending, grace = self._accumulator.ending, self._stream._named.get("grace")
        self._stream._source.wind_down(True)
        if (seconds := ending.wait(grace)) is None:
            return
        if grace is not None or ending.standing >= Standing.FINISHED:
            self._doubt = None
            self._clock.begin_grace(at_most=seconds)
        elif self._doubt is None:
            self._doubt = _Doubt(self._stream._stopper, seconds)

    def _outcome(self, error: Exception) -> Exception:
        """Decide what the end of the stream means for the reply."""
        if isinstance(error, StopIteration):
            if self._stream._causes[0] is Stop.CLOSED:
                return error
            self._end(broken=self._stream._was_cut or self._bare_errors.is_unfinished)
            return self._shortfall() or error
        parsed = self._parsed
        if parsed is not None and parsed.ended and isinstance(error.__cause__, _UNPARSABLE):
            # The body ended in the middle of an event: a cut that HTTP could not see.
            return self._shortfall() or StopIteration()
        if parsed is not None and parsed.sniffer is not None and isinstance(error, ProviderError):
            error = self._error = self._error or parsed.sniffer.error()  # no event came with it
        if isinstance(error, NotAnEventStream) and (advice := advice_for_body(error.body)):
            error = self._error = self._error or not_an_event_stream(error.body, advice)
        return self._with_partial(error)

    def _end(self, *, broken: bool) -> None:
        if not self._over:
            self._over, self._broken = True, broken
            if self._stream._causes[0] is Stop.GRACE and self._doubt is not None:
                log.warning("the server went quiet after a doubtful finish; taking it as whole")
            if not broken or self._accumulator.ending.is_whole(broken=True):
                self._last = self._accumulator.finish()

    def _shortfall(self) -> StreamError | None:
        """Return the error for a reply that lacks its end, or `None` if it is whole."""
        if self._accumulator.ending.is_whole(broken=self._broken):
            return None
        self._error = self._error or self._incomplete()
        return self._with_partial(self._error)

    def _incomplete(self) -> StreamError:
        if not (self._broken and self._over) and (error := self._accumulator.unknown_format()):
            return error
        ending, events = self._accumulator.ending, self.stats.events
        after = f"after {events:,} event{'' if events == 1 else 's'}"
        if ending.refused and ending.choices:
            message = (
                f"the stream sent its last event {after}, but the model had not finished. "
                "Retry the request, or pass require_finish=False if this server never says so"
            )
        else:
            how = "was closed" if self._stream._was_closed() else "ended"
            message = (
                f"the stream {how} {after}, before the end of a reply in the "
                f"{self._accumulator.format.name} format. Retry the request"
            )
        return IncompleteStream(message, response=self.response)

    def _with_partial(self, error: E) -> E:
        ours = isinstance(error, (StreamError, StreamCancelled))
        if getattr(error, "partial", None) is None and (ours or not hasattr(error, "partial")):
            with suppress(AttributeError):  # Some exceptions take no new attributes.
                error.partial = self.snapshot()  # type: ignore[attr-defined]
        return error


class _Doubt(Alarm):
    """Ends the stream quietly some time after a doubtful finish, while the usual limits go on."""

    def __init__(self, stopper: Stopper, seconds: float) -> None:
        self._stopper = stopper
        self._deadline = monotonic() + seconds
        self.check(monotonic())

    def deadline(self) -> float:
        return self._deadline

    def expire(self, now: float) -> None:
        self._stopper.stop(Stop.GRACE)


class _WouldWait(Exception):
    pass


class ReplyView(Stoppable[T]):
    """An iterator over a reply. All share the reply's position, and closing one closes it."""

    def __init__(self, reply: Reply[Any], fetch: Callable[[bool], T]) -> None:
        self.reply = reply
        self._fetch = fetch

    def __next__(self) -> T:
        return self._fetch(True)

    def close(self) -> None:
        self.reply.close()

    def _interrupt(self) -> None:
        self.reply._interrupt()

    def _was_closed(self) -> bool:
        return self.reply._was_closed()

    def _next_batch(self) -> list[T]:
        items = [self._fetch(True)]
        with suppress(Exception):  # any but _WouldWait is raised again by the next read
            while True:
                items.append(self._fetch(False))
        return items


def _open(source: object, accumulator: Accumulator[Any], options: StreamOptions) -> Stream[Any]:
    defaults = OPENAI if accumulator.uses_openai_variables else GENERIC
    parser: Parser[Any]
    if accumulator.framing == "sse":
        parser = SseParser(max_event_size=max_event_size(options))
    else:
        parser = NdjsonParser(loads=_object_or_text, max_event_size=max_event_size(options))
    if isinstance(source, dict) or hasattr(source, "model_dump"):
        source = [source]  # The request was not streamed, which the accumulator will explain.
    if not isinstance(source, Stream):
        return read(source, parser, options, defaults, items_pass=True)
    check_options(options)
    source._configure(options, defaults)
    if "max_event_size" in options and (parsed := _parsed_beneath(source)):
        parsed.parser.max_event_size = parser.max_event_size
    return source


def _object_or_text(line: str) -> object:
    """A proxy's plain-text keep-alive is skipped in NDJSON, as it is in SSE."""
    return parse_json(line) if line.lstrip().startswith("{") else line


def _parsed_beneath(stream: Stream[Any]) -> ParsedBody[Any] | None:
    source = stream._source
    while isinstance(source, Nested):
        source = source.inner._source
    return source if isinstance(source, ParsedBody) else None
