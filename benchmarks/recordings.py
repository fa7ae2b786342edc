"""Real providers' replies, from a folder beside the checkout. They are read from memory."""

import re
from collections import deque
from pathlib import Path

import syncstream

from .growth import snapshot_each
from .measure import race, table

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "streams"
READERS = {
    "openai-chat": syncstream.openai_chat_stream,
    "openai-responses": syncstream.openai_responses_stream,
    "anthropic": syncstream.anthropic_stream,
    "gemini": syncstream.gemini_stream,
    "ollama": syncstream.ollama_stream,
}
USES = {
    "`result()`": lambda reply: reply.result(),
    "`answer()`": lambda reply: reply.answer(),
    "`relay`, ai-sdk": lambda reply: deque(syncstream.relay(reply, protocol="ai-sdk"), maxlen=0),
    "`snapshot()` after each delta": snapshot_each,
}


def recordings(rounds):
    if not FOLDER.is_dir():
        print("\nReal recordings are left out: there is no folder ../shared/streams.")
        return
    rows = []
    for format, read in READERS.items():
        bodies = list(_whole_replies(FOLDER / format, read))
        count = sum(map(len, bodies))
        contestants = {name: _on_each(read, use) for name, use in USES.items()}
        times = race(contestants, bodies, count, rounds)
        rows.append([format, len(bodies), f"{count:,}", *times.values()])
    header = ["Format", "Replies", "Events", *USES]
    table("Real recordings, an event to a read: CPU µs per event", header, rows)


def _whole_replies(folder, read):
    """Yield the events of each recording, except those of a failure."""
    for pattern, ending in ("*.sse", rb"(?<=\n\n)|(?<=\n\r\n)"), ("*.ndjson", rb"(?<=\n)"):
        for path in sorted(folder.glob(pattern)):
            body = list(filter(None, re.split(ending, path.read_bytes())))
            try:
                read(body).result()
            except syncstream.StreamError:
                continue
            yield body


def _on_each(read, use):
    def run(bodies):
        for body in bodies:
            use(read(body))
        return ()

    return run
