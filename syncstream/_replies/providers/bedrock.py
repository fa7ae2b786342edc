"""Amazon Bedrock's ConverseStream."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any, TypedDict

from .base import NO_TOOL, Accumulator, tool_label
from .delta import Kind
from .events import second_generation
from .merge import Json, expect, extend, in_order, index_of, keep, object_in, plain, without
from .reasons import reason_in
from .recognise import BEDROCK
from .turn import Call, Outcome, Usage, call_of, count, without_nulls


class BedrockMessage(TypedDict):
    """The message in a `BedrockOutput`. The one key of each block of `content` is its type."""

    role: str
    content: list[Json]


class BedrockOutput(TypedDict):
    """The `output` of a `BedrockResponse`."""

    message: BedrockMessage


class _BedrockResponseExtras(TypedDict, total=False):
    usage: Json
    metrics: Json
    trace: Json
    additionalModelResponseFields: Json


class BedrockResponse(_BedrockResponseExtras):
    """The result of `bedrock_stream`: the provider's own JSON, as a dict."""

    output: BedrockOutput
    stopReason: str | None


def _base64(blob: bytes) -> str:
    return b64encode(blob).decode()


class _Block:
    """`type` is the key that the block's deltas come under."""

    def __init__(self, type: str) -> None:
        self.type = type
        self.fields: Json = {}
        self.blob = bytearray()  # redacted reasoning, or an image
        self.kind: Kind = "text"
        self.tool = NO_TOOL
        self.stopped = False

    def as_json(self, is_whole: bool, write_blob: Callable[[bytes], object]) -> Json:
        """This may hold `Text`. `is_whole` says that a call with no arguments so far has none."""
        fields = self.fields.copy()
        blob = write_blob(bytes(self.blob))
        if self.type == "text":
            text, citations = fields.get("text", ""), fields.get("citations")
            if citations:
                return {"citationsContent": {"content": [{"text": text}], "citations": citations}}
            return {"text": text} if text else {}
        if self.type == "reasoningContent":
            if blob:
                return {self.type: {"redactedContent": blob}}
            is_empty = not any(fields.values())
            return {} if is_empty else {self.type: {"reasoningText": {"text": ""} | fields}}
        if self.type == "toolUse":
            text = str(fields.pop("input", ""))
            input = object_in(text) if text.strip() or not is_whole else {}
            fields |= {"partialInput": text} if input is None else {"input": input}
        elif self.type == "toolResult":
            fields.setdefault("content", [])
        elif blob:
            fields["source"] = {"bytes": blob}
        return {self.type: fields}


class BedrockAccumulator(Accumulator[BedrockResponse]):
    """Builds a `BedrockResponse` from events that you pass to `feed()`, with no I/O.

    It takes `require_finish`, `max_reply_size` and `think_tags`, as `ReplyOptions` describes.
    """

    format = BEDROCK

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fields: Json = {"stopReason": None}
        self._blocks: list[tuple[int, _Block]] = []
        self._latest: dict[int, _Block] = {}  # at each index
        self._stopped = False
        # boto3 decodes blobs, and would encode them a second time if it were sent base64.
        self._blobs_came_decoded = False

    @property
    def usage(self) -> Json | None:
        return plain(self._fields.get("usage")) or None

    def tokens(self) -> Usage:
        usage, cache = self.usage, ("cacheReadInputTokens", "cacheWriteInputTokens")
        input, output = count(usage, "inputTokens", *cache), count(usage, "outputTokens")
        return Usage(input, output, count(usage, cache[0]))

    def calls(self) -> list[Call]:
        uses = [(b, content["toolUse"]) for b, content in self._content() if b.kind == "tool_call"]
        return [call_of(b.tool, use.get("input"), use.get("partialInput")) for b, use in uses]

    def turn(self, outcome: Outcome) -> list[Json]:
        blocks = self._content(bytes if self._blobs_came_decoded else _base64)
        answered = {str(b.fields.get("toolUseId")) for b, _ in blocks if b.type == "toolResult"}
        kept: list[Json] = []
        for block, growing in blocks:
            content = plain(growing)
            if block.kind == "tool_call" and outcome == "tool_calls":
                _, id, name = block.tool
                input = content["toolUse"].get("input", {})  # It has none if it was not valid JSON.
                kept.append({"toolUse": {"toolUseId": id, "name": name, "input": input}})
            elif block.kind != "tool_call" and _may_be_sent_back(content, answered):
                kept.append(content)
        while kept and "reasoningContent" in kept[-1]:
            kept.pop()  # A turn may not end with its reasoning.
        return [{"role": "assistant", "content": kept}] if kept else []

    def text_turn(self, text: str) -> Json:
        return {"role": "assistant", "content": [{"text": text}]}

    def _content(
        self, write_blob: Callable[[bytes], object] = _base64
    ) -> list[tuple[_Block, Json]]:
        blocks = in_order(self._blocks)
        over = self.finished and self.finish_reason in ("tool_use", "end_turn")
        cut = blocks[-1] if blocks and self.meaning() == "length" else None
        return [
            (block, content)
            for block in blocks
            if (content := block.as_json(over or (block.stopped and block is not cut), write_blob))
        ]

    def _message(self) -> Json:
        message = {"role": "assistant", "content": [content for _, content in self._content()]}
        return {**self._fields, "output": {"message": message}}

    def _merge(self, event: Json) -> None:
        for name, body in without_nulls(event).items():
            if name == "contentBlockDelta":
                for type, part in without_nulls(body["delta"]).items():
                    self._merge_delta(index_of(body, "contentBlockIndex"), type, part)
            elif name == "contentBlockStart":
                for type, fields in without_nulls(body.get("start") or {}).items():
                    self._start_block(index_of(body, "contentBlockIndex"), type, fields)
            elif name == "contentBlockStop":
                self._stop_block(index_of(body, "contentBlockIndex"))
            elif name == "messageStart":
                if self._blocks:
                    raise second_generation()
                self.ending.choice(0)
            elif name == "messageStop":
                self._stop_message(expect(body, dict))
            elif name == "metadata":
                self._merge_metadata(expect(body, dict))

    def _stop_message(self, fields: Json) -> None:
        keep(self._fields, without(fields, "stopReason", "usage"))
        self._stopped = True
        if reason := reason_in(fields.get("stopReason")):
            self._fields["stopReason"] = self._finish(0, reason, fields)
        else:
            self.ending.finish(0, plain_stop=True)

    def _merge_metadata(self, fields: Json) -> None:
        expect(fields.get("usage") or {}, dict)
        keep(self._fields, without(fields, "stopReason"))
        # It is the last event only after `messageStop`, which it may also precede.
        if self._stopped or not self.ending.require_finish:
            calls = (block for _, block in self._blocks if block.kind == "tool_call")
            self.ending.last_event(calls_whole=all(block.stopped for block in calls))

    def _start_block(self, index: int, type: str, fields: Json) -> _Block:
        block = _Block(type)
        block.fields = without(expect(fields, dict), "input", "text", "citations")
        if type == "toolUse":
            id, name = fields.get("toolUseId"), fields.get("name")
            if fields.get("type") == "server_tool_use":
                block.kind, block.tool = "provider_tool", tool_label(None, id, name)
            else:
                block.kind, block.tool = "tool_call", self._next_tool(id, name)
            self._say(block.kind, "", 0, block.tool)
        elif fields:
            self._had_content("text")
        self._latest[index] = block
        self._blocks.append((index, block))
        return block

    def _stop_block(self, index: int) -> None:
        if (block := self._latest.get(index)) and not block.stopped:
            block.stopped = self.progressed = True

    def _block_for(self, index: int, type: str) -> _Block:
        """Return the block for a delta. Those of text and reasoning have no start of their own."""
        block = self._latest.get(index)
        return block if block and block.type == type else self._start_block(index, type, {})

    def _merge_delta(self, index: int, type: str, part: Any) -> None:
        if not part:
            return
        if type == "text":
            self._join(self._block_for(index, type).fields, "text", part, "text")
        elif type == "citation":
            extend(self._block_for(index, "text").fields, "citations", [expect(part, dict)])
            self._had_content("text")
        elif type == "toolUse":
            block = self._block_for(index, type)
            self._join(block.fields, "input", part.get("input"), block.kind, 0, block.tool)
        elif type == "toolResult":
            extend(self._block_for(index, type).fields, "content", part)
            self._had_content("text")
        elif type == "reasoningContent":
            block = self._block_for(index, type)
            self._join(block.fields, "text", part.get("text"), "reasoning")
            self._join(block.fields, "signature", part.get("signature"), "reasoning", silent=True)
            self._add_blob(block, part.get("redactedContent"), "reasoning")
        elif type == "image":
            block = self._block_for(index, type)
            keep(block.fields, part)
            self._add_blob(block, (part.get("source") or {}).get("bytes"), "text")

    def _add_blob(self, block: _Block, piece: Any, kind: Kind) -> None:
        """Each piece of base64 has its own padding, so pieces are joined as bytes."""
        if piece:
            self._blobs_came_decoded = isinstance(piece, bytes)
            block.blob += piece if self._blobs_came_decoded else b64decode(piece, validate=True)
            self._had_content(kind)


def _may_be_sent_back(content: Json, answered: set[str]) -> bool:
    """Judge any block but a call of the caller's."""
    ((type, body),) = content.items()
    if type == "text":
        return bool(body.strip())
    if type == "citationsContent":
        return bool(body["content"][0]["text"].strip())
    if type == "reasoningContent":
        return "redactedContent" in body or bool(body["reasoningText"].get("signature"))
    if type == "toolUse":
        return "input" in body and str(body.get("toolUseId")) in answered
    return bool(type != "image")  # Only a user's turn may hold an image.
