"""Reaching the socket beneath another client's response, or beneath an SDK's stream."""

from __future__ import annotations

import gc
import socket
import threading
import weakref
from collections.abc import Callable, Iterable
from http.client import HTTPResponse
from types import FrameType, GeneratorType
from typing import Any

import urllib3

from .._core.frames import stack_of, thread_frames, variables_of
from .internals import CLIENTS, HTTPX, LINKS, REPLY_CLOSER, socket_of_file
from .socket_guard import SocketGuard, guard_of, is_response, raw_of, tcp_socket

_DEEPEST = 12  # links between a stream and its response; this bounds the search of a cycle
_READING_MODULES = (*HTTPX, "urllib3", "http", "socket")


def abort(response: Any) -> None:
    """Wake whoever is reading a response, from any thread.

    `response` is one from requests, urllib3, httpx or `urlopen`, or a stream of the openai,
    anthropic, google-genai or boto3 SDK. The server sees the disconnect, and our readers raise
    `IncompleteStream`, or pass on the client's own error for a broken connection. This does nothing
    once the body has been read to its end, or on HTTP/2, where other requests share the connection.

    Raises `TypeError` if there is no response to be found. google-genai sends its request at the
    first `next()`, so its stream has none until the headers have come.
    """
    guard: SocketGuard | None
    if is_response(response):
        guard = guard_of(raw_of(response))
    elif (found := _response_beneath(response)) is not None:
        guard = _guard(found)
    elif isinstance(response, GeneratorType) and response.gi_frame is None:
        return
    elif (guard := _guard_of_running(response)) is None:
        raise TypeError(
            f"abort() takes an HTTP response or an SDK's stream, and found neither in this "
            f"{type(response).__name__}; stop a stream of ours with its close() or a CancelToken"
        )
    if guard is not None:
        guard.abort()


def guard_beneath(source: object) -> SocketGuard | None:
    """Return a guard on the socket that this will read, if it has one to itself."""
    return _guard(_response_beneath(source))


def guard_in(stack: Iterable[FrameType]) -> SocketGuard | None:
    """Return a guard on the socket from which these frames are reading a response's body."""
    being_closed = False
    for frame in stack:
        if _package(frame.f_globals.get("__name__")) not in _READING_MODULES:
            continue
        reader = frame.f_locals.get("self")
        if (guard := _guard(reader)) is not None:
            return guard
        if isinstance(reader, HTTPResponse):
            being_closed = reader.isclosed()
        elif being_closed and isinstance(reader, socket.SocketIO):
            # Another thread's close() has taken the response's file, and waits for this read.
            return SocketGuard(tcp_socket(socket_of_file(reader)))
    return None


def _guard_of_running(generator: object) -> SocketGuard | None:
    if isinstance(generator, GeneratorType) and generator.gi_running:
        for stack in map(stack_of, thread_frames().values()):
            if (frame := generator.gi_frame) in stack:
                return guard_in(stack[stack.index(frame) :])
    return None


def _response_beneath(source: object, depth: int = _DEEPEST) -> Any:
    if isinstance(source, (urllib3.BaseHTTPResponse, HTTPResponse)) or _is_httpx(source):
        return source
    for inner in _links(source) if depth else ():
        if (response := _response_beneath(inner, depth - 1)) is not None:
            return response
    return None


def _links(source: object) -> list[object]:
    """Return what this reads from. A response that the caller's own code holds is not followed."""
    if not isinstance(source, GeneratorType):
        known = any(_package(kind.__module__) in CLIENTS for kind in type(source).__mro__)
        attributes = getattr(source, "__dict__", {}) if known else {}
        return [attributes[name] for name in LINKS if name in attributes]
    variables, frame = variables_of(source), source.gi_frame
    if frame is None or _package(frame.f_globals.get("__name__")) not in CLIENTS:
        return [variables.get(".0")]
    # The iterator of a `for` loop is in no variable, and that is where google-genai has its own.
    held = [] if source.gi_running else gc.get_referents(source, frame)
    return [variables.get("self"), *(x for x in held if isinstance(x, GeneratorType))]


def _guard(response: Any) -> SocketGuard | None:
    if isinstance(response, urllib3.BaseHTTPResponse):
        guard = guard_of(response)
        return None if guard.transport is None else guard
    if isinstance(response, HTTPResponse) and response.headers is not None:
        sock = socket_of_file(response.fp)
        return _guard_until(response, REPLY_CLOSER, sock, response.isclosed)
    if _is_httpx(response) and response.extensions.get("http_version", b"")[:6] == b"HTTP/1":
        network = response.extensions.get("network_stream")
        sock = None if network is None else network.get_extra_info("socket")
        return _guard_until(response.stream, "close", sock, lambda: response.is_closed)
    return None


def _guard_until(
    owner: Any, closer: str, transport: Any, is_closed: Callable[[], bool]
) -> SocketGuard | None:
    """Return the one guard that lasts until `owner` calls the method that frees its connection."""
    attributes = getattr(owner, "__dict__", {})
    guard: SocketGuard | None = attributes.get("_syncstream_guard")
    sock, close = tcp_socket(transport), getattr(type(owner), closer, None)
    if guard is not None or sock is None or close is None or is_closed():
        return guard
    candidate, first_call = SocketGuard(sock), threading.Lock()
    reference = weakref.ref(owner)  # A cycle would keep a dropped response open.

    def let_go_and_close() -> None:
        candidate.let_go()
        # Two threads may close an aborted response at once, which http.client does not survive.
        if first_call.acquire(False) and (target := reference()) is not None:
            close(target)

    guard = attributes.setdefault("_syncstream_guard", candidate)
    if guard is candidate:
        attributes[closer] = let_go_and_close
        if is_closed():  # Another thread began to close it before that method was ours.
            candidate.let_go()
    return guard


def _is_httpx(response: object) -> bool:
    return any(
        kind.__name__ == "Response" and _package(kind.__module__) in HTTPX
        for kind in type(response).__mro__
    )


def _package(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""
