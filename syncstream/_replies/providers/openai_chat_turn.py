"""What an `Answer` takes from a finished reply in OpenAI's Chat Completions."""

from .merge import Json, without
from .turn import Outcome, Usage, count, without_nulls

_ONLY_IN_RESPONSES = ("annotations", "executed_tools")


def tokens_in(usage: Json | None) -> Usage:
    input, output = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    reasoning = _first_count(
        usage, "completion_tokens_details.reasoning_tokens", "reasoning_tokens"
    )
    # Some servers leave the reasoning out of the output, which only their total shows.
    extra = (count(usage, "total_tokens") or 0) - (input or 0) - (output or 0)
    if input is not None and output is not None and extra > 0 and reasoning in (None, extra):
        output += extra
    cached = _first_count(
        usage, "prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens", "cached_tokens"
    )
    return Usage(input, output, cached, reasoning)


def turn_of(message: Json, outcome: Outcome) -> list[Json]:
    """Return the messages to send back. This changes `message`, so pass a copy."""
    message = without_nulls(without(message, *_ONLY_IN_RESPONSES))
    if outcome != "tool_calls":
        message = without(message, "tool_calls", "function_call")
    for call in (*message.get("tool_calls", ()), {"function": message.get("function_call")}):
        if function := call.get("function"):
            function["arguments"] = function["arguments"].strip() or "{}"
    if audio := message.pop("audio", None):  # The provider keeps it, and takes only its id.
        message |= {"audio": {"id": audio["id"]}} if audio.get("id") else {}
        message["content"] = message.get("content") or audio.get("transcript")
    content = message.get("content") or message.get("refusal") or None
    is_empty = not (content or message.keys() & {"tool_calls", "function_call", "audio"})
    return [] if is_empty else [message | {"content": content}]


def _first_count(usage: Json | None, *paths: str) -> int | None:
    return next((found for path in paths if (found := count(usage, path)) is not None), None)
