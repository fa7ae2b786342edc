"""Reading many streams in one loop, on the calling thread."""

from __future__ import annotations

import heapq
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from time import monotonic
from typing import Any, TypeVar, overload

from .._typing import Unpack
from .clock import NEVER
from .engine import Engine
from .failures import is_network_failure
from .options import GuardOptions, check_callables, check_options
from .outcome import Stop
from .poller import Poller
from .rules import Layer
from .sources import QUIET, Callback, Quiet, Source, Wake, WithAsides, aborted
from .stream import Stream, engine_of
from .tally import Tally

K = TypeVar("K")
T = TypeVar("T")

_ITEMS_BETWEEN_LOOKS = 64  # A backlog is served for this long before the sockets get another look.


@overload
def merge_streams(  # type: ignore[overload-overlap]  # A mapping is an iterable too.
    streams: Mapping[K, Stream[T]],
    *,
    on_error: Callable[[K, Exception], object] | None = None,
    **options: Unpack[GuardOptions],
) -> Stream[tuple[K, T]]: ...


@overload
def merge_streams(
    streams: Iterable[Stream[T]],
    *,
    on_error: Callable[[int, Exception], object] | None = None,
    **options: Unpack[GuardOptions],
) -> Stream[tuple[int, T]]: ...


def merge_streams(
    streams: Mapping[Any, Stream[Any]] | Iterable[Stream[Any]],
    *,
    on_error: Callable[[Any, Exception], object] | None = None,
    **options: Unpack[GuardOptions],
) -> Stream[tuple[Any, Any]]:
    """Read several streams as one `Stream` of `(key, item)`, with no thread for a live socket.

    `streams` is a mapping, or a sequence whose keys are the positions. Each member keeps its own
    order and its own limits. The merge ends when all have ended, and closing it closes them all.

    A member's error closes the rest and is raised. If you pass `on_error(key, error)`, that is
    called instead, and the rest go on. `options` apply to the whole, and add no default timeout.

    Raises `TypeError` for a member that is no stream of ours or is another merge, and `ValueError`
    for one that is given twice.
    """
    check_options(options, GuardOptions)
    check_callables(on_error=on_error)
    if isinstance(streams, Stream) or not isinstance(streams, Iterable):
        raise TypeError(f"merge_streams takes a dict or list of streams, not {_name(streams)}")
    pairs = streams.items() if isinstance(streams, Mapping) else enumerate(streams)
    members = [_Member(key, stream) for key, stream in pairs]
    if len({member.engine for member in members}) < len(members):
        raise ValueError("a stream can be merged only once, and a reply's iterators count as one")
    source = MergeSource(members, on_error)
    engine = Engine(source, tally=source.tally)
    engine.add_rules(Layer(options))
    return Stream(engine)


def _name(value: object) -> str:
    return type(value).__name__


class _Member:
    def __init__(self, key: object, stream: object) -> None:
        if not isinstance(stream, Stream):
            raise TypeError(
                f"the member {key!r} must be a stream, a subscription or a reply, not "
                f"{_name(stream)}; iterate_with_idle_timeout makes a stream of any iterable"
            )
        self.key = key
        self.engine, self.view = engine_of(stream)
        if isinstance(self.engine.source, MergeSource):
            raise TypeError(f"the member {key!r} is another merge; merge its members instead")
        self.deadline = NEVER
        """The earliest time at which the heap has this member."""


class MergeSource(Source[Any]):
    """Each read gives a turn to every member that has something to do, and takes one item of each.

    So a busy member cannot starve a quiet one, and items wait in their members' own queues.
    """

    def __init__(
        self, members: list[_Member], on_error: Callable[[Any, Exception], object] | None
    ) -> None:
        self.tally = Tally()
        self._taken = 0
        self._members = members
        self._on_error = on_error
        self._poller = poller = Poller()
        # A member holds its waker, which must not lead back here, or a dropped merge would live on.
        self._wakers = [partial(poller.wake, number) for number in range(len(members))]
        self._live = set(range(len(members)))
        self._deadlines: list[tuple[float, int]] = []  # a heap of when to judge a member's limits
        self._served = 0  # items since the latest look at the sockets
        self._error: Exception | None = None  # It is raised after the items that came before it.
        self._draining = False
        self._aborted = False
        for wake in self._wakers:
            wake()

    @property
    def bytes_read(self) -> int:  # type: ignore[override]
        return sum(member.engine.source.bytes_read for member in self._members)

    def read(self, timeout: float | None) -> list[Any] | Quiet | None:
        if self._error is not None:
            raise self._error
        if not self._live:
            return None
        ready = self._ready(NEVER if timeout is None else timeout)
        items: list[Any] = []
        is_due = self._deadlines and self._deadlines[0][0] <= monotonic()
        for number in ready | self._overdue() if is_due else ready:
            if self._aborted:
                raise aborted()
            if number in self._live and self._error is None:
                items = self._serve(number, items)
        self._served += len(items)
        is_over = self._error is not None or not self._live
        return items if ready or items or is_over else QUIET

    def watch(self, wake: Wake) -> None:
        raise NotImplementedError("a merge is never a member of another")

    def abort(self) -> None:
        if not self._aborted:
            self._aborted = True
            for member in self._members:
                member.engine.outcome.halt(Stop.CLOSED)  # That wakes the poller, too.

    def stop_input(self) -> None:
        self._draining = True
        for member in self._members:
            member.engine.outcome.drain()

    def close(self) -> None:
        self._poller.close()
        for member in self._members:
            member.engine.close()

    def __del__(self) -> None:
        """The caller may still hold the members, which must not go on without what was read."""
        # At exit the sockets are left alone, since a forked child may be reading them.
        if hasattr(self, "_aborted") and not sys.is_finalizing():
            self.abort()
            self._poller.close()

    def _ready(self, timeout: float) -> dict[int, None]:
        """Wait for input, and return the members that have some."""
        if self._poller.has_woken and self._served < _ITEMS_BETWEEN_LOOKS:
            self._served += 1
            return self._poller.take_woken()
        self._served = 0
        if self._deadlines:
            timeout = min(timeout, self._deadlines[0][0] - monotonic())
        return self._poller.wait(timeout)

    def _overdue(self) -> dict[int, None]:
        overdue: dict[int, None] = {}
        now = monotonic()
        while self._deadlines and self._deadlines[0][0] <= now:
            deadline, number = heapq.heappop(self._deadlines)
            if deadline == self._members[number].deadline:
                self._members[number].deadline = NEVER
                overdue[number] = None
        return overdue

    def _serve(self, number: int, items: list[Any]) -> list[Any]:
        """Give a member its turn, and return `items` with whatever that adds."""
        member = self._members[number]
        got = member.engine.read(member.view, 0, 1)
        if got is None:
            return self._retire(number, items)
        if got is not QUIET:
            items.append((member.key, got[0]))
            self._taken += 1
            if (tally := member.engine.intake.tally).follows_merges:
                tally.lend(self.tally, self._taken)
        socket, deadline = member.engine.watch(self._wakers[number])
        self._poller.watch(number, socket)
        # A deadline mostly moves later, and then the entry in the heap is left to come due early.
        if deadline < member.deadline:
            member.deadline = deadline
            heapq.heappush(self._deadlines, (deadline, number))
        return items

    def _retire(self, number: int, items: list[Any]) -> list[Any]:
        member = self._members[number]
        self._live.remove(number)
        self._poller.watch(number, None)
        error = member.engine.error(member.view)
        if error is not None and self._draining and is_network_failure(error):
            return items  # The merge's grace has cut this member off, which is no failure.
        if error is not None and self._on_error is not None:
            return WithAsides([*items, Callback(self._on_error, member.key, error)])
        self._error = error
        return items
