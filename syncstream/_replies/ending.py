"""When a reply is whole: the model has finished, and the stream has ended.

Neither is enough alone. Gateways append `[DONE]` to a stream that died, and real servers send a
finish reason in the middle of an answer. Each format reports what its events hold to an `Ending`,
which says how far the reply can be trusted if the stream stops there.
"""

import enum

GRACE = 3.0
"""Seconds to wait for usage and the last event after a finish."""
DOUBT_WAIT = 30.0
"""Seconds of silence after which a doubtful finish is believed."""
LAST_EVENT_WAIT = 0.1
"""Seconds to wait for the end of the body after the last event, so the connection is reused."""


class Standing(enum.IntEnum):
    """How far a reply has come. Each value is whole in more circumstances than the one before."""

    UNFINISHED = 0
    """Some choice lacks a finish, or there is no choice yet. No end makes this whole."""
    UNTRUSTED = 1
    """All have finished, but one has gone on after a finish before. Only a clean end will do."""
    DOUBTFUL = 2
    """All have finished, in a way that is often followed by more. A long silence will do too."""
    FINISHED = 3
    """All have finished. Even a broken connection will do."""
    ENDED = 4
    """The format's last event has come, and was believed."""


_WAITS = {
    Standing.DOUBTFUL: DOUBT_WAIT,
    Standing.FINISHED: GRACE,
    Standing.ENDED: LAST_EVENT_WAIT,
}


class Ending:
    """The rule for one reply. For each event, report its content, then its finishes, then usage.

    With `may_omit_finish`, which Chat Completions needs, usage or the last event can stand in for
    a finish that never comes. Without `require_finish`, the last event is always believed.
    """

    def __init__(self, *, may_omit_finish: bool = False, require_finish: bool = True) -> None:
        self.standing = Standing.UNFINISHED
        self.refused = False
        """Whether the last event has come and was not believed."""
        self.choices: dict[int, str | None] = {}
        """Each choice that has been seen, with the kind of its latest content."""
        self._may_omit_finish = may_omit_finish
        self.require_finish = require_finish

        self._unfinished: set[int] = set()
        self._stopped: set[int] = set()  # have been sent a finish reason, whether or not it counted
        self._finished_once: set[int] = set()  # have been sent one that counted
        self._reopened: set[int] = set()  # are unfinished because content undid their finish
        self._doubtful: set[int] = set()
        self._answered: set[int] = set()  # have had content other than reasoning

        self._untrusted = False  # whether any choice has been reopened
        self._finish_promised = False
        self._usage_promised = False
        self._usage_came = False  # since the latest content
        self._usage_runs = False  # whether this server sends a running count along with its choices

        # Events are numbered, to tell what came together.
        self._event = 0
        self._content_event = self._finish_event = -1

    @property
    def had_content(self) -> bool:
        """Whether the latest event had content."""
        return self._content_event == self._event

    def next_event(self) -> None:
        """What is reported from now on came in another event."""
        self._event += 1

    def choice(self, choice: int) -> None:
        """A choice exists, so it has to finish."""
        if choice not in self.choices:
            self.choices[choice] = None
            self._unfinished.add(choice)
            self.standing = Standing.UNFINISHED

    def content(self, choice: int, kind: str) -> None:
        """A choice has more to say. The kinds that matter are "reasoning" and "provider_tool"."""
        self._content_event = self._event
        self._usage_came = False
        if self.choices.get(choice) != kind:
            self.choices[choice] = kind
            if kind != "reasoning":
                self._answered.add(choice)
        if choice not in self._unfinished:
            self._unfinished.add(choice)
            self.standing = Standing.UNFINISHED
            if choice in self._finished_once:
                self._reopened.add(choice)
                self._untrusted = True

    def finish(self, choice: int, *, plain_stop: bool) -> bool:
        """A choice was sent a finish reason. Return whether that finished it just now."""
        self.choice(choice)
        self._stopped.add(choice)
        latest = self.choices[choice]
        if plain_stop and latest == "provider_tool" and choice in self._unfinished:
            return False  # The tool's result and the rest of the answer are still to come.

        is_news = choice in self._unfinished
        if is_news:
            self._finish_event = self._event
        self._finished_once.add(choice)
        self._unfinished.discard(choice)
        self._reopened.discard(choice)
        only_reasoned = plain_stop and latest is not None and choice not in self._answered
        if self.had_content or (only_reasoned and is_news):
            self._doubtful.add(choice)
        elif not only_reasoned:
            self._doubtful.discard(choice)
        self._judge()
        return is_news

    def promise_finish(self) -> None:
        """An event had an empty finish reason, so this server is one that sends them."""
        self._finish_promised = True

    def promise_usage(self) -> None:
        """An event had an empty usage, so this server will send one after the finish."""
        if not self._usage_promised:
            self._usage_promised = True
            self._judge()

    def usage(self, *, beside_choices: bool, calls_whole: bool = True) -> None:
        """The event has token counts. Sent on their own, they show that the model has stopped.

        `calls_whole` says that no function call is in the middle of its arguments.
        """
        with_content = self.had_content
        with_finish = self._finish_event == self._event
        before_content = beside_choices and self._content_event < 0
        self._usage_runs |= (with_content or before_content) and not with_finish
        self._usage_came = True
        if not (with_content or with_finish or (self._usage_runs and beside_choices)):
            self._doubtful.clear()
            if calls_whole:
                self._imply_finishes()
        self._judge()

    def last_event(self, *, calls_whole: bool = True) -> None:
        """The format's last event has come. It either ends the reply or is `refused`."""
        excused = self._may_omit_finish and not self._finish_promised
        implied = calls_whole and (excused or self._unfinished <= self._stopped)
        if self.choices and (not self._unfinished or implied or not self.require_finish):
            self.standing = Standing.ENDED
        else:
            self.refused = True

    def is_whole(self, *, broken: bool) -> bool:
        """Return whether the reply is whole if its stream ends now, cleanly or not."""
        return self.standing >= (Standing.FINISHED if broken else Standing.UNTRUSTED)

    def wait(self, grace: float | None) -> float | None:
        """Return the seconds of silence that would make the reply whole, or `None` if none would.

        `grace` is the caller's own, if they passed one.
        """
        if grace is None or self.standing is Standing.UNFINISHED:
            return _WAITS.get(self.standing)
        return min(grace, LAST_EVENT_WAIT) if self.standing is Standing.ENDED else grace

    def _imply_finishes(self) -> None:
        """Finish the choices for which a usage event is enough."""
        # A server that has finished one choice with a reason will do so for the others too, and
        # may send each one's usage as it goes.
        if self._may_omit_finish and self._content_event >= 0 and not self._stopped:
            self._unfinished.clear()
        self._unfinished -= self._reopened
        self._reopened.clear()

    def _judge(self) -> None:
        if self._unfinished or not self.choices:
            self.standing = Standing.UNFINISHED
        elif self._untrusted:
            self.standing = Standing.UNTRUSTED
        elif self._doubtful or (self._usage_promised and not self._usage_came):
            self.standing = Standing.DOUBTFUL
        else:
            self.standing = Standing.FINISHED
