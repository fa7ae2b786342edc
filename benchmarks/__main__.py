"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import gc
import platform
from importlib.metadata import version
from pathlib import Path

from . import chart, live, peers, stalls, wide
from .contestants import Clients
from .origin import origin

SUITES = {
    suite.__name__: suite
    for suite in (
        *(live.live, live.crowds),
        *(peers.sse, peers.ndjson, peers.replies, peers.huge, peers.short, peers.imports),
        *(wide.interfaces, stalls.stalls),
    )
}
PACKAGES = (
    "requests urllib3 launchdarkly-eventsource httpx httpx-sse httpx2 sseclient-py jsonlines "
    "aiohttp openai anthropic"
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--chart", type=Path, help="write the chart of the live figures to this SVG file"
    )
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no suite is named {unknown.pop()}")
    if args.chart and args.suites and "live" not in args.suites:
        parser.error("--chart needs the suite named live")

    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    print(f"Python {platform.python_version()}, {versions}.")
    with origin() as (url, trust):
        clients = Clients(trust)
        figures = {}
        for name in args.suites or SUITES:
            # Otherwise the collection before each turn would walk every module that the peers have
            # loaded so far, and empty the processor's caches.
            gc.collect()
            gc.freeze()
            figures[name] = SUITES[name](clients, url, args.rounds)
    if args.chart:
        rows = figures["live"] + figures.get("crowds", [])
        args.chart.write_text(chart.svg(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
