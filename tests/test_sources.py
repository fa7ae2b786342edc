"""Everything that a reader takes, and what it refuses."""

import gc
import gzip
import io
import os
import threading
import urllib.request
import weakref
from types import SimpleNamespace
from unittest import mock

import pytest
import requests
import requests_mock
import responses
import urllib3
import vcr
from requests.exceptions import StreamConsumedError

from syncstream import (
    CancelToken,
    HTTPStatusError,
    IdleTimeout,
    IncompleteStream,
    abort,
    collect,
    lines_of,
    ndjson_stream,
    open_stream,
    sse_stream,
)
from syncstream.testing import cut, stall

from .support import PATIENCE, TICK, A, B, data, drain, eventually, get, saw_disconnect

URL = "http://127.0.0.1:9/events"


def double(raw, status=200, **headers):
    response = requests.Response()
    response.raw, response.status_code = raw, status
    response.headers.update(headers)
    return response


class ReadOnly(io.BufferedIOBase):
    def __init__(self, content):
        self.read = io.BytesIO(content).read


@pytest.mark.parametrize(
    "make",
    [
        bytes,
        bytearray,
        memoryview,
        io.BytesIO,
        ReadOnly,
        lambda body: [body[:3], b"", bytearray(body[3:])],
        lambda body: (bytes([byte]) for byte in body),
        lambda body: double(io.BytesIO(body)),
        lambda body: double(io.BytesIO(body), status=None),
        lambda body: urllib3.HTTPResponse(io.BytesIO(body), status=200, preload_content=False),
        lambda body: SimpleNamespace(iter_content=lambda size: [body]),
        lambda body: mock.MagicMock(**{"iter_content.return_value": [body]}),
    ],
)
def test_sources_without_a_socket(make):
    assert data(sse_stream(make(A + B))) == ["a", "b"]


def test_file_is_read_and_closed(tmp_path):
    (tmp_path / "f").write_bytes(A + B)
    with (tmp_path / "f").open("rb") as file:
        assert data(sse_stream(file)) == ["a", "b"]
        assert file.closed


def test_pipe_delivers_at_once_and_times_out():
    reading, writing = os.pipe()
    with open(reading, "rb") as file, open(writing, "wb", buffering=0) as pipe:
        pipe.write(A)
        stream = sse_stream(file, idle_timeout=TICK, first_event_timeout=PATIENCE)
        assert data(drain(stream, IdleTimeout)[0]) == ["a"]


@pytest.mark.parametrize("preload", [True, False])
def test_urllib3_response(serve, preload):
    with urllib3.PoolManager() as pool:
        response = pool.request("GET", serve(A, B).url, preload_content=preload)
        assert data(sse_stream(response)) == ["a", "b"]


def test_loaded_response_is_replayed(serve):
    response = requests.get(serve(A, B).url)
    assert data(sse_stream(response)) == data(sse_stream(response)) == ["a", "b"]


@pytest.mark.parametrize(
    "use",
    [
        lambda response: list(sse_stream(response)),
        lambda response: sse_stream(response).close(),
        lambda response: list(response.iter_lines()),
        lambda response: response.close(),
    ],
)
@pytest.mark.parametrize("real", [True, False])
def test_used_response_is_never_an_empty_stream(serve, use, real):
    response = get(serve(A)) if real else double(io.BytesIO(A))
    use(response)
    with pytest.raises(StreamConsumedError, match="already streamed or closed"):
        sse_stream(response)


@pytest.mark.parametrize("body", [A + B, b""])
def test_mocking_libraries(body):
    with responses.RequestsMock() as mocked:
        mocked.get(URL, body=gzip.compress(body), headers={"Content-Encoding": "gzip"})
        first = data(sse_stream(open_stream("GET", URL)))
    with requests_mock.Mocker() as mocked:
        mocked.get(URL, content=body)
        second = data(sse_stream(open_stream("GET", URL)))
    assert first == second == (["a", "b"] if body else [])


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("send", [lambda url: requests.get(url, stream=True), None])
def test_vcrpy_records_and_replays(serve, tmp_path, send):
    server = serve(A, B)
    for _ in range(2):
        with vcr.use_cassette(str(tmp_path / "cassette.yaml")):
            response = send(server.url) if send else open_stream("GET", server.url)
            assert data(sse_stream(response)) == ["a", "b"]
    assert len(server.requests) == 1
    gc.collect()


def test_double_with_an_error_status_or_a_broken_body():
    with pytest.raises(HTTPStatusError, match="expired"):
        sse_stream(double(io.BytesIO(b"expired"), status=401))
    broken = mock.Mock(spec=["read"], **{"read.side_effect": [A + b"data: b", OSError()]})
    assert data(drain(sse_stream(double(broken)), IncompleteStream)[0]) == ["a"]


def test_aborted_double_is_incomplete():
    response = double(io.BytesIO(A))
    abort(response)
    drain(sse_stream(response), IncompleteStream)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("http://127.0.0.1:9", "open_stream"),
        (io.StringIO("data: a\n\n"), '"rb"'),
        (SimpleNamespace(status_code=200, iter_bytes=None), "iter_bytes"),
        ({"a": 1}, "not dict"),
        (None, "not NoneType"),
    ],
)
def test_wrong_source_is_refused_at_the_call(source, advice):
    with pytest.raises(TypeError, match=advice):
        sse_stream(source)


def test_iterable_of_text_is_refused():
    assert "an iterable of str" in str(drain(sse_stream(["data: a\n\n"]), TypeError)[1])


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ({"idle_timeout": -1}, ValueError),
        ({"first_event_timeout": float("nan")}, ValueError),
        ({"read_timeout": "5"}, TypeError),
        ({"total_timeout": -0.1}, ValueError),
        ({"grace": None}, ValueError),
        ({"max_event_size": 0}, ValueError),
        ({"cancel": threading.Event()}, TypeError),
        ({"is_progress": True}, TypeError),
        ({"timeout": 5}, TypeError),
    ],
)
@pytest.mark.parametrize("reader", [sse_stream, ndjson_stream, lines_of])
def test_bad_option_is_refused_by_name(reader, option, error):
    with pytest.raises(error, match=next(iter(option))):
        reader(b"", **option)


def test_stats_and_repr_count_what_was_delivered(serve):
    response = get(serve(A + B), params={"key": "secret"})
    stream = sse_stream(response)
    assert stream.stats == (0, 0, None)
    next(stream)
    assert stream.stats[:2] == (1, 18)
    assert stream.stats.time_to_first_event > 0
    assert stream.response is response
    assert iter(stream) is stream
    assert repr(stream) == "<Stream open: 1 events, 18 bytes>"
    list(stream)
    assert repr(stream) == "<Stream ended: 2 events, 18 bytes>"


@pytest.mark.parametrize("framing", ["chunked", "sized"])
def test_finished_body_returns_its_connection(serve, session, framing):
    server = serve(A, B, framing=framing)
    for _ in range(3):
        assert data(sse_stream(session.get(server.url, stream=True))) == ["a", "b"]
    assert [request.connection for request in server.requests] == [0, 0, 0]


@pytest.mark.parametrize("started", [True, False])
@pytest.mark.usefixtures("no_collections")
def test_dropping_a_stream_closes_it_and_frees_its_place_in_the_pool(serve, session, started):
    server = serve(A, stall())
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=1, pool_block=True))
    for index in range(3):
        response = session.get(server.url, stream=True)
        stream = sse_stream(response, cancel=CancelToken(), total_timeout=600)
        if started:
            next(stream)
        del stream
        assert saw_disconnect(server, index)
    reference = weakref.ref(response.raw)
    del response
    assert eventually(lambda: reference() is None)


def test_closing_the_response_never_pools_an_unfinished_connection(serve, session):
    server = serve(A, stall())
    for index in range(2):
        with session.get(server.url, stream=True) as response:
            stream = sse_stream(response)
            assert next(stream).data == "a"
        assert saw_disconnect(server, index)
        drain(stream, IncompleteStream)


def test_collect_folds_and_closes(serve):
    assert collect(range(4), lambda total, n: total + n, 10) == 16
    server = serve(A, stall())
    stream = sse_stream(get(server))
    with pytest.raises(ZeroDivisionError):
        collect(stream, lambda *_: 1 / 0, None)
    assert saw_disconnect(server)


def test_failed_stream_raises_the_same_error_again(serve):
    stream = sse_stream(get(serve(A, cut())))
    _, error = drain(stream, IncompleteStream)
    stream.close()
    assert drain(stream, IncompleteStream) == ([], error)
    assert "stopped by IncompleteStream" in repr(stream)


@pytest.mark.usefixtures("no_collections")
def test_dropping_a_stream_with_an_error_still_to_come_closes_it(serve):
    server = serve(b"1\nbad\n", stall())
    assert next(ndjson_stream(get(server))) == 1
    assert saw_disconnect(server)


def test_half_read_response_is_refused(serve):
    with get(serve(A + B, stall())) as response:
        lines = response.iter_lines()
        next(lines)
        if not hasattr(response.raw, "_uncached_read_occurred"):
            pytest.skip("this urllib3 keeps no trace of whole chunks that were read")
        with pytest.raises(StreamConsumedError):
            sse_stream(response)


@pytest.mark.parametrize("framing", ["chunked", "sized", "close"])
def test_response_without_auto_close_is_whole(serve, framing):
    response = get(serve(A, framing=framing))
    response.raw.auto_close = False
    assert data(sse_stream(response)) == ["a"]
    response.raw.close()
    assert response.raw.closed


def test_cut_body_from_urlopen_is_incomplete(serve):
    server = serve(A, "data: b", cut(), framing="sized", headers={"Content-Length": "99"})
    assert data(drain(sse_stream(urllib.request.urlopen(server.url)), IncompleteStream)[0]) == ["a"]


def test_non_blocking_file_is_refused():
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with open(reading, "rb") as file, open(writing), pytest.raises(TypeError, match="non-blocking"):
        sse_stream(file)
