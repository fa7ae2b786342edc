"""How everything is timed and printed."""

import gc
import time
from collections import deque


def race(contestants, url, count, rounds):
    """Return each contestant's best CPU time, in microseconds for each of `count` things.

    Contestants take turns, so that a noisy moment costs all alike. An untimed round comes first,
    in which all that return anything must return the same.
    """
    results = [result for read in contestants.values() if (result := list(read(url)))]
    if any(result != results[0] for result in results):
        raise SystemExit(f"the contestants disagree on {url}")
    del results
    best = dict.fromkeys(contestants, float("inf"))
    for _ in range(rounds):
        for name, read in contestants.items():
            gc.collect()
            started = time.process_time()
            deque(read(url), maxlen=0)
            best[name] = min(best[name], (time.process_time() - started) / count * 1e6)
    return best


def table(title, header, rows):
    def cell(value):
        return f"{value:,.2f}" if isinstance(value, float) else str(value)

    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
