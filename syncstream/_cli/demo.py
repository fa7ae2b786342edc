"""`syncstream --demo`: three streams from a server on loopback."""

from __future__ import annotations

import threading
from time import monotonic
from typing import Any

from .._core.cancel import CancelToken
from .._errors import IdleTimeout, StreamCancelled
from .._http.open import open_stream
from .._replies.formats import openai_chat_stream
from ..testing import ScriptedServer, chat_script, repeat, stall


def run() -> None:
    with ScriptedServer(
        chat_script("Each word is printed as soon as its last byte arrives.", every=0.08),
        chat_script("This server stops here and only", every=0.05, then=repeat(": ping\n\n", 0.1)),
        chat_script("This one goes silent while we", every=0.05, then=stall()),
    ) as server:
        _show("1. A stream, live", server)
        _show("2. A stall behind pings, with idle_timeout=1", server, idle_timeout=1)

        token = CancelToken()
        timer = threading.Timer(0.8, token.cancel, ["the user pressed Stop"])
        timer.daemon = True
        timer.start()
        _show("3. A cancel from another thread", server, cancel=token)


def _show(title: str, server: ScriptedServer, **options: Any) -> None:
    print(f"{title}\n   ", end="", flush=True)
    started = monotonic()
    try:
        with openai_chat_stream(open_stream("GET", server.url), **options) as reply:
            for text in reply.iter_text():
                print(text, end="", flush=True)
    except (IdleTimeout, StreamCancelled) as error:
        print(f"\n   {type(error).__name__}: {error}")
        if server.requests[-1].disconnected.wait(2):
            print(f"   The server saw the disconnect at {monotonic() - started:.1f} s.\n")
    else:
        print(f"\n   Ended with finish_reason={reply.finish_reason!r}.\n")
