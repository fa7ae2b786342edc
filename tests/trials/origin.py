"""The trials' server. It has its own process, so that it adds nothing to what they count."""

import gzip
import resource
import struct
import sys
import zlib

from syncstream.testing import Script, ScriptedServer, cut, repeat, stall

from ..samples import checksummed, converse_delta, frame, frames, step, step_delta
from ..support import PING, A, chunk, say, sse

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n" + A + b"\r\n"
BINARY = {"Content-Type": "application/octet-stream"}
LONG_WORD = "x" * 1500  # Its event is just short enough to become a template.


def allow_many_sockets():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))


def bomb():
    packer = zlib.compressobj(wbits=31)
    yield packer.compress(A + b"data: ") + packer.flush(zlib.Z_FULL_FLUSH)
    yield repeat(packer.compress(b"x" * 2**23) + packer.flush(zlib.Z_FULL_FLUSH))


def chunked(*steps):
    return Script(CHUNKED, *steps, framing="raw")


def gzipped(*steps):
    return Script(gzip.compress(A), *steps, headers=BINARY)


def bedrock(*steps):
    opening = frames({"messageStart": {"role": "assistant"}}, converse_delta(0, text="a"))
    return Script(opening, *steps, headers={"Content-Type": "application/vnd.amazon.eventstream"})


def interaction(*steps, index=0):
    return Script(sse(step(index, "model_output"), step_delta(index, "text", text="a")), *steps)


def endless_text(opening, word):
    return Script(sse(say(opening)), repeat(sse(say(word)) * 40))


def respond(request):
    server.requests.clear()
    _, name, *rest = request.path.split("/")
    if name in ("chunked", "sized", "close"):
        return Script([f"data: {rest[0]}-{n}\n\n" for n in range(3)], framing=name)
    return {
        "silent": lambda: Script(A, stall()),
        "headless": lambda: Script(before=stall()),
        "cut": lambda: Script(A, cut()),
        "reset": lambda: Script(A, cut(reset=True)),
        "status": lambda: Script("no", status=500),
        "endless-line": lambda: Script(A, "data: ", repeat(b"x" * 2**16)),
        "endless-data": lambda: Script(
            A, repeat(b"data: " + b"x" * 57 + b"\n" + b"data: y\n" * 999)
        ),
        "comments": lambda: Script(A, repeat(PING * 9999)),
        "blank-lines": lambda: Script(A, repeat(b"\n" * 2**16)),
        "empty-deltas": lambda: Script(sse(say("a")), repeat(sse(chunk()) * 999)),
        "stray-json": lambda: Script(sse(say("a")), repeat(b'{"a": {"b": "}"}\n' * 999)),
        "bomb": lambda: Script(bomb(), headers={"Content-Encoding": "gzip"}),
        "deep-json": lambda: Script(b'data: {"a":' + b"[" * 100_000 + b"\n\n", stall()),
        "too-long": lambda: Script(A, cut(), framing="sized", headers={"Content-Length": "9" * 18}),
        "endless-chunk-size": lambda: chunked(repeat(b"0" * 2**16)),
        "endless-chunk": lambda: chunked(b"f" * 99 + b"\r\n", repeat(b"x" * 2**16)),
        "endless-trailers": lambda: chunked(b"0\r\n", repeat(b"A: b\r\n" * 9999)),
        "bomb-file": lambda: Script(bomb(), headers=BINARY),
        "empty-members": lambda: gzipped(repeat(gzip.compress(b"") * 999)),
        "endless-file-name": lambda: gzipped(b"\x1f\x8b\x08\x08", repeat(b"x" * 2**16)),
        "huge-frame": lambda: bedrock(checksummed(struct.pack(">II", 2**32 - 1, 0)), stall()),
        "empty-frames": lambda: bedrock(repeat(frame() * 999)),
        "deep-frame": lambda: bedrock(frame(b'{"a":' + b"[" * 100_000, event_type="e"), stall()),
        "endless-bedrock": lambda: bedrock(repeat(frames(converse_delta(0, text=LONG_WORD)) * 40)),
        "far-block": lambda: bedrock(frames(converse_delta(10**12, text="b"))),
        "endless-interaction": lambda: interaction(
            repeat(sse(step_delta(0, "text", text=LONG_WORD)) * 40)
        ),
        "status-updates": lambda: interaction(
            repeat(sse({"event_type": "interaction.status_update", "status": "in_progress"}) * 999)
        ),
        "far-step": lambda: interaction(index=10**12),
        "like-events": lambda: endless_text("a", LONG_WORD),
        "endless-thought": lambda: endless_text("<think>", "</think" * 200),
        "endless-spaces": lambda: endless_text("<think>a</think>", " " * 1500),
        "deep-answer": lambda: Script(sse(say("[" * 100_000), chunk(finish="stop"), "[DONE]")),
        "endless-number": lambda: endless_text("[1,", "9" * 1500),
    }[name]()


if __name__ == "__main__":
    allow_many_sockets()
    with ScriptedServer(respond) as server:
        print(server.url, flush=True)
        sys.stdin.read()
