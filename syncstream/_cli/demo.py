"""`syncstream --demo`: five replies from a scripted server on loopback."""

from __future__ import annotations

import logging
import threading
from time import monotonic
from typing import Any

from .._core.cancel import CancelToken
from .._errors import IdleTimeout, IncompleteStream, StreamCancelled
from .._feeds.backoff import describe
from .._http.open import open_stream
from .._replies.formats import openai_chat_stream
from .._replies.open_reply import open_reply
from ..testing import Script, ScriptedServer, chat_script, repeat, stall


def run() -> None:
    log = logging.getLogger("syncstream")
    log.disabled = True  # Its warning about the retry would repeat what the scene prints.
    try:
        _scenes()
    finally:
        log.disabled = False


def _scenes() -> None:
    _show(
        "1. A stream, live",
        chat_script("Each word is printed as soon as its last byte arrives.", every=0.08),
    )
    _show(
        "2. A stall behind pings, with idle_timeout=1",
        chat_script("This server stops here and only", every=0.05, then=repeat(": ping\n\n", 0.1)),
        idle_timeout=1,
    )

    token = CancelToken()
    timer = threading.Timer(0.8, token.cancel, ["the user pressed Stop"])
    timer.daemon = True
    timer.start()
    _show(
        "3. A cancel from another thread",
        chat_script("This one goes silent while we", every=0.05, then=stall()),
        cancel=token,
    )

    _show(
        "4. A retry before the first token",
        Script(status=429),
        chat_script("The second attempt gets through.", every=0.05),
    )
    _show(
        "5. A gateway forges [DONE] after the model has died",
        chat_script("It is safe to delete all of the", every=0.05, then="data: [DONE]\n\n"),
    )


def _show(title: str, *scripts: Script, **options: Any) -> None:
    """Ask for one reply from a server that answers each attempt with the next script."""
    print(f"{title}\n   ", end="", flush=True)
    started = monotonic()
    with ScriptedServer(*scripts) as server:
        try:
            with open_reply(
                lambda: openai_chat_stream(open_stream("GET", server.url)),
                on_retry=_show_retry,
                **options,
            ) as reply:
                for text in reply.iter_text():
                    print(text, end="", flush=True)
        except IncompleteStream as error:
            print(f"\n   IncompleteStream: {error}\n")
        except (IdleTimeout, StreamCancelled) as error:
            print(f"\n   {type(error).__name__}: {error}")
            if server.requests and server.requests[-1].disconnected.wait(2):
                print(f"   The server saw the disconnect at {monotonic() - started:.1f} s.\n")
        else:
            print(f"\n   Ended with finish_reason={reply.finish_reason!r}.\n")


def _show_retry(error: Exception, attempt: int, delay: float) -> None:
    message = f"Attempt {attempt} {describe(error)}. Trying again in {delay:.1f} s."
    print(f"{message}\n   ", end="", flush=True)
