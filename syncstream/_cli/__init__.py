"""The `syncstream` command: curl for streams."""

from .command import main

__all__ = ["main"]
