import json
import subprocess
import sys

from syncstream.testing import Script, chat_script, stall

from .samples import call
from .support import ROOT, chunk, eventually, sse


def example(name, *args):
    command = [sys.executable, ROOT / "examples" / name, *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def test_tool_loop_runs_the_calls_and_sends_their_results_back(serve):
    calls = sse(
        call(0, "a", "get_weather", '{"city": "Oslo"}'),
        call(1, "b", "get_weather", '{"ci'),
        chunk(finish="length"),
    )
    server = serve(Script(calls), chat_script("It rains.\x1b"))
    with example("tool_loop.py", server.url, "m", "Weather?") as process:
        assert (process.stdout.read(), process.wait()) == ("It rains.\n", 0)
    _, asked, good, bad = server.requests[1].json()["messages"]
    assert [each["id"] for each in asked["tool_calls"]] == ["a", "b"]
    assert (good["tool_call_id"], json.loads(good["content"])["city"]) == ("a", "Oslo")
    assert "error" in json.loads(bad["content"])


def test_resume_carries_on_after_its_process_is_killed(serve, tmp_path):
    first, second = Script("id: é1\ndata: a\n\n", stall()), Script("retry: 1\ndata: b\n\n")
    server, state = serve(first, second, Script(status=204)), tmp_path / "state"
    with example("resume.py", server.url, state) as process:
        assert process.stdout.readline() == "'a'\n"
        assert eventually(state.exists)
        process.kill()
    with example("resume.py", server.url, state) as process:
        assert (process.stdout.read(), process.wait()) == ("'b'\n", 0)
    assert server.requests[1].headers["Last-Event-ID"].encode("latin-1").decode() == "é1"
