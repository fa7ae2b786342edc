"""The options that every stream takes."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from .cancel import CancelToken, check_token
from .defaults import check_seconds

PREDICATES = ("is_progress", "is_terminal")
WAIT_LIMITS = ("idle_timeout", "first_event_timeout", "read_timeout")


class GuardOptions(TypedDict, total=False):
    idle_timeout: float | None
    first_event_timeout: float | None
    read_timeout: float | None
    total_timeout: float | None
    is_progress: Callable[[Any], object] | None
    is_terminal: Callable[[Any], object] | None
    grace: float
    cancel: CancelToken | None


class StreamOptions(GuardOptions, total=False):
    """The keyword arguments that every reader takes."""

    max_event_size: int | None


class ReplyOptions(StreamOptions, total=False):
    """The keyword arguments that every reply takes."""

    require_finish: bool
    max_reply_size: int | None
    think_tags: bool


def check_options(options: Mapping[str, Any], allowed: type = StreamOptions) -> None:
    """Refuse a bad option under the name that the caller typed."""
    for name, value in options.items():
        if name not in allowed.__annotations__:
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
