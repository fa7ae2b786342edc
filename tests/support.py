"""What the tests share."""

import itertools
import json
import os
import random
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
import urllib3

from syncstream import SseEvent, encode_sse

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"

TICK = float(os.environ.get("SYNCSTREAM_TEST_TICK", "0.05"))
"""The unit of time. A limit that must pass is a few ticks; one that must not is twenty or more."""
PATIENCE = 200 * TICK
"""How long to wait for something that should be immediate. Only a failing test waits it out."""

FULL_SWEEPS = os.environ.get("SYNCSTREAM_SWEEPS") == "full"
"""Whether a sweep takes every case, as in CI, or a seeded sample of them."""

URLLIB3_FUTURE = hasattr(urllib3, "HttpVersion")
"""Whether niquests is installed, and so has put its fork in the place of urllib3."""

with_gil = pytest.mark.skipif(
    not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="a stack is read only under the GIL"
)

A, B = b"data: a\n\n", b"data: b\n\n"
PING = b": ping\n\n"


def get(server, **kwargs):
    return requests.get(server.url, stream=True, **kwargs)


def data(events):
    return [event.data for event in events]


def drain(stream, error):
    """Read a stream that must fail, and return its items and its error."""
    items = []
    with pytest.raises(error) as caught:
        items.extend(stream)
    return items, caught.value


def saw_disconnect(server, index=0):
    return server.wait_for_request(index, PATIENCE).disconnected.wait(PATIENCE)


def in_thread(function, *args, **kwargs):
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def eventually(condition, patience=PATIENCE):
    """Poll for what has no event to wait on."""
    deadline = time.monotonic() + patience
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.002)
    return result


def blocked_in(read):
    """Call `read` on a thread, and return its future once it is waiting inside the package."""
    idents = []

    def run():
        idents.append(threading.get_ident())
        return read()

    def is_waiting():
        frame = sys._current_frames().get(idents[0]) if idents else None
        while frame and not (
            frame.f_code.co_name in ("read", "run") and "syncstream" in frame.f_globals["__name__"]
        ):
            frame = frame.f_back
        return frame is not None or future.done()

    future = in_thread(run)
    assert eventually(is_waiting)
    return future


@contextmanager
def takes(seconds):
    """Check that a limit is never early. How late it may be is for the trials to measure."""
    started = time.monotonic()
    yield
    assert seconds <= time.monotonic() - started < seconds + PATIENCE


def sweep(cases, most):
    """Return every case in a full sweep. Otherwise return both ends and a seeded sample between."""
    cases = list(cases)
    if FULL_SWEEPS or len(cases) <= most:
        return cases
    edge = most // 4
    between = random.Random(0).sample(range(edge, len(cases) - edge), most - 2 * edge)
    return [*cases[:edge], *(cases[at] for at in sorted(between)), *cases[len(cases) - edge :]]


def pieces(body, rng, most=40):
    cuts = [0]
    while cuts[-1] < len(body):
        cuts.append(cuts[-1] + rng.randint(1, most))
    return [body[a:b] for a, b in itertools.pairwise(cuts)]


def deliveries(body):
    """The same bytes whole, bytewise, and cut at every offset."""
    yield [body]
    yield [body[at : at + 1] for at in range(len(body))]
    for at in range(1, len(body)):
        yield [body[:at], body[at:]]


def sse(*payloads):
    return b"".join(
        encode_sse(SseEvent(p if isinstance(p, str) else json.dumps(p))) for p in payloads
    )


def chunk(delta=None, finish=None, index=0, **top):
    """One event of OpenAI's chat."""
    return {"choices": [{"index": index, "delta": delta or {}, "finish_reason": finish}], **top}


def say(text, **kwargs):
    return chunk({"content": text}, **kwargs)


def python(code, *args, timeout=6 * PATIENCE, **kwargs):
    """Run a program that must end cleanly and quietly, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *args],
        capture_output=True,
        text=True,
        timeout=timeout,
        **kwargs,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()
