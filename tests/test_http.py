"""Statuses, wrong bodies, cuts and compression."""

import email.utils
import gzip
import pickle
import socket
import threading
import time
import zlib

import brotli
import pytest
import requests

import syncstream
from syncstream import (
    CancelToken,
    HTTPStatusError,
    IncompleteStream,
    InvalidJson,
    NotAnEventStream,
    StreamCancelled,
    ndjson_stream,
    sse_stream,
)
from syncstream.testing import cut, pause, repeat, stall, wait_for

from .support import PATIENCE, PING, TICK, A, B, data, deliveries, drain, get, saw_disconnect


def flushed(body, encoding):
    """Compress without ending the compressed stream."""
    if encoding == "br":
        compressor = brotli.Compressor(quality=1)
        return compressor.process(body) + compressor.flush()
    compressor = zlib.compressobj(wbits=31 if encoding == "gzip" else 15)
    return compressor.compress(body) + compressor.flush(zlib.Z_SYNC_FLUSH)


def status_error(response, **options):
    with pytest.raises(HTTPStatusError) as caught:
        sse_stream(response, **options)
    return caught.value


def test_error_status_shows_the_body_and_no_secret(serve):
    server = serve('{"error":"expired"}', status=401)
    url = server.url.replace("//", "//user:secret@") + "/v1?key=secret"
    error = status_error(requests.get(url, stream=True, headers={"X-Key": "secret"}))
    assert (error.status_code, error.body, error.retry_after) == (401, '{"error":"expired"}', None)
    assert error.response.json() == {"error": "expired"}
    assert f"HTTP 401 from {server.url}/v1: " in str(error)
    assert "expired" in str(error)
    assert b"secret" not in pickle.dumps(error)


@pytest.mark.parametrize(
    "echo",
    [
        "Cannot GET /v1?a=1&key=secret%2Fkey here",
        "<pre>/v1?a=1&amp;key=secret%2Fkey</pre> here",
        '{"path": "/v1?a=1\\u0026key=secret/key", "at": "here"}',
        "the key secret/key is unknown here",
    ],
)
def test_error_body_that_echoes_the_query_is_quoted_without_it(serve, echo):
    error = status_error(get(serve(echo, status=404), params={"a": 1, "key": "secret/key"}))
    assert "secret" not in str(error)
    assert "a=1" not in str(error)
    assert "here" in str(error)
    assert error.body == echo


@pytest.mark.parametrize("link", ["__cause__", "__context__"])
def test_relay_logs_a_chained_error_without_its_query(caplog, link):
    def upstream():
        error = RuntimeError("the model is away")
        setattr(error, link, requests.ConnectionError("no route to /v1?key=secret today"))
        yield "a"
        raise error

    list(syncstream.relay(upstream()))
    assert "the model is away" in caplog.text
    assert "no route to /v1?... today" in caplog.text
    assert "secret" not in caplog.text


def test_total_timeout_bounds_the_wait_for_an_error_body(serve):
    """The end of this body comes within the usual wait, but after the total."""
    server = serve("oops", pause(1.8), "late", status=500)
    assert "late" not in status_error(get(server), total_timeout=0.2).body
    assert saw_disconnect(server)


@pytest.mark.parametrize(("then", "size"), [(repeat(b"x" * 9999), 65536), (stall(), 4)])
def test_error_body_is_bounded_in_size_and_time(serve, then, size):
    server = serve("oops", then, status=500)
    assert len(status_error(get(server)).body) == size
    assert saw_disconnect(server)


def test_cancel_reaches_the_read_of_an_error_body(serve):
    token = CancelToken()
    token.cancel()
    with pytest.raises(StreamCancelled):
        sse_stream(get(serve(stall(), status=500)), cancel=token)


def test_retry_after_in_seconds_or_as_a_date(serve):
    def retry_after(value):
        return status_error(get(serve(status=429, headers={"RETRY-AFTER": value}))).retry_after

    assert retry_after("7") == 7
    assert 80 < retry_after(email.utils.formatdate(time.time() + 100, usegmt=True)) <= 100
    assert retry_after("Sun, 06 Nov 1994 08:49:37 GMT") == 0
    assert [retry_after(value) for value in ("soon", "-1", "nan")] == [None] * 3


PAGES = [
    b'{"answer": 42}',
    b'{\r\n  "answer": 42\r\n}\r\n',
    b"\xef\xbb\xbf\n<html><!-- answer --><style>\n:root { color: red }\n</style></html>",
]


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.parametrize("kind", ["text/event-stream", "application/json", "text/html", None])
def test_json_or_html_is_never_an_empty_success(serve, page, kind):
    response = get(serve(page, headers={"Content-Type": kind}))
    events, error = drain(sse_stream(response), NotAnEventStream)
    assert events == []
    assert "answer" in str(error)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_is_refused_however_it_is_cut(page):
    for chunks in deliveries(page):
        drain(sse_stream(chunks), NotAnEventStream)


@pytest.mark.parametrize("page", [b"<html>\n", b"<" * 1000])
def test_another_content_type_is_refused_at_its_first_line(serve, page):
    server = serve(page, stall(), headers={"Content-Type": "text/html"})
    drain(sse_stream(get(server)), NotAnEventStream)
    assert saw_disconnect(server)


@pytest.mark.parametrize("kind", ["text/plain", "application/json", "TEXT/Event-Stream; x=y"])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf\r\n", b": hello\n", b"retry: 1\n"])
def test_real_stream_under_any_content_type_is_read(serve, kind, start):
    assert data(sse_stream(get(serve(start, A, headers={"Content-Type": kind})))) == ["a"]


@pytest.mark.parametrize("body", [b"", b" \r\n\n", b": ping\n", b"junk\nid"])
def test_blank_body_or_one_sse_line_is_an_empty_stream(body):
    for chunks in deliveries(body):
        assert list(sse_stream(chunks)) == []


def test_no_content_is_an_empty_stream(serve):
    assert list(sse_stream(get(serve(status=204)))) == []


@pytest.mark.parametrize("kind", ["text/event-stream", "text/event-stream; charset=latin-1"])
def test_text_is_utf8_whatever_the_header_says(serve, kind):
    response = get(serve(b"data: \xc3\x85se\n\n", headers={"Content-Type": kind}))
    assert data(sse_stream(response)) == ["Åse"]


@pytest.mark.parametrize("reset", [False, True])
def test_cut_follows_the_whole_events_and_drops_the_rest(serve, framing, reset):
    seen = threading.Event()
    stream = sse_stream(get(serve(A, b"data: b", wait_for(seen), cut(reset=reset), **framing)))
    assert next(stream).data == "a"
    seen.set()
    if framing["framing"] == "close" and not reset:
        assert data(stream) == ["b"]  # HTTP cannot tell this from an end
    else:
        events, error = drain(stream, IncompleteStream)
        assert events == []
        assert error.__cause__ is not None


def test_reset_after_an_orderly_close_takes_nothing_away(serve):
    seen, closed = threading.Event(), threading.Event()

    def close_then_reset(wire):
        wire.sock.shutdown(socket.SHUT_WR)
        closed.set()
        wire.cut(reset=True)

    server = serve(A, wait_for(seen), close_then_reset, framing="close")
    response = get(server)
    seen.set()
    assert closed.wait(PATIENCE)
    server.close()  # This waits for the reset to be sent.
    assert data(sse_stream(response)) == ["a"]


def test_bad_line_is_raised_without_waiting_for_more(serve):
    server = serve(b"1\n{oops\n", stall())
    assert drain(ndjson_stream(get(server)), InvalidJson)[0] == [1]
    assert saw_disconnect(server)


@pytest.mark.parametrize("encoding", [None, "gzip", "deflate", "br"])
@pytest.mark.parametrize("count", [1, 20_000])
def test_events_are_delivered_before_the_server_says_more(serve, framing, encoding, count):
    body = b"data: a\r\r" * count
    framing["headers"]["Content-Encoding"] = encoding
    server = serve(flushed(body, encoding) if encoding else body, stall(), **framing)
    with sse_stream(get(server)) as stream:
        assert [next(stream).data for _ in range(count)] == ["a"] * count


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "br"])
@pytest.mark.parametrize("framing", ["close", "chunked"])
def test_compressed_body_that_stops_early_is_incomplete(serve, encoding, framing):
    body = flushed(A + b"data: b", encoding)
    server = serve(body, framing=framing, headers={"Content-Encoding": encoding})
    assert data(drain(sse_stream(get(server)), IncompleteStream)[0]) == ["a"]


@pytest.mark.parametrize(
    ("encoding", "body", "expected"),
    [
        ("GZip", gzip.compress(A) + gzip.compress(B), ["a", "b"]),
        ("gzip", gzip.compress(A) + b"garbage", ["a"]),
        ("gzip", b"", []),
        ("deflate", zlib.compress(A), ["a"]),
        ("br", brotli.compress(A * 50_000), ["a"] * 50_000),
    ],
    ids=["members", "garbage", "empty", "deflate", "br"],
)
def test_whole_compressed_bodies(serve, encoding, body, expected):
    assert data(sse_stream(get(serve(body, headers={"Content-Encoding": encoding})))) == expected


def test_body_that_does_not_decompress_is_named(serve):
    response = get(serve(A, headers={"Content-Encoding": "gzip"}))
    assert "Content-Encoding" in str(drain(sse_stream(response), IncompleteStream)[1])


def test_existing_except_clauses_keep_working():
    assert issubclass(syncstream.StreamError, requests.RequestException)
    assert issubclass(syncstream.IdleTimeout, requests.Timeout)
    assert issubclass(syncstream.IdleTimeout, TimeoutError)
    assert issubclass(HTTPStatusError, requests.HTTPError)
    assert issubclass(IncompleteStream, requests.ConnectionError)
    assert issubclass(IncompleteStream, requests.exceptions.ChunkedEncodingError)
    assert issubclass(InvalidJson, ValueError)
    assert not issubclass(StreamCancelled, OSError)


@pytest.mark.parametrize(
    "error",
    [
        HTTPStatusError("m", status_code=429, retry_after=1, body="b"),
        InvalidJson("m", line_number=3),
        syncstream.ProviderError("m", payload={"a": 1}),
        syncstream.IdleTimeout("m"),
        StreamCancelled("why"),
    ],
    ids=repr,
)
def test_errors_pickle_with_their_fields(error):
    error.partial = {"so": "far"}
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize("body", [b"i", b"dat", b"\xef\xbb", b"\xef\xbb\xbf\nretr"])
def test_body_that_ends_inside_its_first_field_name_is_a_cut(body):
    drain(sse_stream(body), IncompleteStream)


def test_stacked_encodings_that_stop_early_are_incomplete(serve):
    server = serve(flushed(flushed(A, "gzip"), "gzip"), headers={"Content-Encoding": "gzip, gzip"})
    assert data(drain(sse_stream(get(server)), IncompleteStream)[0]) == ["a"]


@pytest.mark.parametrize("stop", ["abort and read", "abort and close", "grace"])
def test_server_that_is_blocked_on_a_full_window_is_freed(serve, framing, stop):
    full = threading.Event()

    def fill(wire):
        wire.sock.settimeout(6 * TICK)
        with pytest.raises(TimeoutError):
            repeat(PING * 9999)(wire)
        wire.sock.settimeout(None)
        full.set()
        wire.sock.sendall(PING * 999_999)

    server = serve(A, fill, **framing)
    response = get(server)
    stream = sse_stream(response, is_terminal=lambda _: stop == "grace", grace=TICK)
    assert full.wait(PATIENCE)
    if stop == "grace":
        assert next(stream).data == "a"
        time.sleep(2 * TICK)  # The grace expires while the window is still full.
        assert list(stream) == []
    else:
        syncstream.abort(response)
        if stop == "abort and read":
            drain(stream, IncompleteStream)
        else:
            response.close()
    assert saw_disconnect(server)


@pytest.mark.parametrize("body", ['{"path": "/x?key=secret"}', "data: {bad /x?key=secret\n\n"])
def test_reply_quotes_no_query_that_its_body_echoes(serve, body):
    _, error = drain(syncstream.openai_chat_stream(get(serve(body))), syncstream.StreamError)
    assert ("/x?" in str(error), "secret" in str(error)) == (True, False)
