"""The rule for when a reply is whole, apart from any format."""

import pytest

from syncstream._replies.ending import Ending, Standing

UNFINISHED, UNTRUSTED, DOUBTFUL, FINISHED, ENDED = Standing
REFUSED = "refused"

REPORTS = {
    "open": lambda ending, choice: ending.choice(choice),
    "text": lambda ending, choice: ending.content(choice, "text"),
    "think": lambda ending, choice: ending.content(choice, "reasoning"),
    "tool": lambda ending, choice: ending.content(choice, "provider_tool"),
    "stop": lambda ending, choice: ending.finish(choice, plain_stop=True),
    "length": lambda ending, choice: ending.finish(choice, plain_stop=False),
    "will_finish": lambda ending, _: ending.promise_finish(),
    "will_count": lambda ending, _: ending.promise_usage(),
    "usage": lambda ending, _: ending.usage(beside_choices=False),
    "usage_in_call": lambda ending, _: ending.usage(beside_choices=False, calls_whole=False),
    "count": lambda ending, _: ending.usage(beside_choices=True),
    "last": lambda ending, _: ending.last_event(),
    "last_in_call": lambda ending, _: ending.last_event(calls_whole=False),
}


def after(events, **options):
    """Spaces part the events, `+` joins what comes in one, and `:1` names another choice."""
    ending = Ending(**options)
    for event in events.split():
        ending.next_event()
        for report in event.split("+"):
            name, _, choice = report.partition(":")
            REPORTS[name](ending, int(choice or 0))
    return ending


def verdict(ending):
    return REFUSED if ending.refused else ending.standing


EVERY_FORMAT = {
    "": UNFINISHED,
    "usage": UNFINISHED,
    "will_count": UNFINISHED,
    "text": UNFINISHED,
    "stop": FINISHED,
    "text stop": FINISHED,
    "text stop open": FINISHED,
    "text stop open:1": UNFINISHED,
    "text stop text:1": UNFINISHED,
    "text text:1 stop": UNFINISHED,
    "text text:1 stop usage": UNFINISHED,
    "text text:1 stop stop:1": FINISHED,
    "text stop text:1 stop:1": FINISHED,
    # A finish that is often followed by more is doubtful, until something confirms it.
    "text+stop": DOUBTFUL,
    "text+length": DOUBTFUL,
    "text+stop stop": FINISHED,
    "text+stop stop:1": DOUBTFUL,
    "text+stop+count": DOUBTFUL,
    "text+stop usage": FINISHED,
    "text+stop usage_in_call": FINISHED,
    "text+stop count": FINISHED,
    "text+stop+count count": FINISHED,
    "text+count text+stop count": DOUBTFUL,
    "text+count text+stop usage": FINISHED,
    "text+count text+stop+count count": DOUBTFUL,
    "open+count text+stop count": DOUBTFUL,
    "usage text+stop count": FINISHED,
    "text count text+stop count": FINISHED,
    "think stop": DOUBTFUL,
    "think stop stop": DOUBTFUL,
    "think stop+count": DOUBTFUL,
    "think stop stop+count": FINISHED,
    "think stop usage stop": FINISHED,
    "think length": FINISHED,
    "think text stop": FINISHED,
    "text think stop": FINISHED,
    # Usage that was promised is waited for.
    "will_count stop": DOUBTFUL,
    "text stop will_count": DOUBTFUL,
    "text+will_count stop usage will_count": FINISHED,
    "text+will_count stop+count": FINISHED,
    "text+will_count usage text stop": DOUBTFUL,
    # Content undoes a finish, and the next one is trusted less.
    "text stop text": UNFINISHED,
    "text stop text stop": UNTRUSTED,
    "text stop text usage": UNTRUSTED,
    "text stop text usage_in_call": UNFINISHED,
    "text stop text+count": UNFINISHED,
    "text text:1 stop text usage": UNFINISHED,
    # A provider's own tool is followed by its result.
    "tool stop": UNFINISHED,
    "tool stop usage": UNFINISHED,
    "tool length": FINISHED,
    "tool length stop": FINISHED,
    "tool stop text stop": FINISHED,
    "tool stop last": ENDED,
    # The last event
    "last": REFUSED,
    "text stop last": ENDED,
    "text stop last_in_call": ENDED,
    "text stop text last": ENDED,
    "text stop text last_in_call": REFUSED,
    "text+will_finish last": REFUSED,
    "text+will_finish text:1 stop last": REFUSED,
}
WHERE_A_FINISH_MAY_BE_OMITTED = {
    "text usage": (FINISHED, UNFINISHED),
    "text count": (FINISHED, UNFINISHED),
    "text text:1 usage": (FINISHED, UNFINISHED),
    "text usage text stop": (FINISHED, FINISHED),
    "text usage_in_call": (UNFINISHED, UNFINISHED),
    "open usage": (UNFINISHED, UNFINISHED),
    "text+count": (UNFINISHED, UNFINISHED),
    "text+count count": (UNFINISHED, UNFINISHED),
    "text+count usage": (FINISHED, UNFINISHED),
    "text last": (ENDED, REFUSED),
    "text last_in_call": (REFUSED, REFUSED),
}


@pytest.mark.parametrize("events", EVERY_FORMAT)
def test_standing_in_every_format(events):
    assert verdict(after(events)) is EVERY_FORMAT[events]
    assert verdict(after(events, may_omit_finish=True)) is EVERY_FORMAT[events]


@pytest.mark.parametrize("events", WHERE_A_FINISH_MAY_BE_OMITTED)
def test_usage_or_the_last_event_may_stand_in_for_a_finish(events):
    verdicts = verdict(after(events, may_omit_finish=True)), verdict(after(events))
    assert verdicts == WHERE_A_FINISH_MAY_BE_OMITTED[events]


def test_without_require_finish_the_last_event_is_believed_after_any_choice():
    assert verdict(after("text last_in_call", require_finish=False)) is ENDED
    assert verdict(after("last", require_finish=False)) is REFUSED


@pytest.mark.parametrize(
    ("events", "is_news"),
    [("", True), ("text", True), ("text stop", False), ("stop text", True), ("tool", False)],
)
def test_finish_says_whether_it_finished_the_choice_just_now(events, is_news):
    assert after(events).finish(0, plain_stop=True) is is_news


def test_only_the_latest_event_counts_as_having_content():
    had = [after(events).had_content for events in ("", "open", "text", "text open")]
    assert had == [False, False, True, False]


@pytest.mark.parametrize(
    ("events", "whole", "waits"),
    [
        ("text", (False, False), (None, None, None)),
        ("stop text stop", (True, False), (None, 7, 0)),
        ("text+stop", (True, False), (30, 7, 0)),
        ("text stop", (True, True), (3, 7, 0)),
        ("text stop last", (True, True), (0.1, 0.1, 0)),
    ],
)
def test_what_each_standing_is_worth(events, whole, waits):
    ending = after(events)
    assert (ending.is_whole(broken=False), ending.is_whole(broken=True)) == whole
    assert tuple(map(ending.wait, (None, 7, 0))) == waits
