"""The fuzz targets for JSON that is parsed while it grows."""

import json
import random
import re

from syncstream import InvalidJson
from syncstream._formats.growing_json import MAX_DEPTH, GrowingJson
from syncstream._formats.text import Nesting

OPENING_FENCE = re.compile(r"```[ \t\r\n]*(?:json(?![-+.0-9a-z]))?", re.IGNORECASE | re.ASCII)
SPACE = " \t\r\n"


def loads(text, **options):
    """Do what `json.loads` does, but past a BOM and a code fence."""
    text = text.lstrip(SPACE + "\ufeff")
    fence = OPENING_FENCE.match(text)
    if not fence:
        return json.loads(text, **options)
    text = text[fence.end() :].lstrip(SPACE)
    value, end = json.JSONDecoder(**options).raw_decode(text)
    if text[end:].lstrip(SPACE)[:3] not in ("", "```"):
        raise ValueError("text follows the value")
    return value


def is_start(draft, whole):
    """Say whether `draft` is `whole` with only its end missing. `ascii` tells 1 from 1.0."""
    if type(draft) is not type(whole):
        return False
    if isinstance(draft, str):
        return whole.startswith(draft)
    if isinstance(draft, dict):
        keys_agree = list(draft) == list(whole)[: len(draft)]
        return keys_agree and is_start(list(draft.values()), list(whole.values()))
    if isinstance(draft, list) and draft:
        last = len(draft) - 1
        return (
            last < len(whole)
            and ascii(draft[:last]) == ascii(whole[:last])
            and is_start(draft[last], whole[last])
        )
    return draft == [] or ascii(draft) == ascii(whole)


def read(fragments, path=None):
    """Return the drafts, the items and the error's message, and check that no draft changed."""
    parser, drafts, snapshots, items, problem = GrowingJson(path), [], [], [], None

    def note(changed):
        if changed:
            drafts.append(parser.draft())
            snapshots.append(ascii(drafts[-1]))
        elif drafts:
            assert ascii(parser.draft()) == snapshots[-1]
        items.extend(parser.take_items())

    for fragment in fragments:
        note(parser.feed(fragment))
    try:
        note(parser.finish())
    except InvalidJson as error:
        problem = str(error)
    assert list(map(ascii, drafts)) == snapshots
    return drafts, items, problem


def cut(text, rng, longest):
    at = 0
    while at < len(text):
        size = rng.randint(0, longest)
        yield text[at : at + size]
        at += size


def growing_json(data: bytes):
    """The parser agrees with `json.loads`, and with itself however the text is cut."""
    text = data.decode(errors="replace")
    if text.count("[") + text.count("{") > MAX_DEPTH // 2:
        return  # These checks recurse, even though the parser does not.
    fragments = list(cut(text, random.Random(len(data)), 1 + len(data) % 7))
    drafts, _, problem = read(fragments)
    at_once, _, same_problem = read([text])
    assert (ascii(drafts[-1:]), problem) == (ascii(at_once[-1:]), same_problem)

    repeats = []

    def note_repeats(pairs):
        repeats.append(len(dict(pairs)) < len(pairs))
        return dict(pairs)

    try:
        whole = loads(text, object_pairs_hook=note_repeats)
    except ValueError:
        assert problem is not None
        return
    assert problem is None
    assert ascii(drafts[-1]) == ascii(whole)
    assert any(repeats) or all(is_start(draft, whole) for draft in drafts)
    _, items, problem = read(fragments, ())
    assert (problem is None) == isinstance(whole, list)
    assert ascii(items) == ascii([] if problem else whole)


def nesting(data: bytes):
    """A JSON container is open until its last character, whatever its strings hold."""
    words, rng = data.decode("latin-1").split(","), random.Random(len(data))
    text = json.dumps([{word: [word]} for word in words], ensure_ascii=len(data) % 2 == 0)
    follower, fed = Nesting(), 0
    for fragment in cut(text, rng, 1 + len(data) % 7):
        follower.feed(fragment)
        fed += len(fragment)
        assert follower.is_open == (0 < fed < len(text))
