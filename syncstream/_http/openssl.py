"""Clearing up after a TLS call that has failed.

OpenSSL keeps a queue of errors for each thread, and Python leaves a system error in it. An abort
causes one, since OpenSSL then tries to send an alert on the socket that we have shut down. The next
TLS read on that thread that has to wait, on any connection, would raise it as its own.
"""

import functools
import ssl


def forget_tls_errors() -> None:
    """Python has no call for this alone, but it empties the queue to set up a connection."""
    _any_context().wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)


@functools.cache
def _any_context() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
