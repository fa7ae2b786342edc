"""The handle on a model's answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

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
from .._readers.parsed import SseInOrder
from .._readers.plain import ByteSource, max_event_size, open_engine
from .judge import DELTAS, NOTHING, TEXT, ReplyJudge
from .providers.base import Accumulator, Delta

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
ReplySource = ByteSource | Iterable[Any]

_ACCUMULATOR_OPTIONS = ("require_finish", "max_reply_size")


class Reply(Stream[Delta], Generic[T]):
    """A model's answer: live as `Delta`s, and whole from `result()`.

    A reply that is not whole always raises, and each error has the message so far in `partial`.
    Its iterators share one position, and closing any of them closes the reply.
    """

    def __init__(
        self, source: ReplySource, format: type[Accumulator[T]], **options: Unpack[ReplyOptions]
    ) -> None:
        check_options(options, ReplyOptions)
        given: Mapping[str, Any] = options
        self._accumulator = format(**{k: v for k, v in given.items() if k in _ACCUMULATOR_OPTIONS})
        self._judge = ReplyJudge(self._accumulator)
        self._closed_early: StreamError | None = None
        try:
            engine = _engine_for(source, format.framing, given)
        except Exception as error:
            self._judge.annotate(error)
            raise
        defaults = OPENAI if format.uses_openai_variables else GENERIC
        engine.add_rules(Layer(given, defaults), self._judge)
        super().__init__(engine, DELTAS)

    @property
    def finish_reason(self) -> str | None:
        """The provider's own value for the first choice, or `None` so far."""
        return self._accumulator.finish_reason

    @property
    def usage(self) -> dict[str, Any] | None:
        """The provider's own token counts, or `None` so far."""
        return self._accumulator.usage

    def iter_text(self) -> Stream[str]:
        """Iterate over the first choice's text as it comes."""
        return Stream(self._engine, TEXT)

    def iter_events(self) -> Stream[Any]:
        """Iterate over the events as received, while they are accumulated."""
        return Stream(self._engine, ITEMS)

    def snapshot(self) -> T:
        """Return a copy of the message so far. This works after an error or Ctrl-C too."""
        return self._accumulator.snapshot()

    def result(self) -> T:
        """Read to the end, and return the provider's own non-streaming JSON.

        Raises whatever iterating would, and `IncompleteStream` if the reply was closed early.
        """
        self._engine.read(NOTHING, NEVER, 1)
        self._engine.raise_error()
        if self._engine.was_cut_short():
            if self._closed_early is None:
                self._closed_early = self._judge.shortfall("was closed", could_be_foreign=False)
                self._closed_early.response = self.response
                self._judge.annotate(self._closed_early)
            raise self._closed_early.with_traceback(None)
        return self.snapshot()

    def __repr__(self) -> str:
        return (
            f"<Reply ({self._accumulator.format.name}) {self._engine.describe()}: "
            f"{self.stats.events:,} events, finish_reason={self.finish_reason!r:.40}>"
        )


def _engine_for(source: object, framing: str, options: Mapping[str, Any]) -> Engine:
    if isinstance(source, Stream):
        engine, _ = engine_of(source)
        if not engine.intake.tally.has_reply:  # Another reply's events are read like any iterable.
            if "max_event_size" in options:
                engine.source.set_max_event_size(options["max_event_size"])
            return engine
    if isinstance(source, dict) or hasattr(source, "model_dump"):
        source = [source]  # The request was not streamed, which the accumulator will explain.
    parser: Parser[Any]
    if framing == "sse":
        parser = SseInOrder(max_event_size=max_event_size(options))
    else:
        parser = NdjsonParser(loads=_object_or_text, max_event_size=max_event_size(options))
    return open_engine(source, parser, options, items_pass=True)


def _object_or_text(line: str) -> object:
    """A proxy's plain-text keep-alive is skipped in NDJSON, as it is in SSE."""
    return parse_json(line) if line.lstrip().startswith("{") else line
