"""The example apps under real servers, and their page in a real browser."""

import os
import re
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests

from syncstream import sse_stream
from syncstream.testing import (
    Script,
    ScriptedServer,
    chat_script,
    cut,
    pause,
    repeat,
    stall,
    wait_for,
)

from ..support import PATIENCE, PING, ROOT, TICK, chunk, eventually, say, sse
from .programs import free_port, log_of, program, redis_server, running

pytestmark = pytest.mark.real

CHAT = ROOT / "examples" / "chat"
GUNICORN = "-m gunicorn --preload --workers 3 --bind 127.0.0.1:{port}"
SERVERS = {
    "flask gthread": f"{GUNICORN} --threads 4 flask_app:app",
    "flask gevent": f"{GUNICORN} --worker-class gevent flask_app:app",
    "django gthread": f"{GUNICORN} --threads 4 django_app:wsgi",
    "django asgi": "-m uvicorn --port {port} django_app:asgi",
}
MARKUP = "<script>window.ran = true</script><img src=/fetched>\n\ndata: 🌍"
WORDS = [f" w{number}" for number in range(200)]


@contextmanager
def app_server(arguments, folder, **env):
    port = free_port()
    command = [sys.executable, *(argument.format(port=port) for argument in arguments)]
    url = f"http://127.0.0.1:{port}"
    path = os.pathsep.join(filter(None, [str(CHAT), os.environ.get("PYTHONPATH")]))
    with running(command, url, folder, PYTHONPATH=path, PORT=port, **{"REDIS_URL": "", **env}):
        yield url


@contextmanager
def named_server(name, folder, model):
    """Several workers share a Redis. The ASGI server has one, which keeps its streams in memory."""
    arguments = SERVERS[name].split()
    pytest.importorskip("gevent" if "gevent" in arguments else arguments[1])
    if "--workers" not in arguments:
        with app_server(arguments, folder, CHAT_URL=model.url) as url:
            yield url
        return
    pytest.importorskip("redis")
    with (
        redis_server(folder) as (redis_url, _),
        app_server(arguments, folder, CHAT_URL=model.url, REDIS_URL=redis_url) as url,
    ):
        yield url


@pytest.fixture(scope="module")
def model():
    """An upstream that acts on the prompt. A script that has a gate waits for `model.gate`."""

    def play(request):
        prompt = request.json()["messages"][-1]["content"]
        if prompt in ("gated", "words"):
            server.gate = threading.Event()
        gate, end = wait_for(server.gate), sse(chunk(finish="stop"), "[DONE]")
        words = [(sse(say(word)), pause(0.01)) for word in WORDS]
        return {
            "gated": Script(sse(say("one")), gate, sse(say(" two")), end),
            "words": Script(words, gate, end),
            "silent": chat_script("one", then=stall()),
            "pings": chat_script("one", then=repeat(PING, 0.05)),
            "mute": Script(before=stall()),
            "cut": chat_script("one", then=cut()),
            "limit": chat_script("one", then=sse(chunk(finish="length"), "[DONE]")),
            "filter": chat_script("one", then=sse(chunk(finish="content_filter"), "[DONE]")),
            "refuse": Script(sse(chunk({"refusal": "No."})), end),
            "busy": Script("private detail", status=429),
        }.get(prompt) or chat_script(prompt)

    with ScriptedServer(play) as server:
        server.gate = threading.Event()
        yield server


class Visitor:
    """Calls an app as its page does, with a new connection for each request."""

    def __init__(self, url, cookie=None):
        self.url = url
        self.cookie = cookie or requests.get(url).cookies["visitor"]

    def call(self, method, path, **options):
        cookies = {"visitor": self.cookie}
        return requests.request(
            method, f"{self.url}/{path}", cookies=cookies, timeout=PATIENCE, **options
        )

    def ask(self, prompt):
        return self.call("POST", "turns", json={"prompt": prompt}).json()["id"]

    def follow(self, id, after=None):
        response = self.call("GET", f"turns/{id}", headers={"Last-Event-ID": after}, stream=True)
        return sse_stream(response, idle_timeout=PATIENCE)

    def hear(self, prompt):
        """Ask, and return all the events of the answer."""
        return list(self.follow(self.ask(prompt)))

    def stop(self, id):
        return self.call("DELETE", f"turns/{id}").status_code

    def turns(self):
        turns = self.call("GET", "turns").json()["turns"]
        return [(turn["prompt"], turn["text"], turn["status"]) for turn in turns]


@pytest.fixture(scope="module", params=SERVERS)
def app(request, model, tmp_path_factory):
    with named_server(request.param, tmp_path_factory.mktemp("app"), model) as url:
        yield url


@pytest.fixture
def visitor(app):
    return Visitor(app)


def test_words_arrive_as_they_are_sent_and_resume_after_the_client_leaves(visitor, model):
    id = visitor.ask("gated")
    with visitor.follow(id) as stream:
        first = next(stream)
    assert (first.data, visitor.turns()) == ("one", [("gated", "", "live")])
    rest = visitor.follow(id, after=first.id)
    model.gate.set()
    assert [(e.event, e.data) for e in rest] == [("message", " two"), ("done", "[DONE]")]
    assert visitor.turns() == [("gated", "one two", "stop")]


@pytest.mark.parametrize(("prompt", "text"), [("silent", "one"), ("mute", "")])
def test_stop_closes_upstream_before_or_after_the_first_word(visitor, model, prompt, text):
    asked = len(model.requests)
    id = visitor.ask(prompt)
    request, stream = model.wait_for_request(asked, PATIENCE), visitor.follow(id)
    if text:
        assert next(stream).data == text
    assert visitor.stop(id) == 204
    assert request.disconnected.wait(PATIENCE)
    assert [event.event for event in stream] == ["stream_error"]
    assert visitor.turns() == [(prompt, text, "cancelled")]


def test_every_ending_is_saved_and_the_model_is_sent_the_turns_that_it_answered(visitor, model):
    turns = [
        ("two\nlines", "two\nlines", "stop"),
        ("cut", "one", "failed"),
        ("limit", "one", "length"),
        ("filter", "one", "refusal"),
        ("refuse", "No.", "refusal"),
        ("busy", "", "busy"),
        ("last", "last", "stop"),
    ]
    events = [event for prompt, _, _ in turns for event in visitor.hear(prompt)]
    assert visitor.turns() == turns
    assert "private" not in str(events)
    assert [(m["role"], m["content"]) for m in model.requests[-1].json()["messages"]] == [
        *(pair for turn in turns[:3] for pair in [("user", turn[0]), ("assistant", turn[1])]),
        ("user", "last"),
    ]


def test_turns_keep_the_order_in_which_they_were_asked(visitor, model):
    slow = visitor.follow(visitor.ask("gated"))
    next(slow)
    visitor.hear("quick")
    model.gate.set()
    list(slow)
    assert visitor.turns() == [("gated", "one two", "stop"), ("quick", "quick", "stop")]


def test_a_visitor_reaches_only_their_own_turns(app, visitor, model):
    visitor.hear("secret")
    id, other = visitor.ask("gated"), Visitor(app)
    stream = visitor.follow(id)
    next(stream)
    assert other.turns() == []
    assert (other.call("GET", f"turns/{id}").status_code, other.stop(id)) == (404, 404)
    other.hear("hello")
    assert model.requests[-1].json()["messages"] == [{"role": "user", "content": "hello"}]
    model.gate.set()
    assert list(stream)[-1].event == "done"


def test_the_cookie_is_private_lasting_and_required(app, visitor):
    header = visitor.call("GET", "").headers["Set-Cookie"]
    assert {f"visitor={visitor.cookie}", "HttpOnly", "SameSite=Lax"} <= {*header.split("; ")}
    guesser = Visitor(app, "guessable")
    assert re.fullmatch("[0-9a-f]{64}", guesser.call("GET", "").cookies["visitor"])
    assert guesser.call("GET", "turns").status_code == 403
    assert requests.post(f"{app}/turns", json={"prompt": "hi"}).status_code == 403


def test_bad_requests_are_refused(visitor):
    bodies = [{"json": {"prompt": prompt}} for prompt in (7, " ", "x" * 20_001)]
    for body in (*bodies, {"json": []}, {"data": '{"prompt": "not sent as JSON"}'}):
        response = visitor.call("POST", "turns", **body)
        assert (response.status_code, response.json()["error"][:4]) == (400, "Send")
    assert visitor.turns() == []
    assert visitor.hear("half \ud83c")[-1].event == "done"


@pytest.mark.parametrize("script", ["flask_app.py", "django_app.py"])
def test_one_command_starts_each_app_and_a_restart_ends_its_live_turns(script, tmp_path):
    with app_server([str(CHAT / script)], tmp_path, CHAT_URL="") as url:
        visitor = Visitor(url)
        id = visitor.ask("stall")
        with visitor.follow(id) as stream:
            assert next(stream).data == "This"
    with app_server([str(CHAT / script)], tmp_path, CHAT_URL="") as visitor.url:
        assert visitor.call("GET", f"turns/{id}").status_code == 204
        assert visitor.turns() == [("stall", "", "lost")]


class Tab:
    """The page, open in Chromium."""

    def __init__(self, page, url):
        self.page = page
        page.goto(url)
        page.wait_for_selector("body[data-ready]")
        self.visitor = Visitor(url, page.context.cookies()[0]["value"])

    def reload(self):
        self.page.reload()
        self.page.wait_for_selector("body[data-ready]")

    def send(self, prompt):
        count = self.page.locator("section").count()
        self.page.fill("textarea", prompt)
        self.page.click("#send")
        self.page.locator("section").nth(count).wait_for()

    def last(self, status, part, containing=""):
        """Wait for the last turn to have this status, and return the text of a part of it."""
        selector = f"section:last-child[data-status={status}] .{part}:not(:empty)"
        return self.page.locator(selector, has_text=containing).text_content()

    def everything(self):
        return self.page.locator("section p").all_text_contents()


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = program("chromium")
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(viewport={"width": 320, "height": 568}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


@pytest.fixture
def tab(page, model, tmp_path):
    arguments = [str(CHAT / "flask_app.py")]
    with app_server(arguments, tmp_path, CHAT_URL=model.url, CHAT_TIMEOUT=20 * TICK) as url:
        yield Tab(page, url)


def test_page_names_each_ending_and_shows_the_same_after_a_reload(tab):
    for prompt, status, note in [
        ("limit", "length", "token limit"),
        ("filter", "refusal", "filter"),
        ("pings", "stalled", "silent"),
        ("mute", "stalled", "silent"),
        ("busy", "busy", "busy"),
        ("cut", "failed", "went wrong"),
    ]:
        tab.send(prompt)
        assert note in tab.last(status, "note")
    assert tab.last("failed", "answer") == "one"
    shown = tab.everything()
    tab.reload()
    assert tab.everything() == shown


def test_page_shows_any_text_as_text_within_320_pixels(tab):
    page, urls = tab.page, []
    page.on("request", lambda request: urls.append(request.url))
    for prompt in (MARKUP, "x" * 500):
        tab.send(prompt)
        assert tab.last("stop", "answer") == tab.last("stop", "prompt") == prompt
    page.fill("textarea", "y" * 500)
    overflows = "all => all.filter(each => each.getBoundingClientRect().right > 320).length"
    assert page.eval_on_selector_all("body *", overflows) == 0
    page.wait_for_timeout(3500)  # This is longer than a browser's wait before it reconnects.
    assert page.evaluate("window.ran") is None
    assert len(urls) == 2 * 3  # Each turn is asked for, followed, and read as it was saved.


def test_page_takes_several_lines_and_keeps_a_prompt_that_was_refused(tab):
    tab.page.focus("textarea")
    for key in ("a", "Shift+Enter", "b", "Enter"):
        tab.page.keyboard.press(key)
    assert tab.last("stop", "answer") == "a\nb"
    tab.page.fill("textarea", "x" * 20_001)
    tab.page.click("#send")
    assert "20,000" in tab.page.text_content("#problem:not(:empty)")
    assert len(tab.page.input_value("textarea")) == 20_001


class Workers:
    """The three workers of a gunicorn that this test started."""

    def __init__(self, url, folder):
        def booted():
            log = log_of(sys.executable, folder).read_text()
            return [int(pid) for pid in re.findall(r"Booting worker with pid: (\d+)", log)]

        assert eventually(lambda: len(booted()) == 3)
        self.url, self.pids = url, booted()

    @contextmanager
    def only(self, pid):
        """Pause the others, so that this worker has to take every new connection."""
        others = [other for other in self.pids if other != pid]
        try:
            for other in others:
                os.kill(other, signal.SIGSTOP)
            states = [Path(f"/proc/{other}/status") for other in others]
            assert eventually(lambda: all("(stopped)" in state.read_text() for state in states))
            yield
        finally:
            for other in others:
                os.kill(other, signal.SIGCONT)


@pytest.fixture(params=["flask gthread", "django gthread"])
def workers(request, model, tmp_path):
    if not Path("/proc/self/status").exists():
        pytest.skip("there is no /proc to say when a worker has paused")
    with named_server(request.param, tmp_path, model) as url:
        yield Workers(url, tmp_path)


def test_three_workers_share_an_answer_through_reloads_stops_and_a_death(workers, page, model):
    tab, reader = Tab(page, workers.url), workers.pids[0]

    def start_on_the_reader():
        with workers.only(reader):
            id = tab.visitor.ask("silent")
        tab.reload()
        assert tab.last("live", "answer") == "one"
        return id

    # A double click sends once and stops nothing, and reloads neither lose nor repeat a word.
    asked = len(model.requests)
    page.fill("textarea", "words")
    page.dblclick("#send", delay=100)
    for word in ("w1 ", "w50 "):
        tab.last("live", "answer", word)
        tab.reload()
    assert tab.last("live", "answer", WORDS[-1]) == "".join(WORDS)
    model.gate.set()
    assert tab.last("stop", "answer") == "".join(WORDS)
    assert len(model.requests) == asked + 1

    # Stop works from each worker, and from the button.
    for stopper in (*workers.pids, None):
        id = start_on_the_reader()
        if stopper is None:
            page.click("#stop")
        else:
            with workers.only(stopper):
                assert tab.visitor.stop(id) == 204
        assert tab.last("cancelled", "note") == "Stopped."
        assert model.requests[-1].disconnected.wait(PATIENCE)

    # The reader's death is shown, also after a reload, and the conversation goes on.
    start_on_the_reader()
    os.kill(reader, signal.SIGKILL)
    for _ in range(2):
        assert "lost" in tab.last("lost", "note")
        assert tab.last("lost", "answer") == "one"
        tab.reload()
    tab.send("again")
    assert tab.last("stop", "answer") == "again"
