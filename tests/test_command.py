import base64
import gzip
import json
import re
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
    assert run(url) == run(path) == (0, '{"a": 1}\n2\n', "")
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
        "x -k",
        "x --max-retries 1",
        "x --idle-timeout -1",
        "x --idle-timeout soon",
        "x --max-event-size 0",
        "http://127.0.0.1:9 -H nocolon",
        "http://127.0.0.1:9 --reconnect -d a",
        "http://127.0.0.1:9 --reconnect -f lines",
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


def test_demo_shows_a_stream_a_stall_a_cancel_a_retry_and_a_forged_end(run):
    code, out, err = run("--demo")
    assert (code, err) == (0, "")
    live, stalled, cancelled, retried, forged = out.strip().split("\n\n")
    assert "finish_reason='stop'" in live
    assert "IdleTimeout" in stalled and "only pings" in stalled
    assert "StreamCancelled" in cancelled
    assert "saw the disconnect" in stalled and "saw the disconnect" in cancelled
    assert "HTTP 429" in retried and "finish_reason='stop'" in retried
    assert "delete all of the\n   IncompleteStream" in forged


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


def test_ndjson_lines_pass_through_as_they_were_sent(run, serve):
    lines = f'{{"a":  1e400}}\n0.1000000000000000000001\n{"9" * 5000}\n'
    assert run(serve(lines, headers={"Content-Type": "application/json"}).url) == (0, lines, "")


def test_gzipped_file_or_url_is_read(run, serve, tmp_path):
    body = gzip.compress(b"[1]\n")
    for name in ("x.ndjson.gz", "unnamed"):
        (tmp_path / name).write_bytes(body)
    url = serve(body, headers={"Content-Type": "application/octet-stream"}).url
    assert run(tmp_path / "x.ndjson.gz") == run(f"{url}/x.JSONL.gz?v=1") == (0, "[1]\n", "")
    assert run(tmp_path / "unnamed", "--gzip", "-f", "ndjson")[1] == "[1]\n"
    code, _, err = run(tmp_path / "unnamed")
    assert (code, "gzip" in err) == (6, True)


@pytest.mark.parametrize("name", SAMPLES)
def test_gzipped_reply_is_read(run, tmp_path, name):
    (tmp_path / "saved.gz").write_bytes(gzip.compress(SAMPLES[name].whole))
    assert run(tmp_path / "saved.gz", "-f", name) == (0, "Hi 🌍\n", "")


def test_text_with_a_colon_is_no_event_stream(run, tmp_path):
    (tmp_path / "junk").write_bytes(b"junk\n:x\njunk\n")
    assert run(tmp_path / "junk")[0] == 6


def test_servers_words_stay_as_they_were_sent(run, serve):
    assert "raise idle_timeout" in run(serve("raise idle_timeout", status=400).url)[2]


@pytest.mark.parametrize("options", [[], ["-f", "ndjson"]])
def test_reconnect_follows_ndjson(run, serve, monkeypatch, options):
    monkeypatch.setattr("syncstream._feeds.backoff.Backoff.delay", lambda *_, **__: 0)
    json_type = {"Content-Type": "application/json"}
    feeds = [Script(line, cut(), headers=json_type) for line in ("[1]\n[", "[2]\n")]
    server = serve(Script(status=503), *feeds, Script(status=204))
    assert run(server.url, "--reconnect", *options)[:2] == (0, "[1]\n[2]\n")
    assert len(server.requests) == 4


def test_verbose_shows_the_exchange_and_hides_credentials(run, serve):
    private = {"Set-Cookie": "s=secret", "X-Request-Id": "r1", "Mcp-Session-Id": "secret"}
    moved = Script(status=307, headers={"Location": "/next?key=secret"})
    feed = Script(": hello\x1b\nretry: 1\nid: 1\n", A, headers=private)
    server = serve(moved, feed, Script(status=204))
    options = ["-v", "--reconnect", "-u", "me:secret", "-H", "X-Odd: secret"]
    code, out, err = run(f"{server.url}/?key=secret", *options)
    assert (code, len(records(out)), "secret" in err, "bWU6" in err) == (0, 1, False, False)
    for shown in ("> GET", "< HTTP 307", "X-Request-Id: r1", "X-Odd: (hidden)", "hello\\u001b"):
        assert shown in err
    for shown in ("reconnecting in 0.001 s", "Last-Event-ID: 1", "1 events", "the first after"):
        assert shown in err


def test_verbose_shows_the_comments_of_a_reply(run, serve):
    url = serve(": thinking\n", SAMPLES["anthropic"].whole).url
    code, out, err = run(url, "-v", "-f", "anthropic")
    assert (code, out, ": thinking" in err) == (0, "Hi 🌍\n", True)


def test_user_and_certificates_work_as_in_curl(run, serve, certificate, monkeypatch):
    server = serve(A, tls=certificate[0])
    assert run(server.url)[0] == 5
    assert run(server.url, "--cacert", certificate[1], "-u", "Åse:a:🌍")[::2] == (0, "")
    monkeypatch.setattr("getpass.getpass", lambda prompt: "typed")
    assert run(server.url, "-k", "-u", "me")[::2] == (0, "")
    sent = [base64.b64decode(r.headers["Authorization"][6:]).decode() for r in server.requests]
    assert sent == ["Åse:a:🌍", "me:typed"]


def test_empty_cacert_does_not_turn_the_check_off(run, serve, certificate):
    code, out, err = run(serve(A, tls=certificate[0]).url, "--cacert", "")
    assert (code, out) == (5, "")
    assert "SSLError" in err


def test_verbose_hides_credentials_that_the_server_sends_back(run, serve):
    headers = {"X-Amz-Credential": "hunter2", "X-Jwt": "hunter2"}
    server = serve(": welcome to /?k=hunter2\n", A, headers=headers)
    code, _, err = run(server.url + "?k=hunter2", "-v")
    assert (code, "welcome" in err, "hunter2" in err) == (0, True, False)


def test_verbose_shows_a_request_that_gets_no_answer(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/feed"
        assert f"* asking {url}\n" in run(url + "?k=hunter2", "-v")[2]


def test_gzipped_export_may_be_named_json_and_otherwise_the_option_is_named(run, tmp_path):
    for name in ("export.json.gz", "export"):
        (tmp_path / name).write_bytes(gzip.compress(b"1\n"))
    assert run(tmp_path / "export.json.gz") == (0, "1\n", "")
    assert run(tmp_path / "export")[2].endswith("pass --gzip\n")


def test_last_event_id_is_not_ignored_when_the_feed_turns_out_to_be_ndjson(run, serve):
    url = serve("1\n", headers={"Content-Type": "application/json"}).url
    code, out, err = run(url, "--reconnect", "--max-retries", 0, "--last-event-id", 5)
    assert (code, out) == (2, "")
    assert "is for SSE" in err


def test_verbose_reports_each_reconnect_once_and_with_its_time(serve):
    feed = "retry: 1\nid: 1\n\n"
    server = serve(Script(feed, cut()), Script(status=503), Script(feed), Script(status=204))
    _, err = spawn(server.url, "--reconnect", "-v", text=True).communicate(timeout=3 * PATIENCE)
    said = re.findall(r"(?m)^ *[\d.]+ \* .*(IncompleteStream|HTTP 503|ended); reconnecting", err)
    assert (said, err.count("reconnecting")) == (["IncompleteStream", "HTTP 503", "ended"], 3)
