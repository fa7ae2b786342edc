"""Every other interface that users call, on a small input and a large one."""

import contextlib
import os

import syncstream
from syncstream._cli import main

from .measure import race, table

SIZES = (200, 20_000)


def interfaces(clients, url, rounds):
    get, guards = clients.get, clients.guards

    def reader(read, view=iter, **options):
        return lambda url: view(read(get(url), **guards, **options))

    def subscription(url):
        return syncstream.sse_stream_reconnecting(
            url, session=clients.session, max_retries=0, **guards
        )

    def command(*options):
        def run(url):
            with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
                return [main([url, *options])]

        return run

    def result(reply):
        return [reply.result()]

    sse, chat = syncstream.sse_stream, syncstream.openai_chat_stream
    guard = syncstream.iterate_with_idle_timeout
    cases = {
        "`sse_stream`": ("backlog", "openai", reader(sse)),
        "`sse_stream`, close-delimited": ("close", "openai", reader(sse)),
        "`sse_stream`, gzip flushed for each event": ("gzip", "openai", reader(sse)),
        "`sse_stream`, `is_progress`": ("backlog", "openai", reader(sse, is_progress=bool)),
        "`sse_stream` inside `iterate_with_idle_timeout`": (
            "backlog",
            "openai",
            reader(sse, guard),
        ),
        "`sse_stream_reconnecting`": ("backlog", "openai", subscription),
        "`lines_of`": ("backlog", "ollama", reader(syncstream.lines_of)),
        "`iter_lines` on the pump": ("backlog", "ollama", lambda u: guard(get(u).iter_lines())),
        "OpenAI chat, `result()`": ("backlog", "openai", reader(chat, result)),
        "OpenAI chat, deltas": ("backlog", "openai", reader(chat)),
        "OpenAI chat, `iter_text()`": ("backlog", "openai", reader(chat, lambda r: r.iter_text())),
        "OpenAI chat, `iter_events()`": (
            "backlog",
            "openai",
            reader(chat, lambda r: r.iter_events()),
        ),
        **{
            f"{name}, `result()`": ("backlog", name.lower(), reader(read, result))
            for name, read in {
                "Anthropic": syncstream.anthropic_stream,
                "Responses": syncstream.openai_responses_stream,
                "Gemini": syncstream.gemini_stream,
                "Ollama": syncstream.ollama_stream,
            }.items()
        },
        "`relay` of events": ("backlog", "openai", reader(sse, syncstream.relay)),
        "`relay` of a reply": ("backlog", "openai", reader(chat, syncstream.relay)),
        "The command, events": ("backlog", "openai", command()),
        "The command, a reply's text": ("backlog", "openai", command("-f", "openai-chat")),
    }
    rows = []
    for name, (delivery, shape, read) in cases.items():
        rows.append(
            [name, *(race({name: read}, url(delivery, shape, n), n, rounds)[name] for n in SIZES)]
        )
    header = ["Interface", *(f"{size:,} events" for size in SIZES)]
    table("Other interfaces: CPU µs per event, request included", header, rows)
