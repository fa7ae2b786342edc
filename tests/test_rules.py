"""What stacked options come to, and the defaults by value."""

import pytest

from syncstream._core.clock import NEVER, Limit, Limits
from syncstream._core.defaults import GENERIC, OPENAI
from syncstream._core.rules import Layer, Rules

OFF = NEVER
OPTIONS = {"idle": "idle_timeout", "first": "first_event_timeout", "read": "read_timeout"}


def passed(**short):
    return {OPTIONS.get(name, name): value for name, value in short.items()}


def reader(**options):
    return Layer(passed(**options), GENERIC)


def bare(**options):
    """A layer with no defaults, such as a subscription or the grace wrapper."""
    return Layer(passed(**options))


@pytest.mark.parametrize(
    ("layers", "socket_timeout", "expected"),
    [
        ([reader()], None, (600, 600, OFF, OFF)),
        ([bare()], None, (OFF, OFF, OFF, OFF)),
        ([bare(), reader()], None, (600, 600, OFF, OFF)),
        ([reader(), bare()], None, (600, 600, OFF, OFF)),
        ([reader()], 9, (600, 600, 9, 9)),
        ([reader(idle=5)], 9, (5, 5, OFF, OFF)),
        ([reader(idle=900)], None, (900, 900, OFF, OFF)),
        ([reader(first=5)], 9, (5, 600, OFF, 9)),
        ([reader(read=20, idle=5)], 9, (5, 5, 20, 20)),
        ([reader(idle=0, read=None)], 9, (OFF, OFF, OFF, OFF)),
        ([bare(idle=5)], None, (5, 5, OFF, OFF)),
        # A passed limit replaces a default, wherever each stands.
        ([reader(), reader(idle=900)], None, (900, 900, OFF, OFF)),
        ([reader(idle=900), reader()], None, (900, 900, OFF, OFF)),
        ([reader(), bare(idle=None)], None, (OFF, OFF, OFF, OFF)),
        ([reader(idle=5), reader(first=50)], None, (50, 5, OFF, OFF)),
        # Passed limits all hold.
        ([reader(idle=5), reader(idle=8)], None, (5, 5, OFF, OFF)),
        ([reader(idle=8), reader(idle=5)], None, (5, 5, OFF, OFF)),
        ([reader(idle=5), reader(idle=None)], None, (5, 5, OFF, OFF)),
    ],
)
def test_wait_limits(layers, socket_timeout, expected):
    assert Rules(*layers).limits(socket_timeout) == Limits(*expected)


@pytest.mark.parametrize(
    ("milliseconds", "expected"), [("5000", (600, 5)), ("900000", (900, 900)), ("0", (600, OFF))]
)
def test_idle_variable_can_lengthen_the_wait_for_the_first_event_but_not_shorten_or_end_it(
    monkeypatch, milliseconds, expected
):
    monkeypatch.setenv("PI_STREAM_IDLE_TIMEOUT_MS", milliseconds)
    assert Rules(reader()).limits(None) == Limits(*expected)


def test_each_total_counts_from_its_own_call():
    early, late = bare(total_timeout=10), bare(total_timeout=4)._replace(since=7)
    for rules in (Rules(early, late), Rules(late, early)):
        assert rules.limits(None)[-2:] == (10, 0)
    assert Rules(early, late._replace(since=6)).limits(None)[-2:] == (10, 0)
    assert Rules(early, late._replace(since=5)).limits(None)[-2:] == (4, 5)
    assert Rules(bare(total_timeout=0), bare(total_timeout=None)).limits(None).total == 0


def test_reply_replaces_its_streams_options_and_defaults(monkeypatch):
    monkeypatch.setenv("PI_STREAM_FIRST_EVENT_TIMEOUT_MS", "1000")
    monkeypatch.setenv("PI_OPENAI_STREAM_FIRST_EVENT_TIMEOUT_MS", "2000")
    beneath = Rules(reader(idle=5, read=3, is_progress=bool, is_terminal=bool))
    rules = beneath.add_reply(Layer(passed(idle=50, is_progress=len, is_terminal=None), OPENAI))
    assert rules.limits(None) == rules.add(reader()).limits(None) == Limits(2, 50, 3, 3)
    assert [layer.options.get("is_progress") for layer in rules.asking] == [None, len]
    assert rules.decides_the_end()
    assert rules.add(reader(idle=7)).limits(None).idle == 7


@pytest.mark.parametrize(
    ("own", "outer", "socket_timeout", "expected"),
    [
        ({}, {}, None, (OFF, OFF, 300, 300)),
        ({}, {}, 9, (OFF, OFF, 9, 9)),
        ({"idle": 5}, {}, 9, (5, 5, 300, 300)),
        ({"idle": None}, {}, 9, (OFF, OFF, 300, 300)),
        ({"read": 900}, {"read": 7}, 9, (OFF, OFF, 900, 900)),
        ({"read": None}, {}, 9, (OFF, OFF, OFF, OFF)),
        ({}, {"read": 900}, 9, (OFF, OFF, OFF, OFF)),
        ({}, {"idle": 7}, None, (OFF, OFF, 300, 300)),
    ],
)
def test_limits_of_a_subscriptions_connection(own, outer, socket_timeout, expected):
    rules = Rules(bare(), reader(**outer))
    assert rules.connection_limits(passed(**own), socket_timeout) == Limits(*expected)


def test_grace_is_the_layers_own_or_else_the_shortest_passed_or_else_three_seconds():
    plain, long, short = bare(), bare(grace=9), bare(grace=0)
    assert (Rules(plain).grace_of(plain), Rules(plain).passed_grace()) == (3, None)
    rules = Rules(plain, long, short)
    assert [rules.grace_of(layer) for layer in (plain, long, short)] == [0, 9, 0]


def test_only_a_test_of_the_events_replaces_a_replys_own_end():
    assert not Rules(
        bare(is_progress=bool), bare(is_terminal=bool)._replace(view=4)
    ).decides_the_end()


def wrapper(name, **options):
    by_limit = dict.fromkeys([Limit.IDLE, Limit.FIRST_EVENT, Limit.GRACE], name)
    return reader(**options)._replace(hooks=by_limit, messages=by_limit)


@pytest.mark.parametrize(
    ("layers", "limit", "names"),
    [
        ([wrapper("a", idle=5), wrapper("b", idle=8)], Limit.IDLE, ["a"]),
        ([wrapper("a", idle=8), wrapper("b", idle=5)], Limit.FIRST_EVENT, ["b"]),
        ([wrapper("a", idle=1), wrapper("b", first=5)], Limit.FIRST_EVENT, ["b", "a"]),
        ([wrapper("a", idle=5), wrapper("b")], Limit.IDLE, ["a", "b"]),
        ([reader(idle=5), wrapper("b", idle=8)], Limit.IDLE, []),
        ([wrapper("a"), wrapper("b")], Limit.GRACE, ["b", "a"]),
        ([wrapper("a", read=1)], Limit.READ, []),
    ],
)
def test_limit_fires_with_the_hook_and_message_of_its_layer(layers, limit, names):
    rules = Rules(*layers)
    assert (rules.hooks(limit), rules.message(limit)) == (names, names[0] if names else None)
