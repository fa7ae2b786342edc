"""Telling the reasoning from the answer, where a model sends `<think>...</think>` as text."""

import enum

from .delta import Delta, Kind

_OPEN, _CLOSE = "<think>", "</think>"
_LONGEST_LEAD = 100  # characters of white space that may come before the opening tag


class _State(enum.Enum):
    START = enum.auto()
    THINKING = enum.auto()
    AFTER = enum.auto()
    """The tag has closed, and the white space after it is being dropped."""


class ThinkTags:
    """Rewrites the text deltas of each choice until its answer has begun."""

    def __init__(self) -> None:
        self._answering: set[int] = set()
        # Each other choice's state, and the text that is held because it may be part of a tag.
        self._choices: dict[int, tuple[_State, str]] = {}

    def passes(self, kind: Kind, choice: int) -> bool:
        """Return whether such deltas are left as they are, from now on."""
        return choice in self._answering or kind == "reasoning"

    def split(self, deltas: list[Delta]) -> list[Delta]:
        if len(deltas) == 1 and deltas[0].choice in self._answering:
            return deltas
        result: list[Delta] = []
        for delta in deltas:
            if self.passes(delta.kind, delta.choice):
                result.append(delta)
            elif delta.kind == "text":
                result += self._take(delta.choice, delta.text)
            else:
                result += [*self._release(delta.choice), delta]
        return result

    def release(self) -> list[Delta]:
        """Return what was held for a tag that never came."""
        return [delta for choice in list(self._choices) for delta in self._release(choice)]

    def _release(self, choice: int) -> list[Delta]:
        state, held = self._choices.get(choice, (_State.START, ""))
        if not held:
            return []
        self._choices[choice] = state, ""
        return [Delta("reasoning" if state is _State.THINKING else "text", held, choice)]

    def _take(self, choice: int, text: str) -> list[Delta]:
        state, held = self._choices.pop(choice, (_State.START, ""))
        text, thought = held + text, ""
        if state is _State.START:
            if text.lstrip().startswith(_OPEN):
                state, text = _State.THINKING, text.lstrip().removeprefix(_OPEN)
            elif _OPEN.startswith(text.lstrip()) and len(text) < _LONGEST_LEAD:
                self._choices[choice] = state, text
                return []
        if state is _State.THINKING:
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                state = _State.AFTER
            elif (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
                thought, text = thought[:at], thought[at:]
        if state is _State.AFTER:
            text = text.lstrip()
        deltas = [Delta("reasoning", thought, choice)] if thought else []
        if state is _State.THINKING or not text:
            self._choices[choice] = state, text
            return deltas
        self._answering.add(choice)
        return [*deltas, Delta("text", text, choice)]
