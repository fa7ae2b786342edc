"""Resumable streams. Each test runs in memory, and on Redis where that is installed."""

import asyncio
import os
import queue
import sys
import threading
import time
from unittest import mock

import pytest

from syncstream import (
    EventTooLarge,
    IncompleteStream,
    SseEvent,
    StreamCancelled,
    openai_chat_stream,
    sse_stream,
)
from syncstream.resumable import ResumableStreams, UnknownStream
from syncstream.testing import cut, stall, wait_for

from .real.programs import redis_server
from .samples import SAMPLES
from .support import PATIENCE, TICK, data, eventually, get, python, saw_disconnect, say, sse

CLIENTS = {"redis": {}, "decoding": {"decode_responses": True}, "resp2": {"protocol": 2}}


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as (url, _):
        yield url


@pytest.fixture(params=["memory", *(pytest.param(c, marks=pytest.mark.real) for c in CLIENTS)])
def workers(request):
    """A function that makes the worker that starts a stream, and another that shares its store."""
    if request.param == "memory":
        yield lambda **options: (ResumableStreams(**options),) * 2
        return
    redis, url = pytest.importorskip("redis"), request.getfixturevalue("redis_url")
    with redis.Redis.from_url(url, socket_timeout=5, **CLIENTS[request.param]) as client:
        yield lambda **options: [ResumableStreams(client, **options) for _ in range(2)]
        assert -1 not in [client.pttl(key) for key in client.scan_iter()]


def following(streams, id, **options):
    return sse_stream(streams.follow(id, **options), total_timeout=3 * PATIENCE)


def has_expired(streams, id):
    try:
        streams.follow(id).close()
    except UnknownStream:
        return True
    return False


def test_follower_replays_and_then_goes_on_live(workers, serve):
    go, (here, there) = threading.Event(), workers()
    server = serve(sse(say("a"), say("b")), wait_for(go), sse(say("🌍", finish="stop")))
    id = here.start(openai_chat_stream(get(server)))
    with following(there, id) as first:
        left_at = next(first).id
    second = following(there, id, last_event_id=left_at)
    assert next(second).data == "b"
    go.set()
    assert data(second) == ["🌍", "[DONE]"]
    assert data(following(there, id)) == ["a", "b", "🌍", "[DONE]"]


@pytest.mark.parametrize("protocol", ["plain", "ai-sdk", "native"])
def test_every_event_has_an_id_to_resume_from(workers, protocol):
    here, there = workers()
    sample = SAMPLES["openai-chat"]
    id = here.start(sample.read(sample.whole), protocol=protocol)
    whole = list(following(there, id))
    assert len({event.id for event in whole} - {None}) == len(whole) > 2
    for place, event in enumerate(whole[:-1], 1):
        assert list(following(there, id, last_event_id=event.id)) == whole[place:]
    again = list(following(there, id, last_event_id=whole[-1].id))
    assert again == whole[-len(again) :] != []
    body = there.follow(id)
    assert ("x-vercel-ai-ui-message-stream" in body.headers) is (protocol == "ai-sdk")
    body.close()


@pytest.mark.parametrize("name", ["openai-responses", "anthropic"])
def test_native_stream_sends_the_providers_last_event_again(workers, name):
    (here, there), sample = workers(), SAMPLES[name]
    id = here.start(sample.read(sample.whole), protocol="native")
    *_, last = following(there, id)
    assert list(following(there, id, last_event_id=last.id)) == [last]


def test_native_gemini_stream_has_no_ids_since_its_sdk_fails_on_them(workers):
    (here, there), sample = workers(), SAMPLES["gemini"]
    id = here.start(sample.read(sample.whole), protocol="native")
    assert b"".join(there.follow(id)) == sample.whole


@pytest.mark.parametrize("culprit", ["source", "on_end"])
def test_followers_get_an_ending_even_after_system_exit(workers, culprit):
    ends, (here, there) = [], workers()

    def source():
        yield "a"
        if culprit == "source":
            sys.exit()

    id = here.start(source(), on_end=lambda error: sys.exit(ends.append(error)))
    assert data(following(there, id)) == ["a", '{"error":"IncompleteStream"}']
    assert [type(end) for end in ends] == [IncompleteStream if culprit == "source" else type(None)]


def test_stream_that_cannot_start_closes_its_source(workers, serve):
    server, ends, (here, _) = serve(stall()), [], workers()
    source = sse_stream(get(server))
    interrupted = mock.patch("threading.Thread.start", side_effect=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt) as _kept_alive, interrupted:
        here.start(source, on_end=ends.append)
    assert ([type(end) for end in ends], saw_disconnect(server)) == ([IncompleteStream], True)


def test_brief_visits_count_as_following(workers, serve):
    ends, (here, _) = [], workers(unwatched_timeout=20 * TICK)
    id = here.start(sse_stream(get(serve(stall()))), on_end=ends.append)
    for _ in range(15):
        here.follow(id).close()
        time.sleep(2 * TICK)
    assert ends == []
    here.cancel(id)


def test_events_own_id_gives_way_to_ours(workers):
    here, there = workers()
    id = here.start([SseEvent("a\n\nb", "note", "x"), "c"])
    first, *_ = following(there, id)
    assert data(following(there, id, last_event_id=first.id)) == ["c", "[DONE]"]


def test_failure_is_kept_for_every_follower(workers, serve):
    ends, (here, there) = queue.SimpleQueue(), workers()
    id = here.start(openai_chat_stream(get(serve(sse(say("a")), cut()))), on_end=ends.put)
    for _ in range(2):
        assert data(following(there, id)) == ["a", '{"error":"IncompleteStream"}']
    assert (ends.get_nowait().partial["choices"] != [], ends.empty()) == (True, True)


@pytest.mark.parametrize("who", [0, 1])
def test_cancel_works_from_any_worker(workers, serve, who):
    server, ends, both = serve(sse(say("a")), stall()), queue.SimpleQueue(), workers()
    id = both[0].start(openai_chat_stream(get(server)), on_end=ends.put)
    events = following(both[1], id)
    next(events)
    both[who].cancel(id)
    assert data(events) == ['{"error":"StreamCancelled"}']
    assert (type(ends.get_nowait()), saw_disconnect(server)) == (StreamCancelled, True)
    both[who].cancel(id)


def test_ids_that_are_unknown_malformed_or_expired_raise_from_the_call(workers):
    here, there = workers(ttl=20 * TICK)
    id = here.start(["a"])
    assert data(following(there, id, last_event_id="")) == ["a", "[DONE]"]
    for last in ("3", "-1", "1-0", "x", "\u0661", "9" * 99):
        with pytest.raises(UnknownStream):
            there.follow(id, last_event_id=last)
    for unknown in ("x" * 22, "", "*", id + "\n", None):
        for function in (there.follow, there.cancel):
            with pytest.raises(LookupError):
                function(unknown)
    assert eventually(lambda: has_expired(there, id))


def test_follower_in_memory_that_is_slower_than_the_ttl_still_gets_everything():
    go, streams = threading.Event(), ResumableStreams(ttl=TICK)
    id = streams.start(word for word in "ab" if go.wait(PATIENCE))
    body = streams.follow(id)
    go.set()
    assert eventually(lambda: has_expired(streams, id))
    time.sleep(2 * TICK)  # The watchdog drops a stream a moment after it has expired.
    assert data(sse_stream(body)) == ["a", "b", "[DONE]"]


def test_live_stream_outlasts_its_ttl_and_followers_get_keepalives(workers, serve):
    go, (here, there) = threading.Event(), workers(ttl=20 * TICK)
    id = here.start(sse_stream(get(serve(wait_for(go), "data: a\n\n"))))
    body = there.follow(id, keepalive=TICK)
    assert {next(body)[:1] for _ in range(25)} == {b":"}
    go.set()
    assert data(sse_stream(body)) == ["a", "[DONE]"]


def test_stream_fails_past_its_size_even_with_its_last_item(workers):
    ends, (here, there) = queue.SimpleQueue(), workers(max_size=50)
    id = here.start(["a", "b" * 50], on_end=ends.put)
    assert data(following(there, id)) == ["a", '{"error":"EventTooLarge"}']
    assert type(ends.get_nowait()) is EventTooLarge


def test_stream_is_cancelled_once_nobody_has_followed_it_for_a_while(workers, serve):
    server, (here, there) = serve(stall()), workers(unwatched_timeout=20 * TICK)
    id = here.start(sse_stream(get(server)))
    body, until = there.follow(id, keepalive=TICK), time.monotonic() + 30 * TICK
    while time.monotonic() < until:
        assert next(body).startswith(b":")
    body.close()
    assert saw_disconnect(server)
    assert data(following(there, id)) == ['{"error":"StreamCancelled"}']


def test_follower_serves_asgi(workers):
    here, there = workers()

    async def main():
        return [chunk async for chunk in aiter(there.follow(here.start(["a"])))]

    assert data(sse_stream(asyncio.run(main()))) == ["a", "[DONE]"]


def test_redis_is_never_imported_and_its_client_needs_a_timeout():
    assert python("import sys, syncstream.resumable; print('redis' in sys.modules)") == "False"
    with pytest.raises(TypeError, match="client"):
        ResumableStreams("redis://127.0.0.1")
    with pytest.raises(ValueError, match="socket_timeout"):
        ResumableStreams(pytest.importorskip("redis").Redis("127.0.0.1", socket_timeout=None))


def test_cancel_gives_a_reason_that_adds_to_the_message(workers, serve):
    ends, (here, there) = queue.SimpleQueue(), workers()
    there.cancel(
        here.start(openai_chat_stream(get(serve(sse(say("a")), stall()))), on_end=ends.put)
    )
    message = str(ends.get(timeout=PATIENCE))
    assert message.count("cancelled") == 1
    assert "ResumableStreams.cancel()" in message


ENDLESS = """
import atexit, os, sys, threading
from syncstream.resumable import ResumableStreams

def endless():
    yield "a"
    threading.Event().wait()
"""


def test_exit_stops_each_live_stream_before_the_apps_own_exit_hooks():
    program = """
atexit.register(print, "database closed")
for _ in range(2):
    ResumableStreams().start(endless(), on_end=lambda error: sys.stdout.write(f"{error!r}\\n"))
"""
    ends = ["StreamCancelled('the process is exiting')"] * 2
    assert python(ENDLESS + program).splitlines() == [*ends, "database closed"]


def test_exit_does_not_wait_for_ever_for_on_end():
    program = """
sys.modules["syncstream.resumable._writer"]._EXIT_WAIT = 0.1
ResumableStreams().start(endless(), on_end=lambda _: threading.Event().wait())
"""
    assert python(ENDLESS + program) == ""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_exit_of_a_forked_child_leaves_its_parents_streams_alone():
    program = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of a fork with threads.
writer, parent = sys.modules["syncstream.resumable._writer"], os.getpid()
writer._EXIT_WAIT = 3600  # A child that waited for its copy would never end.
ResumableStreams().start(endless(), on_end=lambda _: print("ended in", os.getpid() - parent))
if os.fork():
    print("child left with", os.wait()[1])
"""
    assert python(ENDLESS + program).splitlines() == ["child left with 0", "ended in 0"]


@pytest.mark.real
def test_followers_get_the_ending_as_soon_as_the_writers_process_has_exited(redis_url):
    redis = pytest.importorskip("redis")
    program = """
import redis
print(ResumableStreams(redis.Redis.from_url(sys.argv[1], socket_timeout=5)).start(endless()))
"""
    id = python(ENDLESS + program, redis_url)
    with redis.Redis.from_url(redis_url, socket_timeout=5) as client:
        *_, last = following(ResumableStreams(client), id)
    assert (last.event, last.json()) == ("stream_error", {"error": "StreamCancelled"})
