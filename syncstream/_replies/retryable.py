"""Whether a request for a reply is worth sending again, whichever library reports its failure."""

from __future__ import annotations

import ssl
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .._core.cancel import CancelToken
from .._core.sources import MemorySource, Source
from .._errors import ProviderError, WrongFormat
from .._feeds.healing import can_heal, status_can_heal, wrapped_errors
from .._http.body import body_of
from .._http.internals import keep_content, loaded_content
from .._http.socket_guard import is_response
from .._http.status import read_start, retry_after
from .._payloads import is_out_of_quota, is_transient
from .._readers.sources import bytes_source, pulled


class _Refusal(NamedTuple):
    """What an error says of the server's answer."""

    status: int | None
    headers: dict[str, str]
    body: object


def is_retryable(error: BaseException) -> bool:
    """The first error in the chain of causes that says anything decides."""
    for cause in _chain(error):
        if isinstance(cause, ProviderError):
            return cause.retryable
        if isinstance(cause, WrongFormat):
            return False
        status, headers, body = _refusal(cause)
        if status is not None and status >= 300:
            if headers.get("x-should-retry", "").lower() == "false" or is_out_of_quota(body):
                return False
            return status == 409 or status_can_heal(status)
        if can_heal(cause):
            return not any(isinstance(x, ssl.SSLCertVerificationError) for x in _chain(cause))
        if body and is_transient(body):  # An SDK has met an error inside the stream.
            return True
    return False


def requested_wait(error: BaseException) -> float:
    """Return the seconds for which the server has asked not to be called."""
    waits = (retry_after(_refusal(cause).headers.get) for cause in _chain(error))
    return next((wait for wait in waits if wait is not None), 0)


def fetch_the_body(error: Exception, cancel: CancelToken) -> None:
    """Set `body` on an error that has only a status, as those of `raise_for_status()` do.

    Only the body tells a quota that is used up from a rate limit. It is left unread if the status
    already rules a retry out.
    """
    cause = next((cause for cause in _chain(error) if _refusal(cause).status), None)
    if cause is None or getattr(cause, "body", None) is not None or _refusal(cause).body:
        return
    if not is_retryable(cause):
        return
    response = getattr(cause, "response", cause)  # urllib's error is its own response.
    with suppress(Exception):  # If the sender has closed the response, the status has to do.
        content = read_start(_body_of_any(response), None, cancel)
        keep_content(response, content)
        vars(cause)["body"] = content.decode("utf-8", "replace")


def _body_of_any(response: Any) -> Source[bytes]:
    if (content := loaded_content(response)) is not None:
        return MemorySource(iter([content]))
    if is_response(response):
        return body_of(response)
    if hasattr(response, "iter_bytes"):  # httpx's
        return pulled(response.iter_bytes(), response)
    return bytes_source(response)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        for cause in wrapped_errors(error):
            seen.add(id(cause))
            yield cause
        error = None if cause.__suppress_context__ else cause.__context__


def _refusal(error: BaseException) -> _Refusal:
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
    return _Refusal(status, {str(name).lower(): str(value) for name, value in items}, body)


def _first(holder: object, *names: str) -> Any:
    return next((value for name in names if (value := getattr(holder, name, None))), None)
