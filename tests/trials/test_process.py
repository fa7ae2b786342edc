"""Forks, signals, collections and exits. Each program must end cleanly, with nothing on stderr."""

import textwrap
from functools import partial
from importlib.util import find_spec

import pytest

from syncstream.testing import Script, cut, pause, stall

from ..support import URLLIB3_FUTURE, A, B, python, saw_disconnect

PRELUDE = """
import gc, os, signal, sys, threading, time, warnings
import requests
from syncstream import *

warnings.filterwarnings("ignore", ".*multi-threaded.*fork")
signal.signal(signal.SIGINT, signal.default_int_handler)
URL = sys.argv[1]

def get(path="", send=requests.get):
    return send(URL + path, stream=True)

def ending(stream):
    try:
        return "".join(event.data for event in stream)
    except BaseException as error:
        return type(error).__name__
"""
GEVENT = "from gevent import monkey; monkey.patch_all()\n"
EVENTLET = """
import contextlib, io
with contextlib.redirect_stderr(io.StringIO()):  # Its own start is not quiet.
    import eventlet; eventlet.monkey_patch()
"""
PATCHES = {"threads": "", "gevent": GEVENT, "eventlet": EVENTLET}
GREEN = [pytest.param(name, marks=pytest.mark.real) for name in ("gevent", "eventlet")]


@pytest.fixture(params=["threads", *GREEN])
def run_either(request):
    if request.param != "threads" and find_spec(request.param) is None:
        pytest.skip(f"{request.param} is not installed")
    return partial(run, first=PATCHES[request.param])


def run(code, *args, first=""):
    return python(first + PRELUDE + textwrap.dedent(code), *args).split()


def test_forked_child_times_out_and_leaves_the_parents_streams_alone(serve, run_either):
    server = serve(Script(A, pause(1.5), B), Script(stall()))
    code = """
        token = CancelToken()
        parents = sse_stream(get(), cancel=token, is_terminal=lambda _: True, grace=600)
        next(parents)
        if not (child := os.fork()):
            print(ending(sse_stream(get(), idle_timeout=0.05)), flush=True)
            token.cancel()
            parents.close()
            del parents
            sys.exit()
        os.waitpid(child, 0)
        print(ending(parents))
    """
    assert run_either(code, server.url) == ["FirstEventTimeout", "b"]


def test_childs_copy_of_a_deadline_does_not_fire(serve, run_either):
    code = """
        stream = sse_stream(get(), total_timeout=1, is_terminal=lambda _: True, grace=600)
        if not (child := os.fork()):
            time.sleep(1.2)
            os._exit(0)
        print(ending(stream))
        os.waitpid(child, 0)
    """
    assert run_either(code, serve(A, pause(1.5), B).url) == ["ab"]


def test_what_a_child_takes_over_still_times_out(serve):
    code = """
        limits = {"first_event_timeout": 600, "idle_timeout": 0.1}
        started, response = sse_stream(get(), **limits), open_stream("GET", URL)
        next(started)
        if not (child := os.fork()):
            signal.alarm(20)
            print(ending(started), ending(sse_stream(response, **limits)))
            sys.exit()
        os.waitpid(child, 0)
    """
    assert run(code, serve(A, stall()).url) == ["IdleTimeout"] * 2


def test_deadlines_hold_in_silence_and_in_a_flood(origin, run_either):
    code = """
        for path in ("/silent", "/comments"):
            print(ending(sse_stream(get(path), first_event_timeout=600, idle_timeout=0.1)))
        print(ending(iterate_with_idle_timeout(iter(threading.Event().wait, 1), idle_timeout=0.1)))
        token = CancelToken()
        threading.Timer(0.1, token.cancel).start()
        print(ending(sse_stream(open_stream("GET", URL + "/silent"), cancel=token)))
    """
    expected = ["IdleTimeout", "IdleTimeout", "FirstEventTimeout", "StreamCancelled"]
    assert run_either(code, origin) == expected


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_every_way_to_stop_waiting_works(serve, certificate, run_either, tls):
    scripts = [Script(A, stall())] * 3 + [Script(before=stall()), Script(A, pause(0.5), B)]
    server = serve(*scripts, tls=certificate[0] if tls else None)
    code = """
        os.environ["REQUESTS_CA_BUNDLE"] = sys.argv[2]
        print(ending(sse_stream(get(), first_event_timeout=600, idle_timeout=0.1)))
        token = CancelToken()
        stream = sse_stream(open_stream("GET", URL, cancel=token))
        threading.Timer(0.1, token.cancel).start()
        print(ending(stream))
        with sse_stream(get()) as stream:
            print(next(stream).data, stream.poll(0), stream.poll(0.05))
        try:
            open_stream("GET", URL, response_timeout=1)
        except ResponseTimeout:
            print("ResponseTimeout")
        stream = sse_stream(get())
        for _ in range(2):
            while not stream.poll(0.02):
                pass
            print(next(stream).data)
    """
    expected = "IdleTimeout StreamCancelled a False False ResponseTimeout a b"
    assert run_either(code, server.url, certificate[1]) == expected.split()
    assert all(saw_disconnect(server, index) for index in range(4))


@pytest.mark.parametrize("run_either", GREEN, indirect=True)
def test_deadlines_hold_in_and_after_a_first_use_in_a_pool_of_real_threads(origin, run_either):
    code = """
        def time_out():
            return ending(sse_stream(get("/silent"), first_event_timeout=600, idle_timeout=0.1))

        if "gevent" in sys.modules:
            in_pool = sys.modules["gevent"].get_hub().threadpool.apply
        else:
            from eventlet.tpool import execute as in_pool
        print(in_pool(time_out), time_out(), in_pool(time_out))
    """
    assert run_either(code, origin) == ["IdleTimeout"] * 3


@pytest.mark.parametrize("started", [False, True])
def test_deadlines_hold_after_ctrl_c_while_the_watchdog_starts(origin, started):
    code = f"""
        from unittest import mock

        def interrupted(thread, start=threading.Thread.start):
            if {started}:
                start(thread)
            raise KeyboardInterrupt

        with get("/silent") as response, mock.patch("threading.Thread.start", interrupted):
            try:
                sse_stream(response, total_timeout=600)
            except KeyboardInterrupt:
                print("KeyboardInterrupt")
        print(ending(sse_stream(get("/silent"), total_timeout=0.1)))
        print(sum(thread.name == "syncstream-watchdog" for thread in threading.enumerate()))
    """
    assert run(code, origin) == ["KeyboardInterrupt", "TotalTimeout", "1"]


@pytest.mark.parametrize("reset", [False, True])
def test_reset_is_told_from_the_close_that_ends_a_body(serve, run_either, reset):
    server = serve(A, pause(0.2), cut(reset=reset), framing="close")
    expected = "IncompleteStream" if reset else "a"
    assert run_either("print(ending(sse_stream(get())))", server.url) == [expected]


def test_ctrl_c_closes_the_connection_and_is_raised_once(serve):
    server = serve(A, stall())
    code = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        stream = sse_stream(get())
        next(stream)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        print(ending(stream), ending(stream), stream.response.raw.closed)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        print(ending(sse_stream_reconnecting(lambda _: time.sleep(600))))
    """
    assert run(code, server.url) == [
        "KeyboardInterrupt",
        "IncompleteStream",
        "True",
        "KeyboardInterrupt",
    ]
    assert saw_disconnect(server)


def test_cancel_from_a_signal_handler_at_any_moment(origin):
    code = """
        session, endings, token = requests.Session(), set(), CancelToken()
        signal.signal(signal.SIGALRM, lambda *_: token.cancel())
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        for path in ["/silent", "/chunked/x"] * 100:
            response = get(path, session.get)
            token = CancelToken()
            endings.add(ending(sse_stream(response, cancel=token)))
            token = CancelToken()
            token.wait()
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(*endings - {"x-0x-1x-2"})
    """
    assert run(code, origin) == ["StreamCancelled"]


def test_collection_while_the_pool_is_locked_does_not_deadlock(origin):
    code = """
        session = requests.Session()
        session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=1, pool_block=True))
        for _ in range(3):
            cycle = [sse_stream(get("/silent", session.get))]
            cycle.append(cycle)
            pool = cycle[0].response.raw._pool.pool
            lock = pool.mutex if hasattr(pool, "mutex") else pool._lock  # or urllib3-future's
            with lock:
                del cycle
                gc.collect()
        print(ending(sse_stream(get("/sized/x", session.get))))
    """
    assert run(code, origin) == ["x-0x-1x-2"]


def test_exit_with_streams_open_is_quiet(origin, run_either):
    code = """
        reading, _writing = os.pipe()
        os.dup2(reading, 0)
        blocked = [
            sse_stream(get("/silent")),
            sse_stream_reconnecting(URL + "/headless"),
            iterate_with_idle_timeout(iter(threading.Event().wait, 1)),
        ]
        if "greenlet" not in sys.modules:  # A read of a pipe would block every green thread.
            blocked.append(lines_of(sys.stdin.buffer))
        for stream in blocked:
            threading.Thread(target=list, args=(stream,), daemon=True).start()
        idle = sse_stream(get("/silent")), relay(sse_stream(get("/silent")))
        time.sleep(0.2)
        print("bye")
    """
    assert run_either(code, origin) == ["bye"]


def test_wall_clock_plays_no_part(origin):
    code = """
        from unittest import mock
        response = get("/silent")
        with mock.patch("time.time", side_effect=AssertionError):
            print(ending(sse_stream(response, total_timeout=0.1)))
    """
    assert run(code, origin) == ["TotalTimeout"]


def test_no_callback_runs_on_the_watchdog_or_can_kill_it(origin):
    code = """
        import logging
        logging.disable()
        threads = set()

        def hook(*_):
            threads.add(threading.current_thread().name)
            raise SystemExit

        class Source:
            __iter__ = lambda self: iter(lambda: time.sleep(0.1), 1)
            close = hook

        options = {"idle_timeout": 0.01, "on_first_event_timeout": hook}
        print(ending(iterate_with_idle_timeout(Source(), **options)))
        print(ending(sse_stream(get("/silent"), is_progress=hook)))
        print(ending(sse_stream(get("/silent"), total_timeout=0.2)))
        print("syncstream-watchdog" in threads)
    """
    assert run(code, origin) == ["FirstEventTimeout", "SystemExit", "TotalTimeout", "False"]


@pytest.mark.parametrize("reader", ["sse_stream(response)", "content()", "lines()"])
def test_stopping_one_tls_stream_does_not_break_the_next(serve, certificate, run_either, reader):
    """With OpenSSL 3.4 or later, the first read's error is left where the second would find it."""
    code = f"""
        def content():
            yield response.content

        def lines():
            return iterate_with_idle_timeout(response.iter_lines())

        os.environ["REQUESTS_CA_BUNDLE"] = sys.argv[2]
        healthy, token = sse_stream(get()), CancelToken()
        next(healthy)
        response = open_stream("GET", URL, cancel=token)
        threading.Timer(0.1, token.cancel).start()
        print(ending(SseEvent("") for _ in {reader}), healthy.poll(0.01))
    """
    url = serve(A, stall(), tls=certificate[0]).url
    # urllib3-future reads `.content` itself, and reports the abort as a broken connection.
    error = "ChunkedEncodingError" if URLLIB3_FUTURE and "content" in reader else "StreamCancelled"
    assert run_either(code, url, certificate[1]) == [error, "False"]
