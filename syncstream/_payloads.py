"""Reading the errors that providers send. Their shapes differ, but not their words."""

import re
from collections.abc import Iterator

_TRANSIENT = re.compile(
    r"overload|rate.?limit|throttl|too many requests|resource.?exhausted|capacity|unavailable"
    r"|server.?(error|exception|had an error)|internal|api_error|network_error"
    r"|insufficient_system_resource"
    r"|time.?out|timed out|deadline.?exceeded|modelStreamError|^(408|409|425|429|5\d\d)$",
    re.I,
)
_PERMANENT = re.compile(
    r"invalid|validation|authenticat|permission|not.?found|bad.?request|^4\d\d$", re.I
)
# Gemini words its limit for each minute as a quota too, so that word alone says nothing.
_NO_QUOTA = re.compile(
    r"insufficient.(quota|balance|credit)|exceeded_current_quota|billing_(hard|not|error)"
    r"|spend.limit|credit balance|PerDay",
    re.I,
)
_LABELS = ("type", "code", "status", "finish_reason", "stop_reason")


def is_out_of_quota(payload: object) -> bool:
    """Return whether an error says that the account has run out, which no wait will mend."""
    return _NO_QUOTA.search(str(payload)) is not None


def is_transient(payload: object) -> bool:
    """Return whether an error says overloaded, rate limited or server error.

    Its type, code or status decides if it can, since a message may quote the request.
    """
    if is_out_of_quota(payload):
        return False
    labels = list(_values(payload, _LABELS))
    if any(map(_TRANSIENT.search, labels)):
        return True
    messages = [payload] if isinstance(payload, str) else [*_values(payload, ("message", "error"))]
    if any(map(_PERMANENT.search, labels)) or any(map(_PERMANENT.match, messages)):
        return False
    return any(map(_TRANSIENT.search, messages))


def _values(payload: object, keys: tuple[str, ...]) -> Iterator[str]:
    """Yield the plain values under these keys, in an error and in one that it wraps."""
    inner = payload.get("error") if isinstance(payload, dict) else None
    for fields in (payload, inner):
        for key, value in fields.items() if isinstance(fields, dict) else ():
            if str(key).lower() in keys and isinstance(value, (str, int)):
                yield str(value)
