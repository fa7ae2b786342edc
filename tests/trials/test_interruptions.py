"""A reply that is interrupted, or read by two threads, gives the right text or an error."""

import queue
import random
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest
import urllib3

from syncstream import IncompleteStream, merge_streams, openai_chat_stream
from syncstream.testing import Script, ScriptedServer

from ..support import PATIENCE, URLLIB3_FUTURE, chunk, in_thread, say, sse
from . import isolated, size
from .census import quick_session

WORDS = [f"{number} " for number in range(40)]
TEXT = "".join(WORDS)
STEPS = [*(sse(say(word)) for word in WORDS), sse(chunk(finish="stop"), "[DONE]")]
READERS = [
    lambda reply: reply.iter_text(),
    lambda reply: reply.iter_text().batches(7),
    lambda reply: merge_streams([reply.iter_text()]),
]


def text_of(message):
    return message["choices"][0]["message"]["content"]


def ctrl_c(count):
    chance, endings, session = random.Random(0), Counter(), quick_session()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda report: None  # Python drops a Ctrl-C that strikes in a finalizer.
    # Ctrl-C can leave a queue.Queue locked for good, and urllib3's pool is one. This kind is safe.
    urllib3.HTTPConnectionPool.QueueCls = staticmethod(lambda size: queue.SimpleQueue())
    span = 0.002
    with ScriptedServer(Script(STEPS)) as server:
        for _ in range(count):
            live = chance.random() < 0.5
            reply = openai_chat_stream(session.get(server.url, stream=True) if live else STEPS)
            items = chance.choice(READERS)(reply)
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, span))
                list(items)
                signal.setitimer(signal.ITIMER_REAL, 0)
                span *= 0.9  # This keeps most of the signals inside the read, on any machine.
            except KeyboardInterrupt:
                endings["interrupted"] += 1
                span *= 1.03
            try:  # A claim that had leaked would make this a RuntimeError.
                assert text_of(reply.result()) == TEXT
                endings["whole"] += 1
            except IncompleteStream:
                endings["incomplete"] += 1
    return endings


@pytest.mark.skipif(URLLIB3_FUTURE, reason="its pool cannot be made safe from Ctrl-C")
def test_after_ctrl_c_the_result_is_whole_or_raises():
    count = size(300, 5000)
    endings = isolated(ctrl_c, count)
    assert endings["whole"] + endings["incomplete"] == count
    assert endings["interrupted"] > count / 4


def two_readers(count):
    chance, endings, session = random.Random(0), Counter(), quick_session()
    sys.setswitchinterval(1e-5)

    def iterate(reply, start):
        words = []
        start.wait()
        with suppress(RuntimeError):
            words.extend(reply.iter_text())
        return words

    with ScriptedServer(Script(STEPS)) as server:
        for _ in range(count):
            reply = openai_chat_stream(session.get(server.url, stream=True))
            start = threading.Barrier(2)
            iterating = in_thread(iterate, reply, start)
            start.wait()
            time.sleep(chance.uniform(0, 0.001))
            try:
                assert text_of(reply.result()) == TEXT
                endings["whole"] += 1
            except RuntimeError as error:
                assert "another thread" in str(error)
                endings["refused"] += 1
            words = iterating.result(PATIENCE)
            assert words == WORDS[: len(words)]
            assert text_of(reply.result()) == TEXT
    return endings


def test_result_beside_a_loop_is_whole_or_refused():
    count = size(100, 2000)
    assert sum(isolated(two_readers, count).values()) == count
