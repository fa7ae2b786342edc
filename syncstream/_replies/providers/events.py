"""From whatever carries an event to its payload, and the errors that providers send as events."""

from base64 import b64decode
from typing import Any

from ..._errors import IncompleteStream, InvalidJson, ProviderError, excerpt
from ..._formats.sse import SseEvent
from ..._formats.text import Nesting, parse_json
from .merge import Json

DONE = "[DONE]"
_LONGEST_BARE_ERROR = 1024 * 1024


def payload_of(event: object) -> Json | str:
    """Return an event's JSON object, or else its text."""
    if isinstance(event, SseEvent):
        if event.event == "error":
            raise provider_error(_parsed_or_text(event.data))
        if event.data[:1] != "{" and not (text := event.data.strip()).startswith("{"):
            return text
        payload: Json = event.json()
        return payload
    if isinstance(event, dict):
        return _from_aws(event) if len(event) == 1 else event
    if isinstance(event, str):
        return payload_of(SseEvent(event))
    if hasattr(event, "model_dump"):
        return payload_of(dump_model(_unwrapped(event), keep_nulls=True))
    if event is None or isinstance(event, (list, int, float)):
        return ""  # JSON, but no event of any format
    raise TypeError(
        "a reply reads SseEvents, parsed dicts or objects with model_dump(), "
        f"not {type(event).__name__}"
    )


def _from_aws(event: Json) -> Json | str:
    """Take a model's own event, or an exception, out of the envelope that Bedrock puts it in."""
    ((name, body),) = event.items()
    if not isinstance(body, dict):
        return event
    if str(name).endswith("Exception"):
        return {"error": {**body, "type": name}}
    if name != "chunk" or "bytes" not in body:
        return event
    blob = body["bytes"]  # boto3 has decoded it already.
    try:
        text = (blob if isinstance(blob, bytes) else b64decode(blob, validate=True)).decode()
    except (TypeError, ValueError) as error:
        raise InvalidJson(f"a chunk does not hold UTF-8 in base64: {excerpt(str(blob))}") from error
    return payload_of(text)


def _unwrapped(model: Any) -> Any:
    """Take an event out of its envelope: `data` in Mistral's SDK, `chunk` in OpenAI's helper."""
    fields = getattr(model, "__dict__", {})
    if fields.get("type") == "chunk":
        inner = fields.get("chunk")
    else:
        inner = fields.get("data") if len(fields) == 1 else None
    return inner if hasattr(inner, "model_dump") else model


def dump_model(model: Any, *, keep_nulls: bool = False) -> Any:
    """Return an SDK's object as JSON. With `keep_nulls`, those that the server sent stay."""
    if not hasattr(model, "model_fields_set"):  # not pydantic, so it may take no options
        return model.model_dump()
    leave_out = {"exclude_unset" if keep_nulls else "exclude_none": True}
    return model.model_dump(mode="json", by_alias=True, warnings=False, **leave_out)


def is_error(payload: Json) -> bool:
    return bool(payload.get("error")) or "error" in (payload.get("type"), payload.get("object"))


def provider_error(sent: Any) -> ProviderError:
    """Make the error for an event, whose `error` field is the payload if it has one."""
    payload = (sent.get("error") if isinstance(sent, dict) else None) or sent
    if isinstance(payload, dict):
        details = [payload.get(key) for key in ("type", "code", "status", "message")]
    else:
        details = [payload]
    said = ": ".join(dict.fromkeys(str(d) for d in details if d and isinstance(d, (str, int))))
    return ProviderError(
        "the provider sent an error inside the stream: "
        + (excerpt(said, 500) if said else "see this error's payload"),
        payload=payload,
    )


def failed_finish(reason: str, sent: Any) -> ProviderError:
    """Make the error for a finish reason that reports a failure. `sent` is what carried it."""
    return ProviderError(
        f"the provider ended the reply with the finish reason {excerpt(reason)}", payload=sent
    )


def second_generation() -> IncompleteStream:
    return IncompleteStream(
        "the server began the reply again before it had finished, and two replies cannot be "
        "joined; the first is in this error's partial, so retry the request"
    )


class BareErrors:
    """Finds an error among the lines that SSE ignores: bare JSON, or a field named `error`."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._nesting = Nesting()

    @property
    def is_unfinished(self) -> bool:
        """Whether some bare JSON has begun, and may yet turn out to be an error."""
        return bool(self._text)

    def feed(self, line: bytes) -> None:
        if line.startswith(b"error:"):
            raise provider_error(_parsed_or_text(line[6:].strip().decode("utf-8", "replace")))
        if not self._text and not line.lstrip().startswith(b"{"):
            return
        self._text += line
        self._nesting.feed(line.decode("utf-8", "replace"))
        if self._nesting.depth <= 0 or len(self._text) > _LONGEST_BARE_ERROR:
            value = _parsed_or_text(self._text.decode("utf-8", "replace"))
            self._text, self._nesting = bytearray(), Nesting()
            if isinstance(value, dict) and is_error(value):
                raise provider_error(value)


def _parsed_or_text(text: str) -> Any:
    try:
        return parse_json(text)
    except (ValueError, RecursionError):
        return text
