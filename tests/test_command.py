import json
import signal
import socket
import subprocess
import sys

import pytest

from syncstream._cli import main
from syncstream.testing import Script, cut, repeat, stall

from .samples import SAMPLES
from .support import PATIENCE, TICK, URLLIB3_FUTURE, A, B, chunk, saw_disconnect, say, sse


@pytest.fixture
def run(capsys):
    def run(*args):
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as exit:
            code = exit.code
        return code, *capsys.readouterr()

    return run


def spawn(*args, **kwargs):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "syncstream", *args], **pipes, **kwargs)


def records(output):
    return [json.loads(line) for line in output.split("\n")[:-1]]


def test_events_are_json_lines(run, serve):
    code, out, err = run(serve("event: e\nid: 1\ndata: é\n\n").url)
    assert (code, err) == (0, "")
    assert records(out) == [
        {"data": "é", "event": "e", "id": "1", "retry": None, "last_event_id": "1"}
    ]


def test_ndjson_is_known_by_content_type_or_file_name(run, serve, tmp_path):
    body = b'\xef\xbb\xbf{"a": 1}\r\n\r\n2'
    path = tmp_path / "saved.JSONL"
    path.write_bytes(body)
    url = serve(body, headers={"Content-Type": "application/x-ndjson"}).url
    assert run(url) == run(path) == (0, '{"a":1}\n2\n', "")
    assert records(run(path, "--format", "lines")[1]) == ['{"a": 1}', "", "2"]


@pytest.mark.parametrize("name", SAMPLES)
def test_reply_as_text_or_as_json(run, serve, name):
    url = serve(SAMPLES[name].whole).url
    assert run(url, "--format", name) == (0, "Hi 🌍\n", "")
    (result,) = records(run(url, "--format", name, "--json")[1])
    assert SAMPLES[name].text_of(result) == "Hi 🌍"


def test_request_options_are_curls(run, serve, tmp_path):
    server = serve()
    (tmp_path / "body").write_bytes(b'\xef\xbb\xbf{"a": 1}')
    run(server.url, "-H", "X-Name:  Åse 🌍", "-d", f"@{tmp_path}/body")
    run(server.url, "-X", "PUT", "-d", "a=1", "-d", "b=2", "-f", "sse", "--response-timeout", 0)
    post, put = server.requests
    assert (post.method, post.json(), post.headers["Content-Type"]) == (
        "POST",
        {"a": 1},
        "application/json",
    )
    assert post.headers["X-Name"].encode("latin-1").decode() == "Åse 🌍"
    assert (put.method, put.body, put.headers["Accept"]) == ("PUT", b"a=1&b=2", "text/event-stream")


def test_reconnect_resumes_and_says_when_it_retries(serve):
    server = serve(Script("retry: 1\nid: 2\n", A, cut()), Script(B), Script(status=204))
    out, err = spawn(server.url, "--reconnect", "--last-event-id", "1", text=True).communicate()
    assert [record["data"] for record in records(out)] == ["a", "b"]
    assert [r.headers["Last-Event-ID"] for r in server.requests] == ["1", "2", "2"]
    assert "IncompleteStream; reconnecting" in err


@pytest.mark.parametrize(
    ("script", "options", "code", "said"),
    [
        (Script("no\n\x1b[2J", status=401), [], 3, "HTTP 401"),
        (Script(stall()), ["--first-event-timeout", TICK], 4, "raise --first-event-timeout"),
        (Script(before=stall()), ["--response-timeout", TICK], 4, "raise --response-timeout"),
        (Script(before=stall()), ["--total-timeout", TICK], 4, "ResponseTimeout"),
        (
            Script(cut(), framing="raw"),
            [],
            5,
            "ConnectionReset" if URLLIB3_FUTURE else "RemoteDisconnected",
        ),
        (Script(A, cut()), [], 5, "IncompleteStream"),
        (Script(sse(say("a"))), ["-f", "openai-chat"], 5, "IncompleteStream"),
        (Script("<html>"), [], 6, "NotAnEventStream"),
        (Script(A), ["--max-event-size", 1], 6, "raise --max-event-size"),
        (Script(sse({"error": "\x9b2J"})), ["-f", "anthropic"], 7, "ProviderError"),
    ],
)
def test_failure_is_one_line_and_an_exit_code(run, serve, script, options, code, said):
    exit_code, _, err = run(serve(script).url + "/?key=secret", *options)
    assert (exit_code, said in err, "secret" in err) == (code, True, False)
    assert err.removesuffix("\n").isprintable()


def test_unreachable_sources_are_named_without_their_query(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        code, _, err = run(f"http://127.0.0.1:{unused.getsockname()[1]}/?key=secret")
    assert (code, "refused" in err, "secret" in err) == (5, True, False)
    code, _, err = run("localhost/events?key=secret")
    assert (code, "cannot read localhost/events:" in err) == (1, True)
    assert "cannot read logs/run@2.sse:" in run("logs/run@2.sse")[2]
    assert run("http://")[0] == 2


def test_no_control_sequence_reaches_the_terminal(run, serve):
    text = "\x1b]0;title\x07\x9b2J\x7f\r\tok\n"
    url = serve(sse(say(text, finish="stop"))).url
    assert run(url, "-f", "openai-chat")[1] == "\\u001b]0;title\\u0007\\u009b2J\\u007f\\u000d\tok\n"
    out = run(url, "-f", "openai-chat", "--json")[1]
    assert out.removesuffix("\n").isprintable()
    assert json.loads(out)["choices"][0]["message"]["content"] == text


@pytest.mark.parametrize(
    "args",
    [
        "",
        "x --demo",
        "x --json",
        "x -d a",
        "x --max-retries 1",
        "x --idle-timeout -1",
        "x --idle-timeout soon",
        "x --max-event-size 0",
        "http://127.0.0.1:9 -H nocolon",
        "http://127.0.0.1:9 --reconnect -d a",
        "http://127.0.0.1:9 --reconnect -f ndjson",
    ],
)
def test_bad_usage(run, args):
    code, out, err = run(*args.split())
    assert (code, out, "error:" in err) == (2, "", True)


def test_help_has_examples_and_exit_codes(run):
    code, out, _ = run("--help")
    assert (code, "examples:" in out, "exit codes:" in out) == (0, True, True)


def test_stdin_is_live_and_a_timeout_on_it_exits_cleanly():
    with spawn("-", "-f", "lines", "--idle-timeout", str(TICK), "--first-event-timeout", "0") as p:
        p.stdin.write(b"a\n")
        p.stdin.flush()
        assert p.stdout.readline() == b'"a"\n'
        assert p.wait(PATIENCE) == 4
        assert p.stderr.read().count(b"\n") == 1


def test_ctrl_c_is_quiet(serve):
    server = serve(A, stall())
    with spawn(server.url, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as p:
        p.stdout.readline()
        p.send_signal(signal.SIGINT)
        assert (p.wait(PATIENCE), p.stderr.read()) == (130, b"")
    assert saw_disconnect(server)


def test_closed_pipe_is_quiet(serve):
    with spawn(serve(repeat(A)).url) as p:
        p.stdout.readline()
        p.stdout.close()
        assert (p.wait(PATIENCE), p.stderr.read()) == (141, b"")


def test_demo_shows_a_stream_a_stall_and_a_cancel(run):
    code, out, _ = run("--demo")
    assert code == 0
    for shown in ("finish_reason='stop'", "IdleTimeout", "only pings", "StreamCancelled"):
        assert shown in out
    assert out.count("saw the disconnect") == 2


def test_headers_are_sent_as_typed(run, serve, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login u password p")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server = serve(status=204)
    for options in ([], ["--reconnect"]):
        run(server.url, "-H", "Authorization: Bearer t", "-H", "Last-Event-ID: 5", *options)
    sent = [(r.headers["Authorization"], r.headers["Last-Event-ID"]) for r in server.requests]
    assert sent == [("Bearer t", "5")] * 2


def test_reply_without_text_says_where_to_look(run, serve):
    code, out, err = run(serve(sse(chunk({"refusal": "no"}, "stop"))).url, "-f", "openai-chat")
    assert (code, out, "--json" in err) == (0, "", True)
