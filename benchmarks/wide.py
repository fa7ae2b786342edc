"""Every other interface that users call, on a small input and a large one."""

import contextlib
import os

import botocore.eventstream
import botocore.parsers
import botocore.session

import syncstream
from syncstream._cli import main
from syncstream.resumable import ResumableStreams

from . import growth, recordings
from .measure import race, table
from .redis_server import redis_client

SIZES = (200, 20_000)


def interfaces(clients, url, rounds):
    with redis_client() as redis:
        _each_interface(clients, url, rounds, redis)
    if redis is None:
        print("\n`ResumableStreams` on Redis is left out: redis-server is not installed.")
    _bedrock(clients, url, rounds)
    growth.snapshots(rounds)
    growth.drafts(rounds)
    growth.endless_lines(rounds)
    recordings.recordings(rounds)


def _each_interface(clients, url, rounds, redis):
    get, guards = clients.get, clients.guards

    def reader(read, view=iter, **options):
        return lambda url: view(read(get(url), **guards, **options))

    def subscription(follow, view=iter, **options):
        return lambda url: view(follow(lambda _: get(url), max_retries=0, **guards, **options))

    def opened(url):
        return syncstream.open_reply(lambda: chat(get(url)), **guards)

    def relayed(protocol):
        return reader(chat, lambda reply: syncstream.relay(reply, protocol=protocol))

    def resumed(store):
        streams = ResumableStreams(store, ttl=1)
        return reader(chat, lambda reply: streams.follow(streams.start(reply)))

    def command(*options):
        def run(url):
            with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
                return [main([url, *options])]

        return run

    def result(reply):
        return [reply.result()]

    def polled(stream):
        while stream.poll(None) and (item := next(stream, None)) is not None:
            yield item

    def checkpoints(feed):
        return (feed.cursor for _ in feed)

    sse, chat = syncstream.sse_stream, syncstream.openai_chat_stream
    guard = syncstream.iterate_with_idle_timeout
    sse_feed, ndjson_feed = (
        syncstream.sse_stream_reconnecting,
        syncstream.ndjson_stream_reconnecting,
    )
    stores = {"memory": None} | ({} if redis is None else {"Redis": redis})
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
        "`poll` before each event": ("backlog", "openai", reader(sse, polled)),
        "`batches`": ("backlog", "openai", reader(sse, lambda s: s.batches())),
        "`batches`, `max_wait=1`": ("backlog", "openai", reader(sse, lambda s: s.batches(100, 1))),
        "`sse_stream_reconnecting`": ("backlog", "openai", subscription(sse_feed)),
        "`sse_stream`, 700-byte events with ids": ("backlog", "feed", reader(sse)),
        "The same as a subscription, `cursor` after each": (
            "backlog",
            "feed",
            subscription(sse_feed, checkpoints),
        ),
        "`ndjson_stream`": ("backlog", "ollama", reader(syncstream.ndjson_stream)),
        "The same as a subscription, `cursor_of` and `cursor` after each": (
            "backlog",
            "ollama",
            subscription(ndjson_feed, checkpoints, cursor_of=lambda record: record["created_at"]),
        ),
        "`lines_of`": ("backlog", "ollama", reader(syncstream.lines_of)),
        "`iter_lines` on the pump": ("backlog", "ollama", lambda u: guard(get(u).iter_lines())),
        "OpenAI chat, `result()`": ("backlog", "openai", reader(chat, result)),
        "OpenAI chat, `answer()`": ("backlog", "openai", reader(chat, lambda r: [r.answer()])),
        "OpenAI chat, deltas through `open_reply`": ("backlog", "openai", opened),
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
        "Anthropic, a tool call, `result()`": (
            "backlog",
            "anthropic-call",
            reader(syncstream.anthropic_stream, result),
        ),
        "`relay` of events": ("backlog", "openai", reader(sse, syncstream.relay)),
        **{
            f"`relay` of a reply, {protocol}": ("backlog", "openai", relayed(protocol))
            for protocol in ("plain", "ai-sdk", "native")
        },
        **{
            f"`ResumableStreams` in {name}, one follower": ("backlog", "openai", resumed(store))
            for name, store in stores.items()
        },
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


def _bedrock(clients, url, rounds):
    model = botocore.session.Session().get_service_model("bedrock-runtime")
    shape = model.operation_model("ConverseStream").get_event_stream_output()

    def ours(url):
        return syncstream.bedrock_stream(clients.get(url), **clients.guards).iter_text()

    def theirs(url):
        """This is the stream that boto3 returns, without the cost of signing a request."""
        body, parser = clients.get(url).raw, botocore.parsers.EventStreamJSONParser()
        for event in botocore.eventstream.EventStream(body, shape, parser, "ConverseStream"):
            if "contentBlockDelta" in event:
                yield event["contentBlockDelta"]["delta"]["text"]

    rows = []
    for size in SIZES:
        times = race(
            {"ours": ours, "theirs": theirs}, url("backlog", "bedrock", size), size, rounds
        )
        rows.append([f"{size:,}", *times.values(), times.ratio("theirs", "ours")])
    header = ["Events", "syncstream", "botocore", "Ratio"]
    table("A Bedrock reply's text: CPU µs per event, request included", header, rows)
