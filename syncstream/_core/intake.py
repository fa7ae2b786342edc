"""From what a source has read to what the caller may take: the queue, and the questions asked."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from time import monotonic
from typing import Any

from .clock import NEVER, Clock
from .judge import Judge, Wait
from .rules import ITEMS, Layer, Rules
from .sources import Aside, Callback, Connected, has_items
from .tally import Tally
from .timer import Timer


class Intake:
    """Puts each item before the caller's predicates and the judge, and tells the timer the verdict.

    An item waits in `arrived` until it is wanted. So a predicate or `on_comment` runs just before
    the caller would see that item, and a reply's snapshot holds only what has been read from it.
    When there is nothing to ask, a read's items go straight to the judge's queue.
    """

    def __init__(self, timer: Timer, tally: Tally) -> None:
        self.rules = Rules()
        self.tally = tally
        self.judge = Judge(tally.ready)
        self.arrived: deque[Any] = deque()
        self.first_arrival: float | None = None
        self.wait: Wait | None = None
        """The reply's wait for its end, as last given to the clock."""
        self._timer = timer
        self._asks = False
        self._timer_knows = False  # whether it has been told of progress since the latest input

    def configure(self, rules: Rules, reply: Judge | None) -> None:
        self.rules, self._timer_knows = rules, False
        self.judge = reply or self.judge
        self.judge.grace = rules.passed_grace()
        self.tally.has_reply |= reply is not None
        self._asks = self.tally.has_reply or bool(rules.asking)
        if self._asks:  # The newcomer must see the items that are waiting, too.
            self.tally.judged -= len(self.tally.ready)
            self.arrived.extendleft(reversed(self.tally.ready))
            self.tally.ready.clear()

    def receive(self, items: list[Any]) -> None:
        """Take the result of a read."""
        if self.first_arrival is None and has_items(items):
            self.first_arrival = monotonic()
        if items and type(items) is list and not self._asks:
            self.tally.ready.extend(items)
            self.tally.judged += len(items)
            self._timer.progress()
        else:
            self.arrived += items
            self._timer.heard()
            self._timer_knows = False

    def judge_next(self) -> None:
        item = self.arrived.popleft()
        if isinstance(item, Aside):
            self._act_on(item)
        elif self.rules.asking:
            if self._ask(item):
                self._timer.progress()
        else:
            progress = self.judge.add(item)
            self.tally.judged += 1
            if progress and not self._timer_knows:
                self._timer_knows = True
                self._timer.progress()

    def look_for_end(self) -> None:
        """Before a read, start or cancel the wait for the end.

        A reply's wait starts only here, and not at its finish. Otherwise a slow loop body could
        use it up while the content that would have cancelled it sat unread.
        """
        clock, wait = self._timer.clock, self.judge.wait
        if wait is not self.wait:
            self.wait = wait
            if wait is None or self.rules.decides_the_end():
                wait = Wait(NEVER, suspends=False)
            clock.await_reply(monotonic() + wait.seconds, suspends=wait.suspends)
            self._timer.publish()
        for layer in self.rules.finishing:
            since = layer.finished_at() if layer.finished_at and not clock.in_grace else None
            if since is not None:
                self._begin_grace(layer, since)

    def _ask(self, item: Any) -> bool:
        """Add an item, and return whether it is progress by the caller's tests or the judge's."""
        # The idle clock runs here too, or a backlog of items that are no progress would stop it.
        self._timer.wait(monotonic())
        layers, votes = self.rules.asking, []
        for layer in layers:  # These are first, so an item is not delivered if a predicate raises.
            if layer.view == ITEMS:
                votes.append(self._vote(layer, (item,)))
        progress = self.judge.add(item)
        self.tally.judged += 1
        if len(votes) < len(layers):
            votes += [self._vote(x, self.judge.latest(x.view)) for x in layers if x.view != ITEMS]
        return False not in votes and (progress or True in votes)

    def _vote(self, layer: Layer, items: Iterable[Any]) -> bool | None:
        """Return whether a layer finds progress among these, or `None` if it has no such test."""
        is_progress = layer.options.get("is_progress")
        is_terminal = layer.options.get("is_terminal")
        found = False
        for item in items:
            if is_progress and is_progress(item):
                found = True
            if is_terminal and not self._timer.clock.in_grace and is_terminal(item):
                self._begin_grace(layer, monotonic())
        return found if is_progress else None

    def _begin_grace(self, layer: Layer, since: float) -> None:
        if not since <= monotonic():
            raise ValueError(
                f"finished_at() returned {since}, which is in the future; "
                "it must be a reading of time.monotonic(), not time.time()"
            )
        self._timer.clock.begin_grace(since + self.rules.grace_of(layer))
        self._timer.publish()

    def _act_on(self, aside: Aside) -> None:
        if isinstance(aside, Callback):
            aside.function(*aside.arguments)
            return
        if isinstance(aside, Connected):
            limits = self.rules.connection_limits(aside.options, aside.socket_timeout)
            self._timer.connection, self._timer_knows = Clock(limits), False
        self.judge.notice(aside)
