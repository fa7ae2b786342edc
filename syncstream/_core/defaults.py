"""The limits that apply when the caller passes none, and the variables that change them."""

import math
import os
import warnings
from numbers import Real
from typing import Any, NamedTuple

# The read timeout of the official LLM SDKs, so a model may think for as long as they allow.
DEFAULT_TIMEOUT = 600.0
DEFAULT_GRACE = 3.0
FEED_READ_TIMEOUT = 300.0

_IDLE = "PI_STREAM_IDLE_TIMEOUT_MS"
_OPENAI_IDLE = "PI_OPENAI_STREAM_IDLE_TIMEOUT_MS"
_FIRST_EVENT = "PI_STREAM_FIRST_EVENT_TIMEOUT_MS"
_OPENAI_FIRST_EVENT = "PI_OPENAI_STREAM_FIRST_EVENT_TIMEOUT_MS"


def check_seconds(name: str, value: Any, *, optional: bool = True) -> None:
    if value is None:
        if not optional:
            raise ValueError(f"{name} must be a number of seconds, and cannot be None")
    elif isinstance(value, bool) or not isinstance(value, (int, float, Real)):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    elif not float(value) >= 0:
        raise ValueError(f"{name} must be zero or more seconds, not {value}")


def _variable(*names: str) -> float | None:
    """Return in seconds the first of these variables that is set."""
    for name in names:
        if text := os.environ.get(name, "").strip():
            try:
                milliseconds = float(text)
            except ValueError:
                milliseconds = math.nan
            if milliseconds >= 0:
                return milliseconds / 1000
            warnings.warn(f"ignoring {name}={text!r}: not a number of milliseconds", stacklevel=2)
    return None


def _first_given(*values: float | None) -> float:
    return next((value for value in values if value is not None), DEFAULT_TIMEOUT)


class Defaults(NamedTuple):
    """Where a family of streams finds the limits that its caller did not pass."""

    idle_variables: tuple[str, ...]
    first_event_variable: str

    def idle(self, fallback: float | None = None) -> float | None:
        check_seconds("fallback", fallback)
        return _first_given(_variable(*self.idle_variables), fallback) or None

    def first_event(self, idle: float | None, fallback: float | None = None) -> float | None:
        check_seconds("idle_timeout", idle)
        check_seconds("fallback", fallback)
        own = _variable(self.first_event_variable)
        if own is not None:
            return own or None
        generic = None if self.first_event_variable == _FIRST_EVENT else _variable(_FIRST_EVENT)
        if generic == 0:
            return None
        return max(idle or 0, _first_given(generic, fallback)) or None

    def has_first_event_variable(self) -> bool:
        return _variable(self.first_event_variable, _FIRST_EVENT) is not None


GENERIC = Defaults((_IDLE, _OPENAI_IDLE), _FIRST_EVENT)
OPENAI = Defaults((_OPENAI_IDLE, _IDLE), _OPENAI_FIRST_EVENT)


def get_stream_idle_timeout(fallback: float | None = None) -> float | None:
    """Return the default `idle_timeout` in seconds, or `None` for off.

    It is the first that is set of `PI_STREAM_IDLE_TIMEOUT_MS`, `PI_OPENAI_STREAM_IDLE_TIMEOUT_MS`
    and `fallback`, or else 600. A variable is in milliseconds, and 0 means off. Raises `ValueError`
    for a negative argument.
    """
    return GENERIC.idle(fallback)


def get_openai_stream_idle_timeout(fallback: float | None = None) -> float | None:
    """Return the default `idle_timeout` of OpenAI replies in seconds, or `None` for off.

    This is `get_stream_idle_timeout(fallback)` with the OpenAI variable tried first.
    """
    return OPENAI.idle(fallback)


def get_stream_first_event_timeout(
    idle_timeout: float | None = None, fallback: float | None = None
) -> float | None:
    """Return the default `first_event_timeout` in seconds, or `None` for off.

    It is `PI_STREAM_FIRST_EVENT_TIMEOUT_MS` if that is set. Otherwise it is `fallback`, or 600 if
    there is none, but never less than `idle_timeout`. A variable is in milliseconds, and 0 means
    off. Raises `ValueError` for a negative argument.
    """
    return GENERIC.first_event(idle_timeout, fallback)


def get_openai_stream_first_event_timeout(
    idle_timeout: float | None = None, fallback: float | None = None
) -> float | None:
    """Return the default `first_event_timeout` of OpenAI replies in seconds, or `None` for off.

    It is `PI_OPENAI_STREAM_FIRST_EVENT_TIMEOUT_MS` if that is set. Otherwise it is the first that
    is set of `PI_STREAM_FIRST_EVENT_TIMEOUT_MS` and `fallback`, or else 600, but never less than
    `idle_timeout`. A variable is in milliseconds, and 0 means off. Raises `ValueError` for a
    negative argument.
    """
    return OPENAI.first_event(idle_timeout, fallback)
