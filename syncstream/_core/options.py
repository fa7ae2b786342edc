"""The options that every stream takes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from .cancel import CancelToken, check_token
from .defaults import check_seconds

PREDICATES = ("is_progress", "is_terminal")
WAIT_LIMITS = ("idle_timeout", "first_event_timeout", "read_timeout")


class GuardOptions(TypedDict, total=False):
    """The options of a stream that parses no bytes: those of `StreamOptions` but the size."""

    idle_timeout: float | None
    first_event_timeout: float | None
    read_timeout: float | None
    total_timeout: float | None
    is_progress: Callable[[Any], object] | None
    is_terminal: Callable[[Any], object] | None
    grace: float
    cancel: CancelToken | None


class StreamOptions(GuardOptions, total=False):
    """The keyword arguments that every reader takes. Times are in seconds.

    - `idle_timeout` (600) is the longest wait from one item to the next, and raises `IdleTimeout`.
    - `first_event_timeout` takes its place until the first item, and raises `FirstEventTimeout`. By
      default it is the `idle_timeout` that you pass, or else 600.
    - `read_timeout` is the longest wait for any byte, and raises `ReadTimeout`. By default it is
      the `timeout=` that you gave requests.
    - `total_timeout` (off) runs from the call to the end of the stream, and raises `TotalTimeout`.
    - `is_progress(item)` returns false for an item, such as a ping, that should not restart the
      idle or first-event clock. The item is still delivered.
    - `is_terminal(item)` returns true for the last item that matters. The stream then has `grace`
      (3) seconds to end, and after that it ends quietly.
    - `cancel` is a `CancelToken`, which makes the stream raise `StreamCancelled`.
    - `max_event_size` (64 MiB) is the most bytes in one event or line, and raises `EventTooLarge`.

    `None` turns a timeout or the size limit off. A negative time is a `ValueError`, and an unknown
    option is a `TypeError`.
    """

    max_event_size: int | None


class ReplyOptions(StreamOptions, total=False):
    """The keyword arguments that every reply takes: those of `StreamOptions`, and three more.

    - `require_finish=False` accepts a reply whose stream ends properly although the model gave no
      finish reason. By default that raises `IncompleteStream`.
    - `max_reply_size` (256 MiB) bounds the whole reply, and raises `EventTooLarge`.
    - `think_tags=False` leaves a leading `<think>` block in the text. By default, Chat Completions
      and Ollama report it as reasoning.
    """

    require_finish: bool
    max_reply_size: int | None
    think_tags: bool


REQUESTS_KWARGS = {
    *("params", "data", "json", "files", "headers", "cookies", "auth", "hooks"),
    *("timeout", "allow_redirects", "proxies", "stream", "verify", "cert"),
}

_SUBSCRIPTIONS = "sse_stream_reconnecting or ndjson_stream_reconnecting"
_REQUEST = "the request, as in open_stream(method, url, {name}=...)"

# Each keyword of this package's functions, and where to pass it. The first match counts.
_HOMES: tuple[tuple[Iterable[str], str], ...] = (
    (GuardOptions.__annotations__, "the reader, as in sse_stream(response, {name}=...)"),
    (["max_event_size"], "the reader that parses the bytes, such as sse_stream"),
    (ReplyOptions.__annotations__, "a reply, as in openai_chat_stream(response, {name}=...)"),
    (["timeout"], _REQUEST + ", or limit the body with idle_timeout or total_timeout"),
    ([*REQUESTS_KWARGS, "session", "response_timeout"], _REQUEST),
    (["gzip"], "sse_stream, ndjson_stream or lines_of"),
    (["flush_last"], "sse_stream"),
    (["on_comment"], "sse_stream or sse_stream_reconnecting"),
    (["loads", "on_invalid"], "ndjson_stream or ndjson_stream_reconnecting"),
    (["last_event_id"], "sse_stream_reconnecting"),
    (["cursor", "cursor_of", "reconnect_delay", "max_delay", "jitter"], _SUBSCRIPTIONS),
    (["should_reconnect", "on_reconnect"], _SUBSCRIPTIONS),
    (["max_retries"], f"open_reply, {_SUBSCRIPTIONS}"),
    (["retry_delay", "hedge_after", "should_retry", "on_retry"], "open_reply"),
    (["error_message", "first_event_error_message"], "iterate_with_idle_timeout"),
    (["on_idle", "on_first_event_timeout"], "iterate_with_idle_timeout"),
    (["finished_at", "on_grace_end"], "iterate_with_terminal_grace"),
    (["on_error"], "merge_streams"),
    (["protocol", "keepalive", "on_end"], "relay"),
)


def refuse_misplaced(names: Iterable[str]) -> None:
    """Given keywords that a function does not take, say where to pass one that another takes."""
    for name in names:
        for known, home in _HOMES:
            if name in known:
                raise TypeError(
                    f"unexpected keyword argument {name!r}; pass it to {home.format(name=name)}"
                )


def check_options(options: Mapping[str, Any], allowed: type = StreamOptions) -> None:
    """Refuse a bad option under the name that the caller typed."""
    for name, value in options.items():
        if name not in allowed.__annotations__:
            refuse_misplaced([name])
            known = ", ".join(allowed.__annotations__)
            raise TypeError(f"unexpected keyword argument {name!r}; the options are {known}")
        if name.endswith("_timeout") or name == "grace":
            check_seconds(name, value, optional=name != "grace")
        elif name in PREDICATES:
            check_callables(**{name: value})
        elif name == "cancel":
            check_token(value)


def check_callables(**functions: object) -> None:
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, not {type(function).__name__}")
