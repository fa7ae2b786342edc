import queue
import random
import sys
import threading
import time
from collections import Counter

from syncstream import (
    CancelToken,
    IncompleteStream,
    StreamCancelled,
    StreamTimeout,
    abort,
    open_stream,
    sse_stream,
)

from ..support import in_thread
from . import isolated, size
from .census import quick_session

READERS = 6
ALLOWED = {
    "nothing": (),
    "close": (),
    "cancel": StreamCancelled,
    "cancel early": StreamCancelled,
    "abort": IncompleteStream,
    "total_timeout": StreamTimeout,
    "idle_timeout": StreamTimeout,
    "drop": (),
}


def races(url, count):
    """Stops land around the end of the body, as its connection returns to a shared pool."""
    sys.setswitchinterval(1e-6)
    session = quick_session(pool_maxsize=4 * READERS)
    stops = queue.SimpleQueue()

    def stopper():
        for stop, spins in iter(stops.get, None):
            for _ in range(spins):
                time.sleep(0)
            stop()

    def one(rng, name, action):
        address = f"{url}/{rng.choice(['chunked', 'sized'])}/{name}"
        token, items = CancelToken(), []
        try:
            if action == "cancel early":
                stops.put((token.cancel, rng.randrange(30)))
                response = open_stream("GET", address, session=session, cancel=token)
            else:
                response = session.get(address, stream=True)
            limit = {action: rng.uniform(1e-6, 1e-3)} if action.endswith("timeout") else {}
            stream = sse_stream(response, cancel=token, **limit)
            if action == "drop":
                return "whole" if next(stream).data == f"{name}-0" else "wrong"
            stop = {"close": stream.close, "cancel": token.cancel, "abort": lambda: abort(response)}
            if action in stop:
                stops.put((stop[action], rng.randrange(3)))
            items.extend(event.data for event in stream)
            quiet = True
        except ALLOWED[action]:
            quiet = False
        if items != [f"{name}-{n}" for n in range(len(items))]:
            return "wrong"
        if quiet and len(items) == 3:
            return "whole"
        return "wrong" if quiet and action != "close" else "stopped"

    def reader(seed):
        rng = random.Random(seed)
        actions = rng.choices(list(ALLOWED), k=-(-count // READERS))
        return Counter(one(rng, f"{seed}.{n}", action) for n, action in enumerate(actions))

    for _ in range(2):
        threading.Thread(target=stopper, daemon=True).start()
    # An error that the action does not allow, such as a harmed request, is raised here.
    return sum((f.result() for f in [in_thread(reader, n) for n in range(READERS)]), Counter())


def test_stops_around_the_end_of_a_body_harm_no_other_request(origin):
    assert set(isolated(races, origin, size(400, 100_000, full=1500))) == {"whole", "stopped"}
