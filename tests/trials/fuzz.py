"""Fuzz targets: each takes any bytes and checks a rule.

`python -m tests.trials.fuzz [SECONDS [TARGET...]]` runs them under atheris, one on each core.
"""

import copy
import gc
import http.client
import inspect
import io
import json
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import syncstream
from syncstream import StreamError
from syncstream._formats.aws_events import AwsEventParser
from syncstream._http.framing import BadFraming, Chunked, Sized
from syncstream._http.status import retry_after
from syncstream.resumable import ResumableStreams, UnknownStream

from ..naive import naive_sse
from ..samples import (
    SAMPLES,
    block,
    block_delta,
    block_stop,
    candidate,
    checksummed,
    converse_delta,
    converse_start,
    frame,
    interaction,
    invoked,
    line,
    response_event,
    step,
    step_delta,
)
from ..support import chunk, pieces, say
from .fuzz_json import growing_json, nesting
from .fuzz_replies import templates, think_tags

OTHER_ENCODINGS = (b"\xff\xfe", b"\xfe\xff", b"\x1f\x8b")


def cut_up(data):
    return pieces(data, random.Random(len(data)), 1 + len(data) % 23)


def outcome(stream):
    items = []
    try:
        items.extend(stream)
    except StreamError as error:
        return items, type(error)
    return items, None


def sse(data):
    """Events agree with the standard, and with each other however the bytes are cut."""
    whole = outcome(syncstream.sse_stream([data], flush_last=False))
    assert whole == outcome(syncstream.sse_stream(cut_up(data), flush_last=False))
    if whole[1] is None or not data.startswith(OTHER_ENCODINGS):
        assert [(e.data, e.event, e.last_event_id) for e in whole[0]] == naive_sse(data)
    again = list(syncstream.sse_stream(b"".join(map(syncstream.encode_sse, whole[0]))))
    assert [(e.data, e.event, e.id) for e in again] == [(e.data, e.event, e.id) for e in whole[0]]
    limited = [outcome(syncstream.sse_stream(x, max_event_size=24)) for x in ([data], cut_up(data))]
    assert limited[0] == limited[1]


def lines(data):
    """Lines and records agree with the standard library, however the bytes are cut."""
    if data.startswith(OTHER_ENCODINGS):
        return
    *expected, last = data.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    expected = [each.removesuffix(b"\r") for each in expected + [last] * bool(last)]
    assert list(syncstream.lines_of(cut_up(data))) == [x.decode(errors="replace") for x in expected]
    values, error = [], None
    bare = [each.removeprefix(b"\xef\xbb\xbf").lstrip(b"\x1e") for each in expected]
    try:
        values.extend(json.loads(each.decode()) for each in bare if each.strip())
    except (ValueError, RecursionError):
        error = syncstream.InvalidJson
    assert repr(outcome(syncstream.ndjson_stream(cut_up(data)))) == repr((values, error))


class Wire(io.RawIOBase):
    """A socket on which these pieces arrive one at a time."""

    def __init__(self, pieces):
        self.pieces = pieces[::-1]

    def readable(self):
        return True

    def recv(self, size):
        piece = self.pieces.pop() if self.pieces else b""
        if piece[size:]:
            self.pieces.append(piece[size:])
        return piece[:size]

    def readinto(self, buffer):
        piece = self.recv(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def makefile(self, mode):
        return io.BufferedReader(self)


def chunks(data):
    """Our framing gives the bytes that http.client gives, and fails where it does."""
    framing, ours = Chunked(), b""
    for piece in cut_up(data):
        if not (framing.ended or framing.error):
            ours += framing.feed(piece)
    try:
        whole = framing.ended or not (framing.error or framing.finish())
    except BadFraming:
        whole = False

    wire = Wire([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", *cut_up(data)])
    reply, theirs = http.client.HTTPResponse(wire), []
    reply.begin()
    try:
        theirs.extend(iter(lambda: reply.read1(65536), b""))
        accepted = True
    except (http.client.HTTPException, OverflowError):
        accepted = False
    # http.client wrongly accepts a negative size, and a cut inside a size that is 0 so far.
    if b"-" not in data:
        assert ours == b"".join(theirs)
        assert whole == accepted or (accepted and not data.endswith(b"\n"))


def headers(data):
    """A Content-Length takes just so many bytes, and any Retry-After is a wait or nothing."""
    length, body = sum(data[:1]), b""
    framing = Sized(length)
    for piece in cut_up(data):
        body += b"" if framing.ended else framing.feed(piece)
    assert (body, framing.ended) == (data[:length], len(data) >= length)
    for name in ("retry-after", "retry-after-ms"):
        seconds = retry_after({name: data.decode("latin-1")}.get)
        assert seconds is None or seconds >= 0


def gzip_members(data):
    """Members give what was packed, however they are cut, and no damage passes for the whole."""

    def read(parts):
        return outcome(syncstream.lines_of(parts, gzip=True))

    def packed(text):
        packer = zlib.compressobj(wbits=31)
        return packer.compress(text) + packer.flush(zlib.Z_SYNC_FLUSH) + packer.flush()

    first, second = packed(b"a\n" + data[:9]), packed(data[9:])
    body, whole = first + second, outcome(syncstream.lines_of(b"a\n" + data))
    assert read(cut_up(body)) == read([body + b"\0"]) == whole
    at, change = data[-2:].rjust(2)
    damaged = bytearray(body)
    damaged[at % len(body)] ^= change
    result = read(cut_up(bytes(damaged)))
    assert result[1] or result == whole  # No checksum covers a member's date, for one.
    found, error = read(cut_up(first + second[: 1 + at % (len(second) - 1)]))
    assert (found, error) == (whole[0][: len(found)], syncstream.IncompleteStream)
    for junk in (data, first + data, first[:10] + data):
        assert read([junk])[1] == read(cut_up(junk))[1]


def parsed_frames(parts):
    parser, events = AwsEventParser(max_event_size=200), []
    try:
        for part in parts:
            events += parser.feed(part)
        parser.finish()
    except StreamError as error:
        return events, type(error)
    return events, None


def aws_frames(data):
    """Frames give the same however they are cut, and a changed byte never passes.

    A fuzzer cannot guess a checksum, so the bytes are also put inside frames that have good ones.
    """
    good = frame(b'{"a":1}', event_type="e")
    lengths = struct.pack(">II", *data[:2].ljust(2))
    for body in (
        data,
        good + data,
        good + frame(data, event_type="e"),
        good + frame(data, message_type="exception"),
        good + frame(raw_headers=data),
        good + checksummed(checksummed(lengths) + data[2:]),
    ):
        events, error = parsed_frames([body])
        assert repr((events, error)) == repr(parsed_frames(cut_up(body)))
        assert body is data or events[0] == {"e": {"a": 1}}
    if data and data[-1]:
        damaged = bytearray(good)
        damaged[data[0] % len(good)] ^= data[-1]
        assert parsed_frames([damaged + good]) == ([], syncstream.IncompleteStream)


EXTRAS = {
    "openai-chat": [
        say([{"type": "thinking", "thinking": [{"type": "text", "text": "t"}]}]),
        chunk({"reasoning_details": [{"type": "t", "index": 0, "text": "t", "summary": "s"}]}),
        chunk({"audio": {"transcript": "t"}, "annotations": [1], "function_call": {"name": "f"}}),
        {"choices": [{"delta": {"new": {"a": 1}}, "logprobs": {"content": [1]}, "error": None}]},
    ],
    "anthropic": [
        {"type": "message_start", "message": {"content": [{"type": "text"}], "stop_reason": None}},
        block(3, type="fallback", to={"model": "m"}, citations=[]),
        block_delta(3, "citations_delta", citation={}),
        block_delta(3, "signature_delta", signature="s"),
        block_stop(3, incomplete=True),
    ],
    "openai-responses": [
        response_event("output_text.annotation.added", item_id="m", annotation={}),
        response_event(
            "output_item.done",
            item={"type": "message", "id": "m", "content": [{"type": "refusal", "refusal": "r"}]},
        ),
    ],
    "gemini": [
        candidate({"functionCall": {"name": "f", "willContinue": True}}, index=0),
        candidate({"functionCall": {"partialArgs": [{"jsonPath": "$.a[0]", "stringValue": "s"}]}}),
        candidate({"text": "", "thoughtSignature": "s"}, citationMetadata={"sources": [1]}),
        {"promptFeedback": {"blockReason": None}},
    ],
    "gemini-interactions": [
        step(3, "google_search_call", id="s", arguments={"queries": ["q"]}),
        step_delta(3, "google_search_call", arguments={"queries": ["r"]}, signature="s"),
        step(4, "google_search_result", call_id="s", result=[]),
        step_delta(0, "thought_signature", signature="s"),
        step_delta(1, "text_annotation_delta", annotations=[{}]),
        step_delta(1, "image", data="aQ=="),
        interaction("completed", errors=[], steps=[{"type": "thought", "summary": [{}]}]),
    ],
    "bedrock": [
        converse_delta(0, reasoningContent={"signature": "s", "redactedContent": "aQ=="}),
        converse_delta(1, citation={"title": "t"}),
        converse_start(3, toolUse={"toolUseId": "s", "type": "server_tool_use"}),
        converse_start(4, toolResult={"toolUseId": "s"}),
        converse_delta(4, toolResult=[{"text": "t"}]),
        converse_delta(5, image={"source": {"bytes": "aQ=="}}),
        invoked({"messageStop": {}}),
    ],
    "ollama": [line(images=["i"]) | {"response": "r", "thinking": "t", "logprobs": [1]}],
}


def _with_extras(name, sample):
    # In these two formats, an opening event that follows content begins a second reply.
    at = sample.finishing if name in ("bedrock", "gemini-interactions") else 0
    return [*sample.events[:at], *EXTRAS[name], *sample.events[at:]]


CORPUS = {name: _with_extras(name, sample) for name, sample in SAMPLES.items()}


def check_reply(name, events):
    """Any events give a result or a named error, with sound values and the input unchanged."""
    untouched = json.dumps(events)
    reply = SAMPLES[name].read([e if isinstance(e, (dict, str)) else json.dumps(e) for e in events])
    deltas, error = outcome(reply)
    for delta in deltas:
        assert isinstance(delta.choice, int)
        assert delta.text or delta.kind in ("tool_call", "provider_tool")
        (delta.text + (delta.tool_id or "") + (delta.tool_name or "")).encode()
    json.dumps([reply.snapshot(), reply.usage], ensure_ascii=False).encode()
    assert isinstance(reply.finish_reason, (str, type(None))), repr(reply)
    json.dumps(reply.answer_so_far(), ensure_ascii=False).encode()
    assert json.dumps(events) == untouched
    return error.__name__ if error else "result" if reply.result() else "nothing"


def _places(value):
    """Yield each container in a value, with each of its keys."""
    if isinstance(value, (dict, list)):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


_FIELDS = {name: [(k, c[k]) for c, k in _places(events)] for name, events in CORPUS.items()}
_ODD = [
    None,
    True,
    0,
    1,
    -1,
    1.5,
    "",
    "\ud83c",
    "\udf0d",
    "{",
    "$.a",
    "$.a.b",
    [],
    [[]],
    {},
    "error",
]


def accumulators(data):
    """The bytes choose a format, then events of it, then which of their fields to change."""
    choices = iter(data)

    def pick(options):
        return options[next(choices, 0) % len(options)]

    name, events = pick(list(CORPUS)), []
    for edits in choices:
        event = copy.deepcopy(pick(CORPUS[name]))
        for _ in range(edits % 4):
            if places := list(_places(event)):
                container, key = pick(places)
                other_key, other = pick(_FIELDS[name])
                if isinstance(container, dict) and isinstance(other_key, str) and edits & 4:
                    key = other_key
                container[key] = copy.deepcopy(pick(_ODD) if edits & 8 else other)
        events.append(event)
    check_reply(name, events)


def resumption(data):
    """After any event of a stored stream, a follower gets just the rest, for any text in them."""
    streams = ResumableStreams(ttl=60)
    texts = [piece.decode("latin-1") for piece in cut_up(data[2:].replace(b"a", b"\n"))]
    protocol, place = data[:2].ljust(2)
    id = streams.start(texts[:8], protocol=("plain", "ai-sdk")[protocol % 2])

    def follow(last_event_id):
        return list(syncstream.sse_stream(b"".join(streams.follow(id, last_event_id))))

    events = follow(None)
    assert [event.id for event in events] == [str(n + 1) for n in range(len(events))]
    seen = place % len(events)
    assert follow(str(seen)) == events[seen:]
    with suppress(UnknownStream):
        assert follow(data.decode("latin-1"))[-1].data == events[-1].data


TARGETS = {
    target.__name__: target
    for target in (
        *(sse, lines, chunks, headers, gzip_members, aws_frames),
        *(accumulators, growing_json, nesting, think_tags, templates, resumption),
    )
}
CHOOSERS = {"accumulators", "resumption"}
"""The targets whose bytes are choices, and not text."""
WORDS = [b"data", b"data: ", b"event: ", b"id: ", b"retry: ", b":", b"\n", b"\n\n", b"\r", b"\r\n"]
WORDS += [
    b"\xef\xbb\xbf",
    b"0\r\n\r\n",
    b"1\r\na\r\n",
    b"3",
    b";",
    b'{"a":[1]}',
    b'"',
    b"\xff",
    b"<",
    *(b"[", b"]", b"{", b"}", b",", b"\\u", b"d83c", b"true", b"-1.5e", b"```json"),
    *(b"<think>", b"</think>", b"</", b" ", b"\\", b"\x1f\x8b", b"1 Jan 2030 00:00:00 GMT"),
]


def fuzz(name, seconds):
    """Run one target in this process, which libFuzzer ends when the time is up."""
    import atheris

    for function in gc.get_objects():  # the package was imported before this could hook imports
        if inspect.isfunction(function) and str(function.__module__).startswith("syncstream"):
            atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as folder:
        words = Path(folder, "words")
        words.write_text("".join('"' + "".join(f"\\x{b:02x}" for b in w) + '"\n' for w in WORDS))
        flags = [f"-max_total_time={seconds}", f"-dict={words}", "-max_len=256", "-timeout=10"]
        atheris.Setup([sys.argv[0], *flags, "-len_control=0"], TARGETS[name])
        atheris.Fuzz()


def passes(name, seconds):
    """Fuzz a target in another process, and print how many inputs it took, or else what failed."""
    command = [sys.executable, "-m", __spec__.name, seconds, name]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    runs = None if done.returncode else re.search(r"Done (\d+) runs", done.stderr)
    failure = f"FAILED\n{done.stdout}{done.stderr[-2000:]}"
    print(f"{name}: {f'{int(runs[1]):,} inputs in {seconds} s' if runs else failure}", flush=True)
    return bool(runs)


def main(seconds="100", *names):
    if len(names) == 1:
        return fuzz(names[0], seconds)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda name: passes(name, seconds), names or TARGETS))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
