"""Anthropic's Messages."""

from typing import Any, TypedDict

from ..._formats.text import dump_json
from .base import Accumulator, Tool, tool_label
from .delta import Delta, Kind
from .events import second_generation
from .merge import Json, expect, extend, in_order, index_of, keep, object_in, plain, without
from .reasons import reason_in
from .recognise import ANTHROPIC
from .template import Addition
from .turn import Call, Outcome, Usage, call_of, count, without_nulls


class _ContentBlockExtras(TypedDict, total=False):
    text: str
    citations: list[Json] | None
    thinking: str
    signature: str
    id: str
    name: str
    input: Json
    partial_json: str  # in place of input, when that is unfinished or does not parse


class ContentBlock(_ContentBlockExtras):
    """One block of an `AnthropicMessage`. Its `type` says which other keys it has."""

    type: str


class AnthropicMessage(TypedDict):
    """The result of `anthropic_stream`: the provider's own JSON, as a dict."""

    id: str
    type: str
    role: str
    model: str
    content: list[ContentBlock]
    stop_reason: str | None
    stop_sequence: str | None
    usage: Json


_SPOKEN: dict[str, Kind] = {"text": "text", "thinking": "reasoning"}
# The type of block that each type of delta belongs in.
_BLOCK_TYPES = {
    "text": "text",
    "citations": "text",
    "thinking": "thinking",
    "signature": "thinking",
    "input_json": "tool_use",
}


class _Block:
    def __init__(self, fields: Json) -> None:
        self.type = expect(fields.get("type"), str)
        self.fields = without(fields, *_SPOKEN)
        # The provider itself runs server_tool_use, mcp_tool_use and the like.
        self.kind: Kind = "tool_call" if self.type == "tool_use" else "provider_tool"
        self.tool: Tool | None = None
        self.stopped = False
        self.withdrawn = False  # the provider marked it incomplete, and leaves it out of content

    def as_json(self, is_whole: bool) -> Json:
        """This may hold `Text`. `is_whole` says that a call with no arguments so far has none."""
        if self.tool is None:
            return self.fields
        fields = self.fields.copy()
        text = str(fields.pop("partial_json", None) or "")
        given = fields.pop("input", None)
        if not self.withdrawn:
            if text.strip():
                if (parsed := object_in(text)) is not None:
                    return {**fields, "input": parsed}
            elif given or is_whole:
                return {**fields, "input": given or {}}
        return {**fields, "partial_json": text}


class AnthropicAccumulator(Accumulator[AnthropicMessage]):
    """Builds an `AnthropicMessage` from events that you pass to `feed()`, with no I/O.

    It takes `require_finish`, `max_reply_size` and `think_tags`, as `ReplyOptions` describes.
    """

    format = ANTHROPIC
    names_its_events = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fields: Json = {"type": "message", "role": "assistant", "stop_reason": None}
        self._usage: Json = {}
        self._blocks: list[tuple[int, _Block]] = []
        # Gateways reuse an index for blocks of different types, so a block is known by both.
        self._latest: dict[tuple[int, str | None], _Block] = {}  # with None, of any type
        self._open: dict[int, list[_Block]] = {}  # those at each index that have not stopped
        # Arguments that the real ones may yet replace: a `{}`, or those given in a block's start.
        self._withheld: Delta | None = None
        self._restarted = False  # whether message_start has come again after some content

    @property
    def usage(self) -> Json | None:
        return plain(self._usage) or None

    def tokens(self) -> Usage:
        usage = self.usage or {}
        # A compaction is billed like the rest, but the provider's totals leave it out.
        steps = usage["iterations"] if isinstance(usage.get("iterations"), list) else []
        billed = [usage, *(s for s in steps if type(s) is dict and s.get("type") == "compaction")]

        def total(*paths: str) -> int | None:
            counts = [found for part in billed if (found := count(part, *paths)) is not None]
            return sum(counts) if counts else None

        cache = ("cache_read_input_tokens", "cache_creation_input_tokens")
        input, output = total("input_tokens", *cache), total("output_tokens")
        return Usage(input, output, total(cache[0]), total("output_tokens_details.thinking_tokens"))

    def calls(self) -> list[Call]:
        return [
            call_of(self._tool_of(block), fields.get("input"), fields.get("partial_json"))
            for block, fields in self._content()
            if block.type == "tool_use"
        ]

    def turn(self, outcome: Outcome) -> list[Json]:
        blocks = [(block, plain(fields)) for block, fields in self._content()]
        answered = {str(fields.get("tool_use_id")) for _, fields in blocks}
        content: list[Json] = []
        for block, fields in blocks:
            if block.type == "tool_use" and outcome == "tool_calls":
                input = fields.get("input", {})  # It has none if the model's JSON was not valid.
                fields = without(fields, "partial_json") | {"input": input}
                content.append(fields | {"id": self._tool_of(block)[1]})
            elif _may_be_sent_back(fields, outcome, answered):
                content.append(fields)
        while content and "thinking" in str(content[-1]["type"]) and outcome != "paused":
            content.pop()  # A turn may not end with its reasoning.
        return [{"role": "assistant", "content": [*map(without_nulls, content)]}] if content else []

    def _content(self) -> list[tuple[_Block, Json]]:
        blocks = in_order(self._blocks)
        over = self.finished and self.finish_reason in ("tool_use", "end_turn")
        cut = blocks[-1] if blocks and self.finish_reason == "max_tokens" else None
        return [
            (block, block.as_json(over or (block.stopped and block is not cut)))
            for block in blocks
            if not block.withdrawn
        ]

    def _message(self) -> Json:
        blocks, content = in_order(self._blocks), [fields for _, fields in self._content()]
        message = {**self._fields, "content": content, "usage": self._usage}
        if blocks and blocks[-1].withdrawn:
            last = blocks[-1].as_json(False)
            message["incomplete_content"] = [{**last, "type": f"incomplete_{last.get('type')}"}]
        return message

    def _merge(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._merge_delta(index_of(event), expect(event.get("delta"), dict))
        elif kind == "content_block_start":
            self._start_block(index_of(event), expect(event.get("content_block"), dict))
        elif kind == "content_block_stop":
            self._stop_blocks(index_of(event), withdrawn=event.get("incomplete") is True)
        elif kind == "message_start":
            self._start_message(expect(event.get("message"), dict))
        elif kind == "message_delta":
            delta = expect(event.get("delta") or {}, dict)
            self._merge_message({**delta, **without(event, "type", "delta")})
        elif kind == "message_stop":
            if self.ending.choices and not self._open:
                self.ending.finish(0, plain_stop=True)
            blocks = (block for at_index in self._open.values() for block in at_index)
            self.ending.last_event(calls_whole=all(block.type != "tool_use" for block in blocks))

    def _only_addition(self, event: Json) -> Addition | None:
        if event.get("type") != "content_block_delta":
            return None
        delta = event["delta"]
        kind = delta["type"].removesuffix("_delta")
        block = self._block_for(index_of(event), kind)
        if kind in _SPOKEN and (text := delta.get(kind)):
            return Addition(text, block.fields, kind, _SPOKEN[kind])
        if kind == "input_json" and (text := delta.get("partial_json")) and not self._withheld:
            return Addition(text, block.fields, "partial_json", block.kind, 0, self._tool_of(block))
        return None

    def _start_message(self, message: Json) -> None:
        known, id = self._fields.get("id"), message.get("id")
        if known and id and id != known:
            raise second_generation()
        self._restarted = bool(self._blocks) and id == known
        for index, whole in enumerate(expect(message.get("content") or [], list)):
            self._start_block(index, expect(whole, dict))
            self._stop_blocks(index, withdrawn=False)
        self._merge_message(without(message, "content"))

    def _merge_message(self, fields: Json) -> None:
        self.ending.choice(0)
        keep(self._usage, fields.get("usage") or {})
        keep(self._fields, fields)
        if reason := reason_in(fields.get("stop_reason")):
            self._release()
            self._fields["stop_reason"] = self._finish(0, reason, fields)
        if fields.get("usage"):
            self.ending.usage(beside_choices=False)

    def _start_block(self, index: int, fields: Json) -> _Block:
        if self._restarted and (index, None) in self._latest:
            raise second_generation()  # It has the same id, but would say everything twice.
        block = self._latest.get((index, expect(fields.get("type"), str)))
        # Some gateways repeat the start of the open block before each token.
        if block is None or block.stopped or block.fields.get("id") != fields.get("id"):
            block = self._add_block(index, fields)
        for key, kind in _SPOKEN.items():
            self._join(block.fields, key, fields.get(key), kind)
        return block

    def _add_block(self, index: int, fields: Json) -> _Block:
        self._release()
        block = _Block(fields)
        self._latest[index, None] = self._latest[index, block.type] = block
        self._open.setdefault(index, []).append(block)
        self._blocks.append((index, block))
        if block.type.endswith("tool_use"):
            self._say(block.kind, "", 0, self._tool_of(block))
            if given := fields.get("input"):
                self._withheld = self.deltas.pop()._replace(text=dump_json(given))
        else:
            self._had_content("reasoning" if "thinking" in block.type else "text")
        if block.type == "fallback":
            keep(self._fields, {"model": (fields.get("to") or {}).get("model")})
        return block

    def _stop_blocks(self, index: int, *, withdrawn: bool) -> None:
        self._release()
        for block in self._open.pop(index, ()):
            block.stopped, block.withdrawn = True, withdrawn
            self.progressed = True

    def _block_for(self, index: int, kind: str) -> _Block:
        """Return the block for a delta, and start one if need be, since content is worth having."""
        block, wanted = self._latest.get((index, None)), _BLOCK_TYPES.get(kind)
        # Arguments suit any block but those of text, since there are many types of tool.
        if block and (wanted in (None, block.type) or not {wanted, block.type} & _SPOKEN.keys()):
            return block
        wanted = wanted or kind
        return self._latest.get((index, wanted)) or self._start_block(index, {"type": wanted})

    def _release(self) -> None:
        if self._withheld is not None:
            self.deltas.append(self._withheld)
            self._withheld = None

    def _merge_input(self, block: _Block, fragment: Any) -> None:
        tool = self._tool_of(block)
        if not fragment:
            return
        if self._withheld is not None and self._withheld[3:] == tool:
            if fragment.isspace():
                return
            self._withheld = block.fields["partial_json"] = None
        is_placeholder = fragment == "{}" and not block.fields.get("partial_json")
        self._join(block.fields, "partial_json", fragment, block.kind, 0, tool)
        if is_placeholder:
            placeholder = self.deltas.pop()
            self._release()
            self._withheld = placeholder

    def _tool_of(self, block: _Block) -> Tool:
        if block.tool is None:
            id, name = block.fields.get("id"), block.fields.get("name")
            is_callers = block.kind == "tool_call"
            block.tool = self._next_tool(id, name) if is_callers else tool_label(None, id, name)
        return block.tool

    def _merge_delta(self, index: int, delta: Json) -> None:
        kind = expect(delta.get("type"), str).removesuffix("_delta")
        block = self._block_for(index, kind)
        if spoken := _SPOKEN.get(kind):
            self._join(block.fields, kind, delta.get(kind), spoken)
            if delta.get("estimated_tokens"):  # thinking that is not shown
                self.progressed = True
        elif kind == "input_json":
            self._merge_input(block, delta.get("partial_json"))
        elif kind == "citations":
            extend(block.fields, "citations", [expect(delta.get("citation"), dict)])
            self.progressed = True
        elif kind in ("signature", "compaction"):
            fields = without(delta, "type")
            keep(block.fields, fields)
            self.progressed = any(fields.values())


def _may_be_sent_back(block: Json, outcome: Outcome, answered: set[str]) -> bool:
    """Judge any block but a call that the caller will answer."""
    if block["type"] == "text":
        return bool(str(block.get("text") or "").strip())
    if block["type"] == "thinking":
        return bool(block.get("signature"))
    if block["type"].endswith("tool_use"):
        goes_on = outcome in ("paused", "tool_calls") or str(block.get("id")) in answered
        return block["type"] != "tool_use" and "input" in block and goes_on
    return True
