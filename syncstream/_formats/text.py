"""Small facts about text and JSON that several formats need."""

from __future__ import annotations

import json
import re
from typing import Any

from .gzip import MAGIC

# A byte order mark alone could be two bad bytes in UTF-8, so a NUL has to follow. With no mark,
# every other byte of ASCII text is a NUL.
_UTF16 = re.compile(rb"(?:\xff\xfe|\xfe\xff).*\0|\0?[ -~]\0(?:[ -~\r]\0|$)", re.S)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")

# The C scanner beneath json.loads, whose Python wrappers double the cost of a small record.
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_encoders = [
    json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=allow_nan).encode
    for allow_nan in (False, True)
]


def parse_json(text: str) -> Any:
    """Do what `json.loads` does, faster."""
    try:
        value, end = _scan(text, 0)
    except StopIteration:
        return json.loads(text)  # it skips leading space, and words the error
    if end == len(text) or not text[end:].strip(" \t\r\n"):
        return value
    return json.loads(text)


def dump_json(value: object, *, allow_nan: bool = True) -> str:
    """Write compact JSON on one line, with non-ASCII text left readable."""
    return well_formed(_encoders[allow_nan](value))


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, so that the text encodes as UTF-8."""
    if text.isascii() or text.isprintable():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Escape what a terminal would obey, and leave tabs and newlines. JSON stays the same JSON."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def wrong_encoding(first_line: bytes) -> str | None:
    """If a body that starts with this line is not UTF-8 text at all, say what it is."""
    if first_line.startswith(MAGIC):
        return "the data is compressed with gzip; decompress it, or pass gzip=True"
    return "the text is UTF-16; save it as UTF-8" if _UTF16.match(first_line) else None


class Nesting:
    """Follows how deeply JSON is nested as its fragments arrive, so that it is parsed only once."""

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = False
        self._backslash = ""  # one that ended the latest fragment, and escapes what follows

    @property
    def is_open(self) -> bool:
        """Whether an object, an array or a string has begun and not yet ended."""
        return self.depth > 0 or self._in_string

    def feed(self, fragment: str) -> None:
        text = (self._backslash + fragment).replace("\\\\", "").replace('\\"', "")
        self._backslash = "\\" if text.endswith("\\") else ""
        between_quotes = text.split('"')
        bare = "".join(between_quotes[self._in_string :: 2])
        self._in_string ^= len(between_quotes) % 2 == 0
        self.depth += bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")


def is_unclosed(text: str) -> bool:
    """Return whether JSON stops inside an object, an array or a string."""
    nesting = Nesting()
    nesting.feed(text)
    return nesting.is_open
