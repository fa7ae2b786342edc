"""Live work: one event to a wake-up, as hosted models send them."""

import asyncio
import json
import resource
import threading
import tracemalloc
from collections import deque
from statistics import geometric_mean

import aiohttp
import httpx
import httpx_sse
import ld_eventsource
import openai
import requests
import urllib3

import syncstream

from .contestants import BIG_READ, FLOOR, OURS
from .measure import race, table

TOKENS = 300
# Linux sends fewer ACKs on a connection that was used a moment ago, which would make a live event a
# tenth cheaper for whoever comes next on it.
REST = 0.06
CROWD_EVENTS = 20_000


def _replies(clients):
    sdk = openai.OpenAI(api_key="none", base_url="http://127.0.0.1", http_client=clients.httpx2)

    def reply(url):
        return syncstream.openai_chat_stream(clients.get(url), **clients.guards)

    def official(url):
        sdk.base_url = url
        for chunk in sdk.chat.completions.create(model="m", messages=[], stream=True):
            if text := chunk.choices[0].delta.content:
                yield text

    def by_hand(url):
        for line in clients.get(url).iter_lines(BIG_READ):
            if line.startswith(b"data: {"):
                choice = json.loads(line[6:].decode())["choices"][0]
                if text := choice["delta"].get("content"):
                    yield text

    def relayed(read):
        def body(url):
            for text in read(url):
                yield f"data: {text}\n\n".encode()
            yield b"event: done\ndata: [DONE]\n\n"

        return body

    texts = {OURS: lambda url: reply(url).iter_text(), "sdk": official}
    relays = {OURS: lambda url: syncstream.relay(reply(url)), "sdk": relayed(official)}
    return texts, relays | {"hand": relayed(by_hand)}


def live(clients, url, rounds):
    """Return the rows of the headline table, as `(work, peer, our time, theirs, ratio)`."""
    rounds *= 3
    sse = {k: v for k, v in clients.sse().items() if k in (OURS, "launchdarkly-eventsource", FLOOR)}
    texts, relays = _replies(clients)

    def compare(contestants, delivery, shapes):
        urls = (url(delivery, shape, TOKENS, text) for shape, text in shapes)
        return [race(contestants, each, TOKENS, rounds, REST) for each in urls]

    def row(work, name, runs, peer):
        columns = ((run[OURS], run[peer], run.ratio(peer, OURS)) for run in runs)
        return work, name, *map(geometric_mean, zip(*columns, strict=True))

    tokens = [("openai", "ascii"), ("openai", "unicode")]
    shapes = [("openai", "ascii"), ("anthropic", "unicode"), ("feed", "ascii")]
    plain, secure = compare(sse, "live", shapes), compare(sse, "live-tls", shapes)
    relayed, ld = compare(relays, "live-tls", tokens), "launchdarkly-eventsource"
    rows = [
        row("A reply's text over TLS", "the openai SDK", compare(texts, "live-tls", tokens), "sdk"),
        row("The same through `relay`", "the openai SDK in a generator", relayed, "sdk"),
        row("The same through `relay`", "a loop with no guards", relayed, "hand"),
        row("SSE", ld, plain, ld),
        row("SSE over TLS", ld, secure, ld),
        row("SSE", "a bare `recv`, which parses nothing", plain, FLOOR),
    ]
    _table("Live events: CPU µs per event", rows)
    return rows


def _table(title, rows):
    cells = [[*row[:-1], f"**{row[-1]:.2f}x**"] for row in rows]
    table(title, ["Work", "Peer", OURS, "Peer", "Speed-up"], cells)


def _crowds(clients, streams):
    """Each contestant reads this many streams into one loop, and returns how many events came."""

    def ours(url):
        with requests.Session() as session:
            session.trust_env = False
            session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=streams))
            responses = (session.get(url, stream=True) for _ in range(streams))
            members = [syncstream.sse_stream(each, **clients.guards) for each in responses]
            return [sum(1 for _, event in syncstream.merge_streams(members) if event.data)]

    def gathered(open_client, count):
        async def main(url):
            async with open_client() as client:
                return sum(await asyncio.gather(*(count(client, url) for _ in range(streams))))

        return lambda url: [asyncio.run(main(url))]

    async def count_lines(client, url):
        count = 0
        async with client.get(url) as response:
            async for line in response.content:
                count += line.startswith(b"data: ") and bool(line[6:].decode())
        return count

    async def count_events(client, url):
        count = 0
        async with httpx_sse.aconnect_sse(client, "GET", url) as source:
            async for event in source.aiter_sse():
                count += bool(event.data)
        return count

    def on_threads(url):
        def follow():
            connect = ld_eventsource.config.ConnectStrategy.http(url, pool=pool)
            counts.append(
                sum(1 for event in ld_eventsource.SSEClient(connect).events if event.data)
            )

        counts, threads = [], [threading.Thread(target=follow) for _ in range(streams)]
        with urllib3.PoolManager(maxsize=streams) as pool:
            for step in (threading.Thread.start, threading.Thread.join):
                deque(map(step, threads), 0)
        return [sum(counts)]

    unlimited = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return {
        OURS: ours,
        "aiohttp": gathered(
            lambda: aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)), count_lines
        ),
        "httpx-sse, async": gathered(
            lambda: httpx.AsyncClient(
                limits=unlimited, timeout=None, trust_env=False, verify=clients.tls
            ),
            count_events,
        ),
        "launchdarkly-eventsource on threads": on_threads,
    }


def crowds(clients, url, rounds):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    rows, sizes = [], []
    for streams in (200, 1000):
        contestants, count = _crowds(clients, streams), max(CROWD_EVENTS // streams, 50)
        if streams > 200:
            del contestants["httpx-sse, async"]  # It is the slowest, and takes far too long here.
        times = race(contestants, url("crowd", streams, count), streams * count, min(rounds, 3))
        peer = min(times.keys() - {OURS}, key=times.get)
        rows.append(
            (f"{streams:,} streams", peer, times[OURS], times[peer], times.ratio(peer, OURS))
        )
    for name, read in _crowds(clients, 200).items():
        tracemalloc.start()
        read(url("crowd", 200, 10))
        sizes.append([name, tracemalloc.get_traced_memory()[1] / 200 / 1024])
        tracemalloc.stop()
    _table("Many live streams into one loop, against the best peer: CPU µs per event", rows)
    table("Memory for each of 200 streams", ["Client", "Peak KiB of Python objects"], sizes)
    return rows
