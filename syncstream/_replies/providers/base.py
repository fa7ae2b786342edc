"""What every format's accumulator has in common."""

import secrets
from abc import ABC, abstractmethod
from contextlib import suppress
from types import EllipsisType
from typing import Any, ClassVar, Generic, Literal, TypeVar

from ..._errors import EventTooLarge, InvalidJson, WrongFormat, excerpt
from ..._formats.lines import size_limit
from ..._formats.sse import SseEvent
from ..._formats.text import well_formed
from ..ending import Ending, Standing
from .delta import Delta, Kind
from .events import DONE, failed_finish, is_error, payload_of, provider_error
from .merge import Json, Text, expect, plain
from .reasons import Meaning, meaning_of
from .recognise import Format, format_of, is_ping, unknown_format, wrong_format
from .template import Addition, Template, template_of
from .think import ThinkTags
from .turn import Call, Outcome, Usage

T = TypeVar("T")

MAX_REPLY_SIZE = 256 * 1024 * 1024


Tool = tuple[int | None, str | None, str | None]
NO_TOOL: Tool = (None, None, None)
_new = tuple.__new__  # skips Delta's constructor, which is a Python call


def tool_label(index: int | None, id: object, name: object) -> Tool:
    return index, _label(id), _label(name)


def new_call_id() -> str:
    """Make an id for a call that came with none, by which its result can be sent back."""
    return f"call_{secrets.token_hex(12)}"


def _add_type(event: Json, name: str) -> None:
    if name != "message":  # That is what SSE calls an event with no name.
        event.setdefault("type", name)


def _size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "replace"))


def _label(value: object) -> str | None:
    return well_formed(expect(value, str)) if value else None


class Accumulator(ABC, Generic[T]):
    """Builds a provider's non-streaming JSON from its events, in linear time.

    A format implements `_merge` and `_message`. It passes content through `_join`, `_say` or
    `_had_content`, and finish reasons through `_finish`, which all report to `ending`.
    """

    format: ClassVar[Format]
    framing: ClassVar[Literal["sse", "ndjson"]] = "sse"
    uses_openai_variables: ClassVar[bool] = False
    may_omit_finish: ClassVar[bool] = False
    may_use_think_tags: ClassVar[bool] = False
    names_its_events: ClassVar[bool] = False
    """Whether an SSE event's name is its type, which its JSON then need not repeat."""

    def __init__(self, **options: Any) -> None:
        """The options are a reply's `require_finish`, `max_reply_size` and `think_tags`."""
        self.progressed = False
        """The latest event was progress: not a ping, an empty delta or a bare role."""
        self.ending = Ending(may_omit_finish=self.may_omit_finish)
        self._reasons: dict[int, str] = {}  # of each choice
        self.replayed = False
        """The latest event was one that the server had sent before, and was skipped."""
        self.deltas: list[Delta] = []
        """Those of the latest event, as far as it got if it raised."""
        self._tools: dict[int, int] = {}  # the latest tool_index of each choice
        self._halves: dict[Text, Delta] = {}
        self._from_sdk = False
        self._think = ThinkTags() if self.may_use_think_tags else None
        self._max_size = MAX_REPLY_SIZE
        self._size = 0
        self._recognised = False  # whether any event has been in this format beyond doubt
        self._stranger = ""  # the first event before that which was no ping
        self._template: Template | None = None  # of the latest event, if that only added text
        self._misses = 0  # how many events with deltas have come since one fitted a template
        self.configure(**options)

    def configure(
        self,
        *,
        require_finish: bool | None = None,
        max_reply_size: int | EllipsisType | None = ...,
        think_tags: bool | None = None,
    ) -> None:
        """Change the options that are passed. Do this before the first event."""
        if require_finish is not None:
            self.ending.require_finish = require_finish
        if max_reply_size is not ...:
            self._max_size = size_limit(max_reply_size, "max_reply_size")
        if think_tags is not None:
            self._think = ThinkTags() if think_tags and self.may_use_think_tags else None

    @property
    def finished(self) -> bool:
        """Whether every choice has finished, with no content since."""
        return self.ending.standing is not Standing.UNFINISHED

    @property
    def ended(self) -> bool:
        """Whether the format's last event has come, after a finish."""
        return self.ending.standing is Standing.ENDED

    @property
    def finish_reason(self) -> str | None:
        """The provider's own value, for the first choice."""
        return self._reasons.get(self.first_choice) or None

    @property
    def first_choice(self) -> int:
        """The lowest index that has been seen. Some servers give their only choice the index 1."""
        choices = self.ending.choices
        return 0 if 0 in choices else min(choices.copy(), default=0)

    def feed(self, payload: object) -> list[Delta]:
        """Take one event (a parsed dict, an `SseEvent` or an SDK object), and return its deltas.

        Raises `ProviderError` if it is an error, `InvalidJson` if its content is unreadable,
        `WrongFormat` if it is of another format, `IncompleteStream` if it begins a second reply,
        and `EventTooLarge` if it takes the reply past `max_reply_size`.
        """
        if self._template is not None and type(payload) is SseEvent:
            # The flags and the ending stand as the previous event left them, since it was alike.
            size = self._size + _size_of(payload.data)
            if size <= self._max_size and (delta := self._template.merge(payload)):
                self._size, self._misses, self.deltas = size, 0, [delta]
                return self.deltas
        self._template = None
        self.progressed = self.replayed = False
        self.deltas = []
        event = payload_of(payload)
        if self.names_its_events and type(payload) is SseEvent and not isinstance(event, str):
            _add_type(event, payload.event)
        if not self._recognised:
            self._check_format(event)
        self.ending.next_event()
        if isinstance(event, str):
            if event == DONE and not self.ended:
                self._done()
            return self._retold() if self._think else self.deltas
        try:
            self._take(event, payload)
        except (TypeError, AttributeError, LookupError, ValueError, RecursionError) as error:
            # Formats index what they are sent freely, and check only the values that they keep.
            raise InvalidJson(
                f"an event does not have the shape of the {self.format.name} format ({error}); "
                f"its fields are {excerpt(', '.join(map(str, event)))}"
            ) from error
        finally:
            if self._think is not None:
                self._retold()
        if self.deltas and type(payload) is SseEvent:
            self._learn(payload, event)
        return self.deltas

    def _learn(self, payload: SseEvent, event: Json) -> None:
        """Make a template of an event that only added text."""
        self._misses += 1
        if self._misses & (self._misses - 1):
            return  # Some servers vary every event, so the tries come only at powers of two.
        addition = self._recognised and not self.ending.standing and self._only_addition(event)
        if not addition:
            return
        # Only text can open or close a think tag. Whatever was held for one has gone out by now.
        think = self._think if addition.kind == "text" else None
        if think is None or think.passes(addition.kind, addition.choice):
            self._template = template_of(payload, addition)

    def _retold(self) -> list[Delta]:
        """Turn the text that is inside think tags into reasoning."""
        assert self._think is not None
        self.deltas = self._think.split(self.deltas)
        if self.ending.standing is Standing.ENDED:
            self.deltas += self._think.release()
        return self.deltas

    def _take(self, event: Json, payload: object) -> None:
        if type(payload) is SseEvent:
            text = payload.data
        else:
            text = repr(event)  # It was parsed before it reached us, and this is about as long.
            self._from_sdk = hasattr(payload, "model_dump")
        self._raise_if_error(event)
        if self.ending.standing is Standing.ENDED:
            return  # Only an error can change a reply after its last event.
        self._size += _size_of(text)
        if self._size > self._max_size:
            raise EventTooLarge(
                f"the reply is over {self._max_size:,} bytes; "
                "raise max_reply_size if this server sends larger ones"
            )
        self._merge(event)

    def _check_format(self, event: Json | str) -> None:
        if isinstance(event, str):
            # NDJSON skips lines of plain text, as keep-alives. These cannot be that.
            if self.framing == "ndjson" and event.startswith(("data:", "<", "[{")):
                self._stranger = self._stranger or event
                with suppress(InvalidJson):
                    if isinstance(inner := payload_of(event.removeprefix("data:")), dict):
                        self._check_format(inner)
                self._recognised = False
        elif (found := format_of(event)) is self.format:
            self._recognised = True
        elif found is not None and not (is_error(event) or self.ending.choices):
            raise wrong_format(found, self.format)
        elif not (self._stranger or is_ping(event) or event.get("choices") == []):
            self._stranger = ", ".join(map(str, event))

    def unknown_format(self) -> WrongFormat | None:
        """Return the error for events that had something to say, but none of it in this format."""
        if self._recognised or self.ending.choices or not self._stranger:
            return None
        return unknown_format(self._stranger, self.format)

    def reconnected(self) -> None:
        """Note that the next event is the first of a new connection, which may start afresh."""
        self._template = None

    def finish(self, *, clean: bool = True) -> list[Delta]:
        """Take the end of the events, and return the deltas that were held back until then.

        Half of a surrogate pair whose other half never came is a U+FFFD.
        """
        deltas = self.feed(DONE) if clean and self._from_sdk else []  # SDKs hide it.
        halves, self._halves, self._template = self._halves, {}, None
        self.deltas = [delta for text, delta in halves.items() if text.held]
        self._release()
        if self._think is not None:
            self.deltas = self._think.split(self.deltas) + self._think.release()
        return deltas + self.deltas

    def snapshot(self) -> T:
        """Return the message so far, as a copy."""
        message: T = plain(self._message())
        return message

    @property
    @abstractmethod
    def usage(self) -> Json | None:
        """The provider's own token counts, or `None` so far."""

    def meaning(self) -> Meaning:
        """Return what the first choice's finish reason means."""
        return meaning_of(self.finish_reason or "none")

    @abstractmethod
    def tokens(self) -> Usage:
        """Return the usage in our own terms."""

    @abstractmethod
    def calls(self) -> list[Call]:
        """Return the first choice's calls that the caller must run, finished or not."""

    @abstractmethod
    def turn(self, outcome: Outcome) -> list[Json]:
        """Return the messages to send back, without anything that the provider would refuse.

        That includes an empty turn, and calls that will get no result because of this outcome.
        """

    def text_turn(self, text: str) -> Json:
        """Return a message that holds only this text."""
        return {"role": "assistant", "content": text}

    @abstractmethod
    def _merge(self, event: Json) -> None:
        """Take in an event, or ignore one of an unknown type."""

    @abstractmethod
    def _message(self) -> Json:
        """Return the message, which may hold `Text` and need not be a copy."""

    def _only_addition(self, event: Json) -> Addition | None:
        """Return the text of the event just merged, if merging it again would only add that."""
        return None

    def _release(self) -> None:
        """Make the deltas that were held back in case a later event changed them."""

    def _raise_if_error(self, event: Json) -> None:
        if is_error(event):
            raise provider_error(event)

    def _done(self) -> None:
        """`[DONE]` came. Gateways add it to any stream, even a broken one, so it proves nothing."""

    def _join(
        self,
        target: Json,
        key: str,
        fragment: Any,
        kind: Kind,
        choice: int = 0,
        tool: Tool = NO_TOOL,
        *,
        silent: bool = False,
    ) -> None:
        """Add a fragment to the text at `target[key]`, and unless `silent` make a delta of it."""
        if fragment is None:
            return
        text = target.get(key)
        if type(text) is not Text:
            text = target[key] = Text(text)
        if fragment == "":
            return
        added = text.add(fragment)
        self.progressed = True
        self.ending.content(choice, kind)
        if not silent:
            if added:
                self.deltas.append(_new(Delta, (kind, added, choice) + tool))  # noqa: RUF005
            if text.held:
                self._halves[text] = Delta(kind, "\ufffd", choice, *tool)

    def _say(self, kind: Kind, text: str, choice: int = 0, tool: Tool = NO_TOOL) -> None:
        """Report something that arrived whole, or the opening of a tool call."""
        self._had_content(kind, choice)
        self.deltas.append(Delta(kind, well_formed(text), choice, *tool))

    def _had_content(self, kind: str, choice: int = 0) -> None:
        """Report content that makes no delta."""
        self.progressed = True
        self.ending.content(choice, kind)

    def _finish(self, choice: int, reason: str, sent: Json) -> str:
        """Report a finish reason that came in `sent`, and return the one that now stands."""
        meaning = meaning_of(reason)
        if meaning == "failure":
            self._reasons[choice] = reason
            raise failed_finish(reason, sent)
        if meaning != "stop" or choice not in self._reasons:
            self._reasons[choice] = reason  # A bare stop says less than any reason before it.
        self.progressed |= self.ending.finish(choice, plain_stop=meaning == "stop")
        return self._reasons[choice]

    def _next_tool(self, id: object, name: object, choice: int = 0) -> Tool:
        """Label a call that has just opened."""
        index = self._tools[choice] = self._tools.get(choice, -1) + 1
        return tool_label(index, id or new_call_id(), name)
