from pathlib import Path

import pytest
import requests

from syncstream import SseEvent
from syncstream.testing import Script, ScriptedServer, drip, stall

from .support import TICK, get


def test_scripts_are_played_in_order_and_the_last_repeats(serve):
    server = serve(Script("é", [b"b", SseEvent("c")]), Script(drip("de", 0), status=418))
    answers = [requests.get(server.url) for _ in range(3)]
    assert [(r.status_code, r.content.decode()) for r in answers] == [
        (200, "ébdata: c\n\n"),
        (418, "de"),
        (418, "de"),
    ]


def test_function_sees_the_request(serve):
    server = serve(handler=lambda request: Script(request.body.upper(), framing="sized"))
    assert requests.post(server.url, data=iter([b"a", b"b"])).text == "AB"
    assert repr(server.requests) == "[<Request POST on connection 0>]"


def test_closing_the_server_is_no_disconnect(serve):
    server = serve(stall())
    with get(server):
        server.close()
        assert not server.requests[0].disconnected.is_set()
    with pytest.raises(TimeoutError):
        server.wait_for_request(1, TICK)


@pytest.mark.parametrize(
    ("script", "error"),
    [
        (lambda _: Script(Path("missing").read_bytes()), FileNotFoundError),
        (Script({"error": "busy"}), TypeError),
        (Script(iter(["once"])), RuntimeError),
    ],
)
def test_bug_in_a_script_is_raised_by_close(script, error):
    server = ScriptedServer(script)
    with pytest.raises(requests.RequestException):
        [requests.get(server.url) for _ in range(2)]
    with pytest.raises(error):
        server.close()


def test_sized_body_counts_drips_and_head_gets_no_body(serve, session):
    server = serve(drip("abc", 0), framing="sized")
    assert session.head(server.url).headers["Content-Length"] == "3"
    assert session.get(server.url).text == "abc"


def test_mistakes_are_refused():
    with pytest.raises(TypeError, match="Script"):
        ScriptedServer("data: a\n\n")
    with pytest.raises(ValueError, match="framing"):
        Script(framing="gzip")
    with pytest.raises(ValueError, match="line break"):
        Script(headers={"X": "a\r\nY: b"})
