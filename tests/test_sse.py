import random

import pytest

from syncstream import (
    EventTooLarge,
    IncompleteStream,
    InvalidJson,
    SseEvent,
    SseParser,
    encode_sse,
    sse_stream,
)

from .naive import naive_sse
from .support import A, data, deliveries, drain, get, pieces


def parse(chunks, **options):
    parser = SseParser(**options)
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.finish()


FRAMING = {
    "crlf ends one line": (b"data: a\r\ndata: b\r\n\r\n", ["a\nb"]),
    "endings mix": (b"data: a\r\n\r\ndata: b\n\r\ndata: c\r\r", ["a", "b", "c"]),
    "unicode breaks end no line": ("data: \u2028\x85\v\f.\n\n".encode(), ["\u2028\x85\v\f."]),
    "characters stay whole": ("data: 🌍\n\n".encode(), ["🌍"]),
    "one bom is dropped": (b"\xef\xbb\xbfdata: a\n\n", ["a"]),
    "a second bom stays": (b"\xef\xbb\xbf\xef\xbb\xbfdata: a\n\ndata: b\n\n", ["b"]),
    "a bom in a value stays": (b"data: \xef\xbb\xbfa\n\n", ["\ufeffa"]),
    "one space is dropped": (b"data:a\n\ndata:  b:c \n\n", ["a", " b:c "]),
    "a later colon and space stay": (b"data:a: b\n\n", ["a: b"]),
    "a field needs no colon": (b"data\n\ndata\ndata\n\n", ["", "\n"]),
    "names are exact": (b"data: a\n:data: no\rData: no\n data: no\ndata: b\n\n", ["a\nb"]),
    "bad bytes are replaced": (b"data: a\xff\xf0\x9f\n\n", ["a\ufffd\ufffd"]),
    "the last blank line may be missing": (b"data: a\n\ndata: b\n", ["a", "b"]),
    "the last newline may be missing": (b"data: a\r\n\r\ndata: b", ["a", "b"]),
    "the body may end at a cr": (b"data: a\r", ["a"]),
    "blank lines may lead": (b"\r\n\n\ndata: a\n\n\n\n", ["a"]),
}


@pytest.mark.parametrize(("body", "expected"), FRAMING.values(), ids=FRAMING)
def test_framing_however_the_bytes_are_cut(body, expected):
    for chunks in deliveries(body):
        assert data(parse(chunks)) == expected
        assert data(sse_stream(chunks)) == expected


def test_cr_completes_an_event_without_waiting_for_lf():
    assert data(SseParser().feed(b"data: a\r\r")) == ["a"]


def test_blocks_without_data_leave_only_their_id():
    assert parse([b"retry: 50\n\nid: 1\n\nevent: x\n\ndata: a\n\n"]) == [
        SseEvent("a", "message", None, None, "1")
    ]


@pytest.mark.parametrize("value", ["7s", "+7", "7_0", "\u0667", "", " 7", "-7", "9" * 5000])
def test_retry_that_is_not_ascii_digits_is_ignored(value):
    (event,) = parse([f"retry: 5\nretry: {value}\ndata: a\n\n".encode()])
    assert event.retry == 5


def test_id_with_nul_is_ignored_and_an_empty_one_resets():
    events = parse([b"id: 1\ndata\n\nid: 2\0\ndata\n\nid\ndata\n\n"])
    assert [(e.id, e.last_event_id) for e in events] == [("1", "1"), (None, "1"), ("", "")]


@pytest.mark.parametrize("framing", ["chunked", "close"])
@pytest.mark.parametrize(
    "half",
    [
        b'data: {"usd": 12',
        b'data:[ {"usd": 12}, ',
        b'event: price\r\ndata: {\r\ndata:  "usd": 12\r\n',
        b'data: {"note": "}\xc3',
        b'data: {"usd": 12\nid: 4}',
    ],
)
def test_a_body_that_ends_inside_json_is_incomplete(serve, framing, half):
    events, _ = drain(sse_stream(get(serve(A, half, framing=framing))), IncompleteStream)
    assert data(events) == ["a"]


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (b'data: {"usd": 12}', '{"usd": 12}'),
        (b'data: {"usd":\ndata: 12}\nid: "', '{"usd":\n12}'),
        (b"data: {", "{"),
        (b'data: "Hello', '"Hello'),
        (b"data: [see above", "[see above"),
    ],
)
def test_any_other_last_event_needs_no_blank_line(serve, last, expected):
    assert data(sse_stream(get(serve(A, last)))) == ["a", expected]


def test_flush_last_off_drops_the_unfinished_event():
    assert data(sse_stream(b"data: a\n\ndata: b\n", flush_last=False)) == ["a"]


def test_comments_reach_their_callback():
    comments = []
    assert data(sse_stream(b": ping\n:\n:x: y\ndata: a\n\n", on_comment=comments.append)) == ["a"]
    assert comments == ["ping", "", "x: y"]


def test_error_in_on_comment_follows_earlier_events():
    events, _ = drain(sse_stream(b"data: a\n\n:0\n", on_comment=lambda _: 1 / 0), ZeroDivisionError)
    assert data(events) == ["a"]


def test_huge_event_in_small_reads_and_many_events_in_one_read():
    body = b"data: " + b"x" * 2**24 + b"\n\n"
    (event,) = parse(body[at : at + 1024] for at in range(0, len(body), 1024))
    assert len(event.data) == 2**24
    assert len(parse([b"data: a\n\n" * 200_000])) == 200_000


@pytest.mark.parametrize(
    "excess", [b"data: " + b"x" * 30, b"data: 12345\n" * 5, b":" + b"x" * 30 + b"\n"]
)
def test_too_large_follows_the_events_before_it(excess):
    for chunks in deliveries(b"data: a\n\n" + excess):
        events, error = drain(sse_stream(chunks, max_event_size=20), EventTooLarge)
        assert data(events) == ["a"]
        assert "max_event_size" in str(error)


def test_size_limit_counts_neither_endings_nor_bom_nor_comments():
    for chunks in deliveries(b"\xef\xbb\xbfdata: 1234\r\n" + b": ping\r\n" * 5 + b"\r\n"):
        assert data(parse(chunks, max_event_size=10)) == ["1234"]


def test_failed_parser_keeps_failing():
    parser = SseParser(max_event_size=8)
    assert data(parser.feed(bytearray(b"data: a\n\ndata: too long\n"))) == ["a"]
    for call in (lambda: parser.feed(b"data: b\n\n"), parser.finish):
        with pytest.raises(EventTooLarge):
            call()


def test_agrees_with_the_standard_on_random_input():
    rng = random.Random(1)
    words = [b"data", b"id", b"event", b"retry", b":", b" ", b"\n", b"\n", b"\r", b"\r\n", b"\0"]
    words += [b"7", b"data: ", b"\xef\xbb\xbf", b"\xf0\x9f\x8c\x8d", b"\xf0\x9f", b"\xff"]
    for _ in range(3000):
        body = b"".join(rng.choices(words, k=rng.randint(0, 40)))
        events = parse(pieces(body, rng, 8), flush_last=False)
        assert events == parse([body], flush_last=False)
        assert [(e.data, e.event, e.last_event_id) for e in events] == naive_sse(body)


def test_parsing_inverts_encoding():
    rng = random.Random(2)

    def text(*extra):
        return "".join(rng.choices(["a", " ", ":", "é", "🌍", "\u2028", "data", *extra], k=5))

    for _ in range(500):
        events, last = [], ""
        for _ in range(4):
            id = rng.choice([None, "", text()])
            last = last if id is None else id
            retry = rng.choice([None, 0, 3000])
            events.append(SseEvent(text("\n", "\n\n", "\0"), text(), id, retry, last))
        assert parse(pieces(b"".join(map(encode_sse, events)), rng)) == events


def test_data_cannot_forge_a_field():
    forged = SseEvent("a\r\revent: x\r\nid: 9\n\ndata: \ud83c")
    assert parse([encode_sse(forged)]) == [SseEvent("a\n\nevent: x\nid: 9\n\ndata: \ufffd")]


@pytest.mark.parametrize(
    "fields", [{"event": "a\nb"}, {"id": "a\r"}, {"id": "\0"}, {"retry": -1}, {"retry": "1\nid: 2"}]
)
def test_fields_that_cannot_be_written_are_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        encode_sse(SseEvent("a", **fields))


def test_json_parses_or_names_the_problem():
    assert SseEvent(' {"a": 1} ').json() == SseEvent('{"a": 1}\n').json() == {"a": 1}
    for text in ("[DONE]", "{} {}", "", "[" * 100_000):
        with pytest.raises(InvalidJson, match="not valid JSON"):
            SseEvent(text).json()


def test_repr_is_short_and_safe_for_a_terminal():
    assert repr(SseEvent("\x1b", id="7", retry=5)) == r"SseEvent(data='\x1b', id='7', retry=5)"
    assert len(repr(SseEvent("x" * 10**6))) < 300


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("rare", [b"data", b"", b"id: 1", b":data: no", b"datum: no", b" data:"])
def test_long_runs_of_short_data_lines_follow_the_standard(ending, rare):
    rng = random.Random(0)
    values = (b"", b" ", b"  a", b"a", b" data: a", b"data:a", b" data:", " 🌍".encode(), b"\xff")
    lines = [b"data:" + value for value in rng.choices(values, k=2000)]
    lines[::150] = [rare] * len(lines[::150])
    body = ending.join([*lines, b"", b""])
    assert parse(pieces(body, rng, most=800)) == parse([body])


def test_size_limit_is_exact_across_reads_of_short_data_lines():
    reads = [b"data: a\ndata:\n" * 50] * 3
    assert data(parse(reads, max_event_size=1800)) == ["\n".join(["a", ""] * 150)]
    parser = SseParser(max_event_size=1799)
    assert parser.feed(reads[0]) == parser.feed(reads[1]) == []
    with pytest.raises(EventTooLarge):
        parser.feed(reads[2])
