"""NDJSON exports as people really have them: gzipped, joined, cut short and with bad lines."""

import gzip
import pickle
import traceback
from functools import partial

import pytest

from syncstream import (
    EventTooLarge,
    FirstEventTimeout,
    IncompleteStream,
    InvalidJson,
    NotAnEventStream,
    StreamError,
    WrongFormat,
    lines_of,
    ndjson_stream,
    ndjson_stream_reconnecting,
    open_stream,
    sse_stream,
)
from syncstream.testing import cut, pause, repeat, stall

from .support import TICK, A, data, deliveries, drain, get, saw_disconnect


@pytest.mark.parametrize(
    "body", [b"\xef\xbb\xbf1\n\xef\xbb\xbf2\n", b"\x1e1\n\x1e\n\x1e2\n", b"1\n\xef\xbb\xbf\r\n2"]
)
def test_joined_files_and_record_separators_are_read(body):
    for chunks in deliveries(body):
        assert list(ndjson_stream(chunks)) == [1, 2]


def test_lines_that_end_in_cr_alone_are_named():
    assert "CR alone" in str(drain(ndjson_stream(b"{}\r{}\r"), InvalidJson)[1])


@pytest.mark.parametrize("rest", [b'{"a":', b'["}]', b'"caf\xc3', b"tru", b"1e", b'\x1e{"a"'])
def test_record_that_a_body_ends_inside_is_a_cut_but_in_a_file_is_invalid(serve, rest):
    body = b'{"a": 1}\n' + rest
    for options in ({}, {"on_invalid": pytest.fail}):
        assert drain(ndjson_stream(get(serve(body)), **options), IncompleteStream)[0] == [{"a": 1}]
    assert drain(ndjson_stream(body), InvalidJson)[0] == [{"a": 1}]


@pytest.mark.parametrize("rest", [b"<html>", b"{oops}"])
def test_last_line_that_is_whole_and_wrong_is_invalid(serve, rest):
    drain(ndjson_stream(get(serve(b"1\n" + rest))), InvalidJson)


def test_on_invalid_sees_each_bad_line_in_order():
    body = b"1\n{x\n\n2\n" + b"9" * 30 + b"\r\n\xff\n3\n" + b"8" * 30
    for chunks in deliveries(body):
        seen = []

        def note(error, seen=seen):
            seen.append((type(error), error.line_number, error.line[:2]))

        for record in ndjson_stream(chunks, on_invalid=note, max_event_size=9):
            seen.append(record)
        assert seen == [
            *(1, (InvalidJson, 2, b"{x"), 2, (EventTooLarge, 5, b"99")),
            *((InvalidJson, 6, b"\xff"), 3, (EventTooLarge, 8, b"88")),
        ]


def test_on_invalid_may_stop_the_stream():
    def stop(error):
        raise error

    records, error = drain(ndjson_stream(b"1\nx\n2\n", on_invalid=stop), InvalidJson)
    assert (records, pickle.loads(pickle.dumps(error)).line) == ([1], b"x")


@pytest.mark.parametrize("reader", [lines_of, ndjson_stream, sse_stream])
def test_gzip_that_was_not_asked_for_is_named(serve, reader):
    body = gzip.compress(A * 99, mtime=0)
    for source in (body, get(serve(body, headers={"Content-Type": "application/gzip"}))):
        assert "gzip=True" in str(drain(reader(source), StreamError)[1])


def test_on_invalid_does_not_skip_a_whole_file_in_another_encoding():
    for body in (gzip.compress(b"1\n", mtime=0), "1\n".encode("utf-16"), "1\n".encode("utf-16-le")):
        drain(ndjson_stream(body, on_invalid=pytest.fail), InvalidJson)


def test_gzipped_input_however_it_is_cut():
    body = gzip.compress(b"1\n2") + gzip.compress(b"3\n") + bytes(3)
    for chunks in deliveries(body):
        assert list(ndjson_stream(chunks, gzip=True)) == [1, 23]
    assert data(sse_stream(gzip.compress(A), gzip=True)) == ["a"]
    assert list(lines_of(b"", gzip=True)) == []


@pytest.mark.parametrize(("encoding", "layers"), [(None, 1), ("gzip", 1), ("gzip", 2)])
def test_gzipped_body_with_or_without_that_content_encoding(serve, encoding, layers):
    body = b"a\n"
    for _ in range(layers):
        body = gzip.compress(body)
    response = get(serve(body, headers={"Content-Encoding": encoding}))
    assert list(lines_of(response, gzip=True)) == ["a"]


def test_truncated_gzip_raises_after_the_records_that_were_whole():
    body = gzip.compress(b"".join(b"%d\n" % n for n in range(300)))
    counts = set()
    for length in range(1, len(body)):
        records, _ = drain(ndjson_stream(body[:length], gzip=True), IncompleteStream)
        assert records == list(range(len(records)))
        counts.add(len(records))
    assert {0, 300} < counts


def test_input_that_is_not_gzip_is_named():
    assert "not gzip" in str(drain(lines_of(b"plain\n", gzip=True), WrongFormat)[1])


def test_comment_proves_nothing_unless_it_is_first_or_the_type_says_sse(serve):
    body = b"junk\n:x\njunk\n"
    assert drain(sse_stream(body), NotAnEventStream)[1].body == body.decode()
    assert list(sse_stream(get(serve(body)))) == []


@pytest.mark.parametrize(
    ("rest", "size"),
    [((pause(TICK), "x" * 93), 100), (("x", cut()), 8), (repeat("x" * 999), 65536)],
)
def test_body_that_is_no_event_stream_is_kept_within_bounds(serve, rest, size):
    server = serve("<html>\n", rest, headers={"Content-Type": "text/html"})
    _, error = drain(sse_stream(get(server)), NotAnEventStream)
    assert (error.body[:7], len(error.body)) == ("<html>\n", size)


def test_limit_does_not_hide_that_the_body_is_no_event_stream(serve):
    server = serve("<html>\n", stall(), headers={"Content-Type": "text/html"})
    drain(sse_stream(get(server), idle_timeout=10 * TICK), NotAnEventStream)
    assert saw_disconnect(server)


def test_timeout_says_which_limit_passed_in_its_fields(serve):
    _, error = drain(sse_stream(get(serve(stall())), idle_timeout=TICK), FirstEventTimeout)
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.option, copy.seconds) == ("first_event_timeout", TICK)


@pytest.mark.parametrize("reader", [sse_stream, ndjson_stream, partial(lines_of, gzip=True)])
@pytest.mark.parametrize(
    "echo", ["No /?k=hunter2hunter2", "hunter2hunter2", "." * 190 + "hunter2" * 2]
)
def test_message_hides_a_query_that_the_body_echoes(serve, reader, echo):
    url = serve(echo + "\n").url + "?k=" + "hunter2" * 2
    _, error = drain(reader(open_stream("GET", url)), StreamError)
    assert "hunter" not in "".join(traceback.format_exception(type(error), error, None))
    if reader is sse_stream:
        assert error.body == echo + "\n"
    elif reader is ndjson_stream:
        assert error.line == echo.encode()


def test_message_hides_a_query_that_the_error_from_loads_quotes(serve):
    response = get(serve("/?k=hunter2\n"))
    assert "hunter" not in str(drain(ndjson_stream(response, loads=int), InvalidJson)[1])


def test_zeros_between_gzip_members_are_padding():
    for chunks in deliveries((gzip.compress(b"1\n") + b"\0\0\0") * 2):
        assert list(ndjson_stream(chunks, gzip=True)) == [1, 1]


@pytest.mark.parametrize(
    "rest", [b"2\n", b"\x1f", b"\0\0x", b"x" + gzip.compress(b"2\n", mtime=0)[1:]]
)
def test_damaged_gzip_member_is_no_clean_end(rest):
    for chunks in deliveries(gzip.compress(b"1\n") + rest):
        assert drain(ndjson_stream(chunks, gzip=True), IncompleteStream)[0] == [1]


@pytest.mark.parametrize(
    ("body", "cause"), [(gzip.compress(b"1\n", mtime=0), "gzip"), ("{}".encode("utf-16"), "UTF-16")]
)
def test_feed_in_another_encoding_is_named_though_it_has_no_newline(serve, body, cause):
    assert b"\n" not in body
    feed = ndjson_stream_reconnecting(serve(body).url, max_retries=0)
    assert cause in str(drain(feed, InvalidJson)[1])
