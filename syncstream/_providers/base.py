"""What every format's accumulator has in common."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from .._errors import InvalidJson, excerpt
from .._formats.text import well_formed
from .events import DONE, is_error, payload_of, provider_error
from .merge import Json, Text, expect, plain

T = TypeVar("T")
Kind = Literal["text", "reasoning", "refusal", "tool_call"]


class Delta(NamedTuple):
    """A piece of a reply, the same for every provider.

    A tool call opens with a delta whose `text` may be empty, and the rest are fragments of its
    arguments as JSON. `tool_index` counts a choice's calls from 0, in order of appearance.
    """

    kind: Kind
    text: str
    choice: int = 0
    tool_index: int | None = None
    tool_id: str | None = None
    tool_name: str | None = None


Tool = tuple[int | None, str | None, str | None]
NO_TOOL: Tool = (None, None, None)
_new = tuple.__new__  # skips Delta's constructor, which is a Python call


def tool_label(index: int, id: object, name: object) -> Tool:
    return index, _label(id), _label(name)


def _label(value: object) -> str | None:
    return well_formed(expect(value, str)) if value else None


class Accumulator(ABC, Generic[T]):
    """Builds a provider's non-streaming JSON from its events, in linear time.

    A format implements `_merge` and `_message`, and keeps the three flags up to date.
    """

    name: ClassVar[str]
    framing: ClassVar[Literal["sse", "ndjson"]] = "sse"
    uses_openai_variables: ClassVar[bool] = False

    def __init__(self) -> None:
        self.progressed = False
        """The latest event was progress: not a ping, an empty delta or a bare role."""
        self.finished = False
        """Every choice has a finish reason, with no content since."""
        self.ended = False
        """The format's last event has come."""
        self.pieces = 0
        """How many pieces of content have come, whether or not they made a delta."""
        self._deltas: list[Delta] = []
        self._tools: dict[int, int] = {}  # the latest tool_index of each choice
        self._halves: dict[Text, Delta] = {}

    def feed(self, payload: object) -> list[Delta]:
        """Take one event (a parsed dict, an `SseEvent` or an SDK object), and return its deltas.

        Raises `ProviderError` if it is an error, and `InvalidJson` if its content is unreadable.
        """
        self.progressed = False
        deltas: list[Delta] = []
        self._deltas = deltas
        event = payload_of(payload)
        if isinstance(event, str):
            if event == DONE:
                self._done()
            return deltas
        if is_error(event):
            raise provider_error(event)
        try:
            self._merge(event)
        except (TypeError, AttributeError, ValueError, RecursionError) as error:
            # Formats index what they are sent freely, and check only the values that they keep.
            raise InvalidJson(
                f"an event does not have the shape of the {self.name} format ({error}); "
                f"its fields are {excerpt(', '.join(map(str, event)))}"
            ) from error
        return deltas

    def finish(self) -> list[Delta]:
        """Return a U+FFFD for each half of a surrogate pair whose other half never came."""
        halves, self._halves = self._halves, {}
        return [delta for text, delta in halves.items() if text.held]

    def snapshot(self) -> T:
        """Return the message so far, as a copy."""
        message: T = plain(self._message())
        return message

    @property
    @abstractmethod
    def finish_reason(self) -> str | None:
        """The provider's own value, for the first choice."""

    @property
    @abstractmethod
    def usage(self) -> Json | None: ...

    @abstractmethod
    def _merge(self, event: Json) -> None:
        """Take in an event, or ignore one of an unknown type."""

    @abstractmethod
    def _message(self) -> Json:
        """Return the message, which may hold `Text` and need not be a copy."""

    def _done(self) -> None:
        """`[DONE]` came. Gateways add it to any stream, even a broken one, so it proves nothing."""

    def _join(
        self,
        target: Json,
        key: str,
        fragment: Any,
        kind: Kind | None = None,
        choice: int = 0,
        tool: Tool = NO_TOOL,
    ) -> None:
        """Add a fragment to the text at `target[key]`, and report it as a delta of this kind."""
        if fragment is None:
            return
        text = target.get(key)
        if type(text) is not Text:
            text = target[key] = Text(text)
        if fragment == "":
            return
        self.progressed = True
        self.pieces += 1
        added = text.add(fragment)
        if kind is not None:
            if added:
                self._deltas.append(_new(Delta, (kind, added, choice) + tool))  # noqa: RUF005
            if text.held:
                self._halves[text] = Delta(kind, "\ufffd", choice, *tool)

    def _say(self, kind: Kind, text: str, choice: int = 0, tool: Tool = NO_TOOL) -> None:
        """Report something that arrived whole, or the opening of a tool call."""
        self._count_piece()
        self._deltas.append(Delta(kind, well_formed(text), choice, *tool))

    def _count_piece(self) -> None:
        self.progressed = True
        self.pieces += 1

    def _next_tool(self, id: object, name: object, choice: int = 0) -> Tool:
        """Label a call that has just opened."""
        index = self._tools[choice] = self._tools.get(choice, -1) + 1
        return tool_label(index, id, name)
