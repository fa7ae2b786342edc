"""Merges at size, across forks and under green threads."""

import threading
import time
from statistics import median

import pytest

from syncstream import IdleTimeout, merge_streams, sse_stream
from syncstream.testing import Script, pause, stall

from ..support import URLLIB3_FUTURE, A, B
from ..wires import encoded
from . import LONG, isolated, size, test_process
from .census import quick_session, sockets_and_threads
from .origin import allow_many_sockets

run_either = test_process.run_either


def merged_lateness(url, count):
    allow_many_sockets()
    session = quick_session(pool_maxsize=count)
    sockets, _ = sockets_and_threads()
    limits = [0.5 + number / count for number in range(count)]
    members = [
        sse_stream(
            session.get(f"{url}/silent", stream=True), first_event_timeout=600, idle_timeout=s
        )
        for s in limits
    ]
    for member in members:
        next(member)
    late, threads = [], []

    def note(number, error):
        assert isinstance(error, IdleTimeout)
        late.append((time.monotonic() - began - limits[number]) * 1000)
        threads.append(threading.active_count())

    began, cpu = time.monotonic(), time.process_time()
    assert list(merge_streams(members, on_error=note)) == []
    return {
        "timeouts": len(late),
        "earliest_ms": min(late),
        "median_ms": median(late),
        "latest_ms": max(late),
        "cpu_s": time.process_time() - cpu,
        "threads": max(threads),
        "sockets_left": sockets_and_threads()[0] - sockets,
    }


@pytest.mark.skipif(URLLIB3_FUTURE, reason="its reads need a thread to be timed")
def test_merged_streams_need_no_thread_and_none_times_out_early(origin):
    count = size(100, 1000)
    figures = isolated(merged_lateness, origin, count)
    assert (figures["timeouts"], figures["sockets_left"]) == (count, 0)
    assert figures["threads"] <= 2  # The other is the watchdog.
    assert figures["earliest_ms"] >= 0
    assert figures["median_ms"] < 100 or not LONG


def test_ctrl_c_in_a_merge_closes_every_member(serve):
    server = serve(A, stall())
    code = """
        members = [sse_stream(get()), sse_stream(get()), sse_stream_reconnecting(URL)]
        merged = merge_streams(members)
        next(merged), next(merged), next(merged)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            next(merged)
        except KeyboardInterrupt:
            print(ending(merged), *(member.response.raw.closed for member in members))
    """
    assert test_process.run(code, server.url) == ["IncompleteStream", "True", "True", "True"]


def test_a_child_that_closes_its_copy_leaves_a_merge_alone(serve, run_either):
    code = """
        merged = merge_streams([sse_stream(get()), sse_stream(get())], total_timeout=20)
        next(merged), next(merged)
        for leave in ("merged.close()", "del merged"):
            if not (child := os.fork()):
                exec(leave)
                sys.exit()
            os.waitpid(child, 0)
        print(ending(event for _, event in merged))
    """
    assert run_either(code, serve(A, pause(1), B).url) == ["bb"]


@pytest.mark.skipif(URLLIB3_FUTURE, reason="its reads use a thread, which a fork leaves behind")
def test_a_parent_that_exits_leaves_its_merge_to_the_child(serve):
    code = """
        merged = merge_streams([sse_stream(get())], total_timeout=20)
        next(merged)
        if not os.fork():
            print(ending(event for _, event in merged))
    """
    assert test_process.run(code, serve(A, pause(1), B).url) == ["b"]


def test_a_merge_sleeps_while_a_child_holds_its_closed_sockets(serve, run_either):
    """The subscription's next socket gets the descriptor of one that the child keeps open."""
    server = serve(
        Script(stall()),
        Script(A, pause(0.3), framing="close"),
        Script(A, pause(0.3), framing="close"),
        Script(B, stall()),
    )
    code = """
        feed = sse_stream_reconnecting(URL, cursor="0", reconnect_delay=0)
        members = [sse_stream(get()), sse_stream(get()), feed]
        with merge_streams(members, total_timeout=20) as merged:
            next(merged), next(merged)
            if not (child := os.fork()):
                time.sleep(20)
                os._exit(0)
            try:
                while not merged.poll():
                    time.sleep(0.01)
                print(next(merged)[1].data)
                began = time.process_time()
                print(merged.poll(0.5), time.process_time() - began < 0.05)
            finally:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
    """
    assert run_either(code, server.url) == ["b", "False", "True"]


def test_poll_and_merge_let_other_threads_run(serve, certificate, run_either):
    plans = [A, stall()], [A, pause(0.6), B, stall()]  # for the poll, and then for the merge
    encodings = "identity", "gzip", "br"
    urls = [serve(*(encoded(name, *steps) for steps in plans)).url for name in encodings]
    urls.append(serve(*(Script(*steps) for steps in plans), tls=certificate[0]).url)
    code = """
        def fetch(url):
            return open_stream("GET", url, verify=sys.argv[-1])

        urls, seen = sys.argv[1:-1], []
        for url in urls:
            with sse_stream(fetch(url)) as events:
                next(events)
                was_ready = events.poll()
                threading.Timer(0.05, events.close).start()
                print(was_ready, events.poll(20), ending(events) or "closed")

        limits = {"first_event_timeout": 20, "idle_timeout": 1.5}
        members = [sse_stream(fetch(url), **limits) for url in urls]
        members += [sse_stream_reconnecting(URL), iterate_with_idle_timeout([SseEvent("c")])]

        def note(key, error):
            seen.append(type(error).__name__)
            if len(seen) == len(urls):
                threading.Timer(0.05, merged.close).start()

        merged = merge_streams(members, on_error=note, total_timeout=20)
        print("".join(sorted(ending(event for _, event in merged))), *seen)
    """
    expected = ["False", "True", "closed"] * 4 + ["aaaaabbbbbc"] + ["IdleTimeout"] * 4
    assert run_either(code, *urls, certificate[1]) == expected
