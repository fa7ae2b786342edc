import pytest

import syncstream
from syncstream import FirstEventTimeout, IdleTimeout, ResponseTimeout, open_stream, sse_stream
from syncstream.testing import pause, stall

from .support import TICK, A, data, drain, get, say, sse

NAMES = {
    "idle": "PI_STREAM_IDLE_TIMEOUT_MS",
    "openai_idle": "PI_OPENAI_STREAM_IDLE_TIMEOUT_MS",
    "first": "PI_STREAM_FIRST_EVENT_TIMEOUT_MS",
    "openai_first": "PI_OPENAI_STREAM_FIRST_EVENT_TIMEOUT_MS",
}
IDLE = syncstream.get_stream_idle_timeout
OPENAI_IDLE = syncstream.get_openai_stream_idle_timeout
FIRST = syncstream.get_stream_first_event_timeout
OPENAI_FIRST = syncstream.get_openai_stream_first_event_timeout


@pytest.fixture
def export(monkeypatch):
    return lambda **values: [monkeypatch.setenv(NAMES[k], str(v)) for k, v in values.items()]


@pytest.mark.parametrize(
    ("function", "args", "variables", "expected"),
    [
        (IDLE, (), {}, 600),
        (IDLE, (5,), {"idle": ""}, 5),
        (IDLE, (0,), {}, None),
        (IDLE, (5,), {"openai_idle": 2000}, 2),
        (IDLE, (5,), {"idle": " 1500 ", "openai_idle": 2000}, 1.5),
        (IDLE, (5,), {"idle": 0, "openai_idle": 2000}, None),
        (OPENAI_IDLE, (5,), {"idle": 1500, "openai_idle": 2000}, 2),
        (OPENAI_IDLE, (5,), {"idle": 1500}, 1.5),
        (FIRST, (), {"openai_first": 1}, 600),
        (FIRST, (900,), {}, 900),
        (FIRST, (3, 5), {}, 5),
        (FIRST, (900, 5), {"first": 1000}, 1),
        (FIRST, (900,), {"first": 0}, None),
        (OPENAI_FIRST, (900,), {"openai_first": 1000, "first": 0}, 1),
        (OPENAI_FIRST, (900,), {"openai_first": 0, "first": 1000}, None),
        (OPENAI_FIRST, (900,), {"first": 0}, None),
        (OPENAI_FIRST, (900,), {"first": 1000}, 900),
        (OPENAI_FIRST, (None, 5), {"first": 1000}, 1),
        (OPENAI_FIRST, (None, 5), {}, 5),
    ],
)
def test_order_of_defaults(export, function, args, variables, expected):
    export(**variables)
    assert function(*args) == expected


@pytest.mark.parametrize("value", ["5s", "nan", "-1"])
def test_value_that_is_no_number_warns_and_is_ignored(export, value):
    export(idle=value, openai_idle=2000)
    with pytest.warns(UserWarning, match=NAMES["idle"]):
        assert IDLE() == 2


def test_streams_follow_the_variables_unless_the_caller_names_a_limit(serve, export):
    export(idle=TICK * 1000)
    drain(sse_stream(get(serve(A, stall()))), IdleTimeout)
    assert data(sse_stream(get(serve(A, pause(3 * TICK), A)), idle_timeout=None)) == ["a", "a"]


def test_first_event_variable_beats_a_lone_idle_timeout(serve, export):
    export(first=TICK * 1000)
    drain(sse_stream(get(serve(stall())), idle_timeout=None), FirstEventTimeout)
    with pytest.raises(ResponseTimeout):
        open_stream("GET", serve(before=stall()).url)


@pytest.mark.parametrize("wrap", [lambda response: response, sse_stream])
def test_openai_replies_follow_the_openai_variables(serve, export, wrap):
    export(idle=0, openai_idle=TICK * 1000)
    drain(syncstream.openai_chat_stream(wrap(get(serve(sse(say("a")), stall())))), IdleTimeout)
