"""`open_reply` among refusals, cuts, stalls, hedges and cancels, and under Ctrl-C and fork."""

import gc
import logging
import random
import threading
import time
from collections import Counter

import pytest

from syncstream import (
    CancelToken,
    StreamCancelled,
    StreamError,
    open_reply,
    open_stream,
    openai_chat_stream,
    sse_stream,
)
from syncstream.testing import Script, ScriptedServer, cut, pause, stall, wait_for

from ..support import PATIENCE, TICK, chunk, eventually, saw_disconnect, say, sse
from . import isolated, size
from .census import quick_session, sockets_and_threads
from .test_process import run

ROLE = sse(chunk({"role": "assistant"}))
STOP = sse(chunk(finish="stop"), "[DONE]")
LIMIT = 0.04  # seconds; the limits and the stops all fall within a few of these


# Each makes a script from the first word of an answer and the rest.
FATES = {
    "whole": lambda first, rest: Script(ROLE, first, rest, STOP),
    "slow": lambda first, rest: Script(ROLE, pause(LIMIT / 3), first, pause(LIMIT / 3), rest, STOP),
    "late": lambda first, rest: Script(first, rest, STOP, before=pause(LIMIT / 3)),
    "busy": lambda *_: Script(status=429, headers={"retry-after-ms": "5"}),
    "refused": lambda *_: Script("no", status=400),
    "overloaded": lambda *_: Script(ROLE, sse({"error": {"type": "overloaded_error"}}), stall()),
    "no-headers": lambda *_: Script(before=stall()),
    "no-error-body": lambda *_: Script(stall(), status=503),
    "cut-before": lambda *_: Script(ROLE, cut(reset=True)),
    "cut-after": lambda first, _: Script(first, cut()),
    "stall-before": lambda *_: Script(ROLE, stall()),
    "stall-after": lambda first, _: Script(first, stall()),
}


def words_of(name):
    return [f"{name}.{n} " for n in range(3)]


def respond(request):
    """Each request names its fate, and the words of its answer name the request."""
    _, fate, name = request.path.split("/")
    first, *rest = (sse(say(word)) for word in words_of(name))
    return FATES[fate](first, rest)


def one_call(url, seed):
    """Make one call, check what came of it, and return how it ended."""
    chance, token, session = random.Random(seed), CancelToken(), quick_session()
    fates = enumerate(chance.choices(list(FATES), k=9))
    responses, sent_late = [], []

    def send():
        number, fate = next(fates)
        is_late = cancelled.is_set()
        response = open_stream("POST", f"{url}/{fate}/{seed}-{number}", session=session)
        responses.append(response)  # No collection can close it for us.
        sent_late.append(is_late)
        return openai_chat_stream(response)

    def cancel():
        token.cancel()
        cancelled.set()

    cancelled, stop = threading.Event(), chance.choice(["none", "timer", "callback", "total"])
    timer = threading.Timer(chance.uniform(0, LIMIT), cancel if stop == "timer" else int)
    senders = [lambda: send() for _ in range(chance.randint(1, 3))]
    options = {
        "first_event_timeout": LIMIT,
        "idle_timeout": LIMIT,
        "total_timeout": chance.uniform(0.001, 2 * LIMIT) if stop == "total" else None,
        "hedge_after": chance.choice([None, 0.001, LIMIT / 3]) if senders[1:] else None,
        "on_retry": (lambda *_: cancel()) if stop == "callback" else None,
    }
    words, ending = [], "whole"
    timer.start()
    try:
        reply = open_reply(*senders, retry_delay=0.001, cancel=token, **options)
        words.extend(reply.iter_text())
    except (StreamError, StreamCancelled) as error:
        ending = type(error).__name__
    timer.cancel()
    timer.join()
    expected = words_of(words[0].partition(".")[0]) if words else ["something"]
    assert words == (expected if ending == "whole" else expected[: len(words)]), seed
    assert eventually(lambda: not threads_of_attempts(), 30 * TICK), seed
    assert all(response.raw.closed for response in responses), seed
    assert not any(sent_late), seed
    session.close()
    return ending


def threads_of_attempts():
    names = ("syncstream-sender", "syncstream-request")
    return [thread for thread in threading.enumerate() if thread.name in names]


def mixed(count):
    logging.disable()
    gc.disable()  # Nothing may depend on a collection to close it.
    with ScriptedServer(respond) as server:
        list(sse_stream(b""))  # This starts the watchdog.
        sockets, threads = sockets_and_threads()
        endings = Counter(one_call(server.url, seed) for seed in range(count))
        assert eventually(lambda: sockets_and_threads()[0] <= sockets)
        assert eventually(lambda: sockets_and_threads()[1] <= threads)
        return {**endings, "requests": len(server.requests)}


def test_no_text_is_repeated_and_nothing_outlives_its_attempt_or_follows_a_cancel():
    endings = isolated(mixed, size(80, 3000))
    assert {"whole", "StreamCancelled", "TotalTimeout", "IncompleteStream"} <= endings.keys()


SENDER = """
        def send(path=""):
            return openai_chat_stream(open_stream("POST", URL + path))
"""
WAITS = {
    "headers": Script(before=stall()),
    "first event": Script(ROLE, stall()),
    "next round": Script(status=503, headers={"Retry-After": "50"}),
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_every_attempt(serve, wait):
    """The program asks the server to confirm, since its own exit would close the sockets too."""

    def handler(request):
        if request.path != "/check":
            return WAITS[wait]
        gone = all(saw_disconnect(server, n) for n in range(len(server.requests) - 1))
        return Script(sse(say(str(gone))), STOP)

    server = serve(handler=handler)
    code = """
        import logging; logging.disable()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            open_reply(send, send, hedge_after=0.01)
        except KeyboardInterrupt:
            print(open_reply(lambda: send("/check")).answer().text)
    """
    assert run(SENDER + code, server.url) == ["True"]


@pytest.mark.parametrize("wait", ["headers", "first event"])
def test_forked_child_leaves_the_parents_attempt_alone_and_makes_its_own(serve, wait):
    forked = threading.Event()

    def handler(request):
        if request.path == "/sent":
            server.wait_for_request(1, PATIENCE)
            time.sleep(0.1)  # The parent's attempt settles into its wait.
        elif request.path == "/done":
            forked.set()
        elif request.path == "/child":
            return Script(before=stall())
        elif wait == "headers":
            return Script(sse(say("a")), STOP, before=wait_for(forked))
        else:
            return Script(ROLE, wait_for(forked), sse(say("a")), STOP)
        return Script()

    server = serve(handler=handler)
    code = """
        def fork():
            get("/sent")
            if not (child := os.fork()):
                token.cancel()
                try:
                    open_reply(lambda: send("/child"), first_event_timeout=0.05, max_retries=0)
                except FirstEventTimeout:
                    print("FirstEventTimeout", flush=True)
                os._exit(0)
            os.waitpid(child, 0)
            get("/done")

        token = CancelToken()
        threading.Thread(target=fork).start()
        print(open_reply(send, cancel=token, max_retries=0).answer().text)
    """
    assert run(SENDER + code, server.url) == ["FirstEventTimeout", "a"]
