"""One JSON value, parsed while its text is still arriving.

A *draft* is the value so far. It is never wrong, only short: strings and containers grow, and
whatever could still turn into something else is withheld. The exception is a repeated key, whose
later value replaces the earlier one, as it does in `json.loads`.

The containers that are still open sit on a stack, and each joins its parent only when it closes.
A draft copies the open ones and shares the rest, which nothing changes again. So feeding costs
time in proportion to the text, and a draft in proportion to the width of what is open.
"""

from __future__ import annotations

import json
import re
from typing import Any, Final

from .._errors import InvalidJson, excerpt

# Comparing or printing a value recurses, so one much deeper than this would fail in its user.
MAX_DEPTH: Final = 500

# What may come next, in the words that an error uses. These are plain strings because looking up
# a member of an Enum is slow before Python 3.12, and every token needs several.
_START: Final = "a JSON value or a code fence"
_LANGUAGE: Final = "'json' or a JSON value"
_VALUE: Final = "a value"
_FIRST_ELEMENT: Final = "a value or ']'"
_AFTER_ELEMENT: Final = "',' or ']'"
_FIRST_KEY: Final = "a key in double quotes or '}'"
_KEY: Final = "a key in double quotes"
_COLON: Final = "':'"
_AFTER_MEMBER: Final = "',' or '}'"
_END: Final = "nothing more"
_IGNORED: Final = "anything"

_BEFORE_VALUE = frozenset({_START, _LANGUAGE, _VALUE, _FIRST_ELEMENT})
_BEFORE_KEY = frozenset({_FIRST_KEY, _KEY})
_SEPARATORS = {(_COLON, ":"): _VALUE, (_AFTER_ELEMENT, ","): _VALUE, (_AFTER_MEMBER, ","): _KEY}
_CLOSERS = {(_FIRST_ELEMENT, "]"), (_AFTER_ELEMENT, "]"), (_FIRST_KEY, "}"), (_AFTER_MEMBER, "}")}

_FENCE = "```"
# A word is a number, a literal or a fence's language. It is judged only once it has ended.
_WORD_END = re.compile(r"[^-+.0-9A-Za-z]")
_STRING_STOP = re.compile(r'["\\\x00-\x1f]')
_ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
# The count is bounded because the regex engine keeps memory for each repetition.
_ESCAPED_TEXT = re.compile(rf'(?:{_ESCAPE.pattern}[^"\\\x00-\x1f]*){{1,1024}}')
_UNFINISHED_ESCAPE = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?")
_decode = json.JSONDecoder().raw_decode


class GrowingJson:
    """Parse one JSON value from fragments of text, past a BOM and a code fence around it.

    With a `path` of keys and indexes, also collect the elements of the array there. The empty
    path is the top level.
    """

    def __init__(self, path: tuple[str | int, ...] | None = None) -> None:
        self._expected: str = _START
        self._fenced = False
        self._fault: InvalidJson | None = None
        self._changed = False
        self._value: Any = None

        # The open containers, outermost first, and the key or index that each is filling.
        self._open: list[Any] = []
        self._keys: list[Any] = []

        # A string or a word can be huge, so its pieces are joined only when it is needed.
        self._string: list[str] | None = None
        self._word: list[str] | None = None

        # The few characters of an escape or a fence that the next fragment will explain, and the
        # number of characters before them.
        self._held = ""
        self._offset = 0

        self._path = None if path is None else list(path)
        self._path_found = False
        self._array: list[Any] | None = None
        self._items_taken = 0

    def feed(self, text: str) -> bool:
        """Take a fragment, and return whether the draft has changed.

        After a fault the rest of the text is ignored, and `finish` raises the error.
        """
        self._changed = False
        if self._fault is None and self._expected is not _IGNORED:
            text, self._held = self._held + text, ""
            try:
                self._read(text)
            except InvalidJson as fault:
                self._fault = fault
            self._offset += len(text) - len(self._held)
        return self._changed

    def draft(self) -> Any:
        """Return the value so far. There is one once `feed` or `finish` has returned true."""
        has_child, child = not self._open, self._value
        if self._string is not None and self._expected not in _BEFORE_KEY:
            has_child, child = True, "".join(self._string)
            self._string = [child]
        for depth in range(len(self._open) - 1, -1, -1):
            container = self._open[depth]
            if not has_child:
                has_child, child = True, container.copy()
            elif type(container) is list:
                child = container + [child]  # noqa: RUF005 (unpacking would allocate twice)
            else:
                child = {**container, self._keys[depth]: child}
        return child

    def take_items(self) -> list[Any]:
        """Return the elements of the array at `path` that became whole since the last call."""
        if self._array is None:
            return []
        items = self._array[self._items_taken :]
        self._items_taken += len(items)
        return items

    def finish(self) -> bool:
        """End the text, and return whether that completed a top-level number or literal.

        Raises `InvalidJson` if the JSON is invalid or unfinished, or has no array at `path`.
        """
        # Inside a container the last word may have been cut short, so it stays withheld.
        changed = self.feed(" ") if self._word is not None and not self._open else False
        if self._fault is not None:
            raise self._fault
        if self._expected is not _END and self._expected is not _IGNORED:
            raise InvalidJson(self._why_unfinished())
        if self._held:
            raise self._unexpected(self._held, 0)
        if self._path is not None and self._array is None:
            place = "".join(f"[{key!r}]" for key in self._path) or "the top level"
            if self._path_found:
                raise InvalidJson(f"the JSON value at {place} is not an array")
            raise InvalidJson(f"the JSON has nothing at {place}")
        return changed

    def _read(self, text: str) -> None:
        """Read all of `text`. Each `_read_*` method returns the position after what it took."""
        at, end = 0, len(text)
        while at < end:
            if self._string is not None:
                at = self._read_string(self._string, text, at)
                continue
            if self._word is not None:
                at = self._read_word(self._word, text, at)
                continue
            char, expected = text[at], self._expected
            if char in " \n\r\t":
                pass
            elif char == '"' and expected in _BEFORE_KEY:
                self._string = []
            elif (expected, char) in _SEPARATORS:
                self._expected = _SEPARATORS[expected, char]
            elif (expected, char) in _CLOSERS:
                self._keys.pop()
                self._end_value(self._open.pop())
            elif char == "`" and (expected is _START or (expected is _END and self._fenced)):
                at = self._read_fence(text, at)
                continue
            elif char == "\ufeff" and expected is _START:
                pass
            elif expected not in _BEFORE_VALUE:
                raise self._unexpected(char, at)
            elif char == '"':
                self._begin_value(None)
                self._string = []
            elif char in "[{":
                self._open_container(char)
            elif _WORD_END.match(char):
                raise self._unexpected(char, at)
            else:
                self._word = []
                continue
            at += 1

    def _read_string(self, pieces: list[str], text: str, at: int) -> int:
        found = _STRING_STOP.search(text, at)
        stop = found.start() if found else len(text)
        if found and text[stop] == "\\" and (escaped := _ESCAPED_TEXT.match(text, stop)):
            stop = escaped.end()
            piece = _decode(f'"{text[at:stop]}"')[0]
        else:
            piece = text[at:stop]

        # The piece ends at the closing quote, at the end of the fragment (perhaps in an escape),
        # at the bound on escapes, or at a fault.
        is_closed = text[stop : stop + 1] == '"'
        is_cut = not is_closed and (not found or _UNFINISHED_ESCAPE.fullmatch(text, stop))
        goes_on = not is_closed and not is_cut and _ESCAPE.match(text, stop)
        if (is_cut or goes_on) and "\ud800" <= piece[-1:] <= "\udbff":
            # This is half of a surrogate pair, so it is read again together with what follows.
            stop -= 1 if text[stop - 1] == piece[-1] else len(r"\ud800")
            piece = piece[:-1]
        is_key = self._expected in _BEFORE_KEY
        if piece:
            pieces.append(piece)
            self._changed |= not is_key

        if is_closed:
            self._string = None
            if is_key:
                self._keys[-1], self._expected = "".join(pieces), _COLON
            else:
                self._end_value("".join(pieces))
            return stop + 1
        if is_cut:
            self._held = text[stop:]
            return len(text)
        if goes_on:
            return stop
        problem = "a bad escape" if text[stop] == "\\" else f"an unescaped {text[stop]!r}"
        raise self._invalid(f"a string has {problem}", stop)

    def _read_word(self, pieces: list[str], text: str, at: int) -> int:
        found = _WORD_END.search(text, at)
        if found is None:
            pieces.append(text[at:])
            return len(text)
        stop = found.start()
        word, self._word = "".join(pieces) + text[at:stop], None
        if self._expected is _LANGUAGE and word.lower() == "json":
            self._expected = _VALUE
            return stop
        try:
            value, length = _decode(word)
        except json.JSONDecodeError:
            value, length = None, 0
        except ValueError as error:  # Python limits the digits of an integer.
            raise self._invalid(str(error), stop - len(word)) from None
        if length < len(word):
            raise self._unexpected(word, stop - len(word))
        self._begin_value(None)
        self._end_value(value)
        return stop

    def _read_fence(self, text: str, at: int) -> int:
        ticks = text[at : at + len(_FENCE)]
        if not _FENCE.startswith(ticks):
            raise self._unexpected("`", at)
        if ticks != _FENCE:
            self._held = ticks
        elif self._fenced:
            self._expected = _IGNORED
            return len(text)
        else:
            self._fenced, self._expected = True, _LANGUAGE
        return at + len(ticks)

    def _open_container(self, bracket: str) -> None:
        if len(self._open) == MAX_DEPTH:
            raise InvalidJson(f"the JSON is nested more than {MAX_DEPTH} levels deep")
        array: list[Any] | None = [] if bracket == "[" else None
        self._begin_value(array)
        self._open.append({} if array is None else array)
        self._keys.append(0)
        self._expected = _FIRST_KEY if array is None else _FIRST_ELEMENT

    def _begin_value(self, array: list[Any] | None) -> None:
        """Note that a value enters the draft. `array` is that value, if it is an array."""
        path, depth = self._path, len(self._keys)
        if path is not None and depth <= len(path) and self._keys == path[:depth]:
            # Only a repeated key leads here once the array has been found. Its value replaces the
            # array, whose elements may have been handed out and cannot be taken back.
            if self._array:
                raise InvalidJson(
                    f"the JSON repeats the key {excerpt(self._keys[-1])}, "
                    "which replaces the array that was being read"
                )
            self._path_found = depth == len(path)
            self._array = array if self._path_found else None
        self._changed = True

    def _end_value(self, value: Any) -> None:
        if not self._open:
            self._value, self._expected = value, _END
        elif type(container := self._open[-1]) is list:
            container.append(value)
            self._keys[-1] += 1
            self._expected = _AFTER_ELEMENT
        else:
            container[self._keys[-1]] = value
            self._expected = _AFTER_MEMBER

    def _why_unfinished(self) -> str:
        if self._string is not None:
            inside = "a string"
        elif self._open:
            inside = "an array" if type(self._open[-1]) is list else "an object"
        else:
            return "the text ended before any JSON value"
        length = self._offset + len(self._held)
        return f"the JSON is unfinished: it ends inside {inside}, after {length} characters"

    def _unexpected(self, found: str, at: int) -> InvalidJson:
        return self._invalid(f"expected {self._expected}, but found {excerpt(found)}", at)

    def _invalid(self, problem: str, at: int) -> InvalidJson:
        return InvalidJson(f"the JSON is invalid at character {self._offset + at + 1}: {problem}")
