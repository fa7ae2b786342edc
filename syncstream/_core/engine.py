"""The one read loop behind every stream, reply, wrapper and merge.

One reader has one engine: one source, one queue and one outcome. A `Stream` is a thin handle on
it. Wrapping a stream adds rules to its engine, and a reply adds a judge, so nothing is stacked.

Terms
-----

    handle    a `Stream`. Several can share one engine
    claim     the right to run the read loop, which one thread holds at a time
    layer     the options that one reader, wrapper or reply has added
    view      which items a handle yields: the source's own, or a reply's deltas, text or JSON
    judge     what queues the items, and decides whether an ending is whole
    whole     nothing would be missing if the stream ended now
    progress  an item that restarts the idle clock, as a ping does not
    grace     the time that a stream has to end after the last item that matters
    aside     an entry among the items that is acted on and not delivered, such as a callback

States
------

    OPEN      reading the source
    BETWEEN   a subscription is waiting to connect, or connecting. It starts here
    DRAINING  the grace has expired, and what had arrived is still being read
    ENDING    the queued items are delivered, and then the outcome
    HALTED    the queued items are dropped
    DONE      the clean-up has begun, which runs the hooks and closes the source, only once

    OPEN --the connection ends or passes its limit, and the source redials--> BETWEEN
    BETWEEN --connected--> OPEN
    OPEN, BETWEEN --the grace expires--> DRAINING
    OPEN, BETWEEN, DRAINING --the end, an error, a limit of the stream--> ENDING
    any --close, cancel, Ctrl-C, or total_timeout outside a grace--> HALTED
    ENDING, HALTED --whoever holds the claim cleans up--> DONE

BETWEEN is private to the source. DRAINING, ENDING and HALTED are flags of the `Outcome`, which any
thread may set. DONE is `_done`.

Invariants
----------

1. Only the holder of the claim reads or closes the source. Nobody waits for the claim: a reader
   that finds it taken gets an error, and `close()` leaves the work to the holder. A handle may pop
   a queued item without it. `close` and `interrupted` are for any thread, and the other methods are
   for the reading thread, between its reads.
2. A stop records its cause before it aborts the source, and the holder looks for a cause after
   letting the claim go. So no stop is missed, or mistaken for the end of the body.
3. The source is read only when everything from the previous read has been judged. So when a
   connection ends, the judge knows whether anything is missing.
4. An item is never dropped in silence. Whatever drops one records a cause, and the `Tally` does not
   count it as delivered.
5. A reported outcome changes only if a reply is then attached, which judges the ending afresh.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import monotonic
from types import TracebackType
from typing import Any

from .._errors import StreamCancelled, StreamError, interrupted_by
from .cancel import CancelToken
from .clock import NEVER, Limit
from .failures import is_network_failure
from .intake import Intake
from .judge import Judge
from .outcome import Cause, Outcome, Stop
from .rules import EAGER, Layer, View
from .sources import QUIET, Quiet, Selectable, Source, Wake
from .tally import Tally
from .threads import run_hooks
from .timer import LATE_READS, Timer


class Engine:
    def __init__(
        self,
        source: Source[Any],
        *,
        tally: Tally | None = None,
        quiet_token: CancelToken | None = None,
    ) -> None:
        """`quiet_token` is a subscription's own, which ends it as `close()` does."""
        self.source = source
        self.outcome = Outcome(source)
        self.started_at = monotonic()
        self._timer = Timer(self.outcome, source)
        self.intake = Intake(self._timer, tally or Tally())
        self._quiet_token = quiet_token
        self._tokens: list[CancelToken] = []  # They are kept alive, since one may be a timer.
        # The read claim is an entry in this dict. Unlike a lock it shows who holds it, so a reader
        # that Ctrl-C interrupts just as it takes or releases the claim can tell which happened.
        self._claim: dict[None, object] = {}
        self._done = False
        self._conclusion: Stop | Exception | None = None  # what an ending came to
        self._report: tuple[Stop | Exception, TracebackType | None] | None = None

    def add_rules(self, layer: Layer, reply: Judge | None = None) -> None:
        layer, rules = layer._replace(since=layer.since or monotonic()), self.intake.rules
        rules = rules.add(layer) if reply is None else rules.add_reply(layer)
        is_new_reply = reply is not None and reply is not self.intake.judge
        self.intake.configure(rules, reply)
        self.follow(layer.options.get("cancel"))
        self._timer.clock.set_limits(rules.limits(self.source.socket_timeout))
        self._timer.publish()
        if is_new_reply and self._conclusion is not None:
            self._conclude()  # An end that was fine for a stream may be too early for a reply.
            self._report = None

    def count_wait_since(self, since: float) -> None:
        """Count the time that a request took as time spent waiting for the first event."""
        self._timer.clock.wait(since)
        self._timer.pause()

    def follow(self, token: CancelToken | None) -> None:
        if token is not None:
            self._tokens.append(token)
            token.add_listener(self.outcome)

    def read(self, view: View, until: float, most: int) -> list[Any] | Quiet | None:
        """Wait for an item of this view, and take up to `most` of those that are then at hand.

        With `most` at 0, only wait. Return `QUIET` if the clock reading `until` came first, and
        `None` if the stream is over, in which case `error()` says why.
        """
        claim = object()
        try:
            holder = self._claim.setdefault(None, claim)
            items = self._collect(view, until, most) if holder is claim else None
            if holder is claim:
                del self._claim[None]
        except BaseException as error:
            if self._claim.get(None) is claim:
                del self._claim[None]
            self.interrupted(error)
            raise
        if self.outcome.halted:
            self._clean_up_if_unclaimed()
            return None
        if holder is not claim:
            raise two_readers()
        self.intake.tally.in_hand = ()
        return items

    def watch(self, wake: Wake) -> tuple[Selectable | None, float]:
        """Begin to wait among other streams, as `Source.watch` does.

        Also return when to read again even if nothing comes, so that the limits are judged.
        """
        outcome, intake = self.outcome, self.intake
        outcome.wake = wake  # A stop from now on calls it, and an earlier one is seen below.
        stopping = outcome.halted or outcome.ended or outcome.draining
        if stopping or intake.arrived or intake.judge.queue or not self._try(intake.look_for_end):
            wake()
            return None, NEVER
        return self.source.watch(wake), min(self._timer.wait(monotonic()), self.source.deadline)

    def pause(self) -> None:
        """The caller has stopped waiting, although the latest read came back empty."""
        self._timer.pause()

    def close(self) -> None:
        self.outcome.halt(Stop.CLOSED)
        self._clean_up_if_unclaimed()

    def interrupted(self, error: BaseException) -> None:
        """Halt because of Ctrl-C or the like, which may have struck in the middle of an item.

        Later reads raise an ordinary error, so that it is not raised again in the next cell.
        """
        self.outcome.halt(interrupted_by(error))
        self._clean_up_if_unclaimed()

    def error(self, view: View) -> Exception | None:
        """Once the stream is over, return what to raise, or `None` for a quiet end."""
        cause, traceback = self._report = self._report or self._make_report()
        # Each raise adds to an error's traceback, so it is put back as it was.
        if isinstance(cause, Exception):
            return cause.with_traceback(traceback)
        return self.intake.judge.error_of(view) if cause is Stop.END else None

    def raise_error(self, view: View) -> None:
        """Once the stream is over, raise its error if it has one."""
        if (error := self.error(view)) is not None:  # An exception with a length can be false.
            raise error

    def was_cut_short(self) -> bool:
        """Once the stream is over, return whether its quiet end was a `close()` before the end."""
        cause, _ = self._report = self._report or self._make_report()
        return cause is Stop.CLOSED and not self.intake.judge.is_whole(broken=True)

    def _collect(self, view: View, until: float, most: int) -> list[Any] | Quiet | None:
        """The read loop. Each turn takes the first step that is possible."""
        outcome, intake, judge = self.outcome, self.intake, self.intake.judge
        items: list[Any] = []
        spare_reads = LATE_READS
        while not outcome.halted:
            if judge.queue and not (view & EAGER and intake.arrived):
                intake.tally.in_hand = items
                judge.take(view, items, most)
                if len(items) == most and (most or judge.has(view)):
                    break
            if intake.arrived:
                try:  # This is `_try` written out, since it runs for every event of a reply.
                    intake.judge_next()
                except Exception as error:
                    self._fail(error)
            elif outcome.ended and not self._done:
                self._clean_up()
            elif items:
                break
            elif self._done:
                return None
            elif not spare_reads:
                return QUIET
            else:
                heard = self._read_source(until)
                if until != NEVER and until <= monotonic():
                    # A limit that has passed is settled now, however many reads that takes.
                    cost = 0 if self._timer.is_catching_up else 1
                    spare_reads = spare_reads - cost if heard else 0
        if self._timer.clock.waiting_since is not None:
            self._timer.pause()
        return items

    def _try(self, step: Callable[[], object]) -> bool:
        """Take a step that runs the caller's code or a judge. A failure ends the stream there."""
        try:
            step()
        except Exception as error:
            self._fail(error)
            return False
        return True

    def _fail(self, error: Exception) -> None:
        self.intake.arrived.clear()
        self.outcome.end(error)

    def _read_source(self, until: float) -> bool:
        """Read once, and return whether anything happened."""
        intake, timer, outcome = self.intake, self._timer, self.outcome
        may_be_ending = intake.judge.wait is not intake.wait or intake.rules.finishing
        if may_be_ending and not self._try(intake.look_for_end):
            return True
        draining = outcome.draining
        timeout = 0 if draining else timer.begin_read(until)
        is_flooded = timer.late_reads and timer.is_flooded and not draining
        try:
            items = QUIET if is_flooded else self.source.read(timeout)
        except Exception as error:
            self._source_ended(error)
            return True
        if isinstance(items, list):
            intake.receive(items)
        elif items is None or draining:
            self._source_ended(None)
        elif connection_timeout := timer.nothing_came(intake.tally.delivered):
            self._source_ended(connection_timeout)
        else:
            return outcome.draining
        return True

    def _source_ended(self, error: Exception | None) -> None:
        """Decide between another connection and the end of the stream."""
        outcome, clock = self.outcome, self._timer.clock
        self._timer.disconnected()
        if outcome.halted or outcome.ended:
            return  # This is only the abort that followed the real cause.
        is_cut = error is not None and is_network_failure(error)
        forgivable = is_cut or error is None
        if forgivable and outcome.draining:
            outcome.end(Limit.GRACE)
        elif forgivable and (clock.in_grace or self.intake.judge.is_whole(broken=is_cut)):
            outcome.end(Stop.CUT if is_cut else Stop.END)
        else:
            self._try(partial(self._redial, error))

    def _redial(self, error: Exception | None) -> None:
        if self._timer.clock.is_suspended or not self.source.redial(error):
            self.outcome.end(Stop.END if error is None else error)

    def _clean_up_if_unclaimed(self) -> None:
        """If another thread holds the claim, it finds the halt when it lets go, and does this."""
        claim = object()
        try:
            if self._claim.setdefault(None, claim) is claim and not self._done:
                self._clean_up()
        finally:
            if self._claim.get(None) is claim:
                del self._claim[None]

    def _clean_up(self) -> None:
        self._done = self._timer.retired = True
        try:
            if not self.outcome.halted:
                self._conclude()
                if isinstance(cause := self.outcome.end_cause, Limit):
                    run_hooks(self.intake.rules.hooks(cause))
        finally:
            self.source.close()

    def _conclude(self) -> None:
        error = self.intake.judge.conclude(self._explained(self.outcome.end_cause))
        self._conclusion = Stop.END if error is None else error

    def _explained(self, cause: Cause) -> Cause:
        """Return the error for a cause that is one, but is not yet fit to be raised."""
        if isinstance(cause, StopIteration):  # Raised as it is, it would pass for a clean end.
            bug = RuntimeError("a callback raised StopIteration")
            bug.__cause__ = cause
            return bug
        if not isinstance(cause, Limit) or cause is Limit.GRACE:
            return cause
        if known := self.source.known_error():
            return known
        error = self._timer.clock.error(cause, self.intake.tally.delivered)
        if (message := self.intake.rules.message(cause)) is not None:
            error.args = (message,)
        return error

    def _make_report(self) -> tuple[Stop | Exception, TracebackType | None]:
        cause: Cause | None = self._conclusion
        # The source may end well while the caller is still working through the queue. A halt after
        # that matters only if it has dropped something.
        tally = self.intake.tally
        dropped = self.outcome.halted and (self.intake.judge.queue or tally.in_hand or tally.held)
        if cause is None or (cause is Stop.END and dropped):
            cause = self._explained(self.outcome.halt_cause)
        if self._is_quiet_cancel(cause):
            cause = Stop.CLOSED
        if not isinstance(cause, Exception):
            return Stop.CLOSED if cause is Stop.CLOSED else Stop.END, None
        if isinstance(cause, StreamError) and cause.response is None:
            cause.response = self.source.response
        self.intake.judge.annotate(cause)
        return cause, cause.__traceback__

    def _is_quiet_cancel(self, cause: Cause) -> bool:
        """Stopping a subscription is routine, but a reply on it would be half an answer."""
        token = self._quiet_token
        if token is None or not token.cancelled or self.intake.tally.has_reply:
            return False
        return isinstance(cause, StreamCancelled) and cause.reason is token.reason

    def describe(self) -> str:
        """Return the state in a word or two, for a `repr`."""
        outcome = self.outcome
        if not (outcome.halted or outcome.ended):
            return "open"
        cause: Cause | None = self._conclusion
        if cause is None:
            cause = outcome.halt_cause if outcome.halted else outcome.end_cause
        if isinstance(cause, (Limit, TimeoutError)):
            return "timed out"
        if isinstance(cause, Exception):
            return f"stopped by {type(cause).__name__}"
        return "closed" if cause is Stop.CLOSED else "ended"


def two_readers() -> RuntimeError:
    return RuntimeError(
        "this stream is already being read by another thread; read it on one, and hand its "
        "items to the others through a queue"
    )
