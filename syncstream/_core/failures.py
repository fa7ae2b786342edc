"""What counts as a failure of the network, whichever library reports it.

Errors are known by name, since a source can come from a library that we do not import.
"""

# These names mean a network failure wherever they are defined.
_ANYWHERE = {"APIConnectionError", "ChunkedEncodingError", "IncompleteRead", "RemoteProtocolError"}
# An application could use these for something else, so they count only in these packages.
_GENERIC = {
    *("ConnectionError", "NetworkError", "ProtocolError", "SSLError", "TransportError"),
    *("Timeout", "TimeoutError", "TimeoutException"),
    *("HTTPClientError", "IncompleteReadError", "RetryError"),
}
_PACKAGES = {
    *("builtins", "ssl", "requests", "urllib3", "niquests", "urllib3_future", "botocore"),
    *("httpx", "httpx2", "httpcore", "httpcore2"),
}
# httpx files these under TransportError, but they are mistakes in the request.
_MISTAKES = {"UnsupportedProtocol", "LocalProtocolError"}


def is_network_failure(error: BaseException) -> bool:
    """Return whether a connection could not be made, broke or timed out."""
    return type(error).__name__ not in _MISTAKES and any(
        kind.__name__ in _ANYWHERE
        or (kind.__name__ in _GENERIC and kind.__module__.partition(".")[0] in _PACKAGES)
        for kind in type(error).__mro__
    )
