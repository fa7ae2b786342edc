"""Fuzz targets: each takes any bytes and checks a rule.

`python -m tests.trials.fuzz [SECONDS [TARGET...]]` runs them under atheris.
"""

import copy
import gc
import http.client
import inspect
import io
import json
import random
import struct
import subprocess
import sys
import tempfile

import syncstream
from syncstream import StreamError
from syncstream._formats.aws_events import AwsEventParser
from syncstream._http.framing import BadFraming, Chunked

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
from .fuzz_json import growing_json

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


TARGETS = {
    target.__name__: target
    for target in (sse, lines, chunks, aws_frames, accumulators, growing_json)
}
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
]


def main(seconds="600", *names):
    if len(names) != 1:  # libFuzzer exits when its time is up
        for name in names or TARGETS:
            subprocess.run([sys.executable, "-m", __spec__.name, seconds, name], check=True)
        return
    import atheris

    for function in gc.get_objects():  # the package was imported before this could hook imports
        if inspect.isfunction(function) and str(function.__module__).startswith("syncstream"):
            atheris.instrument_func(function)
    with tempfile.NamedTemporaryFile("w") as words:
        words.writelines('"' + "".join(f"\\x{b:02x}" for b in word) + '"\n' for word in WORDS)
        words.flush()
        flags = [f"-max_total_time={seconds}", f"-dict={words.name}", "-max_len=256", "-timeout=10"]
        atheris.Setup([sys.argv[0], *flags], TARGETS[names[0]])
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
