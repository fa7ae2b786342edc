"""The protocol "native", as each provider's own SDK reads it."""

import re
from contextlib import ExitStack

import pytest

from syncstream import StreamError, relay
from syncstream.resumable import ResumableStreams
from syncstream.testing import cut, pause, stall

from ..samples import SAMPLES
from ..support import SHARED, TICK, get
from .programs import wsgi_server

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore")]


def openai(url):
    return pytest.importorskip("openai").OpenAI(api_key="x", base_url=url, max_retries=0)


def anthropic(url):
    return pytest.importorskip("anthropic").Anthropic(api_key="x", base_url=url, max_retries=0)


def genai(url):
    return pytest.importorskip("google.genai").Client(api_key="x", http_options={"base_url": url})


ASK = {"model": "m", "stream": True}
SDKS = {
    "openai-chat": (openai, lambda c: c.chat.completions.create(messages=[], **ASK)),
    "openai-responses": (openai, lambda c: c.responses.create(input="", **ASK)),
    "anthropic": (anthropic, lambda c: c.beta.messages.create(messages=[], max_tokens=1, **ASK)),
    "gemini": (genai, lambda c: c.models.generate_content_stream(model="m", contents="Hi")),
    "gemini-interactions": (genai, lambda c: c.interactions.create(input="Hi", **ASK)),
}
PATHS = [path for name in SDKS for path in sorted(SHARED.glob(f"*streams/{name}/*.sse"))]


@pytest.fixture(scope="module")
def sdk():
    """A function that serves a body, and returns the events that an SDK reads and its error."""
    bodies, clients = [], {}

    def app(environ, start_response):
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        body = bodies.pop()
        start_response("200 OK", [("Content-Type", "text/event-stream")])
        return body

    def read(format, body):
        connect, ask = SDKS[format]
        if connect not in clients:
            clients[connect] = stack.enter_context(connect(url))
        bodies.append(body)
        events = []
        try:
            for event in ask(clients[connect]):
                events.append(event.model_dump(exclude={"sdk_http_response"}, warnings=False))
        except Exception as error:
            return events, error
        return events, None

    with wsgi_server(app) as url, ExitStack() as stack:
        yield read


@pytest.fixture(params=["relay", "follow"])
def proxy(request):
    def follow(reply):
        streams = ResumableStreams()
        return streams.follow(streams.start(reply, protocol="native"), keepalive=TICK)

    if request.param == "follow":
        return follow
    return lambda reply: relay(reply, protocol="native", keepalive=TICK)


def events_of(body):
    return re.findall(rb"(?s).+?(?:\r?\n\r?\n|\Z)", body)


def text_recording(format):
    paths = sorted(SHARED.glob(f"*streams/{format}/*text*.sse"), key=lambda p: len(p.name))
    return events_of(paths[0].read_bytes()) if paths else pytest.skip("no recordings in ../shared")


def assert_reports(format, events, error, name):
    """The SDK must raise its own error for ours, and not just choke on the bytes."""
    if format == "gemini-interactions":  # That SDK has no error for an event.
        assert (events[-1]["error"]["message"], type(error)) == (name, TypeError)
        return
    assert name in str(error)
    assert type(error).__name__ in ("APIError", "APIStatusError", "ServerError"), repr(error)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_sdk_reads_a_relay_as_it_reads_the_recording(sdk, proxy, path):
    format, body = path.parent.name, path.read_bytes()
    read = SAMPLES[format].read
    events, error = sdk(format, proxy(read(body)))
    try:
        read(body).result()
    except StreamError as failure:
        assert_reports(format, events, error, type(failure).__name__)
    else:
        # Anthropic's SDK fails on the [DONE] that one gateway adds. The relay leaves it out.
        assert (events, error) == (sdk(format, [body])[0], None)
        assert events


@pytest.mark.parametrize("format", SDKS)
def test_sdk_reads_past_keepalives(sdk, proxy, serve, format):
    first, *rest = events = text_recording(format)
    server = serve(pause(3 * TICK), first, pause(3 * TICK), rest)
    expected, _ = sdk(format, events)
    assert sdk(format, proxy(SAMPLES[format].read(get(server)))) == (expected, None)


@pytest.mark.parametrize("format", SDKS)
@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("name", ["IncompleteStream", "TotalTimeout", "ProviderError"])
def test_sdk_raises_on_a_cut_a_stall_and_a_providers_error(sdk, proxy, serve, format, count, name):
    sample = SAMPLES[format]
    end = {"IncompleteStream": cut(), "TotalTimeout": stall()}.get(name)
    server = serve(text_recording(format)[:count], end or sample.encode([sample.error]))
    limit = 5 * TICK if name == "TotalTimeout" else None
    events, error = sdk(format, proxy(sample.read(get(server), total_timeout=limit)))
    assert_reports(format, events, error, name)
