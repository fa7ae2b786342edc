"""Resumable streams at size, in races, and across forks and Ctrl-C."""

import gc
import logging
import random
import sys
import threading
import time
from collections import Counter
from functools import partial
from itertools import product

import pytest

from syncstream import openai_chat_stream, relay, sse_stream
from syncstream.resumable import ResumableStreams, UnknownStream
from syncstream.testing import pause, stall

from ..real.programs import redis_server
from ..support import TICK, A, B, data, eventually, in_thread, saw_disconnect, say, with_gil
from . import isolated, size, test_process
from .census import cap_memory, quick_session, sockets_and_threads
from .origin import allow_many_sockets

run_either = test_process.run_either

WORDS = [f"{number}{'x' * 2000}" for number in range(10)]


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.real)])
def store(request, tmp_path):
    """The URL of a Redis, or nothing."""
    if request.param == "memory":
        yield ""
        return
    pytest.importorskip("redis")
    with redis_server(tmp_path) as (url, _):
        yield url


def client_for(store):
    if not store:
        return None
    import redis

    return redis.Redis.from_url(store, socket_timeout=30, max_connections=10_000)


def crowd(url, store, count, rounds):
    """All the streams of a round are live at once. They end whole, cut or cancelled."""
    allow_many_sockets()
    logging.disable()
    client, session, wrong, late = client_for(store), quick_session(), [], []
    streams = ResumableStreams(client, ttl=size(2, 10))

    def source(path, go):
        go.wait()
        yield from WORDS
        with sse_stream(session.get(url + path, stream=True)) as events:
            yield from events

    def follow(id, body, habit, expected):
        seen = []
        for event in sse_stream(body):
            seen.append(event.data)
            if habit == "leaves":
                return body.close()
            if habit == "slow":
                time.sleep(0.01)
            elif event.data == "a" and "Cancelled" in expected[-1]:
                streams.cancel(id)
        if seen != WORDS + expected and not has_expired(id, seen, WORDS + expected):
            wrong.append((habit, len(seen), seen[-1]))
        return None

    def has_expired(id, seen, whole):
        """On a busy machine a follower can be slower than the time to live. It must be told."""
        try:
            streams.follow(id).close()
        except UnknownStream:
            late.append(id)
            return seen == [*whole[: len(seen) - 1], '{"error":"IncompleteStream"}']
        return False

    def one_round(count):
        go, futures = threading.Event(), []
        for number in range(count):
            path, *expected = [
                ("/chunked/x", "x-0", "x-1", "x-2", "[DONE]"),
                ("/cut", "a", '{"error":"IncompleteStream"}'),
                ("/silent", "a", '{"error":"StreamCancelled"}'),
            ][number % 3]
            id = streams.start(source(path, go))
            for habit in ("quick", "slow", "leaves"):
                futures.append(in_thread(follow, id, streams.follow(id), habit, expected))
        go.set()
        for future in futures:
            future.result()

    def census():
        session.close()
        if client is not None:
            client.connection_pool.disconnect()  # The pool is the caller's, and keeps its sockets.
            client.connection_pool.reset()
        return sockets_and_threads()

    def held():
        """Count the package's objects, stored entries included, and all blocks of memory."""
        gc.collect()
        ours = sum("syncstream" in str(type(each).__module__) for each in gc.get_objects())
        return ours, sys.getallocatedblocks()

    def is_idle():
        return {each.name for each in threading.enumerate()} <= {
            "MainThread",
            "syncstream-watchdog",
        }

    def wait_for_ttl():
        eventually(is_idle)
        time.sleep(size(2, 10) + 2 * TICK)

    one_round(3)
    eventually(is_idle)
    before = *census(), *held()
    for _ in range(rounds):
        one_round(count)
    wait_for_ttl()
    keys = client.dbsize() if client else 0
    growth = (now - then for now, then in zip((*census(), *held()), before, strict=True))
    figures = dict(zip(("sockets", "threads", "objects", "blocks"), growth, strict=True))
    return {**figures, "keys": keys, "wrong": wrong[:5], "late": len(late)}


@with_gil  # Its generators are cancelled while they wait in a stream of their own.
def test_many_streams_and_followers_leave_nothing_after_their_ttl(origin, store):
    count = size(30, 200)
    figures = isolated(crowd, origin, store, count, size(1, 3))
    assert [figures[name] for name in ("sockets", "keys", "wrong")] == [0, 0, []]
    assert figures["threads"] <= 0  # The first count can include one that is just exiting.
    assert figures["objects"] <= 0
    assert figures["late"] < count
    assert figures["blocks"] < 3000 + 25 * count  # Tables keep the size of their peak.


def stop_races(store, count):
    """A stop lands around the end. `on_end` must run once, and agree with what the client got."""
    sys.setswitchinterval(1e-6)
    logging.disable()
    rng, streams, tally = random.Random(14), ResumableStreams(client_for(store)), Counter()

    def reply():
        return openai_chat_stream([say("a"), say("b", finish="stop")])

    def agent():
        yield reply()

    def soon(stop, spins):
        for _ in range(spins):
            time.sleep(0)
        stop()

    for _ in range(count):
        source, ends = rng.choice([reply, agent])(), []
        if (how := rng.choice(["close", "cancel"])) == "close":
            body = relay(source, on_end=ends.append)
            stop = body.close
        else:
            id = streams.start(source, on_end=ends.append)
            body, stop = streams.follow(id), partial(streams.cancel, id)
        stopper = in_thread(soon, stop, rng.randrange(2 ** rng.randrange(7)))
        seen = data(sse_stream(b"".join(body)))
        stopper.result()
        (end,) = ends
        if end is None:
            assert seen == ["a", "b", "[DONE]"], seen
        else:
            if how == "cancel":
                assert seen.pop() == '{"error":"StreamCancelled"}'
            assert (type(end).__name__, seen) == ("StreamCancelled", ["a", "b"][: len(seen)]), seen
        tally[f"{how}, {'stopped' if end else 'whole'}"] += 1
    eventually(lambda: threading.active_count() <= 2)
    return {**tally, "threads": threading.active_count()}


def test_stop_that_races_the_end_gives_one_verdict(store):
    assert isolated(stop_races, store, size(200, 3000))["threads"] <= 2


FOREIGN_ENTRIES = [
    {"other": "x"},
    {"data": b"\xff\x00 no event"},
    {b"\xff": "x", "data": A},
    {"data": b"\n" * size(2**16, 2**24)},
    {"data": b"x" * size(2**16, 2**24)},
]


def follow_foreign_entries(url):
    """Return the last bytes that a follower sends for each, after the stream's writer has gone."""
    logging.disable()
    cap_memory()
    client, endings = client_for(url), []
    streams = ResumableStreams(client)
    about = {"about": '{"protocol": "plain", "from a later version": 1}'}
    for number, (fields, place) in enumerate(product(FOREIGN_ENTRIES, ["2-0", f"{2**64 - 1}-0"])):
        key = f"syncstream:v1:{{{number:022}}}:events"
        client.xadd(key, about, id="0-1")
        client.xadd(key, {"data": b"id: 1\n" + A}, id="1-0")
        body = streams.follow(f"{number:022}")
        client.xadd(key, fields, id=place)
        endings.append(b"".join(body)[-80:].decode("latin-1"))
        client.delete(key)
    return endings


@pytest.mark.real
def test_entries_that_no_writer_of_ours_made_end_a_follower_with_a_failure(tmp_path):
    pytest.importorskip("redis")
    with redis_server(tmp_path) as (url, _):
        endings = isolated(follow_foreign_entries, url, quiet=True)
    assert ['data: {"error":' in ending for ending in endings] == [True] * 2 * len(FOREIGN_ENTRIES)


PRELUDE = """
        from syncstream.resumable import *
        client = None
        if sys.argv[2]:
            import redis
            client = redis.Redis.from_url(sys.argv[2], socket_timeout=5)
        streams = ResumableStreams(client)
        id = streams.start(sse_stream(get()), on_end=lambda e: print(type(e).__name__, flush=True))
        events = sse_stream(streams.follow(id), total_timeout=20)
        next(events)
"""


def test_forked_child_is_just_another_worker(serve, store):
    code = """
        if not (child := os.fork()):
            signal.alarm(20)
            try:
                streams.cancel(id)
                ended = ending(sse_stream(streams.follow(id)))
            except UnknownStream:
                ended = "unknown"
            print(ended, ending(sse_stream(streams.follow(streams.start("x".split())))), flush=True)
            del streams, events
            gc.collect()
            time.sleep(0.1)
            sys.exit()
        os.waitpid(child, 0)
        streams.cancel(id)
        print(ending(events))
    """
    printed = test_process.run(PRELUDE + code, serve(A, stall()).url, store)
    cancelled = '{"error":"StreamCancelled"}'
    in_child = f"a{cancelled}" if store else "unknown"
    assert sorted(printed) == sorted([in_child, "x[DONE]", "StreamCancelled", cancelled])


def test_ctrl_c_in_a_follower_stops_only_that_follower(serve, store):
    code = """
        body = streams.follow(id)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            list(body)
        except KeyboardInterrupt:
            print("KeyboardInterrupt", flush=True)
        body.close()
        print(ending(events))
    """
    printed = test_process.run(PRELUDE + code, serve(A, pause(2), B).url, store)
    assert printed == ["KeyboardInterrupt", "NoneType", "b[DONE]"]


def test_exit_in_mid_stream_is_prompt_and_quiet(serve, store, run_either):
    server = serve(A, stall())
    printed = run_either(PRELUDE + "        print('bye')", server.url, store)
    assert printed == ["bye", "StreamCancelled"]  # The second is from `on_end`.
    assert saw_disconnect(server)
