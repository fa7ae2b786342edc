"""Feeds that fail in every way, hundreds of times, and must still give each item exactly once."""

import json
import logging
import random
import socket
import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from syncstream import (
    SseEvent,
    encode_sse,
    merge_streams,
    ndjson_stream_reconnecting,
    sse_stream,
    sse_stream_reconnecting,
)
from syncstream.testing import Script, ScriptedServer, cut, stall

from ..support import A, eventually
from . import isolated, size
from .census import quick_session, sockets_and_threads

EVENTS = size(3000, 10_000, full=10_000)
IMPATIENT = {"reconnect_delay": 0, "read_timeout": 0.05}


@contextmanager
def faulty_feed(rng, wire, figures):
    """Yield a function that requests the items of `wire` that follow a `Last-Event-ID` header."""
    logging.disable()
    faults = figures["faults"] = Counter()
    lock = threading.Lock()
    kinds = ["cut", "reset", "end", "stall", "503"]
    untried = kinds.copy()  # Each comes once at the start, so that none is left to chance.

    def respond(request):
        start = int(request.headers.get("Last-Event-ID", -1)) + 1
        if start == len(wire):
            return Script(status=204)
        with lock:
            fault = untried.pop(0) if untried else rng.choices(kinds, [8, 4, 8, 1, 3])[0]
            faults[fault] += 1
            body = b"".join(wire[start : start + 40])
            body = body[: rng.randrange(len(body) + 1)].replace(b"\n", rng.choice([b"\n", b"\r\n"]))
            if b"\n" not in body:  # One whole record with no newline, sent twice, is no feed.
                body = body.removesuffix(b"}")
            framing = rng.choice(["chunked", "close"])
        if fault == "503":
            return Script(status=503)
        then = {"cut": cut(), "reset": cut(reset=True), "end": (), "stall": stall()}[fault]
        return Script(body, then, framing=framing)

    def connect(headers):
        refused = rng.random() < 0.05 or not (untried or faults["refused"])
        faults["refused"] += refused
        port = unused.getsockname()[1] if refused else server.port
        return session.get(f"http://127.0.0.1:{port}", headers=headers, stream=True)

    list(sse_stream(A))  # starts the watchdog
    with ScriptedServer(respond) as server, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        before = sockets_and_threads()
        with quick_session() as session:
            yield connect
        figures["settled"] = eventually(lambda: sockets_and_threads() == before)


def chaos(seed):
    sent = [SseEvent(f"é{n}\n🌍", id=str(n), last_event_id=str(n)) for n in range(EVENTS)]
    figures = {}
    with faulty_feed(random.Random(seed), list(map(encode_sse, sent)), figures) as connect:
        figures["exact"] = list(sse_stream_reconnecting(connect, **IMPATIENT)) == sent
    return figures


def chaos_with_checkpoints(seed, keys):
    """Follow a feed for each key in batches, and often start again from the saved cursors."""
    rng, figures = random.Random(seed), {"restarts": 0, "wrong_cursors": 0}
    sent = [{"n": n, "text": "é\n🌍"} for n in range(EVENTS // len(keys))]
    wire = [json.dumps(record, ensure_ascii=False).encode() + b"\n" for record in sent]
    received, saved = {key: [] for key in keys}, dict.fromkeys(keys)

    def follow(cursor):
        return ndjson_stream_reconnecting(
            lambda n: connect({} if n is None else {"Last-Event-ID": str(n)}),
            cursor=cursor,
            cursor_of=lambda record: record["n"],
            **IMPATIENT,
        )

    def reaches_the_end():
        feeds = {key: follow(saved[key]) for key in keys}
        is_merged, records_to_live = len(keys) > 1, rng.randrange(EVENTS * 8 // 100)
        with merge_streams(feeds) if is_merged else feeds[keys[0]] as stream:
            limits = {"max_items": rng.choice([1, 7, 100]), "max_wait": rng.choice([0, 0.01])}
            for batch in stream.batches(**limits):
                if (records_to_live := records_to_live - len(batch)) < 0:
                    return False  # This is a crash, with a batch in hand that was never saved.
                for item in batch:
                    key, record = item if is_merged else (keys[0], item)
                    received[key].append(record)
                for key, feed in feeds.items():
                    saved[key] = feed.cursor
                    last = received[key][-1]["n"] if received[key] else None
                    figures["wrong_cursors"] += saved[key] != last
        return True

    with faulty_feed(rng, wire, figures) as connect:
        while not reaches_the_end():
            figures["restarts"] += 1
    return {**figures, "exact": all(records == sent for records in received.values())}


def check(figures):
    assert figures["exact"]
    assert figures["settled"]
    assert sum(figures["faults"].values()) >= size(100, 500, full=500)
    assert len(+Counter(figures["faults"])) == 6


@pytest.mark.parametrize("seed", size([4], range(10)))
def test_every_event_arrives_once_whole_and_in_order(seed):
    check(isolated(chaos, seed))


@pytest.mark.parametrize("keys", ["a", "abc"], ids=["alone", "merged"])
@pytest.mark.parametrize("seed", size([4], range(10)))
def test_every_record_is_saved_once_across_restarts_from_the_cursor(seed, keys):
    figures = isolated(chaos_with_checkpoints, seed, keys)
    check(figures)
    assert figures["wrong_cursors"] == 0
    assert figures["restarts"] >= 10
