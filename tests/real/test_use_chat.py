"""The protocol "ai-sdk", as the chat class of the `ai` npm package shows it."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import flask
import pytest

from syncstream import StreamError, openai_chat_stream, relay
from syncstream.resumable import ResumableStreams, UnknownStream
from syncstream.testing import cut, stall, wait_for

from ..samples import SAMPLES, call
from ..support import PATIENCE, SHARED, TICK, chunk, get, saw_disconnect, say, sse
from .programs import program, wsgi_server

pytestmark = pytest.mark.real

ACT = {"type": "data-act", "data": None, "transient": True}


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    folder = tmp_path_factory.mktemp("use-chat")
    options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
    command = [program("npm"), "install", *options, "--fetch-retries=0", "ai@6", "zod@4"]
    try:
        subprocess.run(command, capture_output=True, timeout=90, check=True)
    except subprocess.SubprocessError as error:
        pytest.skip(f"npm could not install the ai package: {(error.stderr or b'')[-200:]}")
    return shutil.copy(Path(__file__).with_name("use_chat.mjs"), folder)


@pytest.fixture
def go():
    """An event that a chat sets once it has resumed."""
    return threading.Event()


@pytest.fixture(params=["relay", "follow"])
def route(request):
    return request.param


@pytest.fixture
def chat(script, go):
    """A function that serves each source as the answer in one chat, and returns what is shown."""

    def run(sources, route="follow", actions=("send",)):
        app, streams, ids = flask.Flask(__name__), ResumableStreams(), {}

        @app.post("/chat")
        def send():
            id = flask.request.json["id"]
            if route == "relay":
                body = relay(sources[int(id)], protocol="ai-sdk", keepalive=TICK)
                return flask.Response(body, headers=body.headers)
            ids[id] = streams.start(sources[int(id)], protocol="ai-sdk")
            return follow(id)

        @app.get("/chat/<id>/stream")
        def follow(id):
            try:
                body = streams.follow(ids.get(id), keepalive=TICK)
            except UnknownStream:
                return "", 204
            return flask.Response(body, headers=body.headers)

        app.delete("/chat/<id>/stream", endpoint="stop")(lambda id: streams.cancel(ids[id]) or "")
        app.post("/chat/go", endpoint="go")(lambda: go.set() or "")
        turns = [{"id": str(n), "action": a} for n in range(len(sources)) for a in actions]
        with wsgi_server(app) as url:
            command = [program("node"), script, f"{url}/chat", json.dumps(turns)]
            return json.loads(subprocess.check_output(command, timeout=6 * PATIENCE))

    return run


def text_of(shown, type="text"):
    return "".join(part["text"] for part in shown["parts"] if part["type"] == type)


def test_text_reasoning_and_a_tool_loop_of_two_steps(chat, route):
    def agent(sample):
        yield (reply := sample.read(sample.whole))
        for each in reply.answer().tool_calls:
            yield {"type": "tool-output-available", "toolCallId": each.id, "output": "sunny"}
        yield openai_chat_stream([say("It is "), say("sunny.", finish="stop")])
        yield [1]

    for shown in chat([agent(sample) for sample in SAMPLES.values()], route):
        assert (shown["status"], shown["error"], shown["finish"]) == ("ready", None, "stop")
        assert [(p["type"], p.get("state"), p.get("text")) for p in shown["parts"]] == [
            ("step-start", None, None),
            ("reasoning", "done", "Hm."),
            ("text", "done", "Hi 🌍"),
            ("tool-look", "output-available", None),
            ("step-start", None, None),
            ("text", "done", "It is sunny."),
            ("data-json", None, None),
        ]
        assert (shown["calls"], shown["parts"][3]["output"]) == ([{"a": 1}], "sunny")


def test_every_recording_shows_its_answer_or_an_error(chat):
    paths = [p for name in SAMPLES for p in sorted(SHARED.glob(f"*streams/{name}/*"))]
    paths = [path for path in paths if path.suffix in (".sse", ".ndjson")]
    if not paths:
        pytest.skip("no recordings in ../shared")

    replies = [SAMPLES[path.parent.name].read(path.read_bytes()) for path in paths]
    for path, reply, shown in zip(paths, replies, chat(replies, "relay"), strict=True):
        try:
            answer = reply.answer()
        except StreamError as error:
            assert (shown["error"], shown["calls"]) == (type(error).__name__, []), path
            continue
        assert (shown["status"], shown["error"]) == ("ready", None), path
        assert text_of(shown) == answer.text + (answer.refusal or ""), path
        assert text_of(shown, "reasoning") == answer.reasoning, path
        tools = [part for part in shown["parts"] if part["type"].startswith("tool-")]
        assert "input-streaming" not in [part["state"] for part in tools], path
        offered = [(p["toolCallId"], p["type"]) for p in tools if p["state"] == "input-available"]
        assert offered == [(c.id, f"tool-{c.name}") for c in answer.tool_calls], path


def test_cut_is_an_error_and_runs_no_tool(chat, route, serve):
    servers = serve(sse(say("a"), call(0, "c", "f", "{}")), cut()), serve(cut())
    late, early = chat([openai_chat_stream(get(server)) for server in servers], route)
    for shown in (late, early):
        assert (shown["status"], shown["error"], shown["calls"]) == (
            "error",
            "IncompleteStream",
            [],
        )
    assert text_of(late) == "a"


def test_token_limit_is_reported_and_runs_no_tool(chat):
    (shown,) = chat([openai_chat_stream([call(0, "c", "f", '{"a'), chunk(finish="length")])])
    assert (shown["finish"], shown["calls"]) == ("length", [])
    assert shown["parts"][-1]["state"] == "output-error"


def test_cancel_is_an_error(chat, serve):
    server = serve(stall())
    (shown,) = chat([["a", ACT, openai_chat_stream(get(server))]], actions=["cancel"])
    assert (shown["status"], shown["error"], text_of(shown)) == ("error", "StreamCancelled", "a")
    assert saw_disconnect(server)


def test_new_page_resumes_in_mid_answer_and_gets_every_word_once(chat, serve, go):
    server = serve(sse(say("b")), wait_for(go), sse(say("c", finish="stop"), "[DONE]"))
    source = ["a", ACT, openai_chat_stream(get(server))]
    nothing, left, resumed = chat([source], actions=["resume", "leave", "resume"])
    assert (nothing["status"], nothing["parts"]) == ("ready", [])
    assert "c" not in text_of(left)
    assert (resumed["status"], resumed["finish"], text_of(resumed)) == ("ready", "stop", "abc")
