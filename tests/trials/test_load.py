import gc
import itertools
import sysconfig
import threading
import time
import tracemalloc
from contextlib import suppress
from statistics import median, quantiles

import syncstream
from syncstream import CancelToken, IdleTimeout, StreamCancelled, StreamError, sse_stream

from ..support import A, eventually, in_thread
from . import LONG, isolated, size
from .census import quick_session, sockets_and_threads
from .origin import allow_many_sockets


def lateness(url, count):
    allow_many_sockets()
    session = quick_session(pool_maxsize=count)
    all_open = threading.Barrier(count)

    def wait_out(number):
        limit = 0.5 + number / count
        response = session.get(f"{url}/silent", stream=True)
        stream = sse_stream(response, first_event_timeout=600, idle_timeout=limit)
        next(stream)
        all_open.wait()
        began = time.monotonic()
        with suppress(IdleTimeout):
            next(stream)
        return (time.monotonic() - began - limit) * 1000

    late = [future.result() for future in [in_thread(wait_out, n) for n in range(count)]]
    return {
        "earliest_ms": min(late),
        "median_ms": median(late),
        "p99_ms": quantiles(late, n=100)[98],
        "watchdogs": sum(thread.name == "syncstream-watchdog" for thread in threading.enumerate()),
    }


def test_many_streams_share_one_watchdog_and_no_timeout_is_early(origin):
    figures = isolated(lateness, origin, size(100, 1000))
    assert figures["watchdogs"] == 1
    assert figures["earliest_ms"] >= 0
    assert figures["p99_ms"] < 50 or not LONG


def leaks(url, count):
    shared = CancelToken()

    def stream(path="silent", **options):
        return sse_stream(
            session.get(f"{url}/{path}", stream=True), **{"cancel": shared, **options}
        )

    def cancelled():
        reading = stream(cancel=(token := CancelToken()))
        token.cancel()
        list(reading)

    def aborted():
        syncstream.abort((reading := stream()).response)
        list(reading)

    endings = [
        lambda: list(stream("chunked/x")),
        lambda: list(stream("sized/x", total_timeout=600)),
        lambda: list(stream("close/x")),
        stream,
        lambda: next(stream()),
        lambda: stream().close(),
        cancelled,
        aborted,
        lambda: list(stream(idle_timeout=0.001)),
        lambda: list(stream(total_timeout=0)),
        lambda: list(stream(is_terminal=bool, grace=0)),
        lambda: list(stream("cut")),
        lambda: list(stream("reset")),
        lambda: stream("status"),
        lambda: syncstream.openai_chat_stream(stream("cut")).result(),
        lambda: next(syncstream.iterate_with_idle_timeout(itertools.repeat(A), cancel=shared)),
        lambda: syncstream.relay(stream()).close(),
        lambda: next(
            syncstream.sse_stream_reconnecting(f"{url}/silent", session=session, cancel=shared)
        ),
        lambda: syncstream.open_stream(
            "GET", f"{url}/headless", session=session, response_timeout=0.002, cancel=shared
        ),
    ]

    def run(count):
        for end in itertools.islice(itertools.cycle(endings), count):
            with suppress(StreamError, StreamCancelled):
                end()
        session.close()

    def memory():
        gc.collect(), gc.collect()  # the free-threaded build frees some objects a round late
        return tracemalloc.get_traced_memory()[0]

    session = quick_session()
    list(sse_stream(A))  # starts the watchdog
    before = sockets_and_threads()
    tracemalloc.start()
    run(10 * len(endings))
    eventually(lambda: sockets_and_threads() == before)
    memory_before = memory()
    run(count)
    # With no collection: sockets and threads must not wait for one.
    eventually(lambda: sockets_and_threads() == before)
    return {"before": before, "after": sockets_and_threads(), "bytes": memory() - memory_before}


def test_streams_ended_in_every_way_leave_nothing_behind(origin):
    figures = isolated(leaks, origin, size(190, 100_000, full=1000))
    assert figures["after"] == figures["before"]
    # A free-threaded build holds on to a little more, however many streams there have been.
    assert figures["bytes"] < (400_000 if sysconfig.get_config_var("Py_GIL_DISABLED") else 100_000)
