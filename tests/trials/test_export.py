"""A large gzipped export that has bad lines in it, whole and truncated."""

import gzip
import itertools
import random
import time
import tracemalloc
import zlib
from collections import Counter
from pathlib import Path

import pytest

from syncstream import IncompleteStream, ndjson_stream, open_stream
from syncstream.testing import Script, ScriptedServer

from . import isolated, size

MB = 1_000_000
COMPRESSED = size(4 * MB, 100 * MB)
MAX_LINE = 100_000
BAD_LINES = [b'{"n": 1, "te', b"\xff\xfe", b"<html>", b"x" * 3 * MAX_LINE]
BAD_EVERY = size(100, 500)
RANDOM_BYTES = size(2000, 100)  # in a line; the time goes by the number of lines


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Each good line holds its own number."""
    path, rng = tmp_path_factory.mktemp("export") / "export.ndjson.gz", random.Random(1)
    bad_lines = itertools.cycle(BAD_LINES)
    with path.open("wb") as raw, gzip.open(raw, "wb", compresslevel=1) as file:
        for number in itertools.takewhile(lambda _: raw.tell() < COMPRESSED, itertools.count(1)):
            line = b'{"n": %d, "text": "%s"}' % (number, rng.randbytes(RANDOM_BYTES).hex().encode())
            file.write((line if number % BAD_EVERY else next(bad_lines)) + b"\n")
    yield path
    path.unlink()


def whole_lines_in(path):
    """Count them without the package."""
    member = zlib.decompressobj(16 + zlib.MAX_WBITS)
    with path.open("rb") as file:
        return sum(member.decompress(data).count(b"\n") for data in iter(file.read1, b""))


def read(source):
    figures = Counter(lines=0, misplaced=0)

    def saw(kind, number):
        figures["lines"] += 1
        figures[kind] += 1
        figures["misplaced"] += number != figures["lines"]

    def skip(error):
        saw("bad", error.line_number)

    started = time.monotonic()
    tracemalloc.start()
    try:
        for record in ndjson_stream(source, gzip=True, on_invalid=skip, max_event_size=MAX_LINE):
            saw("records", record["n"])
    except IncompleteStream:
        figures["cut"] = 1
    peak = tracemalloc.get_traced_memory()[1]
    return {"cut": 0, **figures, "peak": peak, "seconds": round(time.monotonic() - started, 1)}


def read_export(where):
    if where.startswith("http:"):
        return read(open_stream("GET", where))
    with Path(where).open("rb") as file:
        return read(file)


@pytest.mark.parametrize("kept", [1, 0.6], ids=["whole", "truncated"])
@pytest.mark.parametrize("served", [False, True], ids=["file", "http"])
def test_export_gives_every_whole_line_in_constant_memory(export, tmp_path, served, kept):
    content = export.read_bytes()[: int(export.stat().st_size * kept)]
    (path := tmp_path / export.name).write_bytes(content)
    lines = whole_lines_in(path)
    # The body itself ends cleanly, so only the gzip data can show that some is missing.
    with ScriptedServer(Script(content, headers={"Content-Type": "application/gzip"})) as server:
        figures = isolated(read_export, server.url if served else str(path))
    path.unlink()
    assert (figures["lines"], figures["misplaced"], figures["cut"]) == (lines, 0, kept < 1)
    assert figures["bad"] == lines // BAD_EVERY
    assert figures["peak"] < 2 * MB  # This is the same for both sizes, and less than either.
