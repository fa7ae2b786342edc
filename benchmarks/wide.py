"""Every other interface that users call, on a small input and a large one."""

import contextlib
import os
import threading
import time
import tracemalloc
from collections import deque
from statistics import quantiles

import requests

import syncstream
from syncstream._cli import main

from .measure import race, table

SIZES = (200, 20_000)
STREAMS = 200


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


def concurrent(clients, url, rounds):
    """The origin stamps each event with the monotonic clock, which processes share."""
    count, session = 100, requests.Session()
    session.trust_env = False
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=STREAMS))

    def connect():
        return session.get(url("stamped", "any", count), stream=True)

    def ours():
        return (event.data for event in syncstream.sse_stream(connect(), **clients.guards))

    def plain():
        return (line[6:].decode() for line in connect().iter_lines(65536) if line)

    def follow(read, delays):
        for number, data in enumerate(read()):
            if number >= count // 2:  # by then every stream is open
                delays.append(time.monotonic() - float(data.partition(" ")[0]))

    def run(read):
        delays = []
        threads = [threading.Thread(target=follow, args=(read, delays)) for _ in range(STREAMS)]
        started = time.process_time()
        for step in (threading.Thread.start, threading.Thread.join):
            deque(map(step, threads), 0)
        cpu = (time.process_time() - started) / STREAMS / count
        return cpu * 1e6, quantiles(delays, n=100)[98] * 1000

    rows = []
    for name, read in {"syncstream": ours, "requests, iter_lines": plain}.items():
        cpu, p99 = map(min, zip(*(run(read) for _ in range(min(rounds, 3))), strict=True))
        tracemalloc.start()
        run(read)
        rows.append([name, cpu, p99, round(tracemalloc.get_traced_memory()[1] / STREAMS / 1024)])
        tracemalloc.stop()
    header = ["Client", "CPU µs per event", "p99 ms from send to yield", "Peak KiB per stream"]
    table(f"{STREAMS} live streams on threads, 50 events a second each", header, rows)
