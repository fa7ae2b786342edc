import logging
import random
import socket
import threading
from collections import Counter

import pytest

from syncstream import SseEvent, encode_sse, sse_stream, sse_stream_reconnecting
from syncstream.testing import Script, ScriptedServer, cut, stall

from ..support import A, eventually
from . import isolated, size
from .census import quick_session, sockets_and_threads

EVENTS = 10_000


def chaos(seed):
    logging.disable()
    rng, faults = random.Random(seed), Counter()
    sent = [SseEvent(f"é{n}\n🌍", id=str(n), last_event_id=str(n)) for n in range(EVENTS)]
    wire = list(map(encode_sse, sent))
    lock = threading.Lock()

    def respond(request):
        start = int(request.headers.get("Last-Event-ID", -1)) + 1
        if start == EVENTS:
            return Script(status=204)
        with lock:
            fault = rng.choices(["cut", "reset", "end", "stall", "503"], [8, 4, 8, 1, 3])[0]
            faults[fault] += 1
            body = b"".join(wire[start : start + 40])
            body = body[: rng.randrange(len(body) + 1)].replace(b"\n", rng.choice([b"\n", b"\r\n"]))
            framing = rng.choice(["chunked", "close"])
        if fault == "503":
            return Script(status=503)
        then = {"cut": cut(), "reset": cut(reset=True), "end": (), "stall": stall()}[fault]
        return Script(body, then, framing=framing)

    def connect(headers):
        refused = rng.random() < 0.05
        faults["refused"] += refused
        port = unused.getsockname()[1] if refused else server.port
        return session.get(f"http://127.0.0.1:{port}", headers=headers, stream=True)

    list(sse_stream(A))  # starts the watchdog
    with ScriptedServer(respond) as server, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        before = sockets_and_threads()
        with quick_session() as session:
            received = list(sse_stream_reconnecting(connect, reconnect_delay=0, read_timeout=0.05))
        settled = eventually(lambda: sockets_and_threads() == before)
    return {"exact": received == sent, "settled": settled, "faults": faults}


@pytest.mark.parametrize("seed", size([4], range(10)))
def test_every_event_arrives_once_whole_and_in_order(seed):
    figures = isolated(chaos, seed)
    assert figures["exact"]
    assert figures["settled"]
    assert sum(figures["faults"].values()) >= 500
    assert len(+Counter(figures["faults"])) == 6
