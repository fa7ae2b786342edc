"""Work whose cost could grow with what came before. The input is in memory, an event to a read."""

import json
from collections import deque
from itertools import repeat

import jiter

import syncstream

from .measure import race, table
from .workloads import events

SIZES = (200, 5_000)


def snapshot_each(reply):
    for _ in reply:
        reply.snapshot()


def snapshots(rounds):
    cases = {
        "OpenAI chat": (syncstream.openai_chat_stream, "openai", "ascii"),
        "OpenAI chat, not ASCII": (syncstream.openai_chat_stream, "openai", "unicode"),
        "Anthropic": (syncstream.anthropic_stream, "anthropic", "ascii"),
        "Anthropic, a tool call": (syncstream.anthropic_stream, "anthropic-call", "ascii"),
        "Responses": (syncstream.openai_responses_stream, "responses", "ascii"),
        "Gemini": (syncstream.gemini_stream, "gemini", "ascii"),
        "Ollama": (syncstream.ollama_stream, "ollama", "ascii"),
        "Bedrock, not ASCII": (syncstream.bedrock_stream, "bedrock", "unicode"),
    }

    def cost(read, shape, text, size):
        contestant = {"ours": lambda body: snapshot_each(read(body)) or ()}
        return race(contestant, events(shape, text, "lf", size), size, rounds)["ours"]

    rows = [[name, *(cost(*case, size) for size in SIZES)] for name, case in cases.items()]
    header = ["Reply", *(f"{size:,} tokens" for size in SIZES)]
    table("`snapshot()` after each token: CPU µs per token, reading included", header, rows)


def drafts(rounds):
    def last(values):
        return deque(values, maxlen=1)

    def reparsed(body):
        text = b""
        for piece in syncstream.openai_chat_stream(body).iter_text():
            text += piece.encode()
            yield jiter.from_json(text, partial_mode="trailing-strings")

    def parsed_once(body):
        return [json.loads("".join(syncstream.openai_chat_stream(body).iter_text()))]

    contestants = {
        "`iter_json`": lambda body: last(syncstream.openai_chat_stream(body).iter_json()),
        "`iter_json_items`": lambda body: [
            {"rows": list(syncstream.openai_chat_stream(body).iter_json_items("rows"))}
        ],
        "`iter_text`, and jiter after each token": lambda body: last(reparsed(body)),
        "`iter_text`, and `json.loads` at the end": parsed_once,
    }
    times = [race(contestants, events("openai-json", "ascii", "lf", n), n, rounds) for n in SIZES]
    rows = [[name, *(column[name] for column in times)] for name in contestants]
    header = ["Reader", *(f"{size:,} tokens" for size in SIZES)]
    table("JSON as it grows: CPU µs per token, reading included", header, rows)


def endless_lines(rounds):
    def cost(line, **options):
        def refuse(read):
            try:
                next(syncstream.sse_stream(repeat(read), **options))
            except syncstream.EventTooLarge:
                return ()
            raise SystemExit("an endless event was not refused")

        return race({"ours": refuse}, line * (65536 // len(line)), 1, rounds)["ours"] / 1000

    lines = {"`data: x`": b"data: x\n", "70 bytes of data, CRLF": b"data: " + b"x" * 70 + b"\r\n"}
    rows = [[name, cost(line, max_event_size=1 << 20), cost(line)] for name, line in lines.items()]
    header = ["Line", "A limit of 1 MiB", "The default limit"]
    table("One event of endless lines: CPU ms until `EventTooLarge`", header, rows)
