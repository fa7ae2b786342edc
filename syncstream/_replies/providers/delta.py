"""A piece of a reply, as it arrives."""

from typing import Literal, NamedTuple

Kind = Literal["text", "reasoning", "refusal", "tool_call", "provider_tool"]


class Delta(NamedTuple):
    """A piece of a reply, the same for every provider.

    A "tool_call" is one that you must run. It opens with a delta whose `text` may be empty, and the
    rest are fragments of its arguments. `tool_index` counts a choice's calls from 0, in order of
    appearance. A "provider_tool" is one that the provider runs itself, and has no `tool_index`.
    """

    kind: Kind
    text: str
    choice: int = 0
    tool_index: int | None = None
    tool_id: str | None = None
    tool_name: str | None = None
