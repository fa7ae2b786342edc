"""Gemini's `streamGenerateContent`, with `alt=sse`."""

import re
from typing import Any, TypedDict

from ..._formats.text import dump_json
from .base import Accumulator, Tool, tool_label
from .merge import Json, Text, absorb, by_index, expect, index_of, keep, plain, section, without
from .reasons import Meaning, reason_in
from .recognise import GEMINI
from .turn import Call, Outcome, Usage, count, without_nulls


class GeminiPart(TypedDict, total=False):
    """One part of a `GeminiContent`, such as some text, a thought or a call."""

    text: str
    thought: bool
    thoughtSignature: str
    functionCall: Json


class GeminiContent(TypedDict):
    """What a `GeminiCandidate` says."""

    role: str
    parts: list[GeminiPart]


class GeminiCandidate(TypedDict, total=False):
    """One of the `candidates` of a `GeminiResponse`."""

    index: int
    content: GeminiContent
    finishReason: str


class GeminiResponse(TypedDict, total=False):
    """The result of `gemini_stream`: the provider's own JSON, as a dict."""

    candidates: list[GeminiCandidate]
    promptFeedback: Json
    usageMetadata: Json
    modelVersion: str
    responseId: str


_TOP_FIELDS = ("candidates", "promptFeedback", "usageMetadata")
# The fields of a candidate whose lists come in pieces. Other entries point into them by position.
_PIECEMEAL = ("citationMetadata", "groundingMetadata", "logprobsResult")
# The parts that call a tool which Google runs, and a name for that tool.
_PROVIDER_CALLS = {"executableCode": "code_execution", "toolCall": "tool"}
_LABELS = {"thought", "thoughtSignature"}  # a part with only these has no content
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\['([^']*)'\]|\["([^"]*)"\]""")


class _Candidate:
    def __init__(self, index: int) -> None:
        self.index = index
        self.fields: Json = {}
        self.content: Json = {}
        self.parts: list[Json] = []
        self.calls: list[tuple[Json, Tool]] = []
        self.open_call: tuple[Json, Tool] | None = None  # one whose arguments are still streaming

    def as_json(self) -> Json:
        fields = self.fields.copy()
        if self.parts or self.content:
            fields["content"] = {**self.content, **({"parts": self.parts} if self.parts else {})}
        return fields


class GeminiAccumulator(Accumulator[GeminiResponse]):
    """Builds a `GeminiResponse` from events that you pass to `feed()`, with no I/O.

    It takes `require_finish`, `max_reply_size` and `think_tags`, as `ReplyOptions` describes.
    """

    format = GEMINI

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fields: Json = {}
        self._candidates: dict[int, _Candidate] = {}

    @property
    def usage(self) -> Json | None:
        return plain(self._fields.get("usageMetadata")) or None

    def tokens(self) -> Usage:
        usage = self.usage
        return Usage(
            input=count(usage, "promptTokenCount", "toolUsePromptTokenCount"),
            output=count(usage, "candidatesTokenCount", "thoughtsTokenCount"),
            cached=count(usage, "cachedContentTokenCount"),
            reasoning=count(usage, "thoughtsTokenCount"),
        )

    def meaning(self) -> Meaning:
        return super().meaning() if self._candidates else "refusal"  # The prompt was blocked.

    def calls(self) -> list[Call]:
        candidate, calls = self._candidates.get(self.first_choice), []
        for part, (_, id, name) in candidate.calls if candidate else ():
            text = dump_json(plain(part["functionCall"].get("args") or {}))
            # A call that was never closed is given as the unfinished JSON that it is.
            is_open = "willContinue" in part["functionCall"]
            calls.append(Call(id or "", name or "", text[:-1] if is_open else text))
        return calls

    def turn(self, outcome: Outcome) -> list[Json]:
        candidate = self._candidates.get(self.first_choice)
        parts = [without_nulls(part) for part in plain(candidate.parts if candidate else [])]
        parts = [part for part in parts if outcome == "tool_calls" or "functionCall" not in part]
        says_something = (
            not part.get("thought") and any(without(part, *_LABELS).values()) for part in parts
        )
        return [{"role": "model", "parts": parts}] if any(says_something) else []

    def text_turn(self, text: str) -> Json:
        return {"role": "model", "parts": [{"text": text}]}

    def _message(self) -> Json:
        candidates = [candidate.as_json() for candidate in by_index(self._candidates)]
        return {**self._fields, "candidates": candidates} if candidates else self._fields

    def _merge(self, event: Json) -> None:
        if event.keys().isdisjoint(_TOP_FIELDS):
            return
        keep(self._fields, without(event, "candidates", "sdkHttpResponse"))  # the SDK adds that
        for entry in expect(event.get("candidates") or [], list):
            self._merge_candidate(entry)
        feedback = event.get("promptFeedback") or {}
        if (reason := reason_in(feedback.get("blockReason"))) and not self._candidates:
            self._finish(0, reason, feedback)
        if event.get("usageMetadata"):
            self.ending.usage(beside_choices=bool(event.get("candidates")))

    def _merge_candidate(self, entry: Json) -> None:
        index = index_of(entry)
        candidate = self._candidates.get(index)
        if candidate is None:
            candidate = self._candidates[index] = _Candidate(index)
            self.ending.choice(index)
        reason = reason_in(entry.get("finishReason"))
        keep(candidate.fields, without(entry, "content", "finishReason", *_PIECEMEAL))
        for key in _PIECEMEAL:
            if entry.get(key) is not None:
                absorb(section(candidate.fields, key), entry[key])
        content = entry.get("content") or {}
        keep(candidate.content, without(content, "parts"))
        for part in expect(content.get("parts") or [], list):
            self._merge_part(candidate, expect(part, dict))
        if reason:
            candidate.fields["finishReason"] = self._finish(index, reason, entry)

    def _merge_part(self, candidate: _Candidate, part: Json) -> None:
        parts = candidate.parts
        if part.get("functionCall") is not None:
            self._merge_call(candidate, part)
        elif part.get("text") is None:
            if part:
                parts.append(part)
                self._report_part(candidate, part)
        elif expect(part["text"], str) or part.get("thoughtSignature"):
            if not (parts and _joins(parts[-1], part)):
                parts.append({})
                self.progressed = True
            keep(parts[-1], without(part, "text"))
            kind: Any = "reasoning" if part.get("thought") else "text"
            self._join(parts[-1], "text", part["text"], kind, candidate.index)

    def _report_part(self, candidate: _Candidate, part: Json) -> None:
        """Report a part that is neither text nor a call for the caller."""
        for key, name in _PROVIDER_CALLS.items():
            if (call := part.get(key)) is not None:
                label = tool_label(None, call.get("id"), call.get("toolType") or name)
                self._say("provider_tool", dump_json(call), candidate.index, label)
                return
        if not part.keys() <= _LABELS:
            self._had_content("text", candidate.index)

    def _merge_call(self, candidate: _Candidate, part: Json) -> None:
        sent = part["functionCall"]
        if sent.get("name") or candidate.open_call is None:
            self._close_call(candidate)
            tool = self._next_tool(sent.get("id"), sent.get("name"), candidate.index)
            # Until it is closed, a snapshot shows that the call's arguments are not all there.
            candidate.parts.append({"functionCall": {"willContinue": True}})
            candidate.open_call = candidate.parts[-1], tool
            candidate.calls.append(candidate.open_call)
            if sent.get("willContinue"):
                self._say("tool_call", "", candidate.index, tool)
        held, _ = candidate.open_call
        call = held["functionCall"]
        keep(held, without(part, "functionCall"))
        keep(call, plain(without(sent, "partialArgs", "willContinue")))
        for piece in expect(sent.get("partialArgs") or [], list):
            call["args"] = call.get("args") or {}
            _assign(call["args"], piece)
            self._had_content("tool_call", candidate.index)
        if not sent.get("willContinue"):
            self._close_call(candidate)

    def _close_call(self, candidate: _Candidate) -> None:
        if candidate.open_call is not None:
            held, tool = candidate.open_call
            candidate.open_call = None
            del held["functionCall"]["willContinue"]
            arguments = dump_json(plain(held["functionCall"].get("args") or {}))
            self._say("tool_call", arguments, candidate.index, tool)


def _joins(last: Json, part: Json) -> bool:
    """A signed part stays a part of its own, or the next turn is refused."""
    return (
        isinstance(last.get("text"), Text)
        and bool(last.get("thought")) == bool(part.get("thought"))
        and not (last.get("thoughtSignature") or part.get("thoughtSignature"))
    )


def _assign(args: Json, piece: Json) -> None:
    """Set the value at a path such as `$.stops[0].city`. Strings concatenate."""
    steps = _steps(expect(piece.get("jsonPath"), str))
    node: Any = args
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if isinstance(step, str):
            expect(node, dict).setdefault(step, None)
        elif step == len(expect(node, list)):
            node.append(None)
        elif step > len(node):
            raise ValueError("a jsonPath skips list entries")
        if following is not None:
            if node[step] is None:
                node[step] = {} if isinstance(following, str) else []
            node = node[step]
    if piece.get("stringValue") is None:
        if not isinstance(node[step], Text):  # a bare path only marks the end of a string
            node[step] = piece.get("numberValue", piece.get("boolValue"))
        return
    if not isinstance(node[step], Text):
        node[step] = Text()
    node[step].add(piece["stringValue"])


def _steps(path: str) -> list[str | int]:
    steps: list[str | int] = []
    position = 1
    while match := _PATH_STEP.match(path, position):
        steps.append(int(match[2]) if match[2] else match[match.lastindex or 0])
        position = match.end()
    if not (path.startswith("$") and steps and position == len(path)):
        raise ValueError("a jsonPath is not a path of names and positions")
    return steps
