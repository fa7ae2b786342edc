"""Reading a relay's source, and any replies that it yields, into the bytes of a protocol."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import Any, cast

from .._core.engine import Engine
from .._core.outcome import Stop
from .._core.rules import ITEMS
from .._core.sources import QUIET, Quiet, close_all
from .._core.stream import Stream, engine_of
from .._errors import StreamCancelled
from .._readers.sources import pulled
from .._replies.judge import DELTAS, ReplyJudge
from .._replies.providers.delta import Delta
from .._replies.reply import Reply
from .protocols import Protocol, protocol_named

_ITEMS_IN_A_CHUNK = 1000


class _Encoded(bytes):
    """An item that has been encoded already."""


class Outflow:
    """Our own streams are read on the calling thread. Only a foreign iterable needs another."""

    def __init__(self, source: Iterable[Any], protocol: str) -> None:
        if not isinstance(source, Iterable) or isinstance(source, (str, bytes, dict)):
            raise TypeError(f"relay takes a stream of items, not {type(source).__name__}")
        if hasattr(source, "iter_content"):
            raise TypeError("relay takes a stream of items, not a response; pass it to sse_stream")
        self.format = (
            _judge_of(source).accumulator.format.key if isinstance(source, Reply) else None
        )
        self.protocol = protocol_named(protocol, self.format)
        if self.protocol.reads_events and isinstance(source, Reply) and _has_been_read(source):
            raise ValueError(
                'this reply has been read, and the protocol "native" cannot send its events again; '
                "relay it first, and call answer() afterwards"
            )
        self.failure: Exception | None = None
        """Why the source is over, unless it is whole. It follows the bytes that came before it."""
        self._pending: deque[Any] = deque()  # items that have been read, and not yet encoded
        self._reply: Reply[Any] | None = None  # the one that is being relayed
        self._deltas: list[Delta] = []  # all of that reply's so far
        self._deltas_sent = 0
        self._outer: Stream[Any] | None = None
        if isinstance(source, Reply):
            self._pending.append(source)
        elif isinstance(source, Stream):
            self._outer = source
        else:
            items = _encoded(source, self.protocol)
            self._outer = Stream(Engine(pulled(items, source)))
        self._source = source

    def read(self, until: float) -> bytes | Quiet | None:
        """Return all that is at hand, `QUIET` if nothing is by `until`, or `None` at the end."""
        pieces: list[bytes] = []
        try:
            while self.failure is None and (went_on := self._step(until, pieces)):
                if chunk := b"".join(pieces):
                    return chunk
                # Input can keep coming and encode to nothing, as reasoning does in "plain".
                if went_on is QUIET or until <= monotonic():
                    return QUIET
        except Exception as error:
            self.halt(error)
        return b"".join(pieces) or None

    def ending(self, failure: Exception | None) -> bytes:
        """Return the last chunk."""
        protocol = self.protocol
        return protocol.success() if failure is None else protocol.failure(type(failure).__name__)

    def halt(self, cause: Exception) -> None:
        """Fail from any thread, without blocking."""
        if self.failure is None:
            self.failure = cause
        # The reader stores a new reply and then looks at the failure, so none is missed here.
        for stream in (self._reply, self._outer or self._source):
            if isinstance(stream, Stream):
                engine_of(stream)[0].outcome.halt(Stop.CLOSED)

    def close(self) -> None:
        """A reply is closed before the generator that yielded it, which is never resumed."""
        waiting = [item for item in self._pending.copy() if isinstance(item, Reply)]
        close_all(self._reply, *waiting, self._outer or self._source)

    def _step(self, until: float, pieces: list[bytes]) -> bool | Quiet:
        """Read or encode something. Return false once the source is over."""
        if self._reply is not None:
            return self._read_reply(self._reply, until, pieces)
        if not self._pending:
            if self._outer is None:
                return False
            items = _read(*engine_of(self._outer), until)
            if not isinstance(items, list):
                return items or False
            self._pending += items
        while self._pending and self._reply is None:
            if isinstance(item := self._pending.popleft(), Reply):
                self._deltas, self._deltas_sent = _judge_of(item).transcript.deltas, 0
                self._reply = item
                pieces.append(self.protocol.begin_reply())
                self._catch_up(pieces)
            else:
                pieces.append(item if type(item) is _Encoded else self.protocol.item(item))
        return True

    def _read_reply(self, reply: Reply[Any], until: float, pieces: list[bytes]) -> bool | Quiet:
        protocol = self.protocol
        items = _read(engine_of(reply)[0], ITEMS if protocol.reads_events else DELTAS, until)
        if items is QUIET:
            return QUIET
        if items is None:
            answer, judge = reply.answer(), _judge_of(reply)
            if protocol.reads_events and _unread(judge, ITEMS):
                raise StreamCancelled("the source was closed")
            self._catch_up(pieces)
            # Until now choice 0 might still have come. If it has not, another stands in for it.
            if (choice := judge.accumulator.first_choice) and not protocol.reads_events:
                pieces += (protocol.delta(d) for d in self._deltas if d.choice == choice)
            pieces.append(protocol.end_reply(answer))
            self._reply = None
        elif protocol.reads_events:
            pieces += map(protocol.item, items)
        else:
            self._catch_up(pieces)
        return True

    def _catch_up(self, pieces: list[bytes]) -> None:
        """Deltas are sent from the transcript, which also has those that someone else has read."""
        if self.protocol.reads_events:
            return
        deltas = self._deltas[self._deltas_sent :]
        self._deltas_sent += len(deltas)
        for delta in deltas:
            if not delta.choice:
                pieces.append(self.protocol.delta(delta))


def _judge_of(reply: Reply[Any]) -> ReplyJudge:
    return cast(ReplyJudge, engine_of(reply)[0].intake.judge)


def _unread(judge: ReplyJudge, view: int) -> int:
    return sum(1 for views, _ in judge.queue if views & view)


def _has_been_read(reply: Reply[Any]) -> bool:
    """Return whether any of its events has been taken or passed over."""
    judge = _judge_of(reply)
    return _unread(judge, ITEMS) < judge.events_queued


def _read(engine: Engine, view: int, until: float) -> list[Any] | Quiet | None:
    """Read as an engine does, but raise unless the end is a whole one."""
    items = engine.read(view, until, _ITEMS_IN_A_CHUNK)
    if items is None:
        engine.raise_error(view)
        if engine.was_cut_short():
            raise StreamCancelled("the source was closed")
    return items


def _encoded(source: Iterable[Any], protocol: Protocol) -> Iterator[Any]:
    """Encode on the iterable's own thread, before it can change an item that it has yielded.

    That thread runs only while the relay's waits for it, so the two take turns with the protocol.
    """
    iterator = iter(source)
    try:
        for item in iterator:
            if isinstance(item, Reply):
                with item:  # This closes a reply that came just as the client left.
                    yield item
            else:
                yield _Encoded(protocol.item(item))
    finally:
        if iterator is not source:
            close_all(iterator)
