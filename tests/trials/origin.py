"""The trials' server. It has its own process, so that it adds nothing to what they count."""

import resource
import sys
import zlib

from syncstream.testing import Script, ScriptedServer, cut, repeat, stall

from ..support import PING, A, chunk, say, sse


def allow_many_sockets():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))


def bomb():
    packer = zlib.compressobj(wbits=31)
    yield packer.compress(A + b"data: ") + packer.flush(zlib.Z_FULL_FLUSH)
    yield repeat(packer.compress(b"x" * 2**23) + packer.flush(zlib.Z_FULL_FLUSH))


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
    }[name]()


if __name__ == "__main__":
    allow_many_sockets()
    with ScriptedServer(respond) as server:
        print(server.url, flush=True)
        sys.stdin.read()
