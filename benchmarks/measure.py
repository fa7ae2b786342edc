"""How everything is timed and printed."""

import gc
import time
from collections import deque
from operator import truediv
from statistics import median


class Times(dict):
    """Each contestant's median over the rounds."""

    def __init__(self, rounds):
        super().__init__({name: median(times) for name, times in rounds.items()})
        self._rounds = rounds

    def ratio(self, one, other):
        """A shared machine drifts, so compare within each round and take the median of that."""
        return median(map(truediv, self._rounds[one], self._rounds[other]))


def race(contestants, url, count, rounds, rest=0):
    """Return each contestant's CPU time, in microseconds for each of `count` things.

    Contestants take turns, so that a noisy moment costs all alike. An untimed round comes first,
    in which all that return anything must return the same. Each turn waits `rest` seconds first.
    """
    results = [_comparable(items) for read in contestants.values() if (items := list(read(url)))]
    if any(result != results[0] for result in results):
        raise SystemExit(f"the contestants disagree on {url}")
    del results
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, read in contestants.items():
            time.sleep(rest)
            gc.collect()
            started = time.process_time()
            deque(read(url), maxlen=0)
            times[name].append((time.process_time() - started) / count * 1e6)
    return Times(times)


def _comparable(items):
    """A response body may be cut into chunks anywhere."""
    return b"".join(items) if isinstance(items[0], bytes) else items


def table(title, header, rows):
    def cell(value):
        return f"{value:,.2f}" if isinstance(value, float) else str(value)

    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
