"""The parts of an answer that each format has to find in its own JSON."""

from typing import Any, Literal, NamedTuple

from ..._errors import InvalidJson, excerpt
from ..._formats.text import dump_json, parse_json
from .merge import Json

Outcome = Literal["stop", "tool_calls", "length", "refusal", "paused", "other"]


class Call(NamedTuple):
    """A tool call that you must run.

    `arguments` is text: JSON for a function, and anything for a custom tool. For a shell, patch or
    computer call, `name` is its type and `arguments` is its action.
    """

    id: str
    name: str
    arguments: str
    type: str = "function"

    def json(self) -> Any:
        """Parse `arguments`, or raise `InvalidJson`. None at all is `{}`."""
        try:
            return parse_json(self.arguments.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise InvalidJson(
                f"the arguments of {excerpt(self.name)} are not valid JSON ({error}): "
                f"{excerpt(self.arguments)}"
            ) from error


class Usage(NamedTuple):
    """Token counts, with `None` for what was not reported.

    `input` includes the `cached` tokens, and `output` includes the `reasoning` tokens.
    """

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    reasoning: int | None = None


def call_of(
    tool: tuple[int | None, str | None, str | None], parsed: Json | None, unparsed: str | None
) -> Call:
    """Make the call for a format whose result has either `parsed` arguments or `unparsed` text."""
    _, id, name = tool
    text = (unparsed or "").strip() if parsed is None else dump_json(parsed)
    # Arguments that never began are as unfinished as any.
    return Call(id or "", name or "", text or "{")


def count(usage: Json | None, *paths: str) -> int | None:
    """Return the sum of the counts at these dotted paths, or `None` if none of them is there."""
    found = []
    for path in paths:
        value: object = usage
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, (int, float)) and abs(value) < 2**63:
            found.append(int(value))
    return sum(found) if found else None


def without_nulls(fields: Json) -> Json:
    """Providers refuse a null in many fields of a request where they send one in a response."""
    return {key: value for key, value in fields.items() if value is not None}
