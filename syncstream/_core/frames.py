"""Seeing what other code is in the middle of, in order to interrupt it."""

from __future__ import annotations

import gc
import sys
from types import FrameType, GeneratorType
from typing import Any


def can_see_running_code() -> bool:
    """Without the GIL a frame may change while it is being read, which crashes Python."""
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def thread_frames() -> dict[int, FrameType]:
    """Return each thread's innermost frame. A finalizer must not call this."""
    if not can_see_running_code():
        return {}
    # Python 3.11 can deadlock if a collection starts inside this call (python/cpython#106883).
    paused = sys.version_info < (3, 12) and gc.isenabled()
    if paused:
        gc.disable()
    try:
        return sys._current_frames()
    finally:
        if paused:
            gc.enable()


def stack_of(frame: FrameType | None) -> list[FrameType]:
    """Return a frame and its callers, the outermost first."""
    stack = []
    while frame is not None:
        stack.append(frame)
        frame = frame.f_back
    return stack[::-1]


def variables_of(generator: GeneratorType[Any, Any, Any]) -> dict[str, Any]:
    """Return a generator's variables. What a generator expression loops over is called ".0"."""
    frame: FrameType | None = generator.gi_frame
    if frame is None or (generator.gi_running and not can_see_running_code()):
        return {}
    return dict(frame.f_locals)
