"""The private names through which other clients' responses and sockets are found.

When one has gone, nothing is found. A stream then still stops on time, but its socket stays open.
"""

from __future__ import annotations

from typing import Any

HTTPX = ("httpx", "httpx2")
CLIENTS = (*HTTPX, "httpx_sse", "requests", "urllib3", "openai", "anthropic", "botocore", "google")
"""The packages whose objects are known to read from the response that they hold."""
LINKS = ("raw", "response", "_response", "_raw_stream", "response_stream")
"""The attributes in which those objects hold it, or hold another such object."""
REPLY_CLOSER = "_close_conn"
"""What an http.client response calls on itself when its body has ended, or it is closed."""


def socket_of_file(file: Any) -> Any:
    """Return the socket beneath what `socket.makefile()` has made, whether buffered or not."""
    return getattr(getattr(file, "raw", file), "_sock", None)
