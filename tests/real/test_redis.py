"""Resumable streams when a worker or Redis fails, and the format in which they are stored."""

import json
import queue
import signal
import subprocess
import sys
import threading
import time
from importlib import import_module
from urllib.parse import urlsplit

import pytest

from syncstream import IncompleteStream, openai_chat_stream, sse_stream
from syncstream.resumable import ResumableStreams
from syncstream.testing import stall, wait_for

from ..support import PATIENCE, data, eventually, get, in_thread, saw_disconnect, say, sse
from .programs import redis_server

pytestmark = pytest.mark.real

SOCKET_TIMEOUT = 2
PROMISE = 15 + SOCKET_TIMEOUT


@pytest.fixture
def store(tmp_path):
    with redis_server(tmp_path) as url_and_process:
        yield url_and_process


@pytest.fixture(params=["redis", "valkey"])
def client(request, store):
    """A client that goes on retrying for far longer than the promise allows."""
    package = pytest.importorskip(request.param)
    backoff = import_module(f"{request.param}.backoff").ConstantBackoff(0.5)
    retry = import_module(f"{request.param}.retry").Retry(backoff, 40)
    errors = [package.ConnectionError, package.TimeoutError]
    options = {"socket_timeout": SOCKET_TIMEOUT, "retry": retry, "retry_on_error": errors}
    with package.Redis("127.0.0.1", urlsplit(store[0]).port, **options) as client:
        yield client


def follower(client, id):
    """Follow from another worker, up to the first word."""
    events = sse_stream(ResumableStreams(client).follow(id), total_timeout=3 * PROMISE)
    assert next(events).data == "a"
    return events


def names(events):
    return [event.event for event in events]


def assert_all_keys_expire(client):
    expiries = [client.pttl(key) for key in client.scan_iter()]
    assert expiries
    assert -1 not in expiries


WORKER = """
import sys, redis, syncstream, syncstream.resumable
client = redis.Redis.from_url(sys.argv[1], socket_timeout=2)
streams = syncstream.resumable.ResumableStreams(client, unwatched_timeout=600)
reply = syncstream.openai_chat_stream(syncstream.open_stream("GET", sys.argv[2]))
print(streams.start(reply), flush=True)
sys.stdin.read()
"""


def test_killed_worker_fails_its_followers(store, client, serve):
    server, pipe = serve(sse(say("a")), stall()), subprocess.PIPE
    command = [sys.executable, "-c", WORKER, store[0], server.url]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:
        id = worker.stdout.readline().strip()
        events = follower(client, id)
        worker.kill()
    began = time.monotonic()
    ResumableStreams(client).cancel(id)  # Nobody is left to remove the key that this sets.
    assert_all_keys_expire(client)
    assert data(events) == ['{"error":"IncompleteStream"}']
    assert time.monotonic() - began < PROMISE
    assert names(follower(client, id)) == ["stream_error"]
    assert saw_disconnect(server)
    assert_all_keys_expire(client)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("fate", ["SIGKILL", "SIGSTOP"])
def test_killed_or_frozen_redis_fails_followers_and_closes_upstream(store, client, serve, fate):
    """One model is silent, one says more, and one finishes while Redis is away."""
    go, ends, streams = threading.Event(), queue.SimpleQueue(), ResumableStreams(client)
    rests = [stall()], [sse(say("b")), stall()], [sse(say("b", finish="stop"), "[DONE]")]
    servers = [serve(sse(say("a")), wait_for(go), *rest) for rest in rests]
    ids = [streams.start(openai_chat_stream(get(each)), on_end=ends.put) for each in servers]
    followers = [follower(client, id) for id in ids]
    store[1].send_signal(getattr(signal, fate))
    deadline = time.monotonic() + PROMISE
    go.set()
    for future in [in_thread(names, events) for events in followers]:
        assert future.result(deadline - time.monotonic()) == ["stream_error"]
    for server in servers[:2]:
        assert server.wait_for_request(0, PATIENCE).disconnected.wait(deadline - time.monotonic())
    if fate == "SIGSTOP":
        store[1].send_signal(signal.SIGCONT)
    for _ in ids:
        assert isinstance(ends.get(timeout=3 * PATIENCE), Exception)
    if fate == "SIGSTOP":
        assert [names(follower(client, id))[-1] for id in ids] == ["stream_error"] * 3
        assert_all_keys_expire(client)


FOLLOWER = """
import sys, redis, syncstream, syncstream.resumable
client = redis.Redis.from_url(sys.argv[1], socket_timeout=1)
body = syncstream.resumable.ResumableStreams(client).follow(sys.argv[2], keepalive=0.02)
for chunk in body:
    print(chunk.decode(), end="", flush=True)
"""


def test_follower_that_got_no_cpu_for_a_while_does_not_blame_the_store(store, default_client):
    go = threading.Event()
    id = ResumableStreams(default_client).start(word for word in "a" if go.wait(6 * PATIENCE))
    command = [sys.executable, "-c", FOLLOWER, store[0], id]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        time.sleep(0.01)  # This is the middle of its next wait.
        worker.send_signal(signal.SIGSTOP)
        try:
            time.sleep(11.5)  # It gives a store ten seconds, and the client's timeout.
        finally:
            worker.send_signal(signal.SIGCONT)
            go.set()
        assert data(sse_stream(worker.stdout.read())) == ["a", "[DONE]"]


def test_stream_that_redis_has_lost_is_not_written_anew(client, serve):
    go, ends = threading.Event(), queue.SimpleQueue()
    server = serve(sse(say("a")), wait_for(go), sse(say("b")), stall())
    id = ResumableStreams(client).start(openai_chat_stream(get(server)), on_end=ends.put)
    events = follower(client, id)
    client.flushall()
    go.set()
    assert names(events) == ["stream_error"]
    assert type(ends.get(timeout=PATIENCE)) is IncompleteStream
    assert (saw_disconnect(server), client.keys()) == (True, [])


# Workers of two versions share Redis during a deploy. So never change what follows; only add to it.
ID = "AAAAAAAAAAAAAAAAAAAAAA"
ABOUT = '{"protocol": "plain", "format": null, "unwatched_timeout": 600}'
VERSION_1 = [
    (b"0-1", {b"about": ABOUT.encode()}),
    (b"1-0", {b"data": b"data: a\nid: 1\n\n"}),
    (b"3-0", {b"data": b"data: b\nid: 2\n\ndata: \xf0\x9f\x8c\x8d\nid: 3\n\n"}),
    (b"4-0", {b"data": b"event: done\ndata: [DONE]\nid: 4\n\n", b"end": b"1"}),
]
EVENTS, ALIVE, CANCEL, WATCHES = (
    "syncstream:v1:{AAAAAAAAAAAAAAAAAAAAAA}:events",
    "syncstream:v1:{AAAAAAAAAAAAAAAAAAAAAA}:alive",
    "syncstream:v1:{AAAAAAAAAAAAAAAAAAAAAA}:cancel",
    "syncstream:v1:{AAAAAAAAAAAAAAAAAAAAAA}:watches",
)


@pytest.mark.parametrize("later_fields", [False, True])
def test_stream_that_version_1_is_writing_can_be_followed_and_cancelled(client, later_fields):
    def write(entries):
        for id, fields in entries:
            if later_fields:
                about = json.dumps(json.loads(ABOUT) | {"new": 1})
                fields = fields | {b"new": b"1"} | ({b"about": about} if id == b"0-1" else {})
            client.xadd(EVENTS, fields, id=id)

    write(VERSION_1[:-1])
    client.set(ALIVE, 1, ex=600)
    streams = ResumableStreams(client)
    body = streams.follow(ID, "2", keepalive=0.01)
    assert next(chunk for chunk in body if chunk[:1] != b":") == "data: 🌍\nid: 3\n\n".encode()
    assert next(body).startswith(b":")
    streams.cancel(ID)
    assert client.exists(CANCEL, WATCHES) == 2
    write(VERSION_1[-1:])
    client.delete(ALIVE)
    assert names(sse_stream(body)) == ["done"]
    assert data(follower(client, ID)) == ["b", "🌍", "[DONE]"]


def test_what_is_written_is_what_version_1_reads_and_cancels(client, serve):
    streams, server = ResumableStreams(client, unwatched_timeout=600), serve("data: a\n\n", stall())
    id = streams.start(sse_stream(get(server)))
    events, alive, cancel = (key.replace(ID, id) for key in (EVENTS, ALIVE, CANCEL))
    assert eventually(lambda: client.xlen(events) == 2)
    assert client.exists(alive)
    client.set(cancel, 1, ex=10)
    assert eventually(lambda: client.keys() == [events.encode()])
    ending = b'event: stream_error\ndata: {"error":"StreamCancelled"}\nid: 2\n\n'
    assert client.xrange(events) == [*VERSION_1[:2], (b"2-0", {b"data": ending, b"end": b"1"})]
    assert 590 < client.ttl(events) <= 600


@pytest.fixture
def default_client(store):
    with pytest.importorskip("redis").Redis("127.0.0.1", urlsplit(store[0]).port) as client:
        yield client


def test_more_followers_than_connections_all_get_the_whole_answer(default_client, serve):
    go, ends = threading.Event(), queue.SimpleQueue()
    server = serve(sse(say("a")), wait_for(go), sse(say("b", finish="stop"), "[DONE]"))
    id = ResumableStreams(default_client).start(openai_chat_stream(get(server)), on_end=ends.put)
    rests = [in_thread(data, follower(default_client, id)) for _ in range(130)]
    assert all(in_thread(default_client.ping).result(PATIENCE) for _ in range(20))
    go.set()
    assert ends.get(timeout=PATIENCE) is None
    assert [rest.result(PATIENCE) for rest in rests] == [["b", "[DONE]"]] * 130


def test_writer_and_follower_wait_for_a_connection(store):
    redis, refused = pytest.importorskip("redis"), queue.SimpleQueue()

    class Pool(redis.ConnectionPool):
        is_full = False

        def get_connection(self, *args, **kwargs):
            if self.is_full:
                refused.put(threading.current_thread().name)
                raise redis.ConnectionError("Too many connections")
            return super().get_connection(*args, **kwargs)

    def words():
        yield "a"
        go.wait(PATIENCE)
        yield "b"

    go, pool = threading.Event(), Pool.from_url(store[0], socket_timeout=SOCKET_TIMEOUT)
    with redis.Redis.from_pool(pool) as client:
        events = follower(client, ResumableStreams(client).start(words()))
        pool.is_full = True
        rest = in_thread(data, events)
        go.set()
        waiting = {"syncstream-resumable", "syncstream-pump"}
        while waiting:
            waiting.discard(refused.get(timeout=PATIENCE))
        pool.is_full = False
        assert rest.result(PATIENCE) == ["b", "[DONE]"]
