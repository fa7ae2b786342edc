"""llama.cpp and Ollama on a small model: a streamed reply equals the same request unstreamed."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
import requests

from syncstream import (
    CancelToken,
    FirstEventTimeout,
    IncompleteStream,
    ResponseTimeout,
    StreamCancelled,
    TotalTimeout,
    anthropic_stream,
    ollama_stream,
    open_reply,
    open_stream,
    openai_chat_stream,
    openai_responses_stream,
)
from syncstream.testing import Script

from ..support import ROOT, SHARED, chunk, drain, say, sse
from .programs import free_port, nginx, program, running

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

KIT = SHARED / "real-servers"
QUESTION = [{"role": "user", "content": "Name three colours."}]
ENDLESS = {"messages": QUESTION, "stream": True, "ignore_eos": True, "max_tokens": 2000}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    if not KIT.is_dir():
        pytest.skip("no model recipe in ../shared/real-servers")
    path = tmp_path_factory.mktemp("model") / "smol.gguf"
    made = subprocess.run([sys.executable, KIT / "make_model.py", path], capture_output=True)
    if made.returncode:
        pytest.skip(f"the model could not be made: {made.stderr.splitlines()[-1]!r}")
    return path


@contextmanager
def llama_server(request, folder, *more):
    binary, port = program("llama-server"), free_port()
    command = [
        *(binary, "-m", request.getfixturevalue("model"), "--host", "127.0.0.1", "--port", port),
        *("-t", 1, "-np", 1, "-c", 2048, "--offline", "--no-ui", "--no-cache-prompt"),
        *("--chat-template-file", KIT / "tools.jinja", *more),
    ]
    with running(command, f"http://127.0.0.1:{port}/health", folder) as process:
        yield f"http://127.0.0.1:{port}", process


@pytest.fixture(scope="module")
def llama(request, tmp_path_factory):
    with llama_server(request, tmp_path_factory.mktemp("llama")) as (url, _):
        yield url


@pytest.fixture(scope="module")
def ollama(request, tmp_path_factory):
    binary, folder = program("ollama"), tmp_path_factory.mktemp("ollama")
    model, host = request.getfixturevalue("model"), f"127.0.0.1:{free_port()}"
    (folder / "Modelfile").write_text(f"FROM {model}\nPARAMETER num_thread 1\n")
    env = {"HOME": str(folder), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    with running([binary, "serve"], f"http://{host}", folder, **env):
        subprocess.run(
            [binary, "create", "m"], cwd=folder, env=env, check=True, capture_output=True
        )
        yield f"http://{host}"


def chat_content(result):
    message = result["choices"][0]["message"]
    calls = [call["function"] for call in message.get("tool_calls") or []]
    return message["content"] or "", [(f["name"], json.loads(f["arguments"])) for f in calls]


def messages_content(result):
    blocks = result["content"]
    calls = [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
    return "".join(block.get("text", "") for block in blocks), calls


def responses_content(result):
    items = result["output"]
    calls = [(i["name"], json.loads(i["arguments"])) for i in items if "arguments" in i]
    return "".join(part["text"] for item in items for part in item.get("content", [])), calls


APIS = {
    "/v1/chat/completions": (openai_chat_stream, chat_content),
    "/v1/messages": (anthropic_stream, messages_content),
    "/v1/responses": (openai_responses_stream, responses_content),
    "/api/chat": (ollama_stream, lambda result: (result["message"]["content"], [])),
}


def request_for(path, with_tool):
    body = {"model": "m", "temperature": 0, "max_tokens": 30, "messages": QUESTION}
    if with_tool:
        body = json.loads((KIT / "tool-call-request.json").read_bytes())
        function = body["tools"][0]["function"]
    if path == "/v1/messages" and with_tool:
        body["tools"] = [{"name": function["name"], "input_schema": function["parameters"]}]
        body["tool_choice"] = {"type": "any"}
    elif path == "/v1/responses":
        body["input"] = [{"type": "message", **message} for message in body.pop("messages")]
        body["max_output_tokens"] = body.pop("max_tokens")
        if with_tool:
            body["tools"] = [{"type": "function", **function}]
    elif path == "/api/chat":
        body["options"] = {"temperature": 0, "num_predict": 30}
    return body


def compare(url, path, with_tool):
    (read, content), body = APIS[path], request_for(path, with_tool)
    requests.post(url + path, json=body | {"stream": False})  # so that both find the same cache
    text, calls = content(requests.post(url + path, json=body | {"stream": False}).json())
    reply = read(open_stream("POST", url + path, json=body | {"stream": True}))
    deltas = list(reply)
    assert content(reply.result()) == (text, calls)
    assert "".join(delta.text for delta in deltas if delta.kind == "text") == text
    if with_tool:
        live = [delta for delta in deltas if delta.tool_index == 0]
        assert (live[-1].tool_name, json.loads("".join(d.text for d in live))) == calls[0]
    else:
        assert text


@pytest.mark.parametrize("with_tool", [False, True])
@pytest.mark.parametrize("path", list(APIS)[:3])
def test_llama_server(llama, path, with_tool):
    compare(llama, path, with_tool)


@pytest.mark.parametrize("path", APIS)
def test_ollama(ollama, path):
    compare(ollama, path, with_tool=False)


def test_cancel_frees_llama_servers_one_slot(llama):
    url, token = f"{llama}/v1/chat/completions", CancelToken()
    first = openai_chat_stream(open_stream("POST", url, json=ENDLESS, cancel=token))
    next(first)
    with pytest.raises(ResponseTimeout):
        open_stream("POST", url, json=ENDLESS, response_timeout=0.5)
    token.cancel()
    drain(first, StreamCancelled)
    # Left alone, the first would hold the slot for a minute or so.
    with openai_chat_stream(open_stream("POST", url, json=ENDLESS, response_timeout=8)) as second:
        assert next(second).text


def test_server_killed_behind_nginx_is_incomplete(request, tmp_path):
    with (
        llama_server(request, tmp_path) as (upstream, process),
        nginx(tmp_path, f"location / {{ proxy_pass {upstream}; }}") as url,
    ):
        reply = openai_chat_stream(open_stream("POST", f"{url}/v1/chat/completions", json=ENDLESS))
        first = next(reply.iter_text())
        process.kill()
        rest, error = drain(reply.iter_text(), IncompleteStream)
    assert chat_content(error.partial)[0] == first + "".join(rest)


def test_server_killed_behind_a_gateway_that_appends_done_is_incomplete(request, tmp_path, serve):
    def forward(url, body):
        with suppress(requests.RequestException), requests.post(url, data=body, stream=True) as up:
            yield from up.iter_content(None)
        yield b"data: [DONE]\n\n"

    with llama_server(request, tmp_path) as (upstream, process):
        url = f"{upstream}/v1/chat/completions"
        gateway = serve(handler=lambda request: Script(forward(url, request.body)))
        reply = openai_chat_stream(open_stream("POST", gateway.url, json=ENDLESS))
        first = next(reply.iter_text())
        process.kill()
        rest, error = drain(reply.iter_text(), IncompleteStream)
    assert "last event" in str(error)
    assert chat_content(error.partial)[0] == first + "".join(rest)


RESULT = '{"celsius": 7}'
RESULTS = {
    "openai-chat": lambda id: {"role": "tool", "tool_call_id": id, "content": RESULT},
    "openai-responses": lambda id: {
        "type": "function_call_output",
        "call_id": id,
        "output": RESULT,
    },
    "anthropic": lambda id: {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": id, "content": RESULT}],
    },
}


def sender(url, path, body):
    return lambda: APIS[path][0](open_stream("POST", url + path, json=body))


@pytest.mark.parametrize("path", list(APIS)[:3])
def test_two_turns_of_a_tool_loop(llama, path):
    body, answers = request_for(path, with_tool=True), []
    body["stream_options"] = {"include_usage": True}  # Only the chat format has to be asked.
    history = body.get("input") or body["messages"]
    for _ in range(2):
        answers.append(answer := open_reply(sender(llama, path, body)).answer())
        history += answer.messages
        history += [RESULTS[answer.format](call.id) for call in answer.tool_calls]
        body["tool_choice"] = {"type": "none"} if answer.format == "anthropic" else "none"
    first, second = answers
    assert first.outcome == "tool_calls"
    assert (first.tool_calls[0].name, first.tool_calls[0].json()) == (
        "get_weather",
        {"city": "Paris"},
    )
    assert second.outcome in ("stop", "length", "tool_calls")  # The model is very small.
    assert second.messages
    # The server has put both the call and its result into the second prompt.
    assert second.usage.input > first.usage.input + first.usage.output


def test_example_tool_loop(request, tmp_path, serve):
    """The model is too small to choose a tool, so a gateway gives it examples on the first turn."""

    def forward(sent):
        body = json.loads(sent.body)
        key = "input" if "input" in body else "messages"
        if len(body[key]) == 1:
            body = request_for(sent.path, with_tool=True)
        else:
            body |= {"tools": [], "temperature": 0}
        answer = requests.post(upstream + sent.path, json=body)
        return Script(answer.content, status=answer.status_code)

    with llama_server(request, tmp_path, "-n", 60) as (upstream, _):
        for path in list(APIS)[:3]:
            gateway = serve(handler=forward)
            url = gateway.url.rstrip("/") + path
            command = [
                sys.executable,
                ROOT / "examples/tool_loop.py",
                url,
                "m",
                "Weather in Paris?",
            ]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.stderr in ("", "The model did not finish its answer: length\n")
            assert done.stdout.strip()
            assert b"celsius" in gateway.requests[1].body


@pytest.fixture
def waiting_sender(llama):
    """A sender that gets no headers, since another reply holds the server's one slot."""
    send = sender(llama, "/v1/chat/completions", ENDLESS)
    with send() as holder:
        next(holder)
        yield send


@pytest.mark.parametrize(
    ("limit", "error"),
    [("first_event_timeout", FirstEventTimeout), ("total_timeout", TotalTimeout)],
)
def test_limits_hold_from_the_request_while_the_slot_is_busy(waiting_sender, limit, error):
    started = time.monotonic()
    with pytest.raises(error):
        open_reply(waiting_sender, max_retries=0, **{limit: 1})
    assert 1 <= time.monotonic() - started < 2


@pytest.mark.parametrize("option", ["first_event_timeout", "hedge_after"])
def test_second_sender_takes_over_while_the_slot_is_busy(waiting_sender, serve, option):
    backup = serve(sse(say("backup"), chunk(finish="stop"), "[DONE]"))
    second = sender(backup.url.rstrip("/"), "/v1/chat/completions", {})
    assert open_reply(waiting_sender, second, **{option: 1}).answer().text == "backup"
