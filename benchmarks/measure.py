"""How everything is timed and printed."""

import gc
import time


def race(contestants, url, count, rounds):
    """Return each contestant's best CPU time, in microseconds for each of `count` things.

    Contestants take turns, so that a noisy moment costs all alike. The first round only warms up.
    Those that return a result must all return the same one.
    """
    best = dict.fromkeys(contestants, float("inf"))
    expected = None
    for round in range(rounds + 1):
        for name, read in contestants.items():
            gc.collect()
            started = time.process_time()
            result = read(url)
            spent = time.process_time() - started
            if result is not None:
                expected = expected or result
                if result != expected:
                    raise SystemExit(f"{name} read something else from {url}")
            if round:
                best[name] = min(best[name], spent / count * 1e6)
    return best


def table(title, header, rows):
    def cell(value):
        return f"{value:,.2f}" if isinstance(value, float) else str(value)

    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
