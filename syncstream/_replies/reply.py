"""The handle on a model's answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Generic, TypeVar

from .._core.clock import NEVER
from .._core.defaults import GENERIC, OPENAI
from .._core.engine import Engine
from .._core.options import ReplyOptions, check_options
from .._core.rules import ITEMS, Layer
from .._core.stream import Stream, engine_of
from .._errors import StreamError
from .._formats.lines import Parser
from .._formats.ndjson import NdjsonParser
from .._formats.text import parse_json
from .._http.socket_guard import guard_of, is_response, raw_of
from .._readers.parsed import SseInOrder
from .._readers.plain import ByteSource, max_event_size, open_engine
from .._typing import Unpack
from .answer import Answer, answer_of
from .judge import DELTAS, NOTHING, TEXT, ReplyJudge
from .providers.base import Accumulator
from .providers.delta import Delta

T = TypeVar("T")
ReplySource = ByteSource | Iterable[Any]

_ACCUMULATOR_OPTIONS = ("require_finish", "max_reply_size", "think_tags")


class Reply(Stream[Delta], Generic[T]):
    """A model's answer: live as `Delta`s, and whole from `answer()` or `result()`.

    Get one from a function such as `openai_chat_stream`. Its iterators share one position, and
    closing any of them closes the reply.

    A reply that is not whole always raises, and each error has the message so far in `partial`.
    Reading raises `IncompleteStream` if the end is missing, `ProviderError` if the provider reports
    a failure, `WrongFormat` if it is another provider's stream, `InvalidJson`, `EventTooLarge`, a
    `StreamTimeout` or `StreamCancelled`.
    """

    def __init__(
        self, source: ReplySource, format: type[Accumulator[T]], **options: Unpack[ReplyOptions]
    ) -> None:
        check_options(options, ReplyOptions)
        given: Mapping[str, Any] = options
        self._accumulator = format(**_for_accumulator(given))
        self._judge = ReplyJudge(self._accumulator)
        self._closed_early: StreamError | None = None
        try:
            engine = _engine_for(source, format.framing, given)
        except Exception as error:
            self._judge.annotate(error)
            raise
        defaults = OPENAI if format.uses_openai_variables else GENERIC
        configure(engine, self._judge, Layer(given, defaults))
        super().__init__(engine, DELTAS)

    @property
    def finish_reason(self) -> str | None:
        """The provider's own value for the first choice, or `None` so far."""
        return self._accumulator.finish_reason

    @property
    def usage(self) -> dict[str, Any] | None:
        """The provider's own token counts, or `None` so far."""
        return self._accumulator.usage

    @property
    def time_to_first_token(self) -> float | None:
        """Seconds from sending the request until the first delta was read, or `None` so far."""
        first, sent_at = self._judge.first_delta_at, self._judge.sent_at
        if first is None:
            return None
        if not sent_at and is_response(self.response):
            sent_at = guard_of(raw_of(self.response)).sent_at
            elapsed = getattr(self.response, "elapsed", None)  # from the request to its headers
            if not sent_at and isinstance(elapsed, timedelta):
                sent_at = self._engine.started_at - elapsed.total_seconds()
        return first - (sent_at if 0 < sent_at < first else self._engine.started_at)

    def iter_text(self) -> Stream[str]:
        """Iterate over the first choice's text as it comes."""
        return Stream(self._engine, TEXT)

    def iter_events(self) -> Stream[Any]:
        """Iterate over the events as received, while they are accumulated."""
        return Stream(self._engine, ITEMS)

    def iter_json(self, *, tool_index: int | None = None) -> Stream[Any]:
        """Iterate over drafts of the answer as JSON, or of the arguments of call `tool_index`.

        A draft is never wrong, only short, and the last is the whole value. Drafts share their
        finished parts, so do not change them. If the JSON turns out unfinished or invalid, this
        raises `InvalidJson` at the end of the reply.
        """
        return Stream(self._engine, self._judge.add_json_view(tool_index, None))

    def iter_json_items(self, *path: str | int, tool_index: int | None = None) -> Stream[Any]:
        """Iterate over the elements of the JSON array at `path`, each as soon as it is whole.

        With no path, the array is the top level. `tool_index` and the errors are as for
        `iter_json`. This also raises `InvalidJson` if there is no array at that path.
        """
        return Stream(self._engine, self._judge.add_json_view(tool_index, path))

    def answer(self) -> Answer:
        """Read to the end, and return the answer in one shape for every provider.

        Raises as `result()` does.
        """
        self._read_to_end()
        return answer_of(self._accumulator, self._judge.transcript, is_whole=True)

    def answer_so_far(self) -> Answer:
        """Return the answer as it stands. This works after an error or Ctrl-C too.

        Until the reply is whole it has no outcome and no tool calls, and only text in `messages`.
        """
        judge = self._judge
        return answer_of(self._accumulator, judge.transcript, is_whole=judge.concluded_whole)

    def snapshot(self) -> T:
        """Return a copy of the message so far. This works after an error or Ctrl-C too."""
        return self._accumulator.snapshot()

    def result(self) -> T:
        """Read to the end, and return the provider's own non-streaming JSON.

        Raises whatever iterating would, and `IncompleteStream` if the reply was closed early.
        """
        self._read_to_end()
        return self.snapshot()

    def _read_to_end(self) -> None:
        self._engine.read(NOTHING, NEVER, 1)
        self._engine.raise_error(NOTHING)
        if self._engine.was_cut_short():
            if self._closed_early is None:
                self._closed_early = self._judge.shortfall("was closed", could_be_foreign=False)
                self._closed_early.response = self.response
                self._judge.annotate(self._closed_early)
            raise self._closed_early.with_traceback(None)
        self._judge.complete()

    def __repr__(self) -> str:
        return (
            f"<Reply ({self._accumulator.format.name}) {self._engine.describe()}: "
            f"{self.stats.events:,} events, finish_reason={self.finish_reason!r:.40}>"
        )


def configure(engine: Engine, judge: ReplyJudge, layer: Layer) -> None:
    """Give a reply options, in place of any that it or its stream was given before."""
    judge.accumulator.configure(**_for_accumulator(layer.options))
    if "max_event_size" in layer.options:
        engine.source.set_max_event_size(layer.options["max_event_size"])
    engine.add_rules(layer, judge)


def _for_accumulator(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _ACCUMULATOR_OPTIONS if name in options}


def _engine_for(source: object, framing: str, options: Mapping[str, Any]) -> Engine:
    if isinstance(source, Stream):
        engine, _ = engine_of(source)
        if not engine.intake.tally.has_reply:  # Another reply's events are read like any iterable.
            return engine
    if isinstance(source, dict):  # boto3 returns its stream among the response's other fields.
        source = source.get("stream") or source.get("body") or source
    if isinstance(source, dict) or hasattr(source, "model_dump"):
        source = [source]  # The request was not streamed, which the accumulator will explain.
    parser: Parser[Any]
    if framing == "sse":
        parser = SseInOrder(max_event_size=max_event_size(options))
    else:
        parser = NdjsonParser(loads=_object_or_text, max_event_size=max_event_size(options))
    return open_engine(source, parser, options, items_pass=True, or_frames=True)


def _object_or_text(line: str) -> object:
    """A proxy's plain-text keep-alive is skipped in NDJSON, as it is in SSE."""
    return parse_json(line) if line.lstrip().startswith("{") else line
