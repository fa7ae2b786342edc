import json
import sqlite3
import subprocess
import sys
from base64 import b64encode
from contextlib import closing

import pytest

from syncstream.testing import Script, chat_script, cut, stall

from .samples import SAMPLES, call, candidate
from .support import PATIENCE, ROOT, chunk, eventually, sse


def example(name, *args):
    command = [sys.executable, ROOT / "examples" / name, *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def test_tool_loop_runs_the_calls_and_sends_their_results_back(serve):
    calls = sse(
        call(0, "a", "get_weather", '{"city": "Oslo"}'),
        call(1, "b", "get_weather", "{oops}"),
        chunk(finish="tool_calls"),
    )
    server = serve(Script(calls), chat_script("It rains.\x1b"))
    with example("tool_loop.py", server.url, "m", "Weather?") as process:
        assert (process.stdout.read(), process.wait()) == ("It rains.\n", 0)
    _, asked, good, bad = server.requests[1].json()["messages"]
    assert [each["id"] for each in asked["tool_calls"]] == ["a", "b"]
    assert (good["tool_call_id"], json.loads(good["content"])["city"]) == ("a", "Oslo")
    assert "error" in json.loads(bad["content"])


# The samples call a tool that the example lacks.
RESULT = json.dumps({"error": "KeyError('look')"})
TOOL_MESSAGE = {"role": "tool", "tool_call_id": "c1", "content": RESULT}
GEMINI_PATH = "/models/m:streamGenerateContent?alt=sse"
GEMINI_RESULT = {"name": "look", "response": {"output": RESULT}}
BEDROCK_RESULT = {"toolUseId": "c1", "content": [{"text": RESULT}]}
# For each format: its path, the request's field with the history, and the turn with the result.
TOOL_TURNS = {
    "openai-chat": ("/chat/completions", "messages", TOOL_MESSAGE),
    "ollama": ("/api/chat", "messages", TOOL_MESSAGE),
    "openai-responses": (
        "/responses",
        "input",
        {"type": "function_call_output", "call_id": "c1", "output": RESULT},
    ),
    "anthropic": (
        "/messages",
        "messages",
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}],
        },
    ),
    "gemini": (
        GEMINI_PATH,
        "contents",
        {"role": "user", "parts": [{"functionResponse": GEMINI_RESULT | {"id": "c1"}}]},
    ),
    "gemini-interactions": (
        "/interactions",
        "input",
        {"type": "function_result", "call_id": "c1", "name": "look", "result": RESULT},
    ),
    "bedrock": (
        "/model/m/converse-stream",
        "messages",
        {"role": "user", "content": [{"toolResult": BEDROCK_RESULT}]},
    ),
}


@pytest.mark.parametrize("format", SAMPLES)
def test_tool_loop_speaks_every_format_and_gives_up_after_five_turns(serve, format, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii:replace")
    (path, field, result), sample = TOOL_TURNS[format], SAMPLES[format]
    server = serve(handler=lambda request: Script(sample.whole))
    with example("tool_loop.py", server.url + path, "m", "Weather?") as process:
        assert (process.stdout.read(), process.wait()) == ("Hi ?" * 5 + "\n", 1)
    (question,) = server.requests[0].json()[field]
    assert "Weather?" in str(question)
    assert b"get_weather" in server.requests[0].body
    said = sample.read(sample.whole).answer().messages
    assert server.requests[1].json()[field] == [question, *said, result]


def test_tool_loop_sends_gemini_no_id_that_it_did_not_give(serve):
    parts = {"functionCall": {"name": "look"}}, {"text": "Done."}
    server = serve(*(Script(sse(candidate(part, finishReason="STOP"))) for part in parts))
    with example("tool_loop.py", server.url + GEMINI_PATH, "m", "Weather?") as process:
        assert (process.stdout.read(), process.wait()) == ("Done.\n", 0)
    assert server.requests[1].json()["contents"][-1]["parts"] == [
        {"functionResponse": GEMINI_RESULT}
    ]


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


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to handle")
def test_watch_resumes_after_a_cut_and_after_sigterm(serve, tmp_path):
    def change(revision):
        kv = {"key": b64encode(b"job/a").decode(), "mod_revision": str(revision)}
        return json.dumps({"result": {"events": [{"kv": kv}]}}) + "\n"

    def saved():
        with closing(sqlite3.connect(path)) as database:
            return [revision for (revision,) in database.execute("SELECT revision FROM changes")]

    def run(requests, expected):
        with example("watch_to_sqlite.py", server.url, "job/", path) as process:
            try:
                server.wait_for_request(requests - 1, PATIENCE)
                assert eventually(lambda: saved() == expected)
            finally:
                process.terminate()
            if not eventually(lambda: process.poll() is not None):
                # Python does not run the handler of a signal that comes just before a blocking
                # call. If the handler did run, a second cancel changes nothing and the test fails.
                process.terminate()
            assert process.wait(PATIENCE) == 0

    path = tmp_path / "copy.db"
    server = serve(
        Script('{"result": {"created": true}}\n', change(2), change(5)[:-1], cut()),
        Script(change(5), stall()),
        Script(change(6), stall()),
    )
    run(2, [2, 5])
    run(3, [2, 5, 6])
    assert [each.json()["create_request"]["start_revision"] for each in server.requests] == [
        1,
        3,
        6,
    ]


@pytest.mark.parametrize("id", ["id: 7\n", ""])
def test_mcp_call_is_sent_once_and_resumed_only_from_an_id(serve, id):
    hello = json.dumps({"id": 1, "result": {"protocolVersion": "2025-11-25"}})
    server = serve(
        Script(hello, headers={"Content-Type": "application/json", "Mcp-Session-Id": "s"}),
        Script(status=202),
        Script(f"{id}data:\n\n", cut()),
        Script(sse({"id": 2, "method": "ping"}, {"id": 2, "result": "paid"}), stall()),
    )
    with example("mcp_call.py", server.url, "charge_card", "{}") as process:
        assert (process.stdout.read(), process.wait()) == (('"paid"\n', 0) if id else ("", 1))
    resumes = [
        (each.method, each.headers["Last-Event-ID"], each.headers["Mcp-Session-Id"])
        for each in server.requests[3:]
    ]
    assert resumes == ([("GET", "7", "s")] if id else [])
