"""An option that is passed to the wrong function gets an error that says where it belongs."""

import inspect
import re

import pytest
import requests

import syncstream
from syncstream import (
    collect,
    iterate_with_idle_timeout,
    lines_of,
    merge_streams,
    ndjson_stream_reconnecting,
    open_reply,
    open_stream,
    openai_chat_stream,
    relay,
    sse_stream,
    sse_stream_reconnecting,
)
from syncstream.resumable import ResumableStreams

from .support import A, data

MISTAKES = [
    (lambda url: open_stream("GET", url, idle_timeout=3), "sse_stream(response, idle_timeout="),
    (lambda url: open_stream("GET", url, max_retries=3), "open_reply"),
    (lambda url: sse_stream(A, response_timeout=3), "open_stream(method, url, response_timeout="),
    (lambda url: sse_stream(A, timeout=3), "limit the body with idle_timeout"),
    (lambda url: sse_stream(A, think_tags=False), "openai_chat_stream(response, think_tags="),
    (lambda url: sse_stream(A, last_event_id="1"), "sse_stream_reconnecting"),
    (lambda url: openai_chat_stream(A, headers={}), "open_stream(method, url, headers="),
    (lambda url: open_reply(lambda: None, json={}), "open_stream(method, url, json="),
    (lambda url: sse_stream_reconnecting(url, loads=str), "ndjson_stream_reconnecting"),
    (lambda url: sse_stream_reconnecting(print, on_retry=print), "open_reply"),
    (lambda url: ndjson_stream_reconnecting(url, on_comment=print), "sse_stream_reconnecting"),
    (lambda url: iterate_with_idle_timeout([], max_event_size=9), "the reader that parses"),
    (lambda url: merge_streams([], max_reply_size=9), "a reply"),
    (lambda url: relay([], idle_timeout=3), "sse_stream(response, idle_timeout="),
    (lambda url: collect([], max, 0, total_timeout=3), "sse_stream(response, total_timeout="),
    (lambda url: ResumableStreams(idle_timeout=3), "sse_stream(response, idle_timeout="),
    (lambda url: ResumableStreams(protocol="plain"), "start"),
    (lambda url: ResumableStreams().start([], cancel=None), "sse_stream(response, cancel="),
    (lambda url: ResumableStreams().start([], keepalive=3), "follow"),
    (lambda url: ResumableStreams().start([], ttl=3), "ResumableStreams"),
    (lambda url: ResumableStreams().follow("id", on_end=print), "start"),
]


@pytest.mark.parametrize(("mistake", "home"), MISTAKES, ids=[home for _, home in MISTAKES])
def test_a_misplaced_option_is_told_its_place_before_anything_is_sent(serve, mistake, home):
    server = serve(A)
    with pytest.raises(TypeError, match=f"; pass it to .*{re.escape(home)}"):
        mistake(server.url)
    assert server.requests == []


def test_every_keyword_of_every_function_has_a_place():
    functions = filter(inspect.isfunction, (getattr(syncstream, n) for n in syncstream.__all__))
    for function in functions:
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY and name not in ("cancel", "gzip"):
                with pytest.raises(TypeError, match=f"{name}'; pass it to "):
                    lines_of(A, **{name: None})


def test_an_unknown_option_is_shown_the_known_ones():
    with pytest.raises(TypeError, match="'idle_timout'; the options are idle_timeout, "):
        sse_stream(A, idle_timout=3)


def test_a_fixed_signature_stays_fixed():
    assert list(inspect.signature(relay).parameters) == [
        "source",
        "protocol",
        "keepalive",
        "on_end",
    ]
    with pytest.raises(TypeError, match="unexpected keyword argument 'keep_alive'"):
        relay([], keep_alive=3)
    assert collect(source=[1, 2], reducer=max, initial=0) == 2


def test_a_sessions_own_keyword_reaches_it(serve):
    class Tagging(requests.Session):
        def request(self, *args, tag, **kwargs):
            self.tag = tag
            return super().request(*args, **kwargs)

    with Tagging() as session:
        assert data(sse_stream(open_stream("GET", serve(A).url, session=session, tag=1))) == ["a"]
    assert session.tag == 1
