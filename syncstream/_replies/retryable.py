"""Whether a request for a reply is worth sending again, whichever library reports its failure."""

from __future__ import annotations

import ssl
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import requests

from .._core.cancel import CancelToken
from .._core.failures import is_network_failure
from .._core.sources import MemorySource, Source
from .._errors import ProviderError, WrongFormat
from .._feeds.healing import can_heal, status_can_heal, wrapped_errors
from .._feeds.refusal import refusal_in, refused_with, wait_asked_by
from .._http.body import body_of
from .._http.internals import keep_content, loaded_content
from .._http.socket_guard import is_response
from .._http.status import read_start
from .._payloads import is_out_of_quota, is_transient
from .._readers.sources import bytes_source, pulled


def is_retryable(error: BaseException) -> bool:
    """The first error in the chain of causes that says anything decides."""
    for cause in _chain(error):
        if isinstance(cause, ProviderError):
            return cause.retryable
        if isinstance(cause, WrongFormat):
            return False
        _, headers, body = refusal_in(cause)
        if status := refused_with(cause):
            if headers.get("x-should-retry", "").lower() == "false" or is_out_of_quota(body):
                return False
            return status == 409 or status_can_heal(status)
        if can_heal(cause):
            return not any(isinstance(x, ssl.SSLCertVerificationError) for x in _chain(cause))
        if body and is_transient(body):  # An SDK has met an error inside the stream.
            return True
    return False


def is_a_bug(error: BaseException) -> bool:
    """Return whether neither the network nor a provider had any part in an error."""
    return not any(
        isinstance(cause, requests.RequestException)
        or is_network_failure(cause)
        or any(refusal_in(cause))
        for cause in _chain(error)
    )


def requested_wait(error: BaseException) -> float:
    """Return the seconds for which the server has asked not to be called."""
    waits = map(wait_asked_by, _chain(error))
    return next((wait for wait in waits if wait is not None), 0)


def fetch_the_body(error: Exception, cancel: CancelToken) -> None:
    """Set `body` on an error that has only a status, as those of `raise_for_status()` do.

    Only the body tells a quota that is used up from a rate limit. It is left unread if the status
    already rules a retry out.
    """
    cause = next((cause for cause in _chain(error) if refusal_in(cause).status), None)
    if cause is None or getattr(cause, "body", None) is not None or refusal_in(cause).body:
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
