"""Our own framing must give the same lines and errors as urllib3 and http.client do."""

import http.client
import random
import re
import zlib

import pytest

from syncstream import IdleTimeout, IncompleteStream, StreamError, lines_of, sse_stream
from syncstream._http.internals import reply_of
from syncstream.testing import Script, pause, stall

from .support import (
    FULL_SWEEPS,
    PATIENCE,
    TICK,
    URLLIB3_FUTURE,
    A,
    B,
    data,
    drain,
    get,
    pieces,
    saw_disconnect,
)

pytestmark = pytest.mark.skipif(URLLIB3_FUTURE, reason="urllib3-future does its own framing")

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
FLUSHES = (zlib.Z_SYNC_FLUSH, zlib.Z_FULL_FLUSH)


class Unfamiliar(http.client.HTTPResponse):
    """A response whose insides we cannot vouch for."""


def random_body(rng, packer=None, corruption=0):
    odd = not packer and rng.random() < 0.5
    wire = b""
    for _ in range(rng.randint(0, 12)):
        payload = b"".join(
            rng.choices([b"a", b"\n", b"\r\n", b"0\r\n", b"3"], k=rng.randint(1, 20))
        )
        if packer:
            payload = packer.compress(payload) + packer.flush(rng.choice(FLUSHES))
            payload = rng.randbytes(9) if rng.random() < corruption else payload
        size, ending = b"%x\r\n", b"\r\n"
        if odd and rng.random() < 0.2:
            size = rng.choice(
                [
                    b"%X\r\n",
                    b"%08x\r\n",
                    b"%x;a=b\r\n",
                    b"%x \r\n",
                    b"%x\n",
                    b"0x%x\r\n",
                    b"z%x\r\n",
                    b"%030x\r\n",
                    b"\r\n%x\r\n",
                    b"ffffffffffffffff%x\r\n",
                    b"1%x\r\n",
                ]
            )
            ending = rng.choice([ending, ending, b"\n", b"xx", b""])
        wire += size % len(payload) + payload + ending
    if packer and rng.random() < 0.7:
        end = packer.flush()
        wire += b"%x\r\n%b\r\n" % (len(end), end)
    wire += rng.choice([b"0\r\n\r\n", b"0\r\nTrailer: x\r\n\r\n", b"000;last\r\n\r\n"])
    wire = wire[: rng.randint(0, len(wire))] if rng.random() < 0.4 else wire
    # http.client takes a cut inside a size that begins with 0 for the end, and we must not.
    return re.sub(rb"(^|\n)0[^\n]*\Z", rb"\1", wire)


def outcome(response):
    stream, lines = lines_of(response), []
    try:
        lines.extend(stream)
    except StreamError as error:
        return lines, stream.stats.bytes, type(error)
    return lines, stream.stats.bytes


@pytest.mark.parametrize("secure", [False, True])
def test_framing_agrees_with_the_plain_path(serve, session, certificate, secure):
    rng = random.Random(4)
    script = None
    server = serve(handler=lambda _: script, tls=certificate[0] if secure else None)
    outcomes = []
    for _ in range((80 if secure else 300) // (1 if FULL_SWEEPS else 4)):
        wire = random_body(rng)
        steps = [(piece, pause(0.0002)) for piece in pieces(wire, rng, rng.choice([5, 60, 999]))]
        script = Script(
            HEAD.replace(b"\r\n", b"\r\nConnection: close\r\n", 1), steps, framing="raw"
        )
        fast = outcome(session.get(server.url, stream=True, verify=certificate[1]))
        plain = session.get(server.url, stream=True, verify=certificate[1])
        reply_of(plain.raw).__class__ = Unfamiliar
        assert fast == outcome(plain), wire
        outcomes.append(len(fast))
    assert set(outcomes) == {2, 3}  # both ends and errors were seen


def test_framing_agrees_with_the_plain_path_on_gzip(serve):
    rng = random.Random(7)
    script = None
    server = serve(handler=lambda _: script)
    head = HEAD.replace(b"\r\n", b"\r\nConnection: close\r\nContent-Encoding: gzip\r\n", 1)
    for _ in range(200 if FULL_SWEEPS else 80):
        intact = rng.random() < 0.7
        wire = random_body(rng, zlib.compressobj(wbits=31), corruption=0 if intact else 0.2)
        script = Script(head + wire, framing="raw")
        fast, plain = get(server), get(server)
        reply_of(plain.raw).__class__ = Unfamiliar
        (ours, _, *error), (theirs, _, *same_error) = outcome(fast), outcome(plain)
        assert error == same_error, wire
        # urllib3 may pass on garbage from a corrupt chunk before it meets the fault.
        assert ours == (theirs if intact else theirs[: len(ours)]), wire


def test_framing_is_what_reads_a_plain_chunked_body(serve):
    response = get(serve(A, B, stall()))
    with sse_stream(response) as stream:
        assert (next(stream).data, next(stream).data) == ("a", "b")
        assert response.raw.tell() == 0


def test_connection_is_kept_when_the_caller_stops_at_the_last_event(serve, session):
    server = serve(HEAD + b"9\r\n" + A + b"\r\n0\r\n\r\n", stall(), framing="raw")
    with sse_stream(session.get(server.url, stream=True)) as stream:
        next(stream)
    assert not server.requests[0].disconnected.wait(2 * TICK)


@pytest.mark.parametrize("rest", [b"0", b"0000", b"0\r", b"-1\r\n", b"1" * 70_000])
def test_size_that_is_cut_or_makes_no_sense_is_no_end(serve, rest):
    server = serve(HEAD + b"9\r\n" + A + b"\r\n" + rest, framing="raw")
    assert data(drain(sse_stream(get(server)), IncompleteStream)[0]) == ["a"]


def test_bytes_after_the_end_never_reach_the_next_request(serve, session):
    server = serve(HEAD + b"9\r\n" + A + b"\r\n0\r\n\r\nextra", stall(), framing="raw")
    assert data(sse_stream(session.get(server.url, stream=True))) == ["a"]
    assert saw_disconnect(server)


def test_events_before_a_fault_in_gzip_are_delivered(serve, framing):
    packed = zlib.compressobj(wbits=31)
    body = packed.compress(A + B) + packed.flush(zlib.Z_SYNC_FLUSH) + b"\xff" * 9
    framing["headers"]["Content-Encoding"] = "gzip"
    events, error = drain(sse_stream(get(serve(body, stall(), **framing))), IncompleteStream)
    assert (data(events), "decompress" in str(error)) == (["a", "b"], True)


def test_event_is_delivered_before_its_chunk_is_complete(serve):
    with sse_stream(get(serve(HEAD, b"ff\r\n" + A, stall(), framing="raw"))) as stream:
        assert next(stream).data == "a"


def test_backlog_of_tls_records_is_read_whole_and_in_order(serve, certificate):
    server = serve((b"%d\n" % n for n in range(5000)), tls=certificate[0])
    assert list(map(int, lines_of(get(server, verify=certificate[1])))) == list(range(5000))


@pytest.mark.parametrize("gone", ["chunk_left", "_sock"])
def test_reading_falls_back_when_a_private_attribute_is_gone(serve, monkeypatch, gone):
    server = serve(A, B, stall())
    response = get(server)
    reply = reply_of(response.raw)

    class Renamed:
        """Stands in front of the real object, as a later release might."""

        def __init__(self, real):
            self.real = real

        def __getattr__(self, name):
            if name == {"chunk_left": "chunk_left", "_sock": "raw"}[gone]:
                raise AttributeError(name)
            return getattr(self.real, name)

    if gone == "_sock":
        reply.fp = Renamed(reply.fp)
    else:
        monkeypatch.setattr(response.raw, "_fp", Renamed(reply))
    stream = sse_stream(response, first_event_timeout=PATIENCE, idle_timeout=20 * TICK)
    assert data(drain(stream, IdleTimeout)[0]) == ["a", "b"]
    if gone != "_sock":  # with no socket in sight, the caller is freed but nothing can be shut down
        assert saw_disconnect(server)
