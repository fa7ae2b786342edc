"""One shape for every provider's answer."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

from .._formats.text import is_unclosed
from .providers.base import Accumulator
from .providers.delta import Delta
from .providers.turn import Call, Outcome, Usage


class Answer(NamedTuple):
    """What a model said, and what you should do next, in one shape for every provider.

    - `text`, `reasoning` and `refusal` are the first choice's, and may be empty.
    - `outcome` is "stop", "tool_calls", "length", "refusal", "paused" or "other", or `None` if the
      reply is not whole yet.
    - `tool_calls` are those that you must run. There are none unless the outcome is "tool_calls".
    - `usage` has the token counts.
    - `messages` is what to append to the history for the next turn, and `format` names its format.
    """

    text: str
    reasoning: str
    refusal: str
    outcome: Outcome | None
    tool_calls: list[Call]
    usage: Usage
    messages: list[dict[str, Any]]
    format: str


class Transcript:
    """All the deltas of a reply. Its reader only appends, and the joining is done on demand."""

    def __init__(self) -> None:
        self.deltas: list[Delta] = []
        self._joined = 0  # how many of the deltas are in `_texts`
        self._texts: dict[tuple[int, str], str] = {}
        self._joining = threading.Lock()  # Any thread may ask for the answer so far.

    def text(self, choice: int, kind: str) -> str:
        with self._joining:
            fresh: dict[tuple[int, str], list[str]] = {}
            deltas = self.deltas[self._joined :]
            for delta in deltas:
                fresh.setdefault((delta.choice, delta.kind), []).append(delta.text)
            more = {key: self._texts.get(key, "") + "".join(parts) for key, parts in fresh.items()}
            self._texts, self._joined = self._texts | more, self._joined + len(deltas)
            return self._texts.get((choice, kind), "")


def answer_of(accumulator: Accumulator[Any], transcript: Transcript, *, is_whole: bool) -> Answer:
    choice = accumulator.first_choice
    text, reasoning, refusal = (
        transcript.text(choice, k) for k in ("text", "reasoning", "refusal")
    )
    outcome, calls = None, []
    if is_whole:
        calls = accumulator.calls()
        outcome = _outcome(accumulator, calls, refusal)
        messages = accumulator.turn(outcome)
    else:
        messages = [accumulator.text_turn(text)] if text.strip() else []
    calls = calls if outcome == "tool_calls" else []  # Nobody should run half of a batch.
    usage, format = accumulator.tokens(), accumulator.format.key
    return Answer(text, reasoning, refusal, outcome, calls, usage, messages, format)


def _outcome(accumulator: Accumulator[Any], calls: list[Call], refusal: str) -> Outcome:
    meaning = accumulator.meaning()
    if refusal or meaning == "refusal":
        return "refusal"
    if meaning == "length" or any(map(_is_cut_short, calls)):
        return "length"
    if meaning == "paused":
        return "paused"
    if calls:  # Gemini and Ollama report a plain stop after a call.
        return "tool_calls"
    return "stop" if meaning in ("stop", "sequence", "none") else "other"


def _is_cut_short(call: Call) -> bool:
    return call.type == "function" and is_unclosed(call.arguments)
