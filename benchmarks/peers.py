"""Side by side with other libraries."""

import itertools
import os
import subprocess
import sys
import threading
import tracemalloc
from functools import partial
from statistics import geometric_mean

import requests

import syncstream

from .contestants import FLOOR, OURS
from .measure import race, table

TEXTS = list(itertools.product(["ascii", "unicode"], ["lf", "crlf"]))
SSE_SHAPES = [(shape, *text) for shape in ("openai", "anthropic", "feed") for text in TEXTS]
COUNTS = {"backlog": 20_000, "bulk": 20_000, "tls": 5_000}


def _speedup(times):
    return min(times.ratio(name, OURS) for name in times if name not in (OURS, FLOOR))


def sse(clients, url, rounds, deliveries=COUNTS):
    """Each figure is a geometric mean over the event shapes."""
    contestants, means, rows = clients.sse(), {}, []
    for delivery in deliveries:
        count = COUNTS[delivery]
        runs = {
            shape: race(contestants, url(delivery, shape[0], count, *shape[1:]), count, rounds)
            for shape in SSE_SHAPES
        }
        means[delivery] = {n: geometric_mean(r[n] for r in runs.values()) for n in contestants}
        speedups = {shape: _speedup(times) for shape, times in runs.items()}
        worst = min(speedups, key=speedups.get)
        mean = geometric_mean(speedups.values())
        rows.append(
            [
                delivery,
                *means[delivery].values(),
                f"**{mean:.2f}x**",
                f"{speedups[worst]:.2f}x ({' '.join(worst)})",
            ]
        )
    table("SSE: CPU µs per event", ["Delivery", *contestants, "Speed-up", "Worst shape"], rows)


def ndjson(clients, url, rounds):
    contestants, count, rows = clients.ndjson(), COUNTS["backlog"], []
    for text in TEXTS:
        times = race(contestants, url("backlog", "ollama", count, *text), count, rounds)
        rows.append([" ".join(text), *times.values(), f"**{_speedup(times):.2f}x**"])
    table("NDJSON, backlog: CPU µs per record", ["Text", *contestants, "Speed-up"], rows)


def replies(clients, url, rounds):
    rows, count = [], 2000
    for shape, text in itertools.product(["openai", "anthropic"], ["ascii", "unicode"]):
        times = race(getattr(clients, shape)(), url("backlog", shape, count, text), count, rounds)
        ours, *others = times.values()
        rows.append([f"{shape} {text}", ours, *others, *(f"**{t / ours:.2f}x**" for t in others)])
    header = ["Reply", *times, "Against the SDK", "Against the loop"]
    table("A whole reply of 2,000 tokens, backlog: CPU µs per event", header, rows)


def huge(clients, url, rounds):
    size, contestants = 20_000_000, clients.sse()
    del contestants[FLOOR]
    times = race(contestants, url("bulk", "huge", size), 1000, min(rounds, 2))
    rows = []
    for name, read in contestants.items():
        tracemalloc.start()
        list(read(url("bulk", "huge", size)))
        rows.append([name, times[name], f"{tracemalloc.get_traced_memory()[1] / size:.1f}x"])
        tracemalloc.stop()
    table("One 20 MB event", ["Library", "CPU ms", "Peak memory over the event's size"], rows)


def short(clients, url, rounds):
    def ours(response):
        return syncstream.sse_stream(response, **clients.guards)

    def lines(response):
        return filter(None, response.iter_lines())

    def aside(get, url):
        """A deadline for the whole request needs a thread, and this is the least that one costs."""
        responses = []
        thread = threading.Thread(target=lambda: responses.append(get(url)))
        thread.start()
        thread.join()
        return responses[0]

    def times_200(read):
        return lambda url: [len(list(read(url))) for _ in range(200)]

    rows = []
    for name, session in {"A new connection": None, "A warm session": clients.session}.items():
        get = partial((session or requests).get, stream=True)
        opened = partial(syncstream.open_stream, "GET", session=session)
        contestants = {
            "`iter_lines`": times_200(lambda url, get=get: lines(get(url))),
            "the same, sent on a thread": times_200(lambda url, get=get: lines(aside(get, url))),
            "`sse_stream`": times_200(lambda url, get=get: ours(get(url))),
            "with `open_stream`": times_200(lambda url, opened=opened: ours(opened(url))),
        }
        times = race(contestants, url("backlog", "openai", 2), 200, 2 * rounds)
        plain, *others = times
        cells = (f"{times[other]:.0f} ({times.ratio(plain, other):.2f}x)" for other in others)
        rows.append([name, round(times[plain]), *cells])
    table("Opening, reading and closing a 5-event stream: CPU µs", ["On", *contestants], rows)


def imports(clients, url, rounds):
    code = (
        "from time import perf_counter as t; a = t(); import requests; b = t(); import syncstream;"
        "print(b - a, t() - b)"
    )
    cached = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # as after an install
    command = [sys.executable, "-c", code]
    runs = [subprocess.check_output(command, env=cached).split() for _ in range(3 * rounds)]
    best = [min(map(float, column)) * 1000 for column in zip(*runs, strict=True)]
    table("Import: ms", ["`import requests`", "then `import syncstream`"], [best])
