import queue
import time

import pytest
from IPython.display import DisplayHandle

from syncstream import openai_chat_stream, sse_stream
from syncstream.notebook import show
from syncstream.testing import chat_script, stall

from .samples import SAMPLES
from .support import PATIENCE, chunk, get, in_thread, say


@pytest.fixture
def screen(monkeypatch):
    updates = queue.SimpleQueue()
    monkeypatch.setattr(DisplayHandle, "display", lambda *_, **__: None)
    monkeypatch.setattr(DisplayHandle, "update", lambda _, bundle, raw: updates.put(bundle))
    return updates


def test_answer_is_plain_text_and_the_result_is_returned(screen):
    result = show(openai_chat_stream([say("<img src=x> \x1b[2J", finish="stop")]))
    assert screen.get_nowait() == {"text/plain": r"<img src=x> \u001b[2J"}
    assert result["choices"][0]["finish_reason"] == "stop"


def test_updates_are_at_most_ten_a_second(serve, screen):
    started = time.monotonic()
    show(openai_chat_stream(get(serve(chat_script("word " * 100, every=0.003)))))
    assert 1 <= screen.qsize() <= 1 + 10 * (time.monotonic() - started)


def test_words_before_a_pause_are_shown_during_it(serve, screen):
    reply = openai_chat_stream(get(serve(chat_script("one two", then=stall()))))
    showing = in_thread(show, reply)
    while screen.get(timeout=PATIENCE) != {"text/plain": "one two"}:
        pass
    assert not showing.done()
    reply.close()
    assert showing.exception(PATIENCE).partial == reply.snapshot()


def test_what_is_no_reply_is_refused():
    with pytest.raises(TypeError, match="openai_chat_stream"):
        show(sse_stream(b""))


@pytest.mark.parametrize(
    ("events", "shown"),
    [
        (SAMPLES["openai-chat"].events, '[reasoning] Hm.\n\nHi 🌍\n\n[tool call 1: look] {"a":1}'),
        ([chunk({"refusal": "No."}, "stop")], "[refusal] No."),
        ([chunk(finish="content_filter")], "[refused or filtered]"),
        ([say("Half", finish="length")], "Half\n\n[cut short at the token limit]"),
    ],
)
def test_whatever_is_not_plain_text_is_marked(screen, events, shown):
    show(openai_chat_stream(events))
    *_, last = (screen.get() for _ in range(screen.qsize()))
    assert last == {"text/plain": shown}
