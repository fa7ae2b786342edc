"""Showing a traceback in a log without giving a key away."""

import traceback

import requests

from .._errors import StreamError
from .status import without_queries


def whole_traceback(error: BaseException) -> str:
    """Return what Python would print for an error, with the chained errors too."""
    return "".join(traceback.format_exception(error)).rstrip()


def public_traceback(error: BaseException) -> str | None:
    """Return an error's traceback with queries hidden, or `None` if it is not safe to show."""
    if isinstance(error, requests.RequestException) and not isinstance(error, StreamError):
        return None  # Its message can quote a query, a password or a header.
    report = whole_traceback(error)
    # With these words, requests, http.client and h11 each quote a key that ends in a newline.
    return None if "header value" in report else without_queries(report)
