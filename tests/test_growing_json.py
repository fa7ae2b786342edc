"""The parser behind `iter_json` and `iter_json_items`, without a reply around it."""

import json
import random
import sys

import pytest

from syncstream import InvalidJson
from syncstream._formats.growing_json import MAX_DEPTH, GrowingJson

from .trials.fuzz_json import cut, growing_json, is_start, read

SCALARS = ["0", "-0", "-0.0", "12", "1.5e-3", "1E+400", "9" * 30, "true", "false", "null"]
SCALARS += ["NaN", "Infinity", "-Infinity"]
LETTERS = ["a", " ", "é", "😀", "```", "]", "}", ",", "\x7f", "ud83d", r"\n", r"\"", r"\\", r"\/"]
LETTERS += [r"\u00e9", r"\ud83d\ude00", r"\uD83D", r"\ude00"]
WRAPPERS = ["%s", " \n%s\r\n", "\ufeff%s", "```%s```", "```json\n%s", "```JSON\r\n%s\r\n``` So: {"]


def any_json(rng, depth=0):
    def space():
        return rng.choice(["", "", " ", "\r\n\t"])

    def string(prefix=""):
        return '"' + prefix + "".join(rng.choices(LETTERS, k=rng.randrange(5))) + '"'

    kind = rng.randrange(4 if depth < 4 else 2)
    if kind < 2:
        return string() if kind else rng.choice(SCALARS)
    values = [space() + any_json(rng, depth + 1) + space() for _ in range(rng.randrange(5))]
    if kind == 2:
        return "[" + ",".join(values) + space() + "]"
    members = [f"{space()}{string(str(n))}{space()}:{value}" for n, value in enumerate(values)]
    return "{" + ",".join(members) + space() + "}"


def arrays_in(value, path=()):
    if isinstance(value, list):
        yield path, value
    if isinstance(value, list | dict):
        for key, child in enumerate(value) if isinstance(value, list) else value.items():
            yield from arrays_in(child, (*path, key))


def test_any_json_cut_anywhere_gives_true_drafts_and_then_the_whole():
    rng = random.Random(1)
    for _ in range(300):
        bare = any_json(rng)
        whole, text = json.loads(bare), rng.choice(WRAPPERS) % bare
        for fragments in ([text], list(text), list(cut(text, rng, 9))):
            drafts, _, problem = read(fragments)
            assert problem is None, text
            assert all(is_start(draft, whole) for draft in drafts), text
            assert ascii(drafts[-1]) == ascii(whole), text
            assert len(set(map(ascii, drafts))) == len(drafts), text
        for path, array in list(arrays_in(whole))[:3]:
            assert ascii(read(cut(text, rng, 9), path)[1:]) == ascii((array, None)), text


def test_damaged_json_is_judged_as_json_loads_judges_it():
    rng = random.Random(2)
    for _ in range(1500):
        text = rng.choice(WRAPPERS) % any_json(rng, 2)
        at = rng.randrange(len(text))
        rest = rng.choice([text[at:], text[at + 1 :], ""])
        growing_json((text[:at] + rng.choice(["", *'"\\,:[]{}0e.-`\n\x0c٣']) + rest).encode())


@pytest.mark.parametrize(
    ("text", "draft"),
    [
        ("[1, 23", [1]),
        ("[1, 23 ", [1, 23]),
        ("[tru", []),
        ('{"a": 1, "ke', {"a": 1}),
        ('{"key": ', {}),
        ('{"key": "', {"key": ""}),
        ('{"a": [{"b": "Par', {"a": [{"b": "Par"}]}),
        ('"a\\', "a"),
        (r'"a\u00e', "a"),
        (r'"a\ud83d', "a"),
        (r'"a\ud83d\ude0', "a"),
        (r'"a\ud83d\ude00', "a😀"),
        ('"a\ud83d', "a"),
        (r'"a\\ud83d', r"a\ud83d"),
    ],
)
def test_only_what_could_still_change_is_withheld(text, draft):
    for fragments in ([text], text):
        drafts, _, problem = read(fragments)
        assert drafts[-1] == draft
        assert "unfinished" in problem


def test_a_top_level_number_is_completed_by_the_end_of_the_text():
    parser = GrowingJson()
    assert [parser.feed("1"), parser.feed("2"), parser.finish()] == [False, False, True]
    assert parser.draft() == 12


def test_drafts_share_their_finished_parts():
    (first, second), _, _ = read(['[{"a": [1]}, "x', 'y"]'])
    assert first[0] is second[0]


def test_a_repeated_key_keeps_its_first_place_and_its_last_value():
    assert list(read('{"a": 1, "b": 2, "a": "x"}')[0][-1].items()) == [("a", "x"), ("b", 2)]


@pytest.mark.parametrize("lead", ["", r"\n"])
def test_a_long_run_of_escapes_keeps_its_surrogate_pairs(lead):
    assert read(['"' + lead + r"\ud83d\ude00" * 2000 + '"'])[0][-1].lstrip() == "😀" * 2000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "before any JSON value"),
        ("```json", "before any JSON value"),
        ("Sure! {}", "character 1: expected a JSON value or a code fence, but found 'Sure'"),
        ("```json5\n{}", "found 'json5'"),
        ("{} Done.", "character 4: expected nothing more"),
        ("{}\n```", "expected nothing more"),
        ("```{}``", "expected nothing more"),
        ("[1,]", "expected a value, but found ']'"),
        ("[01]", "found '01'"),
        ("[1}", "expected ',' or ']'"),
        ("{'a': 1}", "expected a key in double quotes"),
        ('"a\nb"', r"character 3: a string has an unescaped '\n'"),
        (r'"a\x"', "character 3: a string has a bad escape"),
        ('{"a": [1', "ends inside an array, after 8 characters"),
    ],
)
def test_the_error_names_its_cause(text, cause):
    assert cause in read([text])[2]
    assert read(text)[2] == read([text])[2]


def test_nothing_is_read_after_a_fault():
    assert read(["[1, 2, ?", "3, 4]"], ())[:2] == ([[1, 2]], [1, 2])


def test_an_integer_too_long_for_python_is_invalid_json():
    limit = getattr(sys, "get_int_max_str_digits", int)()
    if not limit:
        pytest.skip("this Python does not limit integers")
    assert "digits" in read(["1" * (limit + 1)])[2]


def test_nesting_is_refused_just_past_the_limit():
    assert read(["[" * MAX_DEPTH + "]" * MAX_DEPTH])[2] is None
    parser = GrowingJson()
    parser.feed("[" * (MAX_DEPTH + 1))
    with pytest.raises(InvalidJson, match=f"more than {MAX_DEPTH} levels"):
        parser.finish()


def test_each_element_is_handed_out_once_it_is_whole():
    parser, taken = GrowingJson(("a", 1)), []
    for fragment in ['{"b": [[0], [0]], "a": [[0], [{"x": 1', '}, "y', '", 2', "]]}"]:
        parser.feed(fragment)
        taken.append(parser.take_items())
    assert taken == [[], [{"x": 1}], ["y"], [2]]


@pytest.mark.parametrize(
    ("text", "path", "items", "cause"),
    [
        ('{"a": [1]}', ("b",), [], "nothing at ['b']"),
        ('{"0": [1]}', (0,), [], "nothing at [0]"),
        ('{"a": [1]}', (), [], "the top level is not an array"),
        ('{"a": [1]}', ("a", 0), [], "['a'][0] is not an array"),
        ('{"a": [1], "a": [2]}', ("a",), [1], "repeats the key 'a'"),
        ('{"a": {"b": [1]}, "a": 2}', ("a", "b"), [1], "repeats the key 'a'"),
        ('{"a": [], "a": 2}', ("a",), [], "not an array"),
    ],
)
def test_a_path_must_lead_to_one_array(text, path, items, cause):
    _, taken, problem = read(text, path)
    assert taken == items
    assert cause in problem
