"""The example apps under real servers, and their page in a real browser."""

import sys
import threading
from contextlib import contextmanager

import pytest
import requests

from syncstream import sse_stream
from syncstream.testing import Script, ScriptedServer, chat_script, cut, stall, wait_for

from ..support import PATIENCE, ROOT, eventually, say, sse
from .programs import free_port, program, running

pytestmark = pytest.mark.real

CHAT = ROOT / "examples" / "chat"
GUNICORN = "-m gunicorn --preload --workers 2 --bind 127.0.0.1:{port}"
SERVERS = {
    "flask gthread": f"{GUNICORN} --threads 4 flask_app:app",
    "flask gevent": f"{GUNICORN} --worker-class gevent flask_app:app",
    "django gthread": f"{GUNICORN} --threads 4 django_app:wsgi",
    "django asgi": "-m uvicorn --port {port} django_app:asgi",
}
MARKUP = "<script>window.ran = true</script><img src=/fetched>\n\ndata: 🌍"


@contextmanager
def app_server(arguments, folder, **env):
    port = free_port()
    command = [sys.executable, *(argument.format(port=port) for argument in arguments)]
    url = f"http://127.0.0.1:{port}"
    with running(command, url, folder, PYTHONPATH=CHAT, PORT=port, **env):
        yield url


@pytest.fixture(scope="module")
def model():
    """An upstream that acts on the prompt. In "gated", the second word waits for `model.gate`."""

    def play(request):
        server.gate = threading.Event()
        gated = Script(sse(say("one")), wait_for(server.gate), sse(say(" two", finish="stop")))
        return {
            "gated": gated,
            "silent": chat_script("one", then=stall()),
            "cut": chat_script("one", then=cut()),
            "busy": Script("private detail", status=429),
            "markup": chat_script(MARKUP),
        }[request.json()["messages"][0]["content"]]

    with ScriptedServer(play) as server:
        yield server


@pytest.fixture(scope="module", params=SERVERS)
def app(request, model, tmp_path_factory):
    arguments = SERVERS[request.param].split()
    pytest.importorskip("gevent" if "gevent" in arguments else arguments[1])
    with app_server(arguments, tmp_path_factory.mktemp("app"), CHAT_URL=model.url) as url:
        yield url


def ask(app, prompt):
    return requests.post(f"{app}/chat", json={"prompt": prompt}, stream=True)


def saved(app, prompt):
    def rows():
        answers = requests.get(f"{app}/history").json()["answers"]
        return [(a["text"], a["status"], a["client"]) for a in answers if a["prompt"] == prompt]

    return eventually(rows)


def test_first_token_arrives_before_the_second_is_sent(app, model):
    stream = sse_stream(ask(app, "gated"), idle_timeout=PATIENCE)
    assert next(stream).data == "one"
    model.gate.set()
    assert [(e.event, e.data) for e in stream] == [("message", " two"), ("done", "[DONE]")]
    assert saved(app, "gated") == [("one two", "done", "127.0.0.1")]


def test_upstream_is_closed_within_three_keepalives_of_the_client_leaving(app, model):
    with sse_stream(ask(app, "silent")) as stream:
        next(stream)
    assert model.requests[-1].disconnected.wait(3)
    assert saved(app, "silent") == [("one", "stopped", "127.0.0.1")]


def test_cut_upstream_is_reported_and_saved(app):
    assert [event.event for event in sse_stream(ask(app, "cut"))] == ["message", "stream_error"]
    assert saved(app, "cut") == [("one", "failed", "127.0.0.1")]


def test_refusal_reaches_the_client_as_a_status(app):
    response = ask(app, "busy")
    assert (response.status_code, "private" in response.text) == (429, False)
    assert ask(app, 7).json()["error"].startswith("Send")


@pytest.mark.parametrize("script", ["flask_app.py", "django_app.py"])
def test_one_command_starts_each_app_on_the_embedded_server(script, tmp_path):
    with app_server([str(CHAT / script)], tmp_path) as url, sse_stream(ask(url, "hi")) as stream:
        assert next(stream).data == "This"


@pytest.fixture
def page(model, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = program("chromium")
    with (
        app_server([str(CHAT / "flask_app.py")], tmp_path, CHAT_URL=model.url) as url,
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium) as browser,
    ):
        page = browser.new_page()
        page.goto(url)
        page.wait_for_selector("body[data-ready]")
        yield page


def test_page(page, model):
    def send(prompt):
        page.fill("input", prompt)
        page.click("#send")

    def last(status, part):
        return page.wait_for_selector(
            f"section:last-child[data-status={status}] .{part}:not(:empty)"
        ).text_content()

    urls = []
    page.on("request", lambda request: urls.append(request.url.rpartition("/")[2]))

    send("gated")
    assert last("live", "answer") == "one"
    model.gate.set()
    assert last("done", "answer") == "one two"

    send("silent")
    assert last("live", "answer") == "one"
    page.click("#stop")
    assert last("stopped", "note") == "Stopped."
    assert model.requests[-1].disconnected.wait(PATIENCE)

    send("busy")
    assert "429" in last("failed", "note")
    send("cut")
    assert last("failed", "answer") == "one"

    send("markup")
    assert last("done", "answer") == MARKUP
    page.wait_for_timeout(3500)  # longer than a browser's wait before it reconnects
    assert page.evaluate("window.ran") is None
    assert urls == ["chat"] * 5
