import json
import random
from decimal import Decimal

import pytest

from syncstream import (
    EventTooLarge,
    InvalidJson,
    LineParser,
    NdjsonParser,
    StreamError,
    lines_of,
    ndjson_stream,
    sse_stream,
)

from .support import deliveries, drain, pieces


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"a\r\nb\n\nc", ["a", "b", "", "c"]),
        (b"a\rb\r\r\n", ["a\rb\r"]),
        ("a\u2028\x85\v\fb\n".encode(), ["a\u2028\x85\v\fb"]),
        (b"\xef\xbb\xbf\xef\xbb\xbfa\n\xef\xbb\xbf", ["\ufeffa", "\ufeff"]),
        (b"\xff\xfe\n", ["\ufffd\ufffd"]),
        (b"\xef\xbb\xbf\xfe\xff\0\n", ["\ufffd\ufffd\0"]),
        (b"\xef\xbb\xbf", []),
        (b"", []),
    ],
)
def test_lines_split_at_lf_alone(body, expected):
    for chunks in deliveries(body):
        assert list(lines_of(chunks)) == expected


@pytest.mark.parametrize(
    "body",
    [
        '{"a":1}\n{"a":"\u2028"}\n',
        '{"a":1}\r\n\r\n{"a":"\u2028"}',
        '\ufeff{"a":1}\n \t\n  {"a":"\u2028"}  \n\n',
    ],
)
def test_ndjson_as_people_save_it(body):
    for chunks in deliveries(body.encode()):
        assert list(ndjson_stream(chunks)) == [{"a": 1}, {"a": "\u2028"}]


def test_falsy_values_are_items():
    assert list(ndjson_stream(b'null\n0\nfalse\n""\n[]\n')) == [None, 0, False, "", []]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a":', "Expecting value"),
        (b"1 2", "Extra data"),
        (b'"\xff"', "UTF-8"),
        (b"{", "pretty-printed"),
        (b"data: {}", "Server-Sent Events"),
    ],
)
def test_bad_line_follows_the_good_ones_and_is_named(line, cause):
    for chunks in deliveries(b"1\n\n2\n" + line + b"\n3\n"):
        items, error = drain(ndjson_stream(chunks), InvalidJson)
        assert (items, error.line_number) == ([1, 2], 4)
        assert cause in str(error)
        assert isinstance(error.__cause__, ValueError)


def test_loads_takes_a_str_and_its_errors_are_chained():
    items, error = drain(ndjson_stream(b"1.10\nx\n", loads=Decimal), InvalidJson)
    assert items == [Decimal("1.10")]
    assert isinstance(error.__cause__, ArithmeticError)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("reader", [lines_of, ndjson_stream, sse_stream])
@pytest.mark.parametrize("text", ["\ufeffdata: 1\r\n\r\n", "\ufeff1"])
def test_utf16_is_named(reader, encoding, text):
    items, error = drain(reader(text.encode(encoding)), StreamError)
    assert items == []
    assert "UTF-16" in str(error)


@pytest.mark.parametrize("reader", [ndjson_stream, sse_stream])
def test_utf16_without_its_mark_is_named(reader):
    assert "UTF-16" in str(drain(reader("data: 1\n".encode("utf-16-le")), StreamError)[1])


def test_line_over_the_limit_follows_the_others():
    for chunks in deliveries(b"1234\r\n12345\n1\n"):
        assert drain(lines_of(chunks, max_event_size=4), EventTooLarge)[0] == ["1234"]
    assert list(lines_of(b"12345", max_event_size=None)) == ["12345"]


def test_utf16_line_over_the_limit_gives_one_error_however_it_is_cut():
    for chunks in deliveries("too long\n".encode("utf-16")):
        drain(lines_of(chunks, max_event_size=4), EventTooLarge)


def test_no_way_of_cutting_changes_the_items():
    rng = random.Random(3)
    for _ in range(500):
        values = [rng.choice([None, 1.5, "é🌍\n", {"a": [1]}]) for _ in range(6)]
        lines = [json.dumps(value, ensure_ascii=False) for value in values]
        body = "".join(line + rng.choice(["\n", "\r\n"]) for line in lines).encode()
        for parser, expected in ((NdjsonParser(), values), (LineParser(), lines)):
            items = [item for piece in pieces(body, rng, 9) for item in parser.feed(piece)]
            assert items + parser.finish() == expected
