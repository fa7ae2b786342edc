"""What an error says of the server's answer, whichever library raised it."""

from typing import Any, NamedTuple

from .._errors import HTTPStatusError
from .._http.status import retry_after


class Refusal(NamedTuple):
    status: int | None
    headers: dict[str, str]
    body: object


def refused_with(error: BaseException | None) -> int | None:
    """Return the status that an error reports. One from the middle of a 200's body has none."""
    status = refusal_in(error).status
    return status if isinstance(error, HTTPStatusError) or (status or 0) >= 300 else None


def wait_asked_by(error: BaseException | None) -> float | None:
    """Return the seconds in the `Retry-After` that came with an error, if there was one."""
    if isinstance(error, HTTPStatusError):
        return error.retry_after
    return retry_after(refusal_in(error).headers.get)


def refusal_in(error: BaseException | None) -> Refusal:
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore's
        metadata = response.get("ResponseMetadata") or {}
        status, headers = metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders")
        body = response.get("Error")
    else:
        codes = (
            _first(error, "status_code"),
            _first(response, "status_code"),
            _first(error, "code"),
        )
        status = next((code for code in codes if isinstance(code, int) and 100 <= code < 600), None)
        headers = _first(response, "headers") or _first(error, "headers")
        body = _first(error, "body", "details", "error")
    items = headers.items() if headers and hasattr(headers, "items") else ()
    return Refusal(status, {str(name).lower(): str(value) for name, value in items}, body)


def _first(holder: object, *names: str) -> Any:
    return next((value for name in names if (value := getattr(holder, name, None))), None)
