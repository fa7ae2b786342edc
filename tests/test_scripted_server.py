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


def test_bug_in_a_script_is_raised_by_close():
    server = ScriptedServer(lambda _: 1 / 0)
    with pytest.raises(requests.ConnectionError):
        get(server)
    with pytest.raises(ZeroDivisionError):
        server.close()


def test_mistakes_are_refused():
    with pytest.raises(TypeError, match="Script"):
        ScriptedServer("data: a\n\n")
    with pytest.raises(ValueError, match="framing"):
        Script(framing="gzip")
    with pytest.raises(ValueError, match="line break"):
        Script(headers={"X": "a\r\nY: b"})
